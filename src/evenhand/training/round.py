"""One round: fit, gather evidence, select. Projects and simulations both run this."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from evenhand.selection.evidence import Evidence, Rows
from evenhand.selection.strategy import Batch, Request, Strategy
from evenhand.training import suspicion
from evenhand.training.calibration import Teacher, calibrated
from evenhand.training.fitting import fit
from evenhand.training.learner import Fit, Lesson, carries_on
from evenhand.training.objectives import LEANING, sample_weights
from evenhand.training.pool import UNLABELLED, Pool
from evenhand.training.settings import CALIBRATED, Training
from evenhand.training.slices import (
    ALIKE,
    Mixture,
    association,
    examples_of,
    shown_rows,
    sides_of,
)
from evenhand.training.survey import Survey
from evenhand.training.weights import MemoryStore

# Far enough apart that no two runs share the seed of a round.
SEEDS_APART = 1_000_003


@dataclass(frozen=True, kw_only=True)
class Round:
    """`labels` holds each row's class number, or `UNLABELLED`. It trains only if it must.

    `given_in` holds the round in which each label came, for the methods that carry state, and
    `at_random` marks those that were drawn at random. Unless it is `selecting`, no checkpoints are
    kept. With `suspicious`, it looks for a shortcut that nobody has named.
    """

    pool: Pool
    labels: NDArray[np.int64]
    classes: int
    strategy: Strategy
    objective: str | None
    training: Training
    seed: int
    given_in: NDArray[np.int64] | None = None
    at_random: NDArray[np.bool_] | None = None
    selecting: bool = True
    suspicious: bool = True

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
        classes = self.classes if self.classes > 1 else 0
        request = Request(self.evidence(), candidates, self.labelled, k, rng, classes)
        return self.selector.draw(request)

    def evidence(self) -> Evidence:
        if not (self.can_learn and self.strategy.needs):
            return Evidence(len(self.labels), {"embeddings": self.pool.learner.features})
        # Samples are compared with the probs of the network that they were drawn from.
        found = self._labels_fit
        teacher = None if "samples" in self.strategy.needs else self._teacher
        sources = {**found.sources, "probs": teacher.of_rows} if teacher else found.sources
        return Evidence(len(self.labels), sources, found.checkpoints)

    @cached_property
    def fit(self) -> Fit:
        """The model. Under the calibrated objective, it is not the one that selects."""
        if self._teacher and (self.pool.known_shortcuts or self.suspect):
            return calibrated(self.survey, self._teacher)
        if not self._two_heads:
            return self._labels_fit
        lesson = replace(self._lesson(self.labelled, self.seed, LEANING), keep_checkpoints=False)
        return fit(self.pool.learner, [lesson], self.pool.store)

    @cached_property
    def survey(self) -> Survey:
        pool = self.pool
        random = np.zeros_like(pool.askable) if self.at_random is None else self.at_random
        shown = shown_rows([*pool.shortcuts, *pool.dismissed, pool.tags])
        return Survey.of(self._labels_fit, self._lesson(self.labelled, self.seed), random, shown)

    @cached_property
    def suspect(self) -> Mixture | None:
        """A shortcut that nobody has named, so evident that the model is corrected for it."""
        found = self._clusters
        return found if found and suspicion.is_evident(self.survey, found) else None

    def settled(self) -> "Round":
        """A round to refit on part of the labels. It keeps the suspect, and stores nothing."""
        shortcuts = list(self.pool.shortcuts)
        if self.suspect:
            shortcuts.append(examples_of(self.survey, self.suspect.sides(self.survey.features)))
        pool = replace(self.pool, shortcuts=shortcuts, store=MemoryStore())
        return replace(self, pool=pool, selecting=False, suspicious=False)

    @property
    def _calibrates(self) -> bool:
        """The rectifier has a head of its own."""
        wanted = (self.objective or self.strategy.objective) == CALIBRATED
        return wanted and self.can_learn and not self.training.rectifier

    @property
    def _two_heads(self) -> bool:
        """A plain head selects, since picking at a balanced one's boundary would push it further.

        A second head costs next to nothing, unlike a second network.
        """
        return self._calibrates and not (self.training.tunes or self.strategy.aid)

    @cached_property
    def _teacher(self) -> Teacher | None:
        """With no shortcut named, one that knows the clusters finds the exceptions to them."""
        if self._calibrates and self.pool.known_shortcuts:
            return Teacher(self.survey, self.pool.known_shortcuts)
        return Teacher(self.survey, [self._clusters]) if self._clusters else None

    @cached_property
    def _clusters(self) -> Mixture | None:
        testable = self.classes == 2 and len(self.labelled) >= suspicion.LEAST_LABELS
        if not (testable and self.suspicious and self._two_heads) or self.pool.known_shortcuts:
            return None
        if not (found := suspicion.distinct_clusters(self.survey)):
            return None
        sides = found.sides(self.survey.features)
        dismissed = (association(sides, sides_of(self.survey, s)) for s in self.pool.dismissed)
        return None if any(value >= ALIKE for value in dismissed) else found

    @cached_property
    def _labels_fit(self) -> Fit:
        return fit(self.pool.learner, self.lessons(), self.pool.store)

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
            key = lesson.digest(key, self.pool.fingerprints)
            lessons.append(replace(lesson, key=key.hex()))
        return lessons

    def _lesson(self, rows: Rows, seed: int, objective: str | None = None) -> Lesson:
        strategy, targets = self.strategy, self.labels[rows]
        objective = objective or (
            "plain" if self._two_heads else self.objective or strategy.objective
        )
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
            originals=self.pool.originals(rows),
            aid=strategy.aid,
            keep_checkpoints=self.selecting and "trajectory" in strategy.needs and not strategy.aid,
        )
