"""Dates in text cells, as ISO 8601 and as spreadsheets write them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

from evenhand.errors import EvenhandError

_TIME = r"( \d\d?:\d\d(:\d\d)?)?"
ISO = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d(:?\d\d)?)?)?$"
LOCAL = (
    r"^(\d{4}/\d\d?/\d\d?|\d\d?[-./]\d\d?[-./]\d{4}|\d\d?[- ][A-Za-z]{3,9}[- ]\d{4}"
    rf"|[A-Za-z]{{3,9}} \d\d?,? \d{{4}}){_TIME}$"
)
_ORDERS = ["%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"]


def to_iso(column: str, dates: Sequence[str]) -> tuple[str, ...]:
    """Respell a column's local dates. Together they must show whether day or month is first."""
    readings = set()
    for order in _ORDERS:
        with suppress(ValueError):
            readings.add(tuple(_parse(date, order) for date in dates))
    if len(readings) != 1:
        raise EvenhandError(
            f"The dates in column {column!r}, such as {dates[0]!r}, do not settle on one "
            "order of day and month. Write them as 2024-01-31, or leave them out with --ignore."
        )
    return readings.pop()


def days(date: str) -> float:
    """An ISO date as days since 1970."""
    try:
        moment = datetime.fromisoformat(date)
    except ValueError as error:
        raise EvenhandError(f"{date!r} is not a date. Correct or empty that cell.") from error
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / 86_400


def _parse(date: str, order: str) -> str:
    clock = ["", " %H:%M", " %H:%M:%S"][date.count(":")]
    moment = datetime.strptime(re.sub(r"[-./, ]+", " ", date), order + clock)
    return str(moment if clock else moment.date())
