"""Taking in a Label Studio export, in which several people may have answered one item."""

from collections import defaultdict
from pathlib import Path

from evenhand.data.label_studio import Annotation
from evenhand.errors import counted, notice
from evenhand.project.answers import Imported, classes_of, record_answers, tallied
from evenhand.project.log import transaction
from evenhand.project.state import replay


def import_annotations(folder: Path, annotations: list[Annotation], *, overwrite: bool) -> Imported:
    """Each annotation is its author's opinion, and ground truth settles. One undo takes all."""
    if not annotations:
        notice("No task has an annotation. Label some in Label Studio, and export again.")
    with transaction(folder, write=True) as log:
        before = replay(log)
        items = before.find(log, (each.id for each in annotations))
        classes = classes_of(before, (each.label for each in annotations if each.label))
        labelled = before.labels
        said: dict[str, dict[int, str | None]] = defaultdict(dict)
        final: dict[str, dict[int, str | None]] = defaultdict(dict)
        for item, each in zip(items, annotations, strict=True):
            label = classes[each.label] if each.label else None
            if label or item.row not in labelled:  # A skip takes no label back.
                said[each.by][item.row] = label
            if each.final:
                final[each.by][item.row] = label
        first, revised = None, set()
        for own, groups in ((True, said), (False, final)):
            state = replay(log)
            disputed = state.conflicts
            for by, labels in groups.items():
                known = {row: state.opinions.get(row, {}).get(by) for row in labels}
                if not own:
                    known = {r: None if r in disputed else state.answers[r] for r in labels}
                fresh = {r: v for r, v in labels.items() if not (k := known[r]) or k.label != v}
                revised |= {row for row in fresh if own and (old := known[row]) and old.label}
                details = {"own": own} | ({"part_of": first} if first else {})
                number = record_answers(log, before, fresh, by=by, details=details)
                first = first or number
        imported = tallied(before, replay(log), set(items), overwrite=overwrite, revised=revised)
    if imported.conflicts:
        notice(
            f"Labellers disagree on {counted(imported.conflicts, 'item')}. The commonest answer, "
            "or else the first, stands until you settle it in `evenhand serve` or with "
            "`evenhand label --overwrite`. `evenhand export --log` has them all."
        )
    return imported
