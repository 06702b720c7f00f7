"""Figures as inline SVG: the house style, and those that compare strategies."""

import io
from collections.abc import Callable
from functools import wraps
from itertools import product
from typing import Any, ParamSpec

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

# Okabe and Ito's colours, which stay apart for colour-blind readers, and three more.
COLOURS = [
    "#0072b2", "#777777", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#332288",
    "#999933", "#000000",
]  # fmt: skip
MARKERS = "osD^vPX"
DASHES = {"": ":", "control": "--"}
# The colour and size of each kind of point in a map, from the back to the front.
POINTS = {
    "never asked": ("#ecd9a6", 6),
    "unlabelled": ("#c4c4c4", 6),
    "labelled": ("#0072b2", 8),
    "picked": ("#d55e00", 12),
}
STYLE: Any = {
    "font.size": 10,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "svg.fonttype": "none",
    "svg.hashsalt": "evenhand",
    "text.parse_math": False,  # Names come from users' files.
}

Options = ParamSpec("Options")


def as_svg(draw: Callable[Options, Figure]) -> Callable[Options, str]:
    """Make a function that draws a figure give it as SVG, in the house style."""

    @wraps(draw)
    def svg(*arguments: Options.args, **options: Options.kwargs) -> str:
        buffer, blank = io.StringIO(), dict.fromkeys(("Creator", "Date", "Format", "Type"))
        with mpl.rc_context(STYLE):
            draw(*arguments, **options).savefig(buffer, format="svg", metadata=blank)
        text = buffer.getvalue()
        return text[text.index("<svg") :]

    return svg


def legend_below(figure: Figure, axes: Axes, columns: int) -> None:
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=columns)


@as_svg
def learning_curves(
    results: pd.DataFrame, metric: str, reference: float | None = None, *, percent: bool = True
) -> Figure:
    """A line for each strategy's mean over seeds, in a band of one standard deviation."""
    figure = Figure(figsize=(5.2, 3.9))
    axes, names = figure.subplots(), list(results["strategy"].unique())
    # With more arms than colours, a strategy's forms share its colour and differ in their dashes.
    families = list(dict.fromkeys(name.partition("+")[0] for name in names))
    by_family = len(families) < len(names) > len(COLOURS)
    figure.set_figheight(3.9 + 0.1 * max(0, len(names) - 8))
    for number, (name, runs) in enumerate(results.groupby("strategy", sort=False)):
        if runs[metric].isna().all():
            continue
        by_labels = runs.groupby("labels")[metric]
        mean, spread = by_labels.mean(), by_labels.std().fillna(0)
        strategy, _, form = str(name).partition("+")
        number = families.index(strategy) if by_family else number
        colour, marker = COLOURS[number % len(COLOURS)], MARKERS[number % len(MARKERS)]
        low, high = (
            (mean - spread).clip(lower=0),
            (mean + spread).clip(upper=1 if percent else None),
        )
        alpha, dashes = (0.04, DASHES.get(form, "-")) if by_family else (0.12, "-")
        axes.fill_between(mean.index, low, high, color=colour, alpha=alpha, linewidth=0)
        every = max(1, len(mean) // 12)
        axes.plot(
            mean,
            ls=dashes,
            color=colour,
            marker=marker,
            markersize=3.5,
            markevery=every,
            label=name,
        )
    if reference is not None:
        axes.axhline(reference, color="black", linestyle="--", linewidth=1, label="all labels")
    axes.set_xlabel("Labels")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=7, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_locator(MaxNLocator(nbins=7, steps=[1, 2, 5, 10]))
    if percent:
        axes.yaxis.set_major_formatter(lambda share, _: f"{round(100 * share, 3):g}%")
    axes.grid(axis="y")
    longest = max(map(len, names))
    legend_below(figure, axes, 4 if longest < 10 else 3 if longest < 17 else 2)
    return figure


@as_svg
def acquisitions(shares: dict[str, pd.DataFrame]) -> Figure:
    """A panel for each strategy, from its (rounds, subgroups) shares of each batch."""
    columns = min(4, len(shares))
    rows = -(-len(shares) // columns)
    figure = Figure(figsize=(10.8, 2 * rows + 0.7))
    panels = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    for axes, (name, table) in zip(panels, shares.items(), strict=False):
        edges, floor = [*(table.index - 0.5), table.index[-1] + 0.5], 0 * table.iloc[:, 0]
        for colour, (subgroup, share) in zip(COLOURS, table.items(), strict=False):
            # The space keeps a name that starts with an underscore in the legend.
            label = f" {subgroup!s:.40}"
            axes.stairs(floor + share, edges, baseline=floor, fill=True, color=colour, label=label)
            floor = floor + share
        axes.set(title=name, xlabel="Round", xlim=(edges[0], edges[-1]), ylim=(0, 1))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=5, min_n_ticks=1))
        axes.yaxis.set_major_formatter(lambda share, _: f"{share:.0%}")
    for axes in panels[len(shares) :]:
        axes.remove()
    legend_below(figure, panels[0], 5)
    return figure


@as_svg
def latent_maps(points: pd.DataFrame) -> Figure:
    """A row of panels for each strategy and a column for each round, from `kind`, `x` and `y`."""
    names, rounds = list(points["strategy"].unique()), sorted(set(points["round"]))
    figure = Figure(figsize=(10.8, 2.6 * len(names) + 0.4))
    panels = figure.subplots(len(names), len(rounds), squeeze=False)
    for (row, name), (column, number) in product(enumerate(names), enumerate(rounds)):
        axes = panels[row, column]
        own = points[(points["strategy"] == name) & (points["round"] == number)]
        for kind, (colour, size) in POINTS.items():
            if len(shown := own[own["kind"] == kind]):
                axes.scatter(shown["x"], shown["y"], size, colour, linewidths=0, label=kind)
        axes.set_title(f"{name}, round {number}")
        axes.set_axis_off()
    legend_below(figure, panels[0, 0], 4)
    return figure
