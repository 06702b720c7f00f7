"""Table cells as text, so that a value means the same in every file format."""

import base64
import json
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime, time
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from evenhand.data.names import find_column, tidy
from evenhand.errors import EvenhandError, listed

BYTES_PREFIX = "data:application/octet-stream;base64,"

# What a spreadsheet would run as a formula, behind any apostrophes. Plain numbers, and bare
# signs such as the classes + and -, are harmless and are left alone.
_FORMULA = r"^'*[-+=@\t\r]"
_HARMLESS = r"^'*([-+]+|[-+][\d.,]+([eE][-+]?\d+)?)$"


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


def as_text(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """The column as `cell_text` spells it."""
    if column.type == pa.float32():  # Through Python, it would grow nine meaningless digits.
        column = pc.if_else(pc.is_nan(column), None, column)
    elif not (is_text(column) or pa.types.is_integer(column.type)):
        return text_column([cell_text(value) for value in column.to_pylist()])
    column = column.cast(pa.large_string()).fill_null("")
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def texts(column: pa.Array | pa.ChunkedArray) -> list[str]:
    return list(as_text(column).to_pylist())


def distinct(column: pa.ChunkedArray) -> tuple[pa.Array, NDArray[np.int32]]:
    """The different texts in a column, and which of them each row has."""
    encoded = as_text(column).dictionary_encode()
    return encoded.dictionary, np.asarray(encoded.indices)


def respelt(column: pa.ChunkedArray, spell: Callable[[str], str]) -> np.ndarray:
    """`spell` of each row's text, worked out once for each different text."""
    values, rows = distinct(column)
    return np.fromiter(map(spell, values.to_pylist()), dtype=object)[rows]


def tidy_texts(table: pa.Table, name: str) -> list[str]:
    return list(respelt(table[find_column(name, table.column_names)], tidy))


def label_texts(table: pa.Table, name: str) -> list[str]:
    if pa.types.is_nested(table[find_column(name, table.column_names)].type):
        raise EvenhandError(f"Column {name!r} holds lists. Give each item one label, as text.")
    return tidy_texts(table, name)


def id_texts(table: pa.Table, name: str) -> list[str]:
    """Ids lose only the spaces around them, so that they join back to their source."""
    return [text.strip() for text in texts(table[find_column(name, table.column_names)])]


def text_column(values: Iterable[str | None]) -> pa.Array:
    return pa.array(values, pa.large_string())


def column_of(values: Sequence[Any]) -> pa.Array:
    """Python values as a typed column, or as text where their types are mixed."""
    try:
        with suppress(pa.ArrowException, OverflowError, TypeError):
            column = pa.array(values, from_pandas=True)
            # Among floats, Arrow would take True for 1.
            if not (pa.types.is_floating(column.type) and bool in map(type, values)):
                return column
        return text_column([cell_text(value) for value in values])
    except UnicodeEncodeError as error:
        raise EvenhandError(
            f"The text {error.object[:60]!a} holds half of a character, as where an emoji was cut "
            "in two. Mend or drop it."
        ) from error


def check_unique(ids: Iterable[str]) -> None:
    repeated = [item for item, count in Counter(ids).items() if count > 1]
    if repeated:
        raise EvenhandError(f"Repeated ids: {listed(repeated)}. Give each id one row.")


def shield_formulas(cells: pa.Array) -> pa.Array:
    """Put an apostrophe before text that a spreadsheet would run."""
    return pc.if_else(_runs(cells), pc.utf8_replace_slice(cells, 0, 0, "'"), cells)


def unshield_formulas(cells: pa.Array) -> pa.Array:
    shielded = pc.starts_with(cells, "'")
    if not shielded.true_count:
        return cells
    return pc.if_else(pc.and_(shielded, _runs(cells)), pc.utf8_slice_codeunits(cells, 1), cells)


def _runs(cells: pa.Array) -> pa.Array:
    formula = pc.match_substring_regex(cells, _FORMULA)
    if not formula.true_count:
        return formula
    return pc.and_not(formula, pc.match_substring_regex(cells, _HARMLESS))
