"""Measures of a whole run of rounds, from a table with a row for each strategy, seed and round."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

EARLY_ROUNDS = 10
OTHER_TEST = "accuracy_on_"  # And then the name of a further test set.
# The three ways to choose the round at which to stop, and the column that each maximises.
STOPPING_RULES = {
    "test worst-group accuracy (an oracle)": "worst_group_accuracy",
    "validation worst-group accuracy": "validation_worst_group_accuracy",
    "validation average accuracy": "validation_accuracy",
}


def areas(results: pd.DataFrame, metrics: Iterable[str], rounds: int | None = None) -> pd.DataFrame:
    """The area under each run's learning curves (ALC), over its first `rounds` or over all.

    It is the trapezoid area against the round's number, so a perfect run of N rounds has N.
    """
    kept = results if rounds is None else results[results["round"] <= rounds]
    return kept.groupby(["strategy", "seed"], sort=False)[list(metrics)].agg(np.trapezoid)


def chosen_rounds(results: pd.DataFrame, column: str) -> pd.DataFrame:
    """Each strategy's rows at the first round where the mean of `column` over seeds peaks."""
    means = results.groupby(["strategy", "round"], sort=False)[column].mean()
    peaks = means.groupby("strategy", sort=False).idxmax().tolist()
    return results[pd.MultiIndex.from_frame(results[["strategy", "round"]]).isin(peaks)]


def balancedness(counts: np.ndarray) -> float:
    """The entropy of the subgroups' shares over its greatest value. Empty subgroups count too."""
    shares = counts[counts > 0] / counts.sum()
    return float(shares @ np.log(1 / shares) / np.log(counts.size))


def in_minority(counts: np.ndarray) -> np.ndarray:
    """Which of (classes, groups) go against the shortcut: the class is rarer there than overall."""
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0))
    return np.asarray(counts * counts.sum() < expected)
