"""Taking in labels and skips: all of a file or none of it."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from evenhand.data.cells import check_unique, id_texts, label_texts, tidy_texts
from evenhand.data.names import class_spellings, loose, match
from evenhand.data.reading import read_data
from evenhand.errors import EvenhandError, counted, listed, notice
from evenhand.project.log import Answer, Item, Log, transaction
from evenhand.project.mixups import check_content, check_not_retyped
from evenhand.project.sources import Sources
from evenhand.project.state import State, replay

UNASKED = "unasked"
_YES = {"1", "true", "t", "yes", "y", "x", "skip", "skipped", "✓"}
_NO = {"", "0", "false", "f", "no", "n"}


@dataclass(frozen=True, kw_only=True)
class Imported:
    """What an import did. `changed` counts the earlier labels that it replaced."""

    labelled: int
    skipped: int
    changed: int
    unchanged: int
    new_classes: list[str]
    conflicts: int = 0


def import_labels(
    folder: Path, data: Any, *, overwrite: bool, by: str | None, encoding: str | None
) -> Imported:
    if hasattr(data, "items") and all(np.isscalar(v) or v is None for _, v in data.items()):
        data = [{"id": name, "label": label} for name, label in data.items()]
    table = read_data(data, encoding=encoding, expected=("id", "label")).table
    given = _answers_in(table)
    if not given:
        notice("No row has a label. Fill in the 'label' column, save, and try again.")
    with transaction(folder, write=True) as log:
        state = replay(log)
        ids = id_texts(table, "id")
        check_unique(ids[position] for position in given)
        items = state.find(log, (ids[position] for position in given))
        check_content(Sources(folder, state), state, table, list(given), items)
        check_not_retyped(log, state, items, ids)
        classes = classes_of(state, filter(None, given.values()))
        wanted = {
            item: classes[label] if label else None
            for item, label in zip(items, given.values(), strict=True)
        }
        before, disputed = state.answers, state.conflicts if overwrite else {}
        fresh = {
            item.row: label
            for item, label in wanted.items()
            if item.row not in before or before[item.row].label != label or item.row in disputed
        }
        record_answers(log, state, fresh, by=by)
        return tallied(state, replay(log), items, overwrite=overwrite)


def tallied(
    before: State,
    after: State,
    items: Collection[Item],
    *,
    overwrite: bool,
    revised: Collection[int] = (),
) -> Imported:
    """What an import of these items did. Raises, within its transaction, if it may not do that."""
    labelled, old, new = before.labels, before.answers, after.answers
    fresh = [i for i in items if i.row not in old or old[i.row].label != new[i.row].label]
    replaced = [item.id for item in fresh if item.row in labelled]
    refused = sorted({*replaced, *(item.id for item in items if item.row in revised)})
    if refused and not overwrite:
        raise EvenhandError(
            f"This would change {counted(len(refused), 'label')}: {listed(refused)}. "
            "Nothing was imported. If the file is right, pass --overwrite."
        )
    skipped = sum(new[item.row].label is None for item in fresh)
    return Imported(
        labelled=len(fresh) - skipped,
        skipped=skipped,
        changed=len(replaced),
        unchanged=len(items) - len(fresh),
        new_classes=sorted(after.classes.keys() - before.classes.keys()),
        conflicts=len(after.conflicts.keys() & {item.row for item in items}),
    )


def classes_of(state: State, labels: Iterable[str], *, strict: bool = True) -> dict[str, str]:
    """The class that each label means, through slips of spelling and later renames."""
    known = state.classes
    spellings = class_spellings(labels, known.keys() | state.renamed.keys())
    classes = {label: state.renamed.get(name, name) for label, name in spellings.items()}
    undeclared = sorted(set(classes.values()) - known.keys())
    if strict and undeclared and state.settings["classes_fixed"]:
        raise EvenhandError(
            f"Undeclared classes: {listed(undeclared)}. The classes are {listed(known, 20)}. "
            "Correct the labels, or declare a class with `evenhand classes PROJECT --add NAME`."
        )
    if respelt := [f"{label!r} as {name!r}" for label, name in classes.items() if label != name]:
        notice(f"Read {', '.join(respelt[:10])}{' and so on' if len(respelt) > 10 else ''}.")
    return classes


def record_answers(
    log: Log,
    state: State,
    labels: dict[int, str | None],
    *,
    by: str | None = None,
    otherwise: str = UNASKED,
    details: Mapping[str, Any] | None = None,
    offered: Mapping[int, str] | None = None,
    round_number: int | None = None,
) -> int | None:
    """Log one import, unless it is empty, and return its event's number.

    `otherwise` is how an item was drawn if no batch asked about it, nor the page `offered` it.
    """
    if not labels:
        return None
    earlier = {row: state.answers[row] for row in labels if row in state.answers}
    drawn = {**log.last_drawn(labels), **(offered or {})} | {r: a.drawn for r, a in earlier.items()}
    answers = {
        row: Answer(label, round_number or state.round, drawn.get(row, otherwise))
        for row, label in labels.items()
    }
    log.add_answers(event := log.record("label", dict(details or {}), by), answers)
    return event


def _answers_in(table: pa.Table) -> dict[int, str | None]:
    """The label, or None for a skip, of each row that has either."""
    labels = label_texts(table, "label")
    has_skips = match("skip", table.column_names) is not None
    skips = [loose(cell) for cell in tidy_texts(table, "skip")] if has_skips else [""] * len(labels)
    if unclear := sorted(set(skips) - _YES - _NO):
        raise EvenhandError(
            f"The 'skip' column holds {listed(unclear)}. Write yes, or leave it empty."
        )
    answers: dict[int, str | None] = {}
    for position, (label, skip) in enumerate(zip(labels, skips, strict=True)):
        if label and skip in _YES:
            raise EvenhandError(f"Row {position + 1} has both a label and a skip. Keep one.")
        if label or skip in _YES:
            answers[position] = label or None
    return answers
