"""Running a round on a project's labels, for its next batch or its model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from evenhand.data.cache import Embeddings
from evenhand.data.cells import tidy_texts
from evenhand.data.content import Content, Rows
from evenhand.devices import resolve_device
from evenhand.errors import EvenhandError, notice
from evenhand.project.coverage import BATCH_SECONDS, encode_more, round_rows
from evenhand.project.embeddings import CACHE, Stock
from evenhand.project.log import transaction
from evenhand.project.outputs import items_table
from evenhand.project.shortcuts import Shortcuts, judged_shortcuts
from evenhand.project.sources import Sources
from evenhand.project.state import State
from evenhand.selection.strategies import find_strategy
from evenhand.selection.strategy import RANDOM
from evenhand.training.heads import HeadLearner
from evenhand.training.learner import carries_on
from evenhand.training.model import Model
from evenhand.training.pool import NO_ROW, UNLABELLED, Pool
from evenhand.training.round import Round
from evenhand.training.weights import FolderStore


@dataclass(frozen=True)
class Session:
    """A project's state, and a round on the pool of its `rows` that are encoded and not removed."""

    folder: Path
    state: State
    rows: Rows
    content: Callable[[], Content]
    shortcuts: Shortcuts
    round: Round

    @classmethod
    def open(
        cls,
        folder: Path,
        device: str | None,
        *,
        strategy: str | None = None,
        seed: int = 0,
        k: int = 0,
        seconds: float = 0,
    ) -> Self:
        """With `k`, the round is to pick so many. A large pool is first encoded for `seconds`."""
        stock = Stock.read(folder, device)
        state, chosen = stock.state, find_strategy(strategy or stock.state.settings["strategy"])
        encode_more(stock, seconds)
        rows = round_rows(stock, k)
        sources, target = Sources(folder, state), resolve_device(device)
        content = cache(lambda: sources.content(rows))
        shortcuts = judged_shortcuts(state, rows, content)
        encoded = stock.encoded(rows)
        pool = Pool(
            learner=HeadLearner(encoded, target) if isinstance(encoded, Embeddings) else encoded,
            fingerprints=stock.fingerprints[rows],
            askable=stock.askable[rows],
            group_names=cache(lambda: sources.groups(rows)) if state.columns.groups else None,
            edit_of=_edit_of(state, rows),
            store=FolderStore(folder / CACHE, state.settings["encoder"]),
            shortcuts=[shortcut for _, shortcut in shortcuts.confirmed],
            dismissed=shortcuts.dismissed,
            tags=shortcuts.tags,
        )
        labels, given_in, at_random = (values[rows] for values in _answers(state))
        current = Round(
            pool=pool,
            labels=labels,
            classes=len(state.classes),
            strategy=chosen,
            objective=state.settings["objective"],
            training=state.training,
            # A network that lasts across rounds is one network, whichever seed draws a batch.
            seed=0 if carries_on(state.training, chosen.aid) else seed,
            given_in=given_in,
            at_random=at_random,
            selecting=bool(k),
        )
        return cls(folder, state, rows, content, shortcuts, current)

    def check_two_classes(self) -> None:
        if not self.round.can_learn:
            raise EvenhandError("An audit needs labels of two classes. Label a batch or two first.")

    def guesses(self, rows: Sequence[int]) -> list[tuple[str, float]]:
        """The model's class and its probability for these of the project's rows, if it has any."""
        if not (self.round.can_learn and len(rows) and np.isin(rows, self.rows).all()):
            return []
        chances, numbers = self.round.fit.of_rows(self.rows.searchsorted(rows)).max(dim=1)
        classes = list(self.state.classes)
        return [(classes[n], p) for n, p in zip(numbers.tolist(), chances.tolist(), strict=True)]

    def shown(self, rows: Rows) -> list[dict[str, Any]]:
        """The `id` of each of these rows of the pool, and its `content` as a line of text."""
        table = items_table(self.folder, self.state, self.rows[rows].tolist())
        names = [n for n in table.column_names[1:] if not pa.types.is_nested(table[n].type)]
        named = self.state.columns.kind in ("table", "embedding")
        columns = [[f"{n}: {v}" if named else v for v in tidy_texts(table, n)] for n in names]
        return [
            {"id": name, "content": " | ".join(cells)}
            for name, *cells in zip(table["id"].to_pylist(), *columns, strict=True)
        ]


def draw_batch(
    folder: Path, k: int, strategy: str | None, seed: int, device: str | None
) -> tuple[State, list[int]]:
    """Choose up to k rows and log them. Also returns the state from which they were chosen."""
    session = Session.open(folder, device, strategy=strategy, seed=seed, k=k, seconds=BATCH_SECONDS)
    state, rows, current = session.state, session.rows, session.round
    candidates = current.pool.candidates(np.isin(rows, list(state.answers)))
    if len(rows) < (items := state.size - len(state.removed)):
        notice(
            f"This batch comes from a random {len(rows):,} of the {items:,} items. Each batch "
            "encodes more, and `evenhand encode` does the rest while you label."
        )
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
    session = Session.open(folder, device)
    state, current = session.state, session.round
    if not len(current.labelled):
        raise EvenhandError(
            "There is no model before there are labels. Get a batch with `evenhand next`, and "
            "import it with `evenhand label`."
        )
    if not current.can_learn:
        notice("Every label so far is of one class, so the model predicts only that class.")
    if current.suspect:
        notice("The model is corrected for an evident shortcut. `evenhand audit` shows it.")
    return Model(
        classes=list(state.classes),
        columns=state.columns,
        spec=state.settings["encoder"],
        network=current.fit.network,
        tuned=current.fit.tuned,
        device=device,
        cache=folder / CACHE,
    )


def _answers(state: State) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each row: its class number, its label's round, and whether it was drawn at random."""
    numbers = {name: number for number, name in enumerate(state.classes)}
    labels, rows = np.full(state.size, UNLABELLED), list(state.labels)
    given_in, at_random = np.zeros_like(labels), np.zeros(state.size, dtype=bool)
    labels[rows] = [numbers[label] for label in state.labels.values()]
    given_in[rows] = [state.answers[row].round for row in rows]
    at_random[rows] = [state.answers[row].drawn == RANDOM.name for row in rows]
    return labels, given_in, at_random


def _edit_of(state: State, rows: Rows) -> Rows | None:
    """Among the pool's rows. An edit whose original was removed stands as its own."""
    if not state.edit_of:
        return None
    originals = np.full(state.size, NO_ROW)
    for edit, original in state.edit_of.items():
        originals[edit] = edit if original in state.removed else original
    return np.where(originals[rows] == NO_ROW, NO_ROW, rows.searchsorted(originals[rows]))
