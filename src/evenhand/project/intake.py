"""Bringing items into a project: giving them ids, and telling new ones from known ones."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from evenhand.data.cells import check_unique, id_texts, label_texts, tidy_texts
from evenhand.data.content import Items
from evenhand.data.images import FOLDER_ID
from evenhand.data.names import match
from evenhand.errors import EvenhandError, counted, listed, notice
from evenhand.project.answers import UNASKED, classes_of, record_answers
from evenhand.project.log import Item, Log
from evenhand.project.sources import Sources, store
from evenhand.project.state import State

EDITED = "edit"


@dataclass(frozen=True, kw_only=True)
class Arrival:
    """Items that have passed every check that needs no look at the pool."""

    items: Items
    ids: list[str] | None
    labels: list[str]
    labels_are_random: bool
    never_ask: bool = False
    originals: list[int] | None = None  # Where the items are edits, the row that each is one of.


@dataclass(frozen=True, kw_only=True)
class Added:
    """What `init` or `add` did. `known` items were there already; `restored` had been removed."""

    added: int
    labelled: int
    empty: int
    known: int = 0
    restored: int = 0
    encoded: int = 0
    cut_short: int | None = None  # Of those that are encoded.
    positions: list[int] = field(default_factory=list, repr=False)


def ids_of(items: Items, state: State, prefix: str = "") -> list[str] | None:
    """The ids that the data brings, if it brings any."""
    column = FOLDER_ID if items.dataset.is_image_folder else state.columns.id
    if column is None:
        if prefix:
            raise EvenhandError("This project assigns its own ids, so it needs no --id-prefix.")
        return None
    ids = id_texts(items.dataset.table, column)
    if "" in ids:
        raise EvenhandError(f"Row {ids.index('') + 1} has no id in {column!r}. Give every row one.")
    check_unique(ids)
    return [prefix.lstrip() + name for name in ids] if prefix else ids


def labels_of(items: Items, state: State, column: str | None) -> list[str]:
    """Each row's class, or an empty string."""
    if column is None:
        return [""] * len(items.content)
    labels = label_texts(items.dataset.table, column)
    classes = classes_of(state, labels)
    return [classes.get(label, "") for label in labels]


def admit(folder: Path, log: Log, state: State, arrival: Arrival) -> Added:
    """Log the new items and their labels, and bring back removed ones that have come again."""
    items, ids = arrival.items, arrival.ids
    readable = items.readable().tolist()
    if ids is None:
        known = _known_by_record(Sources(folder, state), log, state, items)
    else:
        known = _known_by_id(log, state, items, {ids[position]: position for position in readable})
    new = [position for position in readable if position not in known]
    rows = dict(zip(new, range(state.size, state.size + len(new)), strict=True))
    restored = sorted(state.removed.intersection(known.values()))
    if restored:
        log.record("restore", {"rows": restored})
    if new:
        table = items.dataset.table
        kept = replace(items.dataset, table=table if len(new) == len(table) else table.take(new))
        store(folder, log, state, kept, never_ask=arrival.never_ask)
        prefix = state.settings["id_prefix"]
        names = [ids[p] if ids else f"{prefix}-{row + 1}" for p, row in rows.items()]
        fingerprints, empty = items.fingerprints[new].tolist(), items.empty[new].tolist()
        log.add_items(zip(rows.values(), names, fingerprints, empty, strict=True))
    rows |= known
    answered, drawn = log.ever_answered(), "random" if arrival.labels_are_random else UNASKED
    if arrival.originals:
        links = {row: arrival.originals[p] for p, row in rows.items() if row not in state.edit_of}
        if links:
            log.record("edits", {"rows": list(links), "originals": list(links.values())})
        # No batch will ever ask about an edit, so its file may bring back an undone label.
        answered, drawn = set(state.answers), EDITED
    labels = _fresh_labels(state, arrival.labels, dict(sorted(rows.items())), answered)
    record_answers(log, state, labels, otherwise=drawn)
    added = tally(items, new, len(labels))
    return replace(added, known=len(known) - len(restored), restored=len(restored))


def tally(items: Items, positions: list[int], labelled: int) -> Added:
    empty = int(items.empty[positions].sum())
    return Added(added=len(positions), labelled=labelled, empty=empty, positions=positions)


def _fresh_labels(
    state: State, labels: list[str], rows: dict[int, int], answered: set[int]
) -> dict[int, str | None]:
    """The labels of items never answered: a source file must not undo corrections."""
    given = {row: labels[position] for position, row in rows.items() if labels[position]}
    current = state.labels
    if differing := sum(current.get(row, label) != label for row, label in given.items()):
        notice(
            f"Kept the project's label for {counted(differing, 'item')} that the data labels "
            "otherwise. To change labels, use `evenhand label --overwrite`."
        )
    return {row: label for row, label in given.items() if row not in answered}


def _known_by_id(log: Log, state: State, items: Items, positions: dict[str, int]) -> dict[int, int]:
    """The row of each position whose id the project has."""
    known, clashes = {}, []
    for item in log.items("id", positions) if state.size else []:
        if item.fingerprint == items.fingerprints[positions[item.id]]:
            known[positions[item.id]] = item.row
        elif item.row not in state.removed:
            clashes.append(item.id)
    if clashes:
        raise EvenhandError(
            f"These ids already belong to other content: {listed(clashes)}. If the items are new, "
            "prefix their ids with --id-prefix, as in `--id-prefix batch2-`. To replace an item, "
            "remove it first."
        )
    return known


def _known_by_record(sources: Sources, log: Log, state: State, items: Items) -> dict[int, int]:
    """With no ids to go by, a row is known if the project has one alike in every column."""
    alike: list[Item] = log.items("fingerprint", items.fingerprints.tolist()) if state.size else []
    if not alike:
        return {}
    table, stored = items.dataset.table, sources.table([item.row for item in alike])
    content = state.columns.content if state.columns.kind != "image" else ()
    names = [n for n in table.column_names if n not in content and match(n, stored.column_names)]

    def records(rows: pa.Table, fingerprints: list[int]) -> list[tuple[object, ...]]:
        return list(zip(fingerprints, *(tidy_texts(rows, name) for name in names), strict=True))

    unmatched = defaultdict(list)
    for item, record in zip(alike, records(stored, [i.fingerprint for i in alike]), strict=True):
        unmatched[record].append(item.row)
    positions = np.flatnonzero(np.isin(items.fingerprints, [item.fingerprint for item in alike]))
    arrivals = records(table.take(positions), items.fingerprints[positions].tolist())
    return {
        position: unmatched[record].pop(0)
        for position, record in zip(positions.tolist(), arrivals, strict=True)
        if unmatched[record]
    }
