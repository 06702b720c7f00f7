"""The classifier that sits on an encoder's features."""

from collections.abc import Sequence
from copy import deepcopy

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from evenhand.data.cache import Embeddings
from evenhand.data.encoders.base import Vectors
from evenhand.devices import shared_tensor
from evenhand.selection.evidence import CHUNK_ROWS
from evenhand.training.settings import Rectifier
from evenhand.training.variational import VariationalHead

SCALING_SAMPLE = 4096


class Head(nn.Module):
    """A linear classifier that starts at zero, so that it needs no random numbers."""

    def __init__(self, dimensions: int, classes: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(classes, dimensions))
        self.bias = nn.Parameter(torch.zeros(classes))

    def forward(self, features: Tensor) -> Tensor:
        return nn.functional.linear(features, self.weight, self.bias)

    def in_training(self, features: Tensor) -> tuple[Tensor, Tensor | None]:
        """The logits, and any term that the head adds to the loss."""
        return self.forward(features), None

    @property
    def first_weight(self) -> Tensor:
        """That which the features meet first."""
        return self.weight


AnyHead = Head | VariationalHead


def new_head(dimensions: int, classes: int, rectifier: Rectifier | None) -> AnyHead:
    return (
        VariationalHead(dimensions, classes, rectifier) if rectifier else Head(dimensions, classes)
    )


class Scaler(nn.Module):
    """Centres embeddings on the pool and scales them to a mean squared norm of one.

    One learning rate and one penalty then suit every encoder.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, mean: Tensor, scale: Tensor) -> None:
        super().__init__()
        self.register_buffer("mean", mean)
        self.register_buffer("scale", scale)

    @classmethod
    def fit(cls, embeddings: Embeddings | Vectors) -> "Scaler":
        size = len(embeddings)
        rows = np.random.default_rng(0).choice(size, min(size, SCALING_SAMPLE), replace=False)
        sample = torch.tensor(embeddings[np.sort(rows)])
        mean = sample.mean(dim=0)
        # Squares of very large or very small embeddings would leave float32's range.
        reach = sample.sub_(mean).abs().max()
        if not reach:
            return cls(mean, torch.ones(()))
        return cls(mean, reach * (sample.div_(reach).square_().sum() / len(sample)).sqrt())

    def forward(self, embeddings: Tensor) -> Tensor:
        return (embeddings - self.mean).div_(self.scale)

    def features(self, embeddings: Vectors | Tensor) -> Tensor:
        return self.forward(self._tensor(embeddings))

    @torch.no_grad()
    def probs(self, heads: Sequence[AnyHead], embeddings: Vectors | Tensor) -> Tensor:
        """(heads, items, classes). For linear heads, with the scaling folded in, one product."""
        linear = [head for head in heads if isinstance(head, Head)]
        if not linear:
            features = self.features(embeddings)
            return torch.stack([head(features).softmax(dim=1) for head in heads])
        weights = torch.cat([head.weight for head in linear]) / self.scale
        biases = torch.cat([head.bias for head in linear]) - weights @ self.mean
        # Items go last, so that the softmax runs over whole vectors however few the classes.
        logits = torch.addmm(biases[:, None], weights, self._tensor(embeddings).T)
        return logits.view(len(heads), -1, len(embeddings)).softmax(dim=1).transpose(1, 2)

    def _tensor(self, embeddings: Vectors | Tensor) -> Tensor:
        values = embeddings if isinstance(embeddings, Tensor) else shared_tensor(embeddings)
        return values.to(self.mean.device)


class Network(nn.Module):
    """A head on rescaled embeddings."""

    def __init__(self, encoder: Scaler, head: AnyHead) -> None:
        super().__init__()
        self.encoder, self.head = encoder, head

    @classmethod
    def blank(cls, dimensions: int, classes: int, rectifier: Rectifier | None = None) -> "Network":
        scaler = Scaler(torch.zeros(dimensions), torch.ones(()))
        return cls(scaler, new_head(dimensions, classes, rectifier))

    def for_inference(self) -> "Network":
        return Network(self.encoder, deepcopy(self.head))

    def trained_weights(self) -> dict[str, Tensor]:
        return {name: values.clone() for name, values in self.state_dict().items()}

    def forward(self, embeddings: Tensor) -> Tensor:
        return self.head.forward(self.encoder.forward(embeddings))

    def probs(self, embeddings: Embeddings | Vectors) -> NDArray[np.float32]:
        """(items, classes), computed a chunk at a time."""
        chunks = (embeddings[n : n + CHUNK_ROWS] for n in range(0, len(embeddings), CHUNK_ROWS))
        return torch.cat([self.encoder.probs([self.head], c)[0] for c in chunks]).cpu().numpy()
