"""Finding the table in a grid of cells that may have a title, notes and empty rows."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from itertools import zip_longest
from typing import Any

import pyarrow as pa

from evenhand.data.cells import cell_text
from evenhand.data.names import loose, tidy, unused
from evenhand.errors import EvenhandError, listed

Row = Sequence[Any]
HEADER_SEARCH_ROWS = 50


def filled(row: Row) -> int:
    return sum(bool(cell_text(cell).strip()) for cell in row)


def names_found(row: Row, expected: Collection[str]) -> int:
    return len({loose(cell_text(cell)) for cell in row} & {loose(name) for name in expected})


def header_position(rows: Sequence[Row], expected: Collection[str]) -> int:
    """The first row with the most of the expected names; failing that, the first full row."""
    rows = rows[:HEADER_SEARCH_ROWS]
    found = [names_found(row, expected) for row in rows]
    if max(found):
        return found.index(max(found))
    # pandas and R leave the header's first cell blank, above their row numbers.
    counts = [filled(row) if filled(row[1:]) < max(1, len(row) - 1) else len(row) for row in rows]
    usual = sorted(counts)[len(counts) * 3 // 4]
    return next(position for position, count in enumerate(counts) if 2 * count > usual)


def grid_table(
    header: Row, rows: Sequence[Row], make_column: Callable[[Sequence[Any]], pa.Array]
) -> pa.Table:
    """The rows under their header. Columns with neither a name nor a value are dropped."""
    names = [tidy(cell_text(cell)) for cell in header]
    check_header([name for name in names if name])
    columns: dict[str, pa.Array] = {}
    for name, *cells in zip_longest(names, *rows, fillvalue=""):
        if name or filled(cells):
            columns[name or unused("unnamed", [*names, *columns])] = make_column(cells)
    return pa.table(columns)


def check_header(names: Sequence[str]) -> None:
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise EvenhandError(
            f"More than one column is called {listed(repeated)}. "
            "Start the table with a row that gives each column its own name."
        )
