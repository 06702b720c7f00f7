"""Accuracy overall, by class and by subgroup, with counts and intervals."""

from collections import Counter
from dataclasses import dataclass
from itertools import compress
from statistics import NormalDist, fmean

import numpy as np

_Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True, kw_only=True)
class Cell:
    """The test items of one class, within one group where there are groups."""

    label: str
    group: str | None
    items: int
    accuracy: float
    interval: tuple[float, float]


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """A subgroup is a class within a group, as in SubpopBench; with no groups, a class.

    `balanced_accuracy` is the mean over classes, and `adjusted_accuracy` that over subgroups.
    Intervals are 95% Wilson intervals.
    """

    items: int
    accuracy: float
    interval: tuple[float, float]
    worst_group_accuracy: float
    balanced_accuracy: float
    adjusted_accuracy: float
    per_class: list[Cell]
    per_group: list[Cell]


def evaluate(truth: np.ndarray, predicted: np.ndarray, groups: np.ndarray | None) -> Evaluation:
    """Score predicted class names against the true ones."""
    correct = np.asarray(truth == predicted)
    per_class = _cells(correct, truth, np.full(len(truth), None))
    per_group = per_class if groups is None else _cells(correct, truth, groups)
    return Evaluation(
        items=len(truth),
        accuracy=float(correct.mean()),
        interval=wilson_interval(int(correct.sum()), len(correct)),
        worst_group_accuracy=min(cell.accuracy for cell in per_group),
        balanced_accuracy=fmean(cell.accuracy for cell in per_class),
        adjusted_accuracy=fmean(cell.accuracy for cell in per_group),
        per_class=per_class,
        per_group=per_group,
    )


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    centre = (successes + _Z**2 / 2) / (trials + _Z**2)
    half = _Z * (successes * (trials - successes) / trials + _Z**2 / 4) ** 0.5 / (trials + _Z**2)
    return max(0.0, centre - half), min(1.0, centre + half)


def _cells(correct: np.ndarray, truth: np.ndarray, groups: np.ndarray) -> list[Cell]:
    keys = list(zip(truth.tolist(), groups.tolist(), strict=True))
    sizes, hits = Counter(keys), Counter(compress(keys, correct.tolist()))
    return [
        Cell(
            label=label,
            group=group,
            items=size,
            accuracy=hits[label, group] / size,
            interval=wilson_interval(hits[label, group], size),
        )
        for (label, group), size in sorted(sizes.items())
    ]
