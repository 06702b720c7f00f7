"""Table cells as text, so that a value means the same in every file format."""

import base64
import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime, time
from typing import Any

import pyarrow as pa

from evenhand.data.names import find_column, tidy
from evenhand.errors import EvenhandError, listed

BYTES_PREFIX = "data:application/octet-stream;base64,"

# What a spreadsheet would run as a formula, behind any apostrophes. Plain numbers, and bare
# signs such as the classes + and -, are harmless and are left alone.
_FORMULA = re.compile(r"'*(?![-+]+\Z|[-+][\d.,]+(?:[eE][-+]?\d+)?\Z)[-+=@\t\r]")


def cell_text(value: object) -> str:
    """Empty for a missing value; a whole number has no `.0`, and a bare date no time."""
    match value:
        case str():
            return value
        case None:
            return ""
        case float() if math.isnan(value):
            return ""
        case float() if value.is_integer() and abs(value) < 2**53:
            return str(int(value))
        case bytes():
            return BYTES_PREFIX + base64.b64encode(value).decode()
        case list() | dict():
            return json.dumps(value, ensure_ascii=False, default=cell_text)
        case datetime() if value.tzinfo is None and value.time() == time():
            return str(value.date())
        case _:
            return str(value)


def is_text(column: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def texts(column: pa.ChunkedArray) -> list[str]:
    return [cell_text(value) for value in column.to_pylist()]


def tidy_texts(table: pa.Table, name: str) -> list[str]:
    return [tidy(text) for text in texts(table[find_column(name, table.column_names)])]


def id_texts(table: pa.Table, name: str) -> list[str]:
    """Ids lose only the spaces around them, so that they join back to their source."""
    return [text.strip() for text in texts(table[find_column(name, table.column_names)])]


def text_column(values: Iterable[str | None]) -> pa.Array:
    return pa.array(values, pa.large_string())


def column_of(values: Sequence[Any]) -> pa.Array:
    """Python values as a typed column, or as text where their types are mixed."""
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        return text_column([cell_text(value) for value in values])


def check_unique(ids: Iterable[str]) -> None:
    repeated = [item for item, count in Counter(ids).items() if count > 1]
    if repeated:
        raise EvenhandError(f"Repeated ids: {listed(repeated)}. Give each id one row.")


def shield_formula(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run."""
    return f"'{text}" if _FORMULA.match(text) else text


def unshield_formula(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text
