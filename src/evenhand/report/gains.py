"""Tables of means and paired gains, with their 95% intervals, as text."""

import pandas as pd

from evenhand.evaluation.paired import after_the_start, differences, half_interval, summarised

BASELINES = {"random": "random", "plain": "the plain model", "control": "the control"}


def with_intervals(results: pd.DataFrame, metric: str) -> pd.DataFrame:
    """For each arm, its mean over the rounds and what it gains over its baselines."""
    means = after_the_start(results).groupby(["strategy", "seed"], sort=False)[metric].mean()
    table = pd.DataFrame({"Mean": means.groupby("strategy", sort=False).agg(mean_and_interval)})
    return table.join(gain_columns(differences(results, metric), "strategy")).fillna("")


def gain_columns(gains: pd.DataFrame, by: str) -> pd.DataFrame:
    columns = {}
    for baseline, title in BASELINES.items():
        if len(own := gains[gains["baseline"] == baseline]):
            summary = summarised(own, [by])
            texts = [_text(gain, half, "+") for gain, half in summary[["gain", "interval"]].values]
            columns[f"Over {title}"] = pd.Series(texts, summary.index)
            columns[f"Rounds ahead of {title}"] = summary["improved"].map("{:.0%}".format)
    return pd.DataFrame(columns)


def mean_and_interval(values: "pd.Series[float]") -> str:
    return _text(values.mean(), half_interval(values), "")


def _text(mean: float, half: float, sign: str) -> str:
    return f"{100 * mean:{sign}.2f}" + ("" if pd.isna(half) else f" ± {100 * half:.2f}")
