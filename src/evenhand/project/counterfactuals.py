"""Checking a file of counterfactual edits: items changed just enough to be of another class."""

from evenhand.data.cells import id_texts
from evenhand.data.content import Items
from evenhand.data.names import find_column, match
from evenhand.errors import EvenhandError, listed
from evenhand.project.intake import ids_of
from evenhand.project.log import Log
from evenhand.project.state import State


def edit_ids(items: Items, state: State, column: str, prefix: str) -> list[str] | None:
    """The edits' own ids if the file has them, and otherwise ids made from their originals'."""
    table = items.dataset.table
    own = state.columns.id and match(state.columns.id, table.column_names)
    if own and own != find_column(column, table.column_names):
        return ids_of(items, state, prefix)
    pairs = zip(id_texts(table, column), items.fingerprints.tolist(), strict=True)
    ids = [f"{prefix.lstrip()}{name}-edit-{content % 16**8:08x}" for name, content in pairs]
    if len(set(ids)) < len(ids):
        twice = sorted({name.rpartition("-edit-")[0] for name in ids if ids.count(name) > 1})
        raise EvenhandError(f"The same edit of {listed(twice)} is there twice. Keep one.")
    return ids


def originals_of(log: Log, state: State, items: Items, column: str, labels: list[str]) -> list[int]:
    """The project's row of the item that each row of the file is an edit of."""
    names = id_texts(items.dataset.table, column)
    for number, (name, label) in enumerate(zip(names, labels, strict=True), start=1):
        if not (name and label):
            raise EvenhandError(
                f"Row {number} has no {'label' if name else 'id'}. An edit needs its original's id "
                f"in {column!r}, and its own label. Fill it in, or delete the row."
            )
    originals = state.find(log, names)
    if edited := [item.id for item in originals if item.row in state.edit_of]:
        raise EvenhandError(f"These are edits themselves: {listed(edited)}. Name their originals.")
    pairs = zip(originals, items.fingerprints, strict=True)
    if same := [item.id for item, content in pairs if item.fingerprint == content]:
        raise EvenhandError(
            f"The edits of {listed(same)} are the same as the originals. Change them, or delete "
            "their rows."
        )
    return [item.row for item in originals]
