"""Numbers in text cells: decimal commas, thousands separators, dates and missing values."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from evenhand.data import dates
from evenhand.data.cells import distinct, text_column, texts
from evenhand.errors import EvenhandError

_MISSING = (
    r"(?i)^(|-+|\x{2013}|\x{2014}|\.|\?|na|n/a|n\.a\.|nan|nat|null|none|missing|unknown|<na>"
    r"|[-+]?inf(inity)?|#(n/a|div/0!|value!|num!|ref!|name\?|null!))$"
)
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
_DATE = f"{dates.ISO}|{dates.LOCAL}"
_ANY = f"{_WITH_POINT}|{_WITH_COMMA}|{_DATE}"


class _Cells:
    """A column's distinct cells: as `written`, and as `values` without ornament or null."""

    def __init__(self, column: pa.ChunkedArray, name: str = "") -> None:
        self.name = name
        self.written, self.rows = distinct(column)
        values = pc.replace_substring_regex(pc.utf8_trim_whitespace(self.written), _ORNAMENT, "")
        values = pc.replace_substring(values, "\u2212", "-")
        values = pc.if_else(pc.match_substring_regex(values, _MISSING), None, values)
        # A unit that every cell shares, as in "12 kg", says nothing.
        unit = _UNIT.search(pc.first(values).as_py() or "")
        if unit and pc.all(pc.ends_with(values, unit[0])).as_py():
            values = pc.utf8_slice_codeunits(values, 0, -len(unit[0]))
        self.values, self.present = values, np.asarray(values.is_valid())

    def matching(self, pattern: str) -> NDArray[np.bool_]:
        return np.asarray(pc.match_substring_regex(self.values, pattern).fill_null(False))

    def first(self, where: NDArray[np.bool_]) -> str:
        row = int(where[self.rows].argmax())
        return f"{self.written[int(self.rows[row])].as_py()[:80]!r} in row {row + 1}"


def is_numeric(column: pa.ChunkedArray) -> bool:
    """Whether the column holds numbers or dates, perhaps with a few slips, and not categories."""
    if _is_typed(column):
        return True
    cells = _Cells(column)
    numbers = cells.matching(_ANY)
    if (numbers == cells.present).all():
        return bool(numbers.any())
    mostly = numbers[cells.rows].sum() >= 0.9 * cells.present[cells.rows].sum()
    return bool(mostly and numbers.sum() > _MANY_NUMBERS)


def in_plain_notation(table: pa.Table, names: Sequence[str]) -> pa.Table:
    """The table with these columns' numbers respelt as `1234.5`, and dates as `2024-01-31`.

    `1,234` can be read two ways, so the other cells of its column decide, and then the file's.
    """
    columns = [_Cells(table[name], name) for name in names if not _is_typed(table[name])]
    marks = [_decimal_marks(cells) for cells in columns]
    for cells, own_marks in zip(columns, marks, strict=True):
        evidence = own_marks or set().union(*marks)
        plain = _respelt(cells, next(iter(evidence)) if len(evidence) == 1 else _point(cells))
        if not plain.equals(cells.written):
            position = table.column_names.index(cells.name)
            table = table.set_column(position, cells.name, plain.take(cells.rows))
    return table


def to_floats(column: pa.ChunkedArray) -> NDArray[np.float64]:
    """A column in plain notation as floats: dates in days, and NaN for what is missing."""
    if _is_typed(column):
        floats = np.asarray(column.cast(pa.float64(), safe=False))
    else:
        cells = _Cells(column)
        dated = cells.present & ~cells.matching(_PLAIN)
        floats = np.array(pc.if_else(dated, None, cells.values).cast(pa.float64()))
        floats[dated] = [dates.days(date) for date in texts(cells.values.filter(dated))]
        floats = floats[cells.rows]
    # Adding zero makes -0.0 and 0.0 one value.
    return np.where(np.isfinite(floats), floats + 0.0, np.nan)


def _is_typed(column: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_integer(column.type) or pa.types.is_floating(column.type))


def _respelt(cells: _Cells, mark: str) -> pa.Array:
    thousands = {".": ",", ",": "."}[mark] + _SPACES
    plain = pc.replace_substring_regex(cells.written, rf"[{thousands}](\d{{3}})", r"\1")
    plain = pc.if_else(cells.matching(_DATE), cells.written, pc.replace_substring(plain, ",", "."))
    if (local := cells.matching(dates.LOCAL)).any():
        iso = dates.to_iso(cells.name, texts(cells.values.filter(local)))
        plain = pc.replace_with_mask(plain, local, text_column(iso))
    return plain


def _decimal_marks(cells: _Cells) -> set[str]:
    """The decimal mark that the column's unambiguous cells use, if any do."""
    if (slips := cells.present & ~cells.matching(_ANY)).any():
        raise EvenhandError(
            f"Column {cells.name!r} holds numbers, but {cells.first(slips)} is not one. "
            "Correct or empty that cell, or leave the column out with --ignore."
        )
    point, comma = cells.matching(_WITH_POINT), cells.matching(_WITH_COMMA)
    point, comma = point & ~comma, comma & ~point
    if point.any() and comma.any():
        raise EvenhandError(
            f"Column {cells.name!r} mixes decimal marks: {cells.first(point)} and "
            f"{cells.first(comma)}. Use one throughout."
        )
    return {"."} if point.any() else {","} if comma.any() else set()


def _point(cells: _Cells) -> str:
    """With no evidence, the point: unless a cell says `1,234`, or many `1.234` among integers."""
    commas, points = cells.matching(r"\d,\d"), cells.matching(r"^[-+]?\d+\.\d{3}$")
    if commas.any() or (points.sum() >= 5 and cells.matching(r"^[-+]?\d+$").any()):
        raise EvenhandError(
            f"In column {cells.name!r}, {cells.first(commas | points)} could have a decimal mark "
            "or a thousands separator. Save the column with a decimal point and no separators."
        )
    return "."
