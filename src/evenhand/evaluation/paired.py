"""Differences between arms, paired by seed, from a row for each arm, seed and round."""

import re

import numpy as np
import pandas as pd
from scipy.special import stdtrit

_FORM = re.compile(r"\+[\w-]+")


def half_interval(values: "pd.Series[float]") -> float:
    """Half the width of Student's 95% interval for the mean. NaN for a single value."""
    return float(stdtrit(len(values) - 1, 0.975) * values.std() / np.sqrt(len(values)))


def after_the_start(results: pd.DataFrame) -> pd.DataFrame:
    """The rounds in which selection has had a say, or all if there is no other."""
    return results[results["round"] > 0] if results["round"].any() else results


def differences(results: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Each arm's `gain`, by seed and number of labels, over each arm that it is set `against`.

    A rectified arm is set against its plain strategy and its control, and any arm against random.
    """
    scores = after_the_start(results).set_index(["strategy", "seed", "labels"])[metric]
    names = list(results["strategy"].unique())
    gains = [
        (scores[name] - scores[other]).dropna().rename("gain").reset_index()
        .assign(strategy=name, against=other, baseline=baseline)
        for name in names
        for baseline, other in _baselines(name).items()
        if other != name and other in names
    ]  # fmt: skip
    columns = ["strategy", "against", "baseline", "seed", "labels", "gain"]
    return pd.concat(gains)[columns] if gains else pd.DataFrame(columns=columns)


def summarised(gains: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """The mean `gain`, its `interval` over the seeds, and the share of checkpoints `improved`.

    A checkpoint is an arm at one number of labels, averaged over the seeds.
    """
    by_seed = gains.groupby([*by, "seed"], sort=False)["gain"].mean().groupby(by, sort=False)
    keys = [name for name in gains.columns if name not in ("seed", "gain")]
    improved = gains.groupby(keys, sort=False)["gain"].mean() > 0
    return pd.DataFrame(
        {
            "gain": by_seed.mean(),
            "interval": by_seed.agg(half_interval),
            "improved": improved.groupby(by, sort=False).mean(),
        }
    )


def _baselines(name: str) -> dict[str, str]:
    if not _FORM.search(name):
        return {"random": "random"}
    return {"plain": _FORM.sub("", name, 1), "control": _FORM.sub("+control", name, 1)}
