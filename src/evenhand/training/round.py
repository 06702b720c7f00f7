"""One round: fit, gather evidence, select. Projects and simulations both run this."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from evenhand.selection.evidence import Evidence, Rows
from evenhand.selection.strategies import Batch, Request, Strategy
from evenhand.training.learner import Fit, Learner, Lesson
from evenhand.training.objectives import sample_weights
from evenhand.training.settings import Training

UNLABELLED = -1


@dataclass(frozen=True)
class Pool:
    """All that a round may know of the items. `askable` is false for empty ones, among others."""

    learner: Learner
    fingerprints: NDArray[np.int64]
    askable: NDArray[np.bool_]
    group_names: Callable[[], np.ndarray] | None

    @cached_property
    def groups(self) -> NDArray[np.int64] | None:
        """Each row's group number. The names are read only if training asks for them."""
        return np.unique(self.group_names(), return_inverse=True)[1] if self.group_names else None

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
    training: Training
    seed: int

    @cached_property
    def labelled(self) -> Rows:
        return np.flatnonzero(self.labels != UNLABELLED)

    @property
    def can_learn(self) -> bool:
        """A model that has seen one class has no opinion to be uncertain about."""
        return len(np.unique(self.labels[self.labelled])) > 1

    @property
    def selector(self) -> Strategy:
        """The strategy, or what stands in for it while there is no model."""
        return self.strategy if self.can_learn else self.strategy.cold_start

    def ask(self, k: int, candidates: Rows) -> Batch:
        """The next k of the candidates. The same labels and seed give the same batch."""
        rng = np.random.default_rng([self.seed, len(self.labelled)])
        return self.selector.draw(Request(self.evidence(), candidates, self.labelled, k, rng))

    def evidence(self) -> Evidence:
        if not (self.can_learn and self.strategy.needs):
            return Evidence(len(self.labels), {"embeddings": self.pool.learner.features})
        return Evidence(len(self.labels), self.fit.sources, self.fit.checkpoints)

    @cached_property
    def fit(self) -> Fit:
        return self.pool.learner.fit(self.lesson)

    @property
    def lesson(self) -> Lesson:
        rows, strategy = self.labelled, self.strategy
        objective = self.objective or strategy.objective
        groups = self.pool.groups if objective == "group-balanced" else None
        targets = self.labels[rows]
        return Lesson(
            rows=rows,
            targets=targets,
            weights=sample_weights(objective, targets, None if groups is None else groups[rows]),
            classes=self.classes,
            training=replace(
                self.training, rate_shape=strategy.rate_shape or self.training.rate_shape
            ),
            seed=self.seed,
            keep_checkpoints="trajectory" in strategy.needs,
        )
