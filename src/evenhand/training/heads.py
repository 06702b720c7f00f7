"""The quick route: a linear head on cached embeddings."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from evenhand.data.cache import Embeddings
from evenhand.selection.evidence import Rows
from evenhand.training.learner import Fit, Lesson
from evenhand.training.networks import Head, Network, Scaler
from evenhand.training.trainer import AddOn, Checkpoints

BATCH_SIZE = 2048


@dataclass(frozen=True)
class HeadLearner:
    embeddings: Embeddings
    device: torch.device

    @cached_property
    def scaler(self) -> Scaler:
        return Scaler.fit(self.embeddings).to(self.device)

    def features(self, rows: slice | Rows) -> Tensor:
        return self.scaler.features(self.embeddings[rows])

    def fit(self, lesson: Lesson) -> Fit:
        checkpoints = Checkpoints(lesson.training.checkpoints, deepcopy)
        head = fit_head(self.features(lesson.rows), lesson, [checkpoints])
        network, probs = Network(self.scaler, head), self.scaler.probs
        return Fit(
            network=network,
            probs=network.probs,
            sources={
                "embeddings": self.features,
                "probs": lambda rows: probs([head], self.embeddings[rows])[0],
                "trajectory": lambda rows: probs(checkpoints.networks, self.embeddings[rows]),
            },
        )


def fit_head(features: Tensor, lesson: Lesson, add_ons: Sequence[AddOn] = ()) -> Head:
    """Train a head on the labelled items' scaled features, for enough steps to converge."""
    labels = len(features)
    schedule = lesson.schedule(
        steps=100 if labels <= BATCH_SIZE else max(300, 20 * labels // BATCH_SIZE),
        batch_size=BATCH_SIZE,
        rate=0.3,
        decay=penalty(labels, lesson.classes_seen) / labels,
    )
    head = Head(features.shape[1], lesson.classes).to(features.device)
    lesson.teach(head, features.__getitem__, schedule, add_ons)
    return head


def penalty(labels: int, classes: int) -> float:
    """On the summed loss. It grows with the root of the labels per class."""
    return float((labels / classes) ** 0.5 / 25)
