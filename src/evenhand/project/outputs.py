"""The tables that a project hands out: a batch, its labels, and its history."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from evenhand.data.cells import id_texts, text_column
from evenhand.data.images import suffix_of
from evenhand.data.label_studio import write_tasks
from evenhand.data.names import loose, unused
from evenhand.data.writing import check_output, write_table
from evenhand.errors import EvenhandError, counted, notice
from evenhand.files import replacing
from evenhand.progress import progress
from evenhand.project.embeddings import CACHE
from evenhand.project.log import Item, Log, transaction
from evenhand.project.mixups import check_no_labels_lost
from evenhand.project.sources import Sources
from evenhand.project.state import State, import_of, replay

if TYPE_CHECKING:
    import pandas as pd

_HISTORY = ["event", "time", "by", "action", "id", "label", "round", "drawn", "undone", "details"]


def checked_output(folder: Path, output: str | os.PathLike[str] | None) -> Path | None:
    if output is None:
        return None
    path = Path(output).expanduser()
    check_output(path)
    check_no_labels_lost(folder, path)
    return path


def deliver(table: pa.Table, output: Path | None) -> "pd.DataFrame":
    if output:
        write_table(table, output)
    frame: pd.DataFrame = table.to_pandas()
    return frame


def next_batch(
    folder: Path, k: int, strategy: str | None, seed: int, device: str | None
) -> pa.Table:
    state, rows = _next_rows(folder, k, strategy, seed, device)
    return _to_fill_in(items_table(folder, state, rows))


def next_tasks(
    folder: Path, k: int, strategy: str | None, seed: int, device: str | None, output: Path | None
) -> pa.Table:
    """The same batch, written for Label Studio with the model's predictions."""
    if not output or output.suffix.lower() != ".json":
        raise EvenhandError("Label Studio's tasks are JSON. Give a file, as in `-o tasks.json`.")
    with transaction(folder) as log:
        if len(replay(log).classes) < 2:
            raise EvenhandError(
                "Label Studio needs the classes beforehand. Declare them with "
                f"`evenhand classes {folder} --add NAME`."
            )
    state, rows = _next_rows(folder, k, strategy, seed, device)
    with progress("Loading PyTorch"):
        from evenhand.project.learning import Session

    items, guesses = items_table(folder, state, rows), Session.open(folder, device).guesses(rows)
    version = f"{len(state.labels)}-labels"
    write_tasks(output, items, state.columns.kind, list(state.classes), guesses, version)
    return _to_fill_in(items)


def _to_fill_in(items: pa.Table) -> pa.Table:
    return items.append_column("label", text_column([""] * len(items)))


def _next_rows(
    folder: Path, k: int, strategy: str | None, seed: int, device: str | None
) -> tuple[State, list[int]]:
    with transaction(folder) as log:
        state = replay(log)
        last = state.last_ask
        rows = list(log.asks(last.number)) if last else []
    request = {"k": k, "strategy": strategy or state.settings["strategy"], "seed": seed}
    if not last or (last.details["request"], last.details["version"]) != (request, state.version):
        with progress("Loading PyTorch"):
            from evenhand.project.learning import draw_batch
        state, rows = draw_batch(folder, k, strategy, seed, device)
    if len(rows) < k:
        notice(f"Only {counted(len(rows), 'distinct unlabelled item')} left to ask about.")
    return state, rows


def items_table(folder: Path, state: State, rows: Sequence[int]) -> pa.Table:
    """The items' ids, and what a person needs to see of them."""
    with transaction(folder) as log:
        items = _items(log, rows)
    return _beside_ours(_shown(folder, state, items), [item.id for item in items])


def tagging_batch(folder: Path, device: str | None) -> pa.Table:
    with progress("Loading PyTorch"):
        from evenhand.evaluation.findings import to_tag
        from evenhand.project.learning import Session

    session = Session.open(folder, device)
    session.check_two_classes()
    table = items_table(folder, session.state, session.rows[to_tag(session.round)].tolist())
    names = [
        unused("source_tag", table.column_names) if loose(n) == "tag" else n
        for n in table.column_names
    ]
    return table.rename_columns(names).append_column("tag", text_column([""] * len(table)))


def labelled_items(folder: Path) -> pa.Table:
    with transaction(folder) as log:
        state = replay(log)
        labels = state.labels
        items = log.items("row", labels)
    rows = [item.row for item in items]
    table = Sources(folder, state).table(rows)
    if state.columns.label == "label":
        table = table.drop_columns(["label"])
    table = _beside_ours(table, [item.id for item in items])
    return table.add_column(1, "label", text_column([labels[row] for row in rows]))


def history(folder: Path) -> pa.Table:
    """A row for each item asked about or answered, and one for every other event."""
    records: list[dict[str, object]] = []
    with transaction(folder) as log:
        standing = set(replay(log).imports)
        for event in log.events():
            entries: dict[int, dict[str, object]] = {
                row: {} for row in event.details.pop("rows", ())
            }
            if event.kind == "ask":
                asks, number = log.asks(event.number), event.details.pop("round")
                entries = {row: {"round": number, "drawn": how} for row, how in asks.items()}
            for row, answer in log.answers(event.number).items():
                action = "skip" if answer.label is None else "label"
                undone = import_of(event) not in standing
                entries[row] = answer._asdict() | {"action": action, "undone": undone}
            common = dict.fromkeys(_HISTORY) | {
                "event": event.number,
                "time": event.time,
                "by": event.actor,
                "action": event.kind,
                "details": json.dumps(event.details, ensure_ascii=False) if event.details else None,
            }
            items = _items(log, list(entries))
            records += [common | entries[item.row] | {"id": item.id} for item in items] or [common]
    return pa.Table.from_pylist(records)


def _items(log: Log, rows: Sequence[int]) -> list[Item]:
    found = {item.row: item for item in log.items("row", rows)}
    return [found[row] for row in rows]


def _shown(folder: Path, state: State, items: list[Item]) -> pa.Table:
    """What a labeller needs to see. An image is a path that opens from anywhere."""
    sources, rows = Sources(folder, state), [item.row for item in items]
    if state.columns.kind != "image" or not items:
        return sources.table(rows, state.columns.shown)
    paths = []
    for item, image in zip(items, sources.content(rows).only(), strict=True):
        if isinstance(image, bytes):
            path = folder.resolve() / CACHE / "images" / f"{item.row + 1}{suffix_of(image)}"
            with replacing(path) as draft:
                draft.write_bytes(image)
            image = str(path)
        paths.append(image)
    return pa.table({state.columns.content[0]: text_column(paths)})


def _beside_ours(table: pa.Table, ids: list[str]) -> pa.Table:
    """Our ids, then the user's columns, renaming any that `label` would take for ours."""
    if "id" in table.column_names and id_texts(table, "id") == ids:
        table = table.drop_columns(["id"])
    names = [
        unused(f"source_{name}", table.column_names)
        if name in ("id", "label") or loose(name) == "skip"
        else name
        for name in table.column_names
    ]
    return pa.table([text_column(ids), *table.columns], names=["id", *names])
