"""Checks on label files, against labels that would be lost or would land on the wrong items."""

from contextlib import suppress
from decimal import ROUND_DOWN, Context, Decimal
from itertools import compress
from pathlib import Path

import pyarrow as pa

from evenhand.data.cells import id_texts, tidy_texts
from evenhand.data.label_studio import is_export, read_export
from evenhand.data.names import seen
from evenhand.data.reading import json_records, read_data
from evenhand.errors import EvenhandError, counted, listed
from evenhand.project.log import Item, Log, transaction
from evenhand.project.sources import Sources
from evenhand.project.state import State


def check_no_labels_lost(folder: Path, path: Path) -> None:
    """Refuse to write over a batch whose labels were typed in but never imported."""
    try:
        ids = _labelled_in(path)
    except EvenhandError:
        return
    with transaction(folder) as log:
        typed = log.items("id", ids)
        lost = log.last_drawn(item.row for item in typed).keys() - log.ever_answered()
    if lost:
        raise EvenhandError(
            f"{path} holds {counted(len(lost), 'label')} that the project does not have yet. "
            f"Import it with `evenhand label {folder} {path}`, or write to another file."
        )


def _labelled_in(path: Path) -> list[str]:
    if is_export(records := json_records(path, None)):
        return [annotation.id for annotation in read_export(records) if annotation.label]
    table = read_data(records, expected=("id", "label")).table
    if {"prediction", "confidence"} <= set(table.column_names):  # Its labels came from its input.
        return []
    return list(compress(id_texts(table, "id"), tidy_texts(table, "label")))


def check_not_retyped(log: Log, state: State, items: list[Item], in_file: list[str]) -> None:
    """A spreadsheet makes 7 of 007, and 1.1 of 1.10. That may be the id of another item."""
    asked = log.last_drawn(item.row for item in items)
    unasked = {item.id for item in items if item.row not in asked}
    present = set(in_file)
    for item in log.items("row", log.ever_asked() - state.answers.keys()) if unasked else ():
        if (twin := _retyped(item.id)) in unasked and item.id not in present:
            raise EvenhandError(
                f"The file has the id {twin!r} where a batch had {item.id!r}, so a spreadsheet may "
                "have changed it. Label a fresh xlsx copy from `next`. If you do mean "
                f"{twin!r}, add a row for {item.id!r}, which may be blank."
            )


def _retyped(name: str) -> str | None:
    """As a spreadsheet writes it back if it looks like a number, of which it keeps 15 digits."""
    with suppress(ArithmeticError):
        return (
            f"{Context(prec=15, rounding=ROUND_DOWN, Emin=-99, Emax=99).normalize(Decimal(name)):f}"
        )
    return None


def check_content(
    sources: Sources, state: State, table: pa.Table, positions: list[int], items: list[Item]
) -> None:
    """Refuse an id that sits beside another item's content. Mere edits to the content are fine."""
    names = [name for name in state.columns.shown if seen(name) not in ("id", "label", "skip")]
    if state.columns.kind == "image" or not names or not set(names) <= set(table.column_names):
        return

    def contents(rows: pa.Table) -> list[tuple[str, ...]]:
        return list(zip(*(tidy_texts(rows, name) for name in names), strict=True))

    in_file, stored = contents(table), contents(sources.table([i.row for i in items], names))
    differing = {
        item.id: in_file[position]
        for item, position, own in zip(items, positions, stored, strict=True)
        if in_file[position] != own and any(in_file[position])
    }
    everything = set(contents(sources.table(range(state.size), names))) if differing else set()
    if shifted := [name for name, content in differing.items() if content in everything]:
        raise EvenhandError(
            f"These ids sit beside another item's content: {listed(shifted)}. A spreadsheet may "
            "have changed the ids or sorted one column alone. Label a fresh copy from `next`."
        )
