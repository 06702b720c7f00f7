"""The project's log: an SQLite file to which rows are only ever added."""

import getpass
import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from evenhand.errors import EvenhandError, StorageError

FILE_NAME = "log.sqlite"
FORMAT = 1
BUSY_SECONDS = 60

_TABLES = {
    "events": "event INTEGER PRIMARY KEY, time TEXT, actor TEXT, kind TEXT, details TEXT",
    "items": "row INTEGER PRIMARY KEY, id TEXT, fingerprint INTEGER, empty INTEGER",
    "asks": "event INTEGER, row INTEGER, drawn TEXT",
    # A null label is a skip.
    "answers": "event INTEGER, row INTEGER, label TEXT, round INTEGER, drawn TEXT",
}
_INDEXES = ["items (id)", "asks (event)", "asks (row)", "answers (event)"]


class Event(NamedTuple):
    number: int
    time: str
    actor: str
    kind: str
    details: dict[str, Any]


class Answer(NamedTuple):
    """A label or a skip, the round in which it came, and how its item was drawn."""

    label: str | None
    round: int
    drawn: str


class Item(NamedTuple):
    row: int
    id: str
    fingerprint: int


class Log:
    """One transaction: a consistent view, and changes that land together or not at all."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._sql = connection

    def create(self) -> None:
        for table, columns in _TABLES.items():
            self._sql.execute(f"CREATE TABLE {table} ({columns})")
            for change in ("UPDATE", "DELETE"):
                self._sql.execute(
                    f"CREATE TRIGGER no_{change}_{table} BEFORE {change} ON {table} "
                    "BEGIN SELECT RAISE(ABORT, 'the log is append-only'); END"
                )
        for number, index in enumerate(_INDEXES):
            self._sql.execute(f"CREATE INDEX index_{number} ON {index}")
        self._sql.execute(f"PRAGMA user_version = {FORMAT}")

    def version(self) -> int:
        """The log's format, or 0 while it is still blank."""
        return int(self._sql.execute("PRAGMA user_version").fetchone()[0])

    def record(self, kind: str, details: dict[str, Any], actor: str | None = None) -> int:
        time = datetime.now(UTC).isoformat(timespec="milliseconds")
        cursor = self._sql.execute(
            "INSERT INTO events VALUES (NULL, ?, ?, ?, ?) RETURNING event",
            (time, actor or login(), kind, json.dumps(details)),
        )
        return int(cursor.fetchall()[0][0])

    def add_items(self, items: Iterable[tuple[int, str, int, bool]]) -> None:
        self._sql.executemany("INSERT INTO items VALUES (?, ?, ?, ?)", items)

    def add_asks(self, event: int, asks: Iterable[tuple[int, str]]) -> None:
        self._sql.executemany("INSERT INTO asks VALUES (?, ?, ?)", ((event, *a) for a in asks))

    def add_answers(self, event: int, answers: dict[int, Answer]) -> None:
        rows = ((event, row, *answer) for row, answer in answers.items())
        self._sql.executemany("INSERT INTO answers VALUES (?, ?, ?, ?, ?)", rows)

    def events(self, after: int = 0) -> list[Event]:
        rows = self._sql.execute("SELECT * FROM events WHERE event > ? ORDER BY event", (after,))
        return [Event._make([*fields, json.loads(details)]) for *fields, details in rows]

    def answers(self, event: int) -> dict[int, Answer]:
        query = "SELECT row, label, round, drawn FROM answers WHERE event = ? ORDER BY rowid"
        return {row: Answer(*fields) for row, *fields in self._sql.execute(query, (event,))}

    def asks(self, event: int) -> dict[int, str]:
        query = "SELECT row, drawn FROM asks WHERE event = ? ORDER BY rowid"
        return dict(self._sql.execute(query, (event,)))

    def last_drawn(self, rows: Iterable[int]) -> dict[int, str]:
        """How each of these rows was drawn when it was last asked about, if it ever was."""
        return dict(self._among("SELECT row, drawn FROM asks WHERE row IN {} ORDER BY event", rows))

    def ever_asked(self) -> set[int]:
        return {row for (row,) in self._sql.execute("SELECT row FROM asks")}

    def ever_answered(self) -> set[int]:
        return {row for (row,) in self._sql.execute("SELECT row FROM answers")}

    def items(self, column: str, values: Iterable[object]) -> list[Item]:
        """The items, removed or not, whose `row`, `id` or `fingerprint` is among the values."""
        query = f"SELECT row, id, fingerprint FROM items WHERE {column} IN {{}} ORDER BY row"
        return [Item(*fields) for fields in self._among(query, values)]

    def fingerprints(self) -> str:
        """Every row's, between commas. A million of them are read far sooner in one piece."""
        query = "SELECT group_concat(fingerprint) FROM (SELECT fingerprint FROM items ORDER BY row)"
        return self._sql.execute(query).fetchone()[0] or ""

    def empty_rows(self) -> list[int]:
        return [row for (row,) in self._sql.execute("SELECT row FROM items WHERE empty")]

    def _among(self, query: str, values: Iterable[object]) -> sqlite3.Cursor:
        given = "(SELECT value FROM json_each(?))"
        return self._sql.execute(query.format(given), (json.dumps(list(values)),))


@contextmanager
def transaction(folder: Path, *, write: bool = False, create: bool = False) -> Iterator[Log]:
    """Open the log. What is written is on disk when the block ends, unless the block raises."""
    path = folder / FILE_NAME
    missing = EvenhandError(f"{folder} is not a project. Check the path, or run `evenhand init`.")
    if not (create or path.is_file()):
        raise missing
    try:
        with closing(sqlite3.connect(path, timeout=BUSY_SECONDS, isolation_level=None)) as sql:
            if create:
                sql.execute("PRAGMA journal_mode = WAL")
            sql.execute("PRAGMA synchronous = FULL")
            sql.execute("BEGIN IMMEDIATE" if write or create else "BEGIN")
            log = Log(sql)
            if not (log.version() or create):
                raise missing
            if log.version() > FORMAT:
                raise EvenhandError(
                    f"{folder} is in project format {log.version()}, and this evenhand reads up "
                    f"to format {FORMAT}. Upgrade evenhand."
                )
            yield log
            sql.execute("COMMIT")
    except sqlite3.DatabaseError as error:
        raise StorageError(
            f"Cannot use {path} ({error}); nothing was changed. Check that the disk has room, that "
            "you may write there, and that no other command is stuck on the project."
        ) from error


@contextmanager
def kept_open(folder: Path) -> Iterator[None]:
    """For a run of transactions. The last connection to close would tidy the file each time."""
    with closing(sqlite3.connect(folder / FILE_NAME, check_same_thread=False)) as sql:
        sql.execute("PRAGMA user_version").fetchall()
        yield


def login() -> str:
    with suppress(KeyError, OSError):  # A container may have no name for its user.
        return getpass.getuser()
    return "unknown"
