"""The figures that explain DIAL, after those of its paper."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from evenhand.report.figures import COLOURS, as_svg, legend_below

WIDTH = 10.8
ATTRIBUTE_COLOURS, CLASS_MARKERS = ("#d55e00", "#0072b2"), "so"
PICKERS = ("random", "margin", "dial")
MOST_POINTS = 600


@as_svg
def toy_picks(
    rounds: dict[bool, tuple[pd.DataFrame, np.ndarray]], shares: dict[bool, dict[str, float]]
) -> Figure:
    """A row for the classifier without an intercept, and one for that with."""
    figure = Figure(figsize=(WIDTH, 6))
    rows = figure.subplots(len(rounds), 1 + len(PICKERS))
    for panels, (intercept, (points, (a, b, c))) in zip(rows, rounds.items(), strict=True):
        panels[0].set_ylabel("With an intercept" if intercept else "No intercept")
        for axes, name in zip(panels, ("labelled", *PICKERS), strict=True):
            picked, rest = points[points[name]], points[~points["labelled"]][:MOST_POINTS]
            axes.scatter(rest["x"], rest["y"], s=4, color="#cccccc", linewidths=0)
            for label in (0, 1):
                for attribute, colour in enumerate(ATTRIBUTE_COLOURS):
                    own = picked[(picked["class"] == label) & (picked["attribute"] == attribute)]
                    axes.scatter(own["x"], own["y"], s=9, color=colour, marker=CLASS_MARKERS[label])
            nearest = -c * np.array([a, b]) / (a * a + b * b)
            axes.axline(nearest, nearest + np.array([-b, a]), color="black", linewidth=1)
            share = (picked["class"] != picked["attribute"]).mean()
            title = f"{name}: {share:.0%} minority\n{shares[intercept][name]:.0%} on average"
            axes.set(title=title, xlim=(-2.2, 2.2), ylim=(-2.2, 2.2))
            axes.set(aspect=1, xticks=[-1, 1], yticks=[-1, 1])
    return figure


@as_svg
def losses_by_subgroup(losses: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(WIDTH, 3.4))
    kinds, subgroups = losses.groupby("kind", sort=False), sorted(losses["subgroup"].unique())
    for axes, (kind, rows) in zip(figure.subplots(1, kinds.ngroups), kinds, strict=True):
        for name, colour in zip(subgroups, COLOURS, strict=False):
            own = rows[rows["subgroup"] == name]
            style = "-" if "minority" in name else "--"
            axes.plot(own["step"], own["loss"], style, color=colour, label=name)
        axes.set(title=kind, xlabel="Step", ylim=(0, None))
        axes.grid(axis="y")
    legend_below(figure, axes, 4)
    return figure


@as_svg
def landscape(
    ticks: np.ndarray, path: np.ndarray, loss: np.ndarray, beliefs: dict[str, np.ndarray], of: str
) -> Figure:
    figure = Figure(figsize=(WIDTH, 3.1))
    panels = figure.subplots(1, 1 + len(beliefs))
    surface = panels[0].contourf(*ticks, np.log10(loss.clip(1e-4)), 12, cmap="viridis")
    figure.colorbar(surface, location="bottom", ticks=MaxNLocator(4), label="log10 of the loss")
    for axes, belief in zip(panels[1:], beliefs.values(), strict=True):
        surface = axes.contourf(*ticks, belief.clip(1e-6), np.linspace(0, 1, 11), cmap="RdBu")
    label = f"Probability of {of!r}"
    figure.colorbar(surface, ax=panels[1:], location="bottom", aspect=80, label=label)
    for axes, title in zip(panels, ["Training loss", *beliefs], strict=True):
        axes.plot(*path.T, "o-", color="black", markerfacecolor="white", markersize=3, linewidth=1)
        axes.plot(*path[0], "*", color="black", markerfacecolor="gold", markersize=13)
        axes.set(title=title, xticks=[], yticks=[])
    return figure


@as_svg
def distance_matrices(matrices: dict[str, np.ndarray]) -> Figure:
    figure = Figure(figsize=(WIDTH, 3))
    panels = figure.subplots(1, len(matrices))
    highest = max(matrix.max() for matrix in matrices.values())
    for axes, (name, matrix) in zip(panels, matrices.items(), strict=True):
        numbers = np.arange(1, len(matrix) + 1)
        mesh = axes.pcolormesh(numbers, numbers, matrix, vmin=0, vmax=highest, cmap="magma_r")
        axes.set(title=f"{name}\nmean {matrix.mean():.3f}", xlabel="Checkpoint", aspect=1)
        axes.invert_yaxis()
    figure.colorbar(mesh, ax=panels, shrink=0.8)
    return figure


@as_svg
def score_distributions(scores: pd.DataFrame) -> Figure:
    """`scores` has `subgroup`, and a column for each strategy."""
    figure = Figure(figsize=(WIDTH, 3.2))
    names = scores.columns.drop("subgroup")
    for axes, name in zip(figure.subplots(1, len(names)), names, strict=True):
        edges = np.histogram_bin_edges(scores[name], 15)
        for (subgroup, rows), colour in zip(scores.groupby("subgroup"), COLOURS, strict=False):
            shares = np.histogram(rows[name], edges)[0] / len(rows)
            style = "-" if "minority" in str(subgroup) else "--"
            axes.stairs(np.sqrt(shares), edges, color=colour, linestyle=style, label=subgroup)
        marks = np.array([0, 0.01, 0.1, 0.3, 0.6, 1])
        axes.set_yticks(np.sqrt(marks), [f"{mark:.0%}" for mark in marks])
        axes.set(title=name, xlabel="Score: higher is asked sooner")
    legend_below(figure, axes, 4)
    return figure
