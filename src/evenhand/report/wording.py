"""Estimates and findings as sentences, for the terminal and the page alike."""

from typing import Any

from evenhand.errors import counted

STATES = {
    "confirmed": "confirmed",
    "corrected": "evident, and corrected unless you dismiss it",
    "suspected": "for you to judge",
}


def figure(cell: dict[str, Any]) -> str:
    if cell["accuracy"] is None:
        return "too few to tell"
    return "{:.1%} ({:.1%} to {:.1%})".format(cell["accuracy"], *cell["interval"])


def headlines(estimate: dict[str, Any]) -> list[str]:
    worst, progress = estimate["worst_group"], estimate["progress"]
    kind = "group" if estimate["per_group"] else "class"
    weakest = figure(worst)
    if worst["accuracy"] is not None:
        weakest += f", for {' in '.join(filter(None, (worst['class'], worst['group'])))}"
        if unknown := worst["too_few_to_tell"]:
            weakest = f"unknown, with too few labels to tell for {unknown}. Of the rest: {weakest}"
    weakest = f"Worst {kind}: {weakest}"
    random = counted(estimate["random_labels"], "random label")
    lines = [
        f"Estimated accuracy, with its 95% interval: {figure(estimate)}, from {random}",
        weakest,
    ]
    if estimate["corrects_unnamed_shortcut"]:
        lines.append(
            "The model is corrected for an evident shortcut, which costs some average accuracy. "
            "`evenhand audit` shows it."
        )
    if not progress:
        return [*lines, "It is too soon to tell whether more labels pay."]
    low, high = (100 * end for end in progress["interval"])
    advice = "have stopped paying" if progress["stopped_paying"] else "may still pay"
    return [
        *lines,
        f"More labels {advice}: those after the first {progress['since']:,} changed "
        f"{progress['changed']:.1%} of the predictions, and the accuracy by "
        f"{100 * progress['gain']:+.1f} points ({low:+.1f} to {high:+.1f}).",
    ]


def title(finding: dict[str, Any]) -> str:
    what = {
        "word": f"The word {finding['name']!r}",
        "column": f"The column {finding['name']!r}",
        "clusters": "Clusters of alike items",
        "tags": "Your tags",
    }[finding["kind"]]
    return (
        f"{finding['number']}. {what}: {STATES[finding['state']]}. "
        f"The labels follow it at {finding['strength']:.2f} of 1."
    )


def side(described: dict[str, Any]) -> str:
    counts = list(described["labels"].items())
    labels = ", ".join(f"{count:,} {name}" for name, count in counts[:3]) or "none yet"
    rest = f", {sum(count for _, count in counts[3:]):,} other" if counts[3:] else ""
    return f"{described['name']}, {described['share']:.0%} of the pool. Labels: {labels}{rest}"
