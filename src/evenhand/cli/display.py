"""What the commands print."""

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import typer

from evenhand.errors import counted, listed
from evenhand.project.status import Status

if TYPE_CHECKING:
    import pandas as pd

    from evenhand.evaluation.metrics import Evaluation
    from evenhand.project.answers import Imported
    from evenhand.project.intake import Added

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_BIAS = {"round": ",", "labels": ",", "bias": ".2f", "shift": ".2f"}
BIAS_ROUNDS = 10


def say(text: str, *, err: bool = False) -> None:
    """Print text. Names come from users' files, so they must not steer the terminal."""
    typer.echo(_CONTROL.sub("?", text), err=err)


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]], names: int = 1) -> None:
    """The first `names` columns are set to the left, and the figures to the right."""
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = [
            cell.ljust(width) if position < names else cell.rjust(width)
            for position, (cell, width) in enumerate(zip(line, widths, strict=True))
        ]
        say("  ".join(cells).rstrip())


def show_added(added: "Added") -> None:
    say(f"Added {counted(added.added, 'item')}, with {counted(added.labelled, 'label')}.")
    if added.known:
        say(f"Skipped {counted(added.known, 'item')} that the project already has.")
    if added.restored:
        say(f"Brought back {counted(added.restored, 'removed item')}.")
    if added.empty:
        say(f"{counted(added.empty, 'empty item')} will never be asked about.")
    if added.cut_short is not None:
        say(f"The encoder cuts short {added.cut_short:,} of {counted(added.encoded, 'text')}.")


def show_settings(status: Status) -> None:
    features, numeric = status["features"], status["numeric_features"]
    if status["kind"] == "table":
        features = [f"{name} ({'number' if name in numeric else 'category'})" for name in features]
    say(f"Features: {', '.join(features)}")
    if status["groups"]:
        say(f"Groups: {', '.join(status['groups'])}")
    say(f"Encoder: {status['encoder']}")
    if (covered := status["covered"]) < status["items"]:
        say(
            f"Covered so far: a random {covered:,} items ({100 * covered // status['items']}%). "
            "`evenhand encode` does the rest."
        )
    if status["shortcuts"]:
        say(f"Confirmed shortcuts: {status['shortcuts']}")
    chosen = {"steps": status["steps"], "learning rate": status["learning_rate"]}
    say("; ".join([f"Trains: {status['train']}", *(f"{n}: {v}" for n, v in chosen.items() if v)]))
    rectified = ", rectified" if status["rectify"] else ""
    say(f"Strategy: {status['strategy']}{rectified}; objective: {status['objective']}")


def show_status(status: Status) -> None:
    counts = {
        "labelled": status["labelled"],
        "unlabelled": status["unlabelled"],
        "skipped": status["skipped"],
    }
    say(f"{counted(status['items'], 'item')}: {', '.join(f'{n:,} {w}' for w, n in counts.items())}")
    if status["empty"] or status["never_ask"]:
        ways = "--never-ask or --edit-of" if status["edits"] else "--never-ask"
        say(f"Never asked about: {status['empty']:,} empty, {status['never_ask']:,} by {ways}")
    drawn = ", ".join(f"{count:,} {how}" for how, count in status["drawn"].items())
    say(f"Round: {status['round']}" + (f"; labelled items were drawn as {drawn}" if drawn else ""))
    if agreed := status["agreement"]:
        alpha = "" if agreed["alpha"] is None else f" (Krippendorff's alpha {agreed['alpha']:.2f})"
        say(
            f"Labellers agree on {agreed['share']:.0%} of {counted(agreed['items'], 'item')}{alpha}"
        )
    if status["conflicts"]:
        say(f"Conflicts to settle in `evenhand serve`: {status['conflicts']:,}")
    show_settings(status)
    say("")
    show_classes(status["class_counts"])
    if status["rectify"] and status["bias"]:
        say("\nThe labelled items' bias from the pool and shift from the round before, in nats:")
        rows = (
            [f"{measures[name]:{form}}" if name in measures else "" for name, form in _BIAS.items()]
            for measures in status["bias"][-BIAS_ROUNDS:]
        )
        show_table([name.title() for name in _BIAS], rows, names=0)


def show_classes(classes: dict[str, int]) -> None:
    if classes:
        show_table(["Class", "Labels"], ([name, f"{count:,}"] for name, count in classes.items()))
    else:
        say("No classes yet. They are learnt from the labels.")


def show_imported(imported: "Imported") -> None:
    details = {
        "skipped": imported.skipped,
        "replacing an earlier label": imported.changed,
        "already known": imported.unchanged,
    }
    extras = "".join(f"; {count:,} {what}" for what, count in details.items() if count)
    say(f"Imported {counted(imported.labelled, 'label')}{extras}.")
    if imported.new_classes:
        say(f"New classes: {listed(imported.new_classes, 100)}")


def show_evaluation(scores: "Evaluation") -> None:
    low, high = scores.interval
    say(f"Accuracy: {scores.accuracy:.1%} on {scores.items:,} items (95%: {low:.1%} to {high:.1%})")
    say(f"Worst-group accuracy: {scores.worst_group_accuracy:.1%}")
    say(f"Balanced accuracy: {scores.balanced_accuracy:.1%}\n")
    names = 1 if scores.per_group[0].group is None else 2
    rows = (
        [
            *(cell.label, cell.group or "")[:names],
            f"{cell.items:,}",
            f"{cell.accuracy:.1%}",
            "{:.1%} to {:.1%}".format(*cell.interval),
        ]
        for cell in scores.per_group
    )
    show_table([*("Class", "Group")[:names], "Items", "Accuracy", "95% interval"], rows, names)


def show_comparison(results: "pd.DataFrame") -> None:
    from evenhand.report.comparison import summary
    from evenhand.report.overview import by_set

    if "data" in results:
        for name, own in results.groupby("data", sort=False):
            say(f"\n{name}")
            show_comparison(own.drop(columns="data"))
        if len(gains := by_set(results, "accuracy").filter(like="Over")):
            say("\nThe rectifier's gain in accuracy over the rounds, with 95% intervals:")
            show_table(["Data", *gains.columns], gains.reset_index().to_numpy().tolist())
        return
    table = summary(results)
    seeds = counted(results["seed"].nunique(), "seed")
    say(f"At {results['labels'].max():,} labels, in percent, over {seeds}:")
    header = ["over random" if title.endswith("random") else title for title in table.columns]
    show_table(["Strategy", *header], table.reset_index().to_numpy().tolist())
