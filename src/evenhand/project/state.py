"""What the log implies today, found by replaying it. An undone import is replayed as absent."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from evenhand.data.columns import Columns
from evenhand.errors import EvenhandError, listed
from evenhand.project.log import Answer, Event, Item, Log
from evenhand.training.settings import CALIBRATED, Training

# A pool of up to so many items is always encoded whole.
WHOLE_POOL = 10_000
# Stands in for a name, among the voices, for an answer that was imported or settled.
ON_RECORD = ""


@dataclass(frozen=True, kw_only=True)
class Source:
    """One `init` or `add`: the file that holds its rows, and where its image paths start."""

    file: str
    start: int
    count: int
    never_ask: bool
    folder: str
    folder_from_project: str


@dataclass
class State:
    settings: dict[str, Any] = field(default_factory=dict)
    sources: list[Source] = field(default_factory=list)
    removed: set[int] = field(default_factory=set)
    answers: dict[int, Answer] = field(default_factory=dict)
    # Where people answer for themselves: each one's latest, and those that are not overruled.
    opinions: dict[int, dict[str, Answer]] = field(default_factory=dict)
    voices: dict[int, dict[str, Answer]] = field(default_factory=dict)
    requests: dict[str, Event] = field(default_factory=dict)  # So that none counts twice.
    edit_of: dict[int, int] = field(default_factory=dict)  # An edit's row, to its original's.
    shortcuts: dict[str, dict[str, Any]] = field(default_factory=dict)  # The latest word on each.
    declared: list[str] = field(default_factory=list)
    renamed: dict[str, str] = field(default_factory=dict)  # A former class name, to today's.
    imports: list[int] = field(default_factory=list)
    last_ask: Event | None = None
    # The rectifier's, by round.
    measures: dict[int, dict[str, float]] = field(default_factory=dict)
    version: int = 0  # The last event that could change what should be asked.
    last_event: int = 0

    @property
    def columns(self) -> Columns:
        return Columns.from_json(self.settings["columns"])

    @property
    def training(self) -> Training:
        return Training.from_settings(self.settings)

    @property
    def calibrates(self) -> bool:
        """Whether groups and confirmed shortcuts change the model."""
        default = CALIBRATED if self.settings["strategy"] == "auto" else None
        return (self.settings["objective"] or default) == CALIBRATED and not self.training.rectifier

    @property
    def costly(self) -> bool:
        """Whether a fit trains a network, or goes through the rounds, and not a head alone."""
        training = self.training
        return bool(
            training.tunes or training.rectifier or self.settings["strategy"] == "counteral"
        )

    @property
    def encodes_gradually(self) -> bool:
        """A costly fit reads the whole pool, and would have to start again as more came."""
        large = self.size - len(self.removed) > WHOLE_POOL
        return large and "revision" in self.settings["encoder"] and not self.costly

    @property
    def size(self) -> int:
        """Rows ever added. A row keeps its number for good, even when it is removed."""
        return sum(source.count for source in self.sources)

    @property
    def labels(self) -> dict[int, str]:
        return {
            row: answer.label
            for row, answer in self.answers.items()
            if answer.label is not None and row not in self.removed
        }

    @property
    def classes(self) -> dict[str, int]:
        """Labels per class: the declared classes in their order, then the learnt ones by name."""
        counts = Counter(self.labels.values())
        return {name: counts[name] for name in [*self.declared, *sorted(counts)]}

    @property
    def conflicts(self) -> dict[int, dict[str, str]]:
        """The rows on which labellers differ and nobody has settled it, with each one's label."""
        labels = (
            (row, labels_by(voices)) for row, voices in self.voices.items() if len(voices) > 1
        )
        return {r: by for r, by in labels if len({*by.values()}) > 1 and r not in self.removed}

    @property
    def round(self) -> int:
        return int(self.last_ask.details["round"]) if self.last_ask else 0

    @property
    def next_round(self) -> int:
        """A round ends when a batch is asked for after answers have come in."""
        if self.last_ask and max(self.imports, default=0) < self.last_ask.number:
            return self.round
        return self.round + 1

    def find(self, log: Log, ids: Iterable[str]) -> list[Item]:
        """The pool's items with these ids, in order."""
        ids = list(ids)
        known = {item.id: item for item in log.items("id", ids) if item.row not in self.removed}
        if unknown := [name for name in ids if name not in known]:
            raise EvenhandError(
                f"Unknown ids: {listed(unknown)}. Use the ids that `next` or `export` wrote for "
                "this project, and check that a spreadsheet has not changed them."
            )
        return [known[name] for name in ids]

    def hear(self, answers: dict[int, Answer], by: str | None) -> None:
        """Take in a person's own answers or, from nobody, answers that settle their items.

        Of several people's labels the commonest stands, or else the first. Any label beats a skip.
        """
        if by is None:
            self.answers |= answers
            for row in self.voices.keys() & answers.keys():
                del self.voices[row]
            return
        for row, answer in answers.items():
            earlier = {ON_RECORD: self.answers[row]} if row in self.answers else {}
            voices = self.voices.setdefault(row, earlier)
            voices[by] = self.opinions.setdefault(row, {})[by] = answer
            self._count_voices(row)

    def _count_voices(self, row: int) -> None:
        given = self.voices[row].values()
        counts = Counter(answer.label for answer in given if answer.label is not None)
        self.answers[row] = max(given, key=lambda answer: counts[answer.label or ""])

    def rename(self, old: str, new: str) -> None:
        """Renaming a class to one that exists merges them."""
        if new in self.declared:
            self.declared = [name for name in self.declared if name != old]
        self.declared = [new if name == old else name for name in self.declared]
        for row, answer in self.answers.items():
            if answer.label == old:
                self.answers[row] = answer._replace(label=new)
        for answers in (*self.opinions.values(), *self.voices.values()):
            answers |= {by: a._replace(label=new) for by, a in answers.items() if a.label == old}
        for row in self.voices:
            self._count_voices(row)
        former = [old, *(name for name, now in self.renamed.items() if now == old)]
        self.renamed |= dict.fromkeys(former, new)
        self.renamed.pop(new, None)


def labels_by(answers: dict[str, Answer]) -> dict[str, str]:
    return {by: answer.label for by, answer in answers.items() if answer.label is not None}


def import_of(event: Event) -> int:
    """An import with several authors has an event for each, and goes by the first."""
    return int(event.details.get("part_of", event.number))


def replay(log: Log) -> State:
    events = log.events()
    undone = {event.details["event"] for event in events if event.kind == "undo"}
    state = State()
    for event in events:
        _apply(state, event, log, undone=import_of(event) in undone)
    return state


def caught_up(state: State, log: Log) -> State:
    """The state after the events that it lacks. It is changed in place, unless one is an undo."""
    events = log.events(after=state.last_event)
    if any(event.kind == "undo" for event in events):
        return replay(log)
    for event in events:
        _apply(state, event, log, undone=False)
    return state


def _apply(state: State, event: Event, log: Log, *, undone: bool) -> None:
    details, state.last_event = event.details, event.number
    match event.kind:
        case "set":
            state.settings |= details
        case "add":
            state.sources.append(Source(**details))
        case "remove":
            state.removed.update(details["rows"])
        case "restore":
            state.removed.difference_update(details["rows"])
        case "edits":
            state.edit_of |= zip(details["rows"], details["originals"], strict=True)
        case "shortcut":
            state.shortcuts[details["key"]] = details
        case "declare":
            state.declared += details["classes"]
            state.renamed = {k: v for k, v in state.renamed.items() if k not in state.declared}
        case "rename":
            state.rename(details["old"], details["new"])
        case "label":
            if "request" in details:
                state.requests[details["request"]] = event
            if not undone:
                state.hear(log.answers(event.number), event.actor if details.get("own") else None)
                state.imports += [event.number] if import_of(event) == event.number else []
        case "ask":
            state.last_ask = event
            if "measures" in details:
                state.measures[details["round"]] = details["measures"]
            return
    state.version = event.number
