"""All that the routes share for one project."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from evenhand.project.embeddings import Stock
from evenhand.project.log import Log, kept_open
from evenhand.project.state import State
from evenhand.web.dispenser import Dispenser
from evenhand.web.ledger import Ledger
from evenhand.web.trainer import Trainer
from evenhand.web.workers import Worker


class Desk:
    """The `reviewer` serves requests, so that none waits for a fit."""

    def __init__(self, folder: Path, device: str | None, overlap: float, name: str | None) -> None:
        self.folder, self.device, self.overlap, self.name = folder, device, overlap, name
        self.ledger, self.reviewer = Ledger(folder), Worker()
        stock = Stock.read(folder, device)
        self.project: str = stock.state.settings["id_prefix"]
        self.dispenser = Dispenser(stock, overlap)
        self.trainer = Trainer(self.ledger, self.dispenser, Worker(), device)

    @contextmanager
    def opened(self) -> Iterator[None]:
        with kept_open(self.folder):
            self.trainer.start()
            try:
                yield
            finally:
                self.trainer.stop()
                self.reviewer.close()

    @contextmanager
    def reading(self) -> Iterator[tuple[Log, State]]:
        with self.ledger.reading() as (log, state):
            if not self.dispenser.suits(state):
                self.dispenser.restock(Stock.read(self.folder, self.device))
            yield log, state

    def summary(self, state: State) -> dict[str, Any]:
        classes, trainer = state.classes, self.trainer
        return {
            "project": self.project,
            "title": self.folder.name,
            "name": self.name,
            "kind": state.columns.kind,
            "items": state.size - len(state.removed),
            "labelled": sum(classes.values()),
            "classes": list(classes.items()),
            "conflicts": len(state.conflicts),
            "overlap": self.overlap,
            "version": state.version,
            "model": {"fitting": trainer.fitting, "labels": trainer.labels, "error": trainer.error},
        }
