"""The report on a recipe that ran on several data sets."""

from typing import Any

import pandas as pd

from evenhand.evaluation.metrics import METRICS
from evenhand.evaluation.paired import differences
from evenhand.report.gains import gain_columns, mean_and_interval
from evenhand.report.pages import page

ALL, RECTIFIED = "all sets", r"\+rectify\b"


def by_set(results: pd.DataFrame, metric: str) -> pd.DataFrame:
    """What the rectifier gains on each set and on all, over every strategy and round."""
    gains = _gains(results, metric)
    gains = gains[gains["strategy"].astype(str).str.contains(RECTIFIED)]
    pooled = gains.assign(strategy=gains["data"] + gains["strategy"], data=ALL)
    return gain_columns(pd.concat([gains, pooled]), "data").fillna("")


def by_arm(results: pd.DataFrame, metric: str) -> pd.DataFrame:
    return gain_columns(_gains(results, metric), "strategy").fillna("")


def render(results: pd.DataFrame, settings: dict[str, Any], paper: dict[str, float]) -> str:
    metric = settings["metric"]
    sets = by_set(results, metric)
    if published := {name: paper[name] for name in sets.index if name in paper}:
        published[ALL] = sum(published.values()) / len(published)
        sets["The paper"] = pd.Series(published).map("{:+.2f}".format)
    return page(
        "overview.html",
        settings=settings,
        metric=METRICS[metric].lower(),
        sets=sets.fillna(""),
        arms=by_arm(results, metric),
        cycles={name: _cycles(own, metric) for name, own in results.groupby("data", sort=False)},
    )


def _gains(results: pd.DataFrame, metric: str) -> pd.DataFrame:
    sets = results.groupby("data", sort=False)
    return pd.concat(differences(own, metric).assign(data=name) for name, own in sets)


def _cycles(results: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Every second cycle, as in the paper's table. The random start is the first."""
    shown = results[(results["round"] % 2 == 1) | (results["round"].max() == 0)]
    cells: pd.DataFrame = (
        shown.groupby(["strategy", "round"])[metric].agg(mean_and_interval).unstack()
    )
    return (
        cells.reindex(results["strategy"].unique())
        .rename(columns=lambda n: f"Cycle {n + 1}")
        .fillna("")
    )
