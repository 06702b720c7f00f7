"""The quick route: a head on cached embeddings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from evenhand.data.cache import Embeddings
from evenhand.devices import shared_tensor, threads_for
from evenhand.progress import as_one_step
from evenhand.selection.evidence import Rows
from evenhand.training.learner import Fit, Lesson
from evenhand.training.networks import Head, Network, Scaler, new_head
from evenhand.training.trainer import AddOn, Schedule, train

BATCH_SIZE, VARIATIONAL_BATCH_SIZE = 2048, 128
RATE = 0.3


@dataclass(frozen=True)
class HeadLearner:
    """The scaling is fitted to the first `scaled_on` embeddings, by default all."""

    embeddings: Embeddings
    device: torch.device
    scaled_on: int | None = None

    @cached_property
    def scaler(self) -> Scaler:
        return Scaler.fit(self.embeddings.subset(slice(self.scaled_on))).to(self.device)

    def on(self, device: torch.device) -> "HeadLearner":
        return replace(self, device=device)

    def features(self, rows: slice | Rows) -> Tensor:
        return self.scaler.features(self.embeddings[rows])

    def start(self, lesson: Lesson) -> Network:
        head = new_head(len(self.scaler.mean), lesson.classes, lesson.training.rectifier)
        return Network(self.scaler, head.to(self.device))

    blank = start

    def teach(self, network: Network, lesson: Lesson, add_ons: Sequence[AddOn]) -> None:
        teach_head(network, self.features(lesson.rows), lesson, add_ons)

    def evidence(self, network: Network, lesson: Lesson, earlier: Sequence[Network] = ()) -> Fit:
        probs, heads = self.scaler.probs, [each.head for each in (*earlier, network)]
        return Fit(
            network=network,
            encode=lambda embeddings: embeddings,
            features=lambda rows: shared_tensor(self.embeddings[rows]),
            stages=lambda rows: [self.features(rows)],
            sources={
                "embeddings": self.features,
                "probs": lambda rows: probs(heads[-1:], self.embeddings[rows])[0],
                "trajectory": lambda rows: probs(heads, self.embeddings[rows]),
            },
        )


def teach_head(
    network: Network, features: Tensor, lesson: Lesson, add_ons: Sequence[AddOn] = ()
) -> None:
    """Train the head on the labelled items' scaled features."""
    lesson.teach(network, lambda batch: [features[batch]], _schedule(lesson), add_ons)


def linear_head(features: Tensor, targets: Tensor, penalty: float, steps: int = 100) -> Head:
    """A logistic regression on (items, classes) targets, whose row sums weigh the items."""
    network, count = (
        Network.blank(features.shape[1], targets.shape[1]).to(features.device),
        len(features),
    )
    schedule = Schedule(
        steps=steps, batch_size=count, learning_rate=RATE, weight_decay=penalty / count
    )
    with threads_for(features.numel() * targets.shape[1]), as_one_step():
        train(
            network, lambda _: [features], targets, features.new_ones(count), schedule=schedule,
            rng=np.random.default_rng(0),
        )  # fmt: skip
    assert isinstance(network.head, Head)
    return network.head.requires_grad_(False)


def _schedule(lesson: Lesson) -> Schedule:
    labels = len(lesson.rows)
    if lesson.training.rectifier:
        # Short, since this network overfits the hard items that active learning picks.
        steps = max(100, 10 * labels // VARIATIONAL_BATCH_SIZE)
        decay = 0.002 * min(1, (1000 / labels) ** 0.5)
        return lesson.schedule(
            steps=steps, batch_size=VARIATIONAL_BATCH_SIZE, rate=0.003, decay=decay
        )
    return lesson.schedule(
        steps=100 if labels <= BATCH_SIZE else max(300, 20 * labels // BATCH_SIZE),
        batch_size=BATCH_SIZE,
        rate=RATE,
        decay=penalty(labels, lesson.classes_seen) / labels,
    )


def penalty(labels: int, classes: int) -> float:
    """On the summed loss. It grows with the root of the labels per class."""
    return float((labels / classes) ** 0.5 / 25)
