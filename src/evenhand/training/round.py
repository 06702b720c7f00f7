"""One round: fit, gather evidence, select. Projects and simulations both run this."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from evenhand.data.cache import Embeddings
from evenhand.selection.evidence import Evidence, Rows, Source
from evenhand.selection.strategies import Batch, Request, Strategy
from evenhand.training.networks import Head, Network, Scaler
from evenhand.training.objectives import sample_weights
from evenhand.training.trainer import Checkpoints, Schedule, train

UNLABELLED = -1
CHECKPOINTS = 10


@dataclass(frozen=True)
class Pool:
    """All that a round may know of the items. `askable` is false for empty ones, among others."""

    embeddings: Embeddings
    fingerprints: NDArray[np.int64]
    askable: NDArray[np.bool_]
    group_names: Callable[[], np.ndarray] | None
    device: torch.device

    @cached_property
    def scaler(self) -> Scaler:
        return Scaler.fit(self.embeddings).to(self.device)

    @cached_property
    def groups(self) -> NDArray[np.int64] | None:
        """Each row's group number. The names are read only if training asks for them."""
        return np.unique(self.group_names(), return_inverse=True)[1] if self.group_names else None

    def features(self, rows: slice | Rows) -> Tensor:
        return self.scaler.features(self.embeddings[rows])

    def candidates(self, answered: NDArray[np.bool_]) -> Rows:
        """One askable row of each content that has no answer yet."""
        rows = np.flatnonzero(self.askable)
        rows = rows[~np.isin(self.fingerprints[rows], self.fingerprints[answered])]
        contents = np.sort(self.fingerprints[rows])
        if (contents[1:] != contents[:-1]).all():  # No copies, and far quicker to tell.
            return rows
        return np.sort(rows[np.unique(self.fingerprints[rows], return_index=True)[1]])


@dataclass(frozen=True, kw_only=True)
class Round:
    """`labels` holds each row's class number, or `UNLABELLED`. It trains only if it must."""

    pool: Pool
    labels: NDArray[np.int64]
    classes: int
    strategy: Strategy
    objective: str | None
    seed: int

    @cached_property
    def labelled(self) -> Rows:
        return np.flatnonzero(self.labels != UNLABELLED)

    @property
    def can_learn(self) -> bool:
        """A model that has seen one class has no opinion to be uncertain about."""
        return len(np.unique(self.labels[self.labelled])) > 1

    @property
    def network(self) -> Network:
        return Network(self.pool.scaler, self._trained[0])

    def ask(self, k: int, candidates: Rows) -> Batch:
        """The next k of the candidates. The same labels and seed give the same batch."""
        evidence = self.evidence()
        strategy = self.strategy if self.can_learn else self.strategy.cold_start
        rng = np.random.default_rng([self.seed, len(self.labelled)])
        return strategy.draw(Request(evidence, candidates, self.labelled, k, rng))

    def evidence(self) -> Evidence:
        probs, embeddings = self.pool.scaler.probs, self.pool.embeddings
        sources: dict[str, Source] = {
            "embeddings": self.pool.features,
            "probs": lambda rows: probs([self._trained[0]], embeddings[rows])[0],
            "trajectory": lambda rows: probs(self._trained[1].networks, embeddings[rows]),
        }
        return Evidence(len(self.labels), sources)

    @cached_property
    def _trained(self) -> tuple[Head, Checkpoints]:
        rows, device = self.labelled, self.pool.device
        features, targets = self.pool.features(rows), self.labels[rows]
        objective = self.objective or self.strategy.objective
        groups = self.pool.groups if objective == "group-balanced" else None
        weights = sample_weights(objective, targets, None if groups is None else groups[rows])
        head = Head(features.shape[1], self.classes).to(device)
        checkpoints = Checkpoints(CHECKPOINTS)
        train(
            head,
            features,
            torch.from_numpy(targets).to(device),
            torch.from_numpy(weights).to(device),
            schedule=head_schedule(len(rows), len(np.unique(targets))),
            rng=np.random.default_rng(self.seed),
            add_ons=[checkpoints],
        )
        return head, checkpoints


def head_schedule(labels: int, classes: int) -> Schedule:
    """Enough steps to converge, and a penalty that grows with the root of the labels per class."""
    batch_size = 2048
    return Schedule(
        steps=100 if labels <= batch_size else max(300, 20 * labels // batch_size),
        batch_size=batch_size,
        learning_rate=0.3,
        penalty=(labels / classes) ** 0.5 / 25,
    )
