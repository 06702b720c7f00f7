"""The report that compares strategies."""

from typing import Any

import pandas as pd

from evenhand.evaluation.curves import (
    EARLY_ROUNDS,
    OTHER_TEST,
    STOPPING_RULES,
    areas,
    chosen_rounds,
)
from evenhand.evaluation.metrics import METRICS
from evenhand.report.figures import COLOURS, acquisitions, latent_maps, learning_curves
from evenhand.report.gains import with_intervals
from evenhand.report.pages import page

HEADLINES = ("accuracy", "worst_group_accuracy")
MEASURES = {
    "minority_labels": "Minority items labelled",
    "bias": "Bias of the labelled items, in nats",
    "shift": "Shift of their posterior, in nats",
}
MOST_SUBGROUPS = 30


def summary(results: pd.DataFrame) -> pd.DataFrame:
    """Each strategy's last round as text: mean and deviation over seeds, and gain over random."""
    last = _last_round(results)
    columns = {}
    for metric in HEADLINES:
        by_seed = 100 * last.pivot(index="seed", columns="strategy", values=metric)
        columns[METRICS[metric]] = by_seed.apply(_mean_and_spread)
        if "random" in by_seed and by_seed.shape[1] > 1:
            gains = by_seed.drop(columns="random").sub(by_seed["random"], axis=0)
            columns[f"{METRICS[metric]} over random"] = gains.apply(_mean_and_spread, sign="+")
    return pd.DataFrame(columns).reindex(last["strategy"].unique()).fillna("")


def render(
    results: pd.DataFrame,
    groups: pd.DataFrame,
    ceiling: pd.DataFrame,
    maps: pd.DataFrame,
    settings: dict[str, Any],
) -> str:
    """`ceiling` holds the results of training on every label, and `maps` points in the plane.

    Either may be empty.
    """
    subgroups = (
        _last_round(groups)
        .fillna({"group": ""})
        .pivot_table(index=["class", "group", "items"], columns="strategy", values="accuracy")
    )[settings["strategies"]]
    weakest = subgroups.mean(axis=1).sort_values(kind="stable").index[:MOST_SUBGROUPS]
    curves = {
        METRICS[m]: learning_curves(results, m, ceiling[m].mean() if len(ceiling) else None)
        for m in HEADLINES
    }
    others = {f"Accuracy on {name}": OTHER_TEST + name for name in settings["other_tests"]}
    curves |= {title: learning_curves(results, column) for title, column in others.items()}
    curves["Balancedness of the labels"] = learning_curves(results, "balancedness")
    for column, title in MEASURES.items():
        if column in results:
            curves[title] = learning_curves(results, column, percent=False)
    scored = {METRICS[settings["metric"]]: settings["metric"]} | others
    table = summary(results)
    table.insert(0, "Objective", pd.Series(settings["objective"]))
    shares = _acquired_shares(results, groups)
    return page(
        "comparison.html",
        settings=settings,
        metric=METRICS[settings["metric"]].lower(),
        labels=int(results["labels"].max()),
        curves=curves,
        summary=table,
        intervals={title: with_intervals(results, column) for title, column in scored.items()},
        rectified="bias" in results,
        maps=latent_maps(maps) if len(maps) else None,
        headline_areas=_headline_areas(results, settings),
        all_areas=_by_strategy(areas(results, METRICS), digits=2).rename(columns=METRICS),
        acquisitions=acquisitions(shares) if shares else None,
        stops={
            rule: _at_rounds(pd.concat([chosen_rounds(results, column), ceiling]))
            for rule, column in STOPPING_RULES.items()
            if column in results
        },
        subgroups=subgroups.loc[weakest],
        subgroup_count=len(subgroups),
    )


def _headline_areas(results: pd.DataFrame, settings: dict[str, Any]) -> pd.DataFrame:
    metric, rounds = settings["metric"], results.groupby("strategy")["round"].agg(["min", "max"])
    early, whole = (areas(results, [metric], limit)[metric] for limit in (EARLY_ROUNDS, None))
    table = _by_strategy(pd.DataFrame({"First ten rounds": early, "Whole run": whole}), digits=2)
    lengths, means = rounds["max"] - rounds["min"], whole.groupby("strategy").mean()
    table["Rounds"] = lengths
    table["Area per round"] = (means / lengths.clip(lower=1)).map("{:.3f}".format)
    for key, title in (("first_ten", "Paper: first ten"), ("whole", "Paper: whole run")):
        if published := settings.get("paper", {}).get(key):
            table[title] = pd.Series(published).astype(str)
    return table.fillna("")


def _at_rounds(rows: pd.DataFrame) -> pd.DataFrame:
    indexed = rows.set_index("strategy")
    table = _by_strategy(100 * indexed[list(METRICS)], digits=1).rename(columns=METRICS)
    table.insert(0, "Labels", indexed["labels"].groupby("strategy").max().map("{:,}".format))
    return table


def _acquired_shares(results: pd.DataFrame, groups: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Each batch's make-up by subgroup or, where those are too many to draw, by minority."""
    names = groups["class"] + groups["group"].map(lambda g: f", {g}" if pd.notna(g) else "")
    if names.nunique() <= len(COLOURS):
        counts = groups.groupby(["strategy", "round", names])["labelled"].mean().unstack()
    elif "minority_labels" in results:
        means = results.groupby(["strategy", "round"])[["labels", "minority_labels"]].mean()
        minority = means["minority_labels"]
        counts = pd.DataFrame({"minority": minority, "majority": means["labels"] - minority})
    else:
        return {}
    added = counts - counts.groupby("strategy").shift(fill_value=0)
    shares = added.div(added.sum(axis=1), axis=0).fillna(0)
    return {name: pd.DataFrame(shares.loc[name]) for name in results["strategy"].unique()}


def _last_round(table: pd.DataFrame) -> pd.DataFrame:
    return table.loc[table["round"].eq(table.groupby("strategy")["round"].transform("max"))]


def _by_strategy(table: pd.DataFrame, digits: int) -> pd.DataFrame:
    return table.groupby("strategy", sort=False).agg(_mean_and_spread, digits=digits)


def _mean_and_spread(values: "pd.Series[float]", sign: str = "", digits: int = 1) -> str:
    if values.isna().all():
        return ""
    spread = f" ± {values.std():.{digits}f}" if len(values) > 1 else ""
    return f"{values.mean():{sign}.{digits}f}{spread}"
