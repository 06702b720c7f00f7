"""Making a project, growing it and changing its settings. Each checks first, then commits."""

import json
import secrets
import shutil
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from evenhand.cluster import Cluster
from evenhand.data.columns import Columns
from evenhand.data.content import Content, read_items
from evenhand.data.encoders.base import Encoder
from evenhand.data.encoders.registry import choose_encoder, open_encoder
from evenhand.data.names import find_column, match
from evenhand.data.reading import read_data
from evenhand.data.roles import Roles, assign_columns
from evenhand.errors import EvenhandError, listed, notice
from evenhand.progress import progress
from evenhand.project.counterfactuals import edit_ids, originals_of
from evenhand.project.coverage import covered_rows, take_in
from evenhand.project.embeddings import CACHE, UNFINISHED, Stock, live_rows
from evenhand.project.intake import Added, Arrival, admit, ids_of, labels_of, tally
from evenhand.project.log import FILE_NAME, transaction
from evenhand.project.sources import Sources
from evenhand.project.state import State, replay
from evenhand.training.objectives import check_objective
from evenhand.training.settings import Training

# No digits and no vowels: a spreadsheet sees no number or date in an id, and a person no word.
_ID_LETTERS = "bcdfghjklmnpqrstvwxz"


def create(
    folder: Path,
    data: Any,
    roles: Roles,
    *,
    classes: list[str],
    labels_are_random: bool,
    encoder: str | None,
    strategy: str | None,
    objective: str | None,
    training: dict[str, Any],
    encoding: str | None,
    device: str | None,
    cluster: Cluster | None,
) -> Added:
    _check_vacant(folder)
    Training.from_settings(training)
    _check_method(strategy, objective, roles.group)
    if labels_are_random and not roles.label:
        raise EvenhandError("--labels-are-random describes the labels in --label. Add --label COL.")
    dataset = read_data(data, encoding=encoding, expected=roles.names())
    columns = assign_columns(dataset, roles)
    items = read_items(dataset, columns)
    settings = {
        "columns": asdict(columns),
        "strategy": strategy or "auto",
        "objective": objective,
        **training,
        "classes_fixed": bool(classes),
        "id_prefix": "".join(secrets.choice(_ID_LETTERS) for _ in range(8)),
    }
    state = State(settings=settings, declared=classes)
    arrival = Arrival(
        items=items,
        ids=ids_of(items, state),
        labels=labels_of(items, state, columns.label),
        labels_are_random=labels_are_random,
    )
    chosen = choose_encoder(columns, items.content, encoder, device)
    state.training.tunable(chosen)
    settings["encoder"] = chosen.spec
    (folder / CACHE).mkdir(parents=True, exist_ok=True)
    with progress("Storing items"), transaction(folder, create=True) as log:
        if not log.version():
            (folder / UNFINISHED).touch()
            log.create()
            log.record("set", settings)
            log.record("declare", {"classes": classes})
        elif _same_start(stored := replay(log), state):
            state = stored
        else:
            raise _exists(folder)
        resumed = bool(state.size)
        added = admit(folder, log, state, arrival)
        if resumed and added.added:
            (folder / state.sources[-1].file).unlink()
            raise _exists(folder)
    if resumed:
        notice("Carrying on from where `init` was interrupted.")
        added = tally(items, items.readable().tolist(), len(state.labels))
    return _encode(Stock.read(folder, device, chosen), cluster, items.content, added)


def add(
    folder: Path,
    data: Any,
    *,
    label: str | None,
    labels_are_random: bool,
    never_ask: bool,
    edit_of: str | None,
    id_prefix: str,
    encoding: str | None,
    device: str | None,
    cluster: Cluster | None,
) -> Added:
    with transaction(folder) as log:
        state = replay(log)
    columns = state.columns
    dataset = read_data(data, encoding=encoding, expected=columns.content)
    header = dataset.table.column_names
    label = label or (columns.label and match(columns.label, header))
    if edit_of:
        label = label or "label"
    elif not label and match("label", header):
        notice("Column 'label' is not taken as the items' labels without --label label.")
    for name in columns.groups:
        if not match(name, header):
            notice(f"The data has no column {name!r}, so its items count as missing that group.")
    items = read_items(dataset, columns)
    ids = edit_ids(items, state, edit_of, id_prefix) if edit_of else ids_of(items, state, id_prefix)
    encoder = open_encoder(state.settings["encoder"], device)
    encoder.encode(items.content.take(items.readable()[:1]))  # Wrong-sized embeddings stop here.
    with progress("Storing items"), transaction(folder, write=True) as log:
        state = replay(log)
        labels = labels_of(items, state, label)
        arrival = Arrival(
            items=items,
            ids=ids,
            labels=labels,
            labels_are_random=labels_are_random,
            never_ask=never_ask or bool(edit_of),
            originals=originals_of(log, state, items, edit_of, labels) if edit_of else None,
        )
        added = admit(folder, log, state, arrival)
        if columns.kind == "table" and added.added:
            # New rows bring new categories and shift the scales.
            encoder = _encoder_for_pool(folder, state, state.columns, None, device)
            log.record("set", {"encoder": encoder.spec})
    return _encode(Stock.read(folder, device, encoder), cluster, items.content, added)


def configure(
    folder: Path,
    *,
    encoder: str | None,
    strategy: str | None,
    objective: str | None,
    groups: Sequence[str] | None,
    training: dict[str, Any],
    device: str | None,
) -> None:
    with transaction(folder) as log:
        state = replay(log)
    columns = state.columns
    changes = {name: None if value == 0 else value for name, value in training.items()}
    if training.get("train", state.training.train) != state.training.train or encoder:
        # A length and a rate that suited one network would silently spoil another.
        kept = [name for name in ("steps", "learning_rate") if state.settings.get(name)]
        if stale := [name for name in kept if name not in changes]:
            notice(f"With another network to train, these are automatic again: {listed(stale)}.")
            changes |= dict.fromkeys(stale)
    if strategy:
        changes["strategy"] = strategy
    if objective:
        changes["objective"] = None if objective == "auto" else objective
    if groups is not None:
        columns = _regrouped(columns, groups, Sources(folder, state).header())
        changes["columns"] = asdict(columns)
    if not (changes or encoder):
        raise EvenhandError(
            "Nothing to set. Give an option such as --strategy, --train or --group."
        )
    _check_method(strategy, (state.settings | changes)["objective"], columns.groups)
    wanted, chosen = Training.from_settings(state.settings | changes), None
    if encoder or columns.features != state.columns.features:
        chosen = _encoder_for_pool(folder, state, columns, encoder, device)
        changes["encoder"] = chosen.spec
    elif "train" in changes:
        chosen = open_encoder(state.settings["encoder"], device)
    if chosen:
        wanted.tunable(chosen)
    with transaction(folder, write=True) as log:
        log.record("set", changes)
    if chosen:
        _encode_pool(Stock.read(folder, device, chosen))


def _check_method(strategy: str | None, objective: str | None, groups: Sequence[str]) -> None:
    if objective:
        check_objective(objective, has_groups=bool(groups))
    if strategy:
        with progress("Loading PyTorch"):
            from evenhand.selection.strategies import find_strategy
        find_strategy(strategy)


def _check_vacant(folder: Path) -> None:
    if (folder / FILE_NAME).exists():
        if (folder / UNFINISHED).exists():
            return
        with transaction(folder, create=True) as log:
            if log.version():
                raise _exists(folder)
    elif folder.is_file() or (folder / "items").exists() or any((folder / CACHE).glob("*")):
        raise EvenhandError(f"{folder} already exists and is in use. Choose a new folder.")


def _exists(folder: Path) -> EvenhandError:
    return EvenhandError(
        f"{folder} already exists as a project. Choose a new folder, or bring in more items with "
        "`evenhand add`."
    )


def _same_start(stored: State, wanted: State) -> bool:
    settings = json.loads(json.dumps(wanted.settings)) | {"id_prefix": stored.settings["id_prefix"]}
    return settings == stored.settings and wanted.declared == stored.declared


def _regrouped(columns: Columns, groups: Sequence[str], header: list[str]) -> Columns:
    names = tuple(dict.fromkeys(find_column(name, header) for name in groups))
    taken = (columns.id, columns.label, *(columns.content if columns.kind != "table" else ()))
    if clash := next((name for name in names if name in taken), None):
        raise EvenhandError(f"Column {clash!r} holds the ids, labels or content. It is no group.")
    return replace(columns, groups=names)


def _encoder_for_pool(
    folder: Path, state: State, columns: Columns, name: str | None, device: str | None
) -> Encoder:
    return choose_encoder(columns, Sources(folder, state).content(live_rows(state)), name, device)


def _encode(stock: Stock, cluster: Cluster | None, content: Content, added: Added) -> Added:
    _encode_pool(stock, cluster)
    # Only texts that are encoded are measured, which takes a like share of the time.
    new = np.arange(stock.state.size - added.added, stock.state.size)
    encoded = np.compress(np.isin(new, covered_rows(stock)), added.positions).tolist()
    return replace(added, encoded=len(encoded), cut_short=stock.encoder.cut_short(content, encoded))


def _encode_pool(stock: Stock, cluster: Cluster | None = None) -> None:
    take_in(stock, cluster)
    if stock.state.settings["encoder"]["type"] == "table":
        # Earlier fits to a table are never wanted again, unlike a pretrained encoder's work.
        current = stock.cache.folder
        for stale in set(current.parent.glob("embeddings-*")) - {current}:
            shutil.rmtree(stale, ignore_errors=True)
