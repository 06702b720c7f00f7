"""A model's scores on a test set: overall, by class and by subgroup, as SubpopBench has them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from statistics import NormalDist, fmean

import numpy as np

_Z = NormalDist().inv_cdf(0.975)
CALIBRATION_BINS = 10
METRICS = {
    "accuracy": "Average accuracy",
    "worst_group_accuracy": "Worst-group accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "adjusted_accuracy": "Adjusted accuracy",
    "robust_accuracy": "Robust accuracy",
    "average_precision": "Average precision",
    "worst_precision": "Worst precision",
    "average_f1": "Average F1",
    "worst_f1": "Worst F1",
    "auroc": "AUROC",
    "ece": "ECE",
}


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
    `robust_accuracy` is the lowest of any group. Precision and F1 are by class, with 0/0 as 0.
    `auroc` is `None` if the test set has one class. Intervals are 95% Wilson intervals.
    """

    items: int
    accuracy: float
    interval: tuple[float, float]
    worst_group_accuracy: float
    balanced_accuracy: float
    adjusted_accuracy: float
    robust_accuracy: float
    average_precision: float
    worst_precision: float
    average_f1: float
    worst_f1: float
    auroc: float | None
    ece: float
    per_class: list[Cell]
    per_group: list[Cell]


def evaluate(
    truth: np.ndarray, probs: np.ndarray, classes: Sequence[str], groups: np.ndarray | None
) -> Evaluation:
    """Score (items, classes) probabilities against the true class names, known or not."""
    numbers = {name: number for number, name in enumerate(classes)}
    targets = np.array([numbers.setdefault(name, len(numbers)) for name in truth.tolist()])
    predicted = probs.argmax(axis=1)
    correct, nothing = predicted == targets, np.full(len(truth), None)
    per_class = _cells(correct, truth, nothing)
    per_group = per_class if groups is None else _cells(correct, truth, groups)
    per_attribute = _cells(correct, nothing, nothing if groups is None else groups)
    precision, f1 = _precision_and_f1(targets, predicted)
    return Evaluation(
        items=len(truth),
        accuracy=float(correct.mean()),
        interval=wilson_interval(int(correct.sum()), len(correct)),
        worst_group_accuracy=min(cell.accuracy for cell in per_group),
        balanced_accuracy=fmean(cell.accuracy for cell in per_class),
        adjusted_accuracy=fmean(cell.accuracy for cell in per_group),
        robust_accuracy=min(cell.accuracy for cell in per_attribute),
        average_precision=float(precision.mean()),
        worst_precision=float(precision.min()),
        average_f1=float(f1.mean()),
        worst_f1=float(f1.min()),
        auroc=auroc(targets, probs),
        ece=calibration_error(targets, probs),
        per_class=per_class,
        per_group=per_group,
    )


def auroc(targets: np.ndarray, probs: np.ndarray) -> float | None:
    """The area under the ROC curve: for class 1 of two, or the mean of each against the rest."""
    areas = []
    for number in [1] if probs.shape[1] == 2 else range(probs.shape[1]):
        own = probs[targets == number, number]
        others = np.sort(probs[targets != number, number])
        if len(own) and len(others):
            beaten = others.searchsorted(own, "left") + others.searchsorted(own, "right")
            areas.append(beaten.mean() / 2 / len(others))
    return fmean(areas) if areas else None


def calibration_error(targets: np.ndarray, probs: np.ndarray) -> float:
    """ECE over bins of equal width: of the likeliest class, or with two classes, of class 1."""
    judged = np.ones_like(targets) if probs.shape[1] == 2 else probs.argmax(axis=1)
    confidence = probs[np.arange(len(probs)), judged].astype(np.float64)
    bins = (confidence * CALIBRATION_BINS).astype(int).clip(max=CALIBRATION_BINS - 1)
    return float(np.abs(np.bincount(bins, (judged == targets) - confidence)).sum() / len(probs))


def normal_margin(variance: float, count: float) -> float:
    """Half the width of a mean's 95% interval."""
    return float(_Z * (variance / count) ** 0.5)


def wilson_interval(successes: float, trials: float) -> tuple[float, float]:
    centre = (successes + _Z**2 / 2) / (trials + _Z**2)
    half = _Z * (successes * (trials - successes) / trials + _Z**2 / 4) ** 0.5 / (trials + _Z**2)
    return max(0.0, centre - half), min(1.0, centre + half)


def _precision_and_f1(targets: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each class that is true or predicted of some item."""
    size = max(targets.max(), predicted.max()) + 1
    hits, true, claimed = (
        np.bincount(values, minlength=size)[np.union1d(targets, predicted)]
        for values in (targets[targets == predicted], targets, predicted)
    )
    return hits / claimed.clip(min=1), 2 * hits / (true + claimed)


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
