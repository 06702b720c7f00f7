"""Taking in a Label Studio export, in which several people may have answered one item."""

from collections import defaultdict
from pathlib import Path

from evenhand.data.label_studio import Annotation
from evenhand.errors import counted, notice
from evenhand.project.answers import Imported, classes_of, record_answers, tallied
from evenhand.project.log import Log, transaction
from evenhand.project.state import State, replay

ByAuthor = defaultdict[str, dict[int, str | None]]


def import_annotations(folder: Path, annotations: list[Annotation], *, overwrite: bool) -> Imported:
    """Each annotation is its author's opinion, and ground truth settles. One undo takes all."""
    if not annotations:
        notice("No task has an annotation. Label some in Label Studio, and export again.")
    with transaction(folder, write=True) as log:
        before = replay(log)
        items = before.find(log, (each.id for each in annotations))
        classes = classes_of(before, (each.label for each in annotations if each.label))
        labelled, revised = before.labels, set[int]()
        opinions, truths = ByAuthor(dict), ByAuthor(dict)
        for item, each in zip(items, annotations, strict=True):
            label = classes[each.label] if each.label else None
            earlier = before.opinions.get(item.row, {}).get(each.by)
            # A skip takes no label back.
            if (label or item.row not in labelled) and not (earlier and earlier.label == label):
                opinions[each.by][item.row] = label
                revised |= {item.row} if earlier and earlier.label else set()
            if each.final:
                truths[each.by][item.row] = label
        first = _recorded(log, before, opinions, own=True, first=None)
        heard = replay(log)
        disputed = heard.conflicts
        for by, labels in truths.items():
            truths[by] = {
                r: v for r, v in labels.items() if r in disputed or heard.answers[r].label != v
            }
        _recorded(log, before, truths, own=False, first=first)
        imported = tallied(before, replay(log), set(items), overwrite=overwrite, revised=revised)
    if imported.conflicts:
        notice(
            f"Labellers disagree on {counted(imported.conflicts, 'item')}. The commonest answer, "
            "or else the first, stands until you settle it in `evenhand serve` or with "
            "`evenhand label --overwrite`. `evenhand export --log` has them all."
        )
    return imported


def _recorded(
    log: Log, state: State, given: ByAuthor, *, own: bool, first: int | None
) -> int | None:
    """Log an event for each author, as parts of the `first`. Returns that one's number."""
    for by, labels in given.items():
        details = {"own": own} | ({"part_of": first} if first else {})
        number = record_answers(log, state, labels, by=by, details=details)
        first = first or number
    return first
