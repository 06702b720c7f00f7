"""The page's view of the log. Each change is on disk before it is acknowledged."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from evenhand.data.names import match, tidy
from evenhand.errors import EvenhandError
from evenhand.project import edits
from evenhand.project.answers import classes_of, record_answers
from evenhand.project.log import Log, transaction
from evenhand.project.state import State, caught_up

# A refit is no round. On the page, a round ends with so many answers.
ROUND_ANSWERS = 20
PAGE = {"page": True}


class Ledger:
    """Keeps up with the log, to which commands may be writing too."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._state = folder, State()
        self._lock, self._writing = threading.RLock(), threading.Lock()

    @contextmanager
    def reading(self) -> Iterator[tuple[Log, State]]:
        """The state is not to be kept beyond the block, since later events change it in place."""
        with self._lock, transaction(self.folder) as log:
            self._state = caught_up(self._state, log)
            yield log, self._state

    @contextmanager
    def _changing(self) -> Iterator[tuple[Log, State]]:
        # Readers wait neither for another command's write, nor for the disk.
        with self._writing, transaction(self.folder, write=True) as log, self._lock:
            self._state = caught_up(self._state, log)
            yield log, self._state

    def answer(
        self,
        request: str,
        by: str,
        labels: Mapping[str, str | None],
        drawn: Mapping[str, str],
        *,
        settle: bool,
        suggested: bool,
    ) -> None:
        """Labels by id, or `None` for a skip. Unless they `settle`, they are this person's own."""
        with self._changing() as (log, state):
            if request in state.requests:
                return
            items = state.find(log, labels)
            typed = {name: tidy(label) for name, label in labels.items() if label is not None}
            if "" in typed.values():
                raise EvenhandError("A label cannot be blank. Skip the item, or name a class.")
            classes = classes_of(state, typed.values())
            _keep_order(log, state, [*classes.values()])
            number = state.round
            if _round_is_over(state):
                number = state.next_round
                log.record("ask", {"request": PAGE, "version": state.version, "round": number}, by)
            record_answers(
                log,
                state,
                {item.row: classes.get(typed.get(item.id, "")) for item in items},
                by=by,
                details={"request": request, "own": not settle, "suggested": suggested},
                offered={item.row: drawn[item.id] for item in items if item.id in drawn},
                round_number=number,
            )

    def undo(self, request: str, by: str) -> None:
        """Take back what that request did, unless that is done already."""
        with self._changing() as (log, state):
            event = state.requests.get(request)
            if event and event.number in state.imports:
                log.record("undo", {"event": event.number}, by)

    def edit_classes(
        self, add: Sequence[str], rename: edits.Pair | None, merge: edits.Pair | None
    ) -> None:
        with self._changing() as (log, state):
            _keep_order(log, state, [])
            # The request may have come before, or someone else may have had the same thought.
            new = [name for name in add if not match(tidy(name), state.classes)]
        edits.edit_classes(self.folder, new, rename, merge)


def _keep_order(log: Log, state: State, coming: list[str]) -> None:
    """Declare the learnt classes, which are otherwise sorted by name, so that no key moves."""
    names = dict.fromkeys([*state.classes, *coming])
    if learnt := [name for name in names if name not in state.declared]:
        log.record("declare", {"classes": learnt})


def _round_is_over(state: State) -> bool:
    if not state.last_ask or state.last_ask.details["request"] != PAGE:
        return True
    current = state.round
    return sum(answer.round == current for answer in state.answers.values()) >= ROUND_ANSWERS
