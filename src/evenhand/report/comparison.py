"""The report that compares strategies."""

from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from evenhand.report.figures import learning_curves

TITLES = {"accuracy": "Average accuracy", "worst_group_accuracy": "Worst-group accuracy"}
MOST_SUBGROUPS = 30


def summary(results: pd.DataFrame) -> pd.DataFrame:
    """Each strategy's last round as text: mean and deviation over seeds, and gain over random."""
    last = _last_round(results)
    columns = {}
    for metric, title in TITLES.items():
        by_seed = last.pivot(index="seed", columns="strategy", values=metric)
        columns[title] = by_seed.apply(lambda values: _mean_and_spread(values, ".1f"))
        if "random" in by_seed and by_seed.shape[1] > 1:
            gains = by_seed.drop(columns="random").sub(by_seed["random"], axis=0)
            columns[f"{title} over random"] = gains.apply(lambda v: _mean_and_spread(v, "+.1f"))
    return pd.DataFrame(columns).reindex(last["strategy"].unique()).fillna("")


def render(results: pd.DataFrame, groups: pd.DataFrame, settings: dict[str, Any]) -> str:
    templates = Environment(
        loader=PackageLoader("evenhand.report", "."), autoescape=True, undefined=StrictUndefined
    )
    subgroups = (
        _last_round(groups)
        .fillna({"group": ""})
        .pivot_table(index=["class", "group", "items"], columns="strategy", values="accuracy")
    )[settings["strategies"]]
    weakest = subgroups.mean(axis=1).sort_values(kind="stable").index[:MOST_SUBGROUPS]
    return templates.get_template("comparison.html").render(
        settings=settings,
        labels=int(results["labels"].max()),
        curves={title: learning_curves(results, metric) for metric, title in TITLES.items()},
        summary=summary(results),
        subgroups=subgroups.loc[weakest],
        subgroup_count=len(subgroups),
    )


def _last_round(table: pd.DataFrame) -> pd.DataFrame:
    return table.loc[table["round"].eq(table["round"].max())]


def _mean_and_spread(values: "pd.Series[float]", form: str) -> str:
    spread = f" ± {100 * values.std():.1f}" if len(values) > 1 else ""
    return f"{100 * values.mean():{form}}{spread}"
