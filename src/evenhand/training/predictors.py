"""Small networks that learn, from a classifier's inner features, how it fares on an item."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from evenhand.training.trainer import AddOn, Pass

WIDTH = 128
# Learning Loss stops its gradient from reaching the classifier after 120 epochs of 200.
ATTACHED_SHARE = 0.6


class StageReader(nn.Module):
    """A layer on each stage's pooled features, and one more on all of those together.

    Each stage is normalised first, so that one learning rate suits every encoder.
    """

    def __init__(self, widths: Sequence[int], outputs: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(width, WIDTH) for width in widths)
        self.last = nn.Linear(WIDTH * len(widths), outputs)

    def forward(self, stages: Sequence[Tensor]) -> Tensor:
        hidden = [
            layer(nn.functional.rms_norm(stage, stage.shape[1:], eps=1e-6)).relu()
            for layer, stage in zip(self.layers, stages, strict=True)
        ]
        return self.last.forward(torch.cat(hidden, dim=1))


class Predictor(AddOn, ABC):
    module: StageReader
    kind: str  # Of the evidence that it gives.

    @abstractmethod
    def predict(self, stages: Sequence[Tensor]) -> Tensor: ...


class LossPredictor(Predictor):
    """Learning Loss (Yoo and Kweon, 2019): learns which of two items has the higher loss."""

    kind = "predicted_loss"

    def __init__(self, widths: Sequence[int]) -> None:
        self.module = StageReader(widths, 1)

    def predict(self, stages: Sequence[Tensor]) -> Tensor:
        return self.module.forward(stages)[:, 0]

    def loss(self, seen: Pass) -> Tensor | float:
        if len(seen.losses) < 2:
            return 0.0
        stages = seen.stages if seen.done < ATTACHED_SHARE else [s.detach() for s in seen.stages]
        # A batch of all the labels is in the same order at every step, so it is paired anew.
        order = torch.randperm(len(seen.losses))
        return ranking_loss(self.predict(stages)[order], seen.losses.detach()[order])


class DynamicsPredictor(Predictor):
    """TiDAL (Kye et al., 2023): learns the mean of an item's predictions over training."""

    kind = "dynamics"

    def __init__(self, widths: Sequence[int], labels: int, classes: int) -> None:
        self.module, self._sums = StageReader(widths, classes), torch.zeros(labels, classes)

    def predict(self, stages: Sequence[Tensor]) -> Tensor:
        return self.module.forward(stages).softmax(dim=1)

    def loss(self, seen: Pass) -> Tensor:
        self._sums = self._sums.to(seen.logits)
        self._sums[seen.positions] += seen.logits.detach().softmax(dim=1)
        means = nn.functional.normalize(self._sums[seen.positions], p=1)
        predicted = self.module.forward(seen.stages).log_softmax(dim=1)
        return nn.functional.kl_div(predicted, means, reduction="batchmean")


def ranking_loss(predicted: Tensor, losses: Tensor) -> Tensor:
    """A hinge with margin one on the order within each pair: first with last, and so inwards."""
    pairs = len(losses) // 2
    gaps, true_gaps = ((values - values.flip(0))[:pairs] for values in (predicted, losses))
    return (1 - true_gaps.sign() * gaps).relu().mean()
