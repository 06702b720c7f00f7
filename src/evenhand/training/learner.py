"""What a round asks of either route, a head on cached embeddings or a fine-tuned network."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from evenhand.devices import threads_for
from evenhand.selection.evidence import Rows, Source
from evenhand.training.networks import Network
from evenhand.training.settings import Training
from evenhand.training.trainer import AddOn, Schedule, train


@dataclass(frozen=True, kw_only=True)
class Lesson:
    """The labelled rows, with their class numbers and weights, and how to train on them."""

    rows: Rows
    targets: Rows
    weights: NDArray[np.float32]
    classes: int
    training: Training
    seed: int
    keep_checkpoints: bool = False

    @property
    def classes_seen(self) -> int:
        return len(np.unique(self.targets))

    def schedule(self, *, steps: int, batch_size: int, rate: float, decay: float = 0) -> Schedule:
        """The settings, with these wherever they leave the choice open."""
        training = self.training
        return Schedule(
            steps=training.steps or max(steps, training.checkpoints),
            batch_size=training.batch_size or batch_size,
            learning_rate=training.learning_rate or rate,
            weight_decay=training.weight_decay or decay,
            optimiser=training.optimiser,
            rate_shape=training.rate_shape,
            checkpoints=training.checkpoints,
        )

    def teach(
        self,
        network: torch.nn.Module,
        inputs: Callable[[slice | Rows], Any],
        schedule: Schedule,
        add_ons: Sequence[AddOn],
    ) -> None:
        """`inputs` takes positions among the labelled rows."""
        device = next(network.parameters()).device
        targets, weights = (torch.from_numpy(v).to(device) for v in (self.targets, self.weights))
        rng = np.random.default_rng(self.seed)
        size = sum(p.numel() for p in network.parameters() if p.requires_grad)
        with threads_for(min(len(targets), schedule.batch_size) * size):
            train(network, inputs, targets, weights, schedule=schedule, rng=rng, add_ons=add_ons)


@dataclass(frozen=True, kw_only=True)
class Fit:
    """A trained model and its evidence about the pool.

    `network` sits on the encoder's features, and `tuned` holds the encoder's weights that changed.
    `probs` predicts for other items, given in the form in which the learner holds the pool.
    """

    network: Network
    probs: Callable[[Any], NDArray[np.float32]]
    sources: Mapping[str, Source]
    checkpoints: Sequence[Source] = ()
    tuned: Mapping[str, Tensor] = field(default_factory=dict)


class Learner(Protocol):
    def features(self, rows: slice | Rows) -> Tensor:
        """Embeddings from before any training."""

    def fit(self, lesson: Lesson) -> Fit:
        """Train from the same start every time, so that the result reflects these labels alone."""
