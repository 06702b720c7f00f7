"""How good the model is, with no test set: cross-fitted, and weighted by how items were drawn."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from evenhand.evaluation.metrics import normal_margin, wilson_interval
from evenhand.progress import as_one_step, progress
from evenhand.selection.evidence import Rows
from evenhand.training.pool import UNLABELLED
from evenhand.training.round import Round

FOLDS, POOL_SAMPLE = 5, 2000
LEAST_IN_CELL = 10
# Labels have stopped paying when the last third of them surely added less than this.
WORTHWHILE_GAIN, LEAST_FOR_ADVICE = 0.02, 60
# A label looks wrong if a model that never saw it finds another class so many times as likely.
DOUBTFUL_ODDS = 9


@dataclass(frozen=True)
class CrossFit:
    """Each labelled item's probs from a model that never saw it, and those models on a sample."""

    probs: NDArray[np.float32]
    sampled: NDArray[np.float32]


@dataclass(frozen=True, kw_only=True)
class Figure:
    """An accuracy and its 95% interval, or `None` for both if `random_labels` are too few."""

    accuracy: float | None
    interval: tuple[float, float] | None
    random_labels: int


@dataclass(frozen=True, kw_only=True)
class Progress:
    """What the labels since `since` did: the `gain` in accuracy, and the predictions `changed`."""

    since: int
    gain: float
    interval: tuple[float, float]
    changed: float
    stopped_paying: bool


class Estimator:
    """For a round that knows when each label came, and which were drawn at random."""

    def __init__(self, current: Round) -> None:
        assert current.given_in is not None
        assert current.at_random is not None
        rows, pool = current.labelled, current.pool
        self._current, self._rounds = current.settled(), current.given_in[rows]
        self._targets, self._random = current.labels[rows], current.at_random[rows]
        items = pool.candidates(np.zeros_like(pool.askable))
        self._weights = draw_weights(self._random, self._rounds, pool.askable[rows], len(items))
        size = min(len(items), POOL_SAMPLE)
        self._sample = np.sort(np.random.default_rng(0).choice(items, size, replace=False))
        self._now = self._cross_fit(np.ones(len(rows), dtype=bool))
        self._right = self._now.probs.argmax(axis=1) == self._targets

    def overall(self) -> Figure:
        """The model's confidence is known for the whole pool, and explains part of the luck."""
        weights, confidence = self._weights, self._now.probs.max(axis=1)
        (own, shared), (_, spread) = np.cov([self._right, confidence], aweights=weights, bias=True)
        if own * spread < 1e-12:
            return self.within(np.ones_like(self._right))
        luck = weights @ confidence - self._now.sampled.max(axis=2).mean()
        accuracy = float(np.clip(weights @ self._right - shared / spread * luck, 0, 1))
        # The interval is not narrowed for that: the five models differ from the one by as much.
        return _figure(accuracy, _effective(weights), int(self._random.sum()))

    def within(self, members: NDArray[np.bool_]) -> Figure:
        """The accuracy on some of the labelled items' kind, such as a class."""
        count, weights = int(self._random[members].sum()), self._weights[members]
        if count < LEAST_IN_CELL:
            return Figure(accuracy=None, interval=None, random_labels=count)
        accuracy = float(np.average(self._right[members], weights=weights))
        return _figure(accuracy, _effective(weights), count)

    def progress(self) -> Progress | None:
        """Today's model against that of the last round with up to two thirds of the labels."""
        ends, counts = np.unique(self._rounds, return_counts=True)
        ends = ends[3 * counts.cumsum() <= 2 * len(self._rounds)]
        if not len(ends) or self._random.sum() < LEAST_FOR_ADVICE:
            return None
        before = self._cross_fit(earlier := self._rounds <= ends[-1])
        gains = self._right.astype(float) - (before.probs.argmax(axis=1) == self._targets)
        gain, size = float(self._weights @ gains), _effective(self._weights)
        # As if one more item had changed, so that few changes do not pass for certainty.
        margin = normal_margin(self._weights @ (gains - gain) ** 2 + 1 / size, size)
        changed = float((before.sampled.argmax(axis=2) != self._now.sampled.argmax(axis=2)).mean())
        low, high = max(gain - margin, -changed), min(gain + margin, changed)
        return Progress(
            since=int(earlier.sum()),
            gain=float(np.clip(gain, -changed, changed)),
            interval=(min(low, high), max(low, high)),
            changed=changed,
            stopped_paying=high < WORTHWHILE_GAIN,
        )

    def doubtful(self) -> list[tuple[int, int, float]]:
        """Rows whose label looks wrong, worst first, with a likelier class and its probability."""
        probs, rows = self._now.probs, self._current.labelled
        odds = probs.max(axis=1) / probs[np.arange(len(rows)), self._targets].clip(min=1e-9)
        # A class with hardly a label is unknown to the model that did not see them.
        odds[np.bincount(self._targets)[self._targets] < FOLDS] = 0
        worst = np.argsort(-odds, kind="stable")[: int((odds > DOUBTFUL_ODDS).sum())]
        return [(int(rows[n]), int(probs[n].argmax()), float(probs[n].max())) for n in worst]

    def _cross_fit(self, known: NDArray[np.bool_]) -> CrossFit:
        current, rows = self._current, self._current.labelled
        folds, probs, sampled = self._folds(), np.empty((len(rows), current.classes), "f4"), []
        with progress("Estimating the accuracy", FOLDS) as advance, as_one_step():
            for fold in range(FOLDS):
                held, labels = folds == fold, current.labels.copy()
                labels[rows[held | ~known]] = UNLABELLED
                wanted = np.concatenate([rows[held], self._sample])
                found = np.full((len(wanted), current.classes), 1 / current.classes, "f4")
                if (labels != UNLABELLED).any():
                    found = replace(current, labels=labels).fit.of_rows(wanted).cpu().numpy()
                probs[held] = found[: held.sum()]
                sampled.append(found[held.sum() :])
                advance(1)
        return CrossFit(probs, np.stack(sampled))

    def _folds(self) -> Rows:
        """Even within each class. Copies of an item stay together, as do an item and its edits."""
        pool, rows = self._current.pool, self._current.labelled
        if pool.edit_of is not None:
            rows = np.where(pool.usable[rows], rows, pool.edit_of[rows])
        _, firsts, families = np.unique(pool.fingerprints[rows], True, True)
        folds = np.empty(len(firsts), dtype=np.int64)
        folds[np.argsort(self._targets[firsts], kind="stable")] = np.arange(len(firsts)) % FOLDS
        return folds[families]


def draw_weights(
    random: NDArray[np.bool_], rounds: Rows, in_pool: NDArray[np.bool_], size: int
) -> NDArray[np.float64]:
    """Weights on the labelled items, summing to one, under which a mean is that of the whole pool.

    A random draw speaks only for the items that were still unlabelled, and those labelled in
    earlier rounds speak for themselves. This is that estimate's mean over the draws (Des Raj's).
    """
    earlier = np.sort(rounds[in_pool]).searchsorted(rounds)
    later_draws = random.sum() - np.sort(rounds[random]).searchsorted(rounds, side="right")
    weights = random * (size - earlier).clip(min=1) + in_pool * later_draws
    return np.asarray(weights / weights.sum())


def _effective(weights: NDArray[np.float64]) -> float:
    """The number of equal weights that would be as precise."""
    return float(weights.sum() ** 2 / (weights**2).sum())


def _figure(accuracy: float, size: float, count: int) -> Figure:
    interval = wilson_interval(accuracy * size, size)
    return Figure(accuracy=accuracy, interval=interval, random_labels=count)
