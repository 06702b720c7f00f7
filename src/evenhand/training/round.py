"""One round: fit, gather evidence, select. Projects and simulations both run this."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import sha256

import numpy as np
from numpy.typing import NDArray

from evenhand.selection.evidence import Evidence, Rows
from evenhand.selection.strategy import Batch, Request, Strategy
from evenhand.training.fitting import fit
from evenhand.training.learner import Fit, Learner, Lesson, carries_on
from evenhand.training.objectives import sample_weights
from evenhand.training.settings import Training
from evenhand.training.weights import MemoryStore, Store

UNLABELLED = NO_ROW = -1
# Far enough apart that no two runs share the seed of a round.
SEEDS_APART = 1_000_003


@dataclass(frozen=True)
class Pool:
    """All that a round may know of the items. `askable` is false for empty ones, among others.

    `edit_of` gives each counterfactual edit the row of its original, and any other item `NO_ROW`.
    """

    learner: Learner
    fingerprints: NDArray[np.int64]
    askable: NDArray[np.bool_]
    group_names: Callable[[], np.ndarray] | None
    edit_of: Rows | None = None
    store: Store = field(default_factory=MemoryStore)

    @cached_property
    def usable(self) -> NDArray[np.bool_]:
        """What may serve as unlabelled data. Edits may not: they come only with labels."""
        return np.ones_like(self.askable) if self.edit_of is None else self.edit_of == NO_ROW

    @cached_property
    def digest(self) -> bytes:
        return sha256(self.fingerprints.tobytes() + self.usable.tobytes()).digest()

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
    """`labels` holds each row's class number, or `UNLABELLED`. It trains only if it must.

    `given_in` holds the round in which each label came, for the methods that carry state.
    """

    pool: Pool
    labels: NDArray[np.int64]
    classes: int
    strategy: Strategy
    objective: str | None
    training: Training
    seed: int
    given_in: NDArray[np.int64] | None = None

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

    def ask(self, k: int, candidates: Rows, seed: int | None = None) -> Batch:
        """The next k of the candidates. The same labels and seed give the same batch."""
        rng = np.random.default_rng([self.seed if seed is None else seed, len(self.labelled)])
        return self.selector.draw(Request(self.evidence(), candidates, self.labelled, k, rng))

    def evidence(self) -> Evidence:
        if not (self.can_learn and self.strategy.needs):
            return Evidence(len(self.labels), {"embeddings": self.pool.learner.features})
        return Evidence(len(self.labels), self.fit.sources, self.fit.checkpoints)

    @cached_property
    def fit(self) -> Fit:
        return fit(self.pool.learner, self.lessons(), self.pool.store)

    def model(self) -> Fit:
        """The same fit, without the checkpoints that only selection needs."""
        *earlier, last = self.lessons()
        lessons = [*earlier, replace(last, keep_checkpoints=False)]
        return fit(self.pool.learner, lessons, self.pool.store)

    def lessons(self) -> list[Lesson]:
        """Today's labels and, for a method that carries on, first those of each earlier round."""
        stages, key = [self.labelled], b""
        if carries_on(self.training, self.strategy.aid):
            key = self.pool.digest
            if self.given_in is not None:
                rounds = self.given_in[self.labelled]
                earlier = (self.labelled[rounds <= number] for number in np.unique(rounds)[:-1])
                stages[:0] = (rows for rows in earlier if np.ptp(self.labels[rows]))
        lessons = []
        for number, rows in enumerate(stages):
            lesson = self._lesson(rows, self.seed + SEEDS_APART * number)
            settings = repr((lesson.training, lesson.aid, lesson.classes, lesson.seed)).encode()
            arrays = (
                self.pool.fingerprints[rows],
                lesson.targets,
                lesson.weights,
                lesson.originals,
            )
            values = b"".join(array.tobytes() for array in arrays if array is not None)
            key = sha256(key + settings + values).digest()
            lessons.append(replace(lesson, key=key.hex()))
        return lessons

    def _lesson(self, rows: Rows, seed: int) -> Lesson:
        strategy, targets = self.strategy, self.labels[rows]
        objective = self.objective or strategy.objective
        groups = self.pool.groups if objective == "group-balanced" else None
        return Lesson(
            rows=rows,
            targets=targets,
            weights=sample_weights(objective, targets, None if groups is None else groups[rows]),
            classes=self.classes,
            training=replace(
                self.training, rate_shape=strategy.rate_shape or self.training.rate_shape
            ),
            seed=seed,
            usable=self.pool.usable,
            originals=self._originals(rows),
            aid=strategy.aid,
            keep_checkpoints="trajectory" in strategy.needs and strategy.aid is None,
        )

    def _originals(self, rows: Rows) -> Rows | None:
        if self.pool.edit_of is None:
            return None
        originals = self.pool.edit_of[rows]
        paired = np.isin(originals, rows)
        positions = np.where(paired, rows.searchsorted(originals), np.arange(len(rows)))
        return positions if paired.any() else None
