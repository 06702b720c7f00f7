"""Numbers in text cells: decimal commas, thousands separators, dates and missing values."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from evenhand.data import dates
from evenhand.data.cells import is_text, text_column, texts
from evenhand.errors import EvenhandError

_MISSING = (
    r"(?i)^(|-+|\x{2013}|\x{2014}|\.|\?|na|n/a|n\.a\.|nan|nat|null|none|missing|unknown|<na>|[-+]?inf(inity)?"
    r"|#(n/a|div/0!|value!|num!|ref!|name\?|null!))$"
)
_DATE = f"{dates.ISO}|{dates.LOCAL}"
_ORNAMENT = "^[$€£¥] ?|[ \u00a0]?[$€£¥%]$"
_UNIT = re.compile(r"(?<=\d)\s[^\d\s]{1,8}$")
_SPACES = " \u00a0\u202f'\u2019"
# Past this many different numbers, a column with a few words in it is no list of categories.
_MANY_NUMBERS = 20


def _pattern(decimal: str, thousands: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{thousands}{_SPACES}]\d{{3}})+)"
    return rf"^[-+]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?$"


_WITH_POINT, _WITH_COMMA = _pattern(".", ","), _pattern(",", ".")
_PLAIN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_ANY = f"{_WITH_POINT}|{_WITH_COMMA}|{_DATE}"


def is_numeric(column: pa.ChunkedArray) -> bool:
    """Whether the column holds numbers or dates, perhaps with a few slips, and not categories."""
    if _is_typed(column):
        return True
    values = _cleaned(column).drop_null()
    numbers = values.filter(pc.match_substring_regex(values, _ANY))
    if len(numbers) == len(values):
        return len(values) > 0
    return len(numbers) >= 0.9 * len(values) and len(numbers.unique()) > _MANY_NUMBERS


def in_plain_notation(table: pa.Table, names: Sequence[str]) -> pa.Table:
    """The table with these columns' numbers respelt as `1234.5`, and dates as `2024-01-31`.

    `1,234` can be read two ways, so the other cells of its column decide, and then the file's.
    """
    columns = {name: _cleaned(table[name]) for name in names if not _is_typed(table[name])}
    marks = {name: _decimal_marks(name, values) for name, values in columns.items()}
    in_file = set().union(*marks.values())
    for name, values in columns.items():
        evidence = marks[name] or in_file
        mark = next(iter(evidence)) if len(evidence) == 1 else _assume_point(name, values)
        thousands = {".": ",", ",": "."}[mark]
        source = _as_text(table[name])
        plain = pc.replace_substring_regex(source, rf"[{thousands}{_SPACES}](\d{{3}})", r"\1")
        plain = pc.if_else(_matches(values, _DATE), source, pc.replace_substring(plain, ",", "."))
        if (local := _matches(values, dates.LOCAL)).any():
            iso = dates.to_iso(name, values.filter(local).unique().to_pylist())
            plain = pc.if_else(local, text_column([iso.get(v) for v in texts(values)]), plain)
        table = table.set_column(table.column_names.index(name), name, plain)
    return table


def to_floats(column: pa.ChunkedArray) -> NDArray[np.float64]:
    """A column in plain notation as floats: dates in days, and NaN for what is missing."""
    if _is_typed(column):
        floats = column.cast(pa.float64(), safe=False).to_numpy()
    else:
        values = _cleaned(column)
        is_number = pc.match_substring_regex(values, _PLAIN).fill_null(True)
        floats = pc.if_else(is_number, values, None).cast(pa.float64()).to_numpy().copy()
        others = texts(values.filter(pc.invert(is_number)))
        floats[~is_number.to_numpy()] = [dates.days(date) for date in others]
    return np.where(np.isfinite(floats), floats + 0.0, np.nan)


def _is_typed(column: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_integer(column.type) or pa.types.is_floating(column.type))


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if is_text(column):
        return column.cast(pa.large_string())
    return pa.chunked_array([text_column(texts(column))])


def _cleaned(column: pa.ChunkedArray) -> pa.ChunkedArray:
    values = pc.utf8_trim_whitespace(_as_text(column))
    values = pc.replace_substring(pc.replace_substring_regex(values, _ORNAMENT, ""), "\u2212", "-")
    values = pc.if_else(pc.match_substring_regex(values, _MISSING), None, values)
    first = pc.first(values).as_py() or ""
    # A unit that every cell shares, as in "12 kg", says nothing.
    if (unit := _UNIT.search(first)) and pc.all(pc.ends_with(values, unit[0])).as_py():
        return pc.utf8_slice_codeunits(values, 0, -len(unit[0]))
    return values


def _matches(values: pa.ChunkedArray, pattern: str) -> NDArray[np.bool_]:
    return np.asarray(pc.match_substring_regex(values, pattern).fill_null(False))


def _decimal_marks(name: str, values: pa.ChunkedArray) -> set[str]:
    """The decimal mark that the column's unambiguous cells use, if any do."""
    point, comma = _matches(values, _WITH_POINT), _matches(values, _WITH_COMMA)
    slips = np.asarray(values.is_valid()) & ~point & ~comma & ~_matches(values, _DATE)
    if slips.any():
        raise EvenhandError(
            f"Column {name!r} holds numbers, but {_first(values, slips)} is not one. "
            "Correct or empty that cell, or leave the column out with --ignore."
        )
    point, comma = point & ~comma, comma & ~point
    if point.any() and comma.any():
        raise EvenhandError(
            f"Column {name!r} mixes decimal marks: {_first(values, point)} and "
            f"{_first(values, comma)}. Use one throughout."
        )
    return {"."} if point.any() else {","} if comma.any() else set()


def _assume_point(name: str, values: pa.ChunkedArray) -> str:
    """The point, unless a cell says `1,234`, or many say `1.234` among whole numbers."""
    commas, points = _matches(values, ","), _matches(values, r"^[-+]?\d+\.\d{3}$")
    grouped = points.sum() >= 5 and _matches(values, r"^[-+]?\d+$").any()
    if commas.any() or grouped:
        raise EvenhandError(
            f"In column {name!r}, {_first(values, commas | points)} could have a decimal mark or "
            "a thousands separator. Save the column with a decimal point and no separators."
        )
    return "."


def _first(values: pa.ChunkedArray, where: NDArray[np.bool_]) -> str:
    row = int(where.argmax())
    return f"{values[row].as_py()[:80]!r} in row {row + 1}"
