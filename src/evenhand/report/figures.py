"""Figures as inline SVG."""

import io

import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ["#0072b2", "#777777", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9"]
MARKERS = "osD^vPX"


def learning_curves(results: pd.DataFrame, metric: str) -> str:
    """A line for each strategy's mean over seeds, in a band of one standard deviation."""
    style = {"font.size": 10, "svg.fonttype": "none", "svg.hashsalt": metric}
    with mpl.rc_context(style):  # type: ignore[arg-type]
        figure = Figure(figsize=(5.2, 3.7), layout="constrained")
        axes = figure.subplots()
        for number, (name, runs) in enumerate(results.groupby("strategy", sort=False)):
            by_labels = runs.groupby("labels")[metric]
            mean, spread = by_labels.mean(), by_labels.std().fillna(0)
            colour, marker = COLOURS[number % len(COLOURS)], MARKERS[number % len(MARKERS)]
            low, high = (mean - spread).clip(lower=0), (mean + spread).clip(upper=1)
            axes.fill_between(mean.index, low, high, color=colour, alpha=0.12, linewidth=0)
            axes.plot(mean, color=colour, marker=marker, markersize=3.5, label=str(name))
        axes.set_xlabel("Labels")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=7))
        axes.yaxis.set_major_locator(MaxNLocator(nbins=7, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter(lambda share, _: f"{round(100 * share, 3):g}%")
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", color="#e6e6e6")
        figure.legend(loc="outside lower center", ncols=4, frameon=False)
        buffer = io.StringIO()
        blank = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(buffer, format="svg", metadata=blank)
    svg = buffer.getvalue()
    return svg[svg.index("<svg") :]
