"""Running a round on a project's labels, for its next batch or its model."""

from pathlib import Path
from typing import Any

import numpy as np

from evenhand.data.cache import Embeddings
from evenhand.data.content import Rows
from evenhand.devices import resolve_device
from evenhand.errors import EvenhandError, notice
from evenhand.project.embeddings import CACHE, encoded_pool, live_rows
from evenhand.project.log import transaction
from evenhand.project.sources import Sources
from evenhand.project.state import State, replay
from evenhand.selection.strategies import find_strategy
from evenhand.training.heads import HeadLearner
from evenhand.training.learner import carries_on
from evenhand.training.model import Model
from evenhand.training.round import NO_ROW, UNLABELLED, Pool, Round
from evenhand.training.weights import FolderStore


def draw_batch(
    folder: Path, k: int, strategy: str | None, seed: int, device: str | None
) -> tuple[State, list[int]]:
    """Choose up to k rows and log them. Also returns the state from which they were chosen."""
    state, rows, current = _current_round(folder, strategy, seed, device)
    candidates = current.pool.candidates(np.isin(rows, list(state.answers)))
    asks: list[tuple[int, str]] = []
    if len(candidates):
        if current.selector.name == "random" != current.strategy.name:
            notice(f"{current.strategy.name} needs labels of two classes, so this batch is random.")
        batch = current.ask(min(k, len(candidates)), candidates, seed)
        asks = list(zip(rows[batch.rows].tolist(), batch.drawn, strict=True))
    details: dict[str, Any] = {
        "request": {"k": k, "strategy": current.strategy.name, "seed": seed},
        "version": state.version,
        "round": state.next_round,
        "candidates": len(candidates),
    }
    if asks and current.training.rectifier and current.can_learn and current.strategy.needs:
        details["measures"] = {"labels": len(current.labelled), **current.fit.measures}
    with transaction(folder, write=True) as log:
        log.add_asks(log.record("ask", details), asks)
    return state, [row for row, _ in asks]


def fit_model(folder: Path, device: str | None) -> Model:
    state, _, current = _current_round(folder, None, 0, device)
    if not len(current.labelled):
        raise EvenhandError(
            "There is no model before there are labels. Get a batch with `evenhand next`, and "
            "import it with `evenhand label`."
        )
    if not current.can_learn:
        notice("Every label so far is of one class, so the model predicts only that class.")
    fit = current.model()
    return Model(
        classes=list(state.classes),
        columns=state.columns,
        spec=state.settings["encoder"],
        network=fit.network,
        tuned=fit.tuned,
        device=device,
        cache=folder / CACHE,
    )


def _current_round(
    folder: Path, strategy: str | None, seed: int, device: str | None
) -> tuple[State, Rows, Round]:
    """The state, the project's row for each of the pool's, and a round on that pool."""
    with transaction(folder) as log:
        state, fingerprints, empty = replay(log), log.fingerprints(), log.empty_rows()
    chosen = find_strategy(strategy or state.settings["strategy"])
    rows = live_rows(state)
    askable = np.ones(state.size, dtype=bool)
    askable[empty] = False
    for source in state.sources:
        askable[source.start : source.start + source.count] &= not source.never_ask
    numbers = {name: number for number, name in enumerate(state.classes)}
    labels = np.full(state.size, UNLABELLED)
    labels[list(state.labels)] = [numbers[label] for label in state.labels.values()]
    given_in = np.zeros_like(labels)
    given_in[list(state.answers)] = [answer.round for answer in state.answers.values()]
    target = resolve_device(device)
    encoded = encoded_pool(folder, state, fingerprints, device)
    pool = Pool(
        learner=HeadLearner(encoded, target) if isinstance(encoded, Embeddings) else encoded,
        fingerprints=np.array(fingerprints)[rows],
        askable=askable[rows],
        group_names=(lambda: Sources(folder, state).groups(rows)) if state.columns.groups else None,
        edit_of=_edit_of(state, rows),
        store=FolderStore(folder / CACHE, state.settings["encoder"]),
    )
    objective = state.settings["objective"]
    return (
        state,
        rows,
        Round(
            pool=pool,
            labels=labels[rows],
            classes=len(numbers),
            strategy=chosen,
            objective=objective,
            training=state.training,
            # A network that lasts across rounds is one network, whichever seed draws a batch.
            seed=0 if carries_on(state.training, chosen.aid) else seed,
            given_in=given_in[rows],
        ),
    )


def _edit_of(state: State, rows: Rows) -> Rows | None:
    """Among the pool's rows. An edit whose original was removed stands as its own."""
    if not state.edit_of:
        return None
    originals = np.full(state.size, NO_ROW)
    for edit, original in state.edit_of.items():
        originals[edit] = edit if original in state.removed else original
    return np.where(originals[rows] == NO_ROW, NO_ROW, rows.searchsorted(originals[rows]))
