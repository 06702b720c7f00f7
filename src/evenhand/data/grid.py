"""Finding the table in a grid of cells that may have a title, notes and empty rows."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from evenhand.data.cells import cell_text, unshield_formulas
from evenhand.data.names import seen, tidy, unused
from evenhand.errors import EvenhandError, listed

Row = Sequence[Any]
HEADER_SEARCH_ROWS = 50


def filled(row: Row) -> int:
    return sum(bool(cell_text(cell).strip()) for cell in row)


def names_found(row: Row, expected: Collection[str]) -> int:
    return len({seen(cell_text(cell)) for cell in row} & {seen(name) for name in expected})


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


def grid_table(rows: Sequence[Sequence[str]], *, shielded: bool = False) -> pa.Table:
    """Rows of text, the first being the header. Columns with no name and no value are dropped."""
    width = max(map(len, rows))
    padded = [row if len(row) == width else [*row, *[""] * (width - len(row))] for row in rows]
    cells = pa.array(padded, pa.list_(pa.large_string(), width)).flatten()
    if shielded:
        cells = unshield_formulas(cells)
    names = [tidy(name) for name in cells[:width].to_pylist()]
    check_header([name for name in names if name])
    columns: dict[str, pa.Array] = {}
    for position, name in enumerate(names):
        column = cells.take(np.arange(width + position, len(cells), width))
        if name or filled(column.unique().to_pylist()):
            columns[name or unused("unnamed", [*names, *columns])] = column
    return pa.table(columns)


def check_header(names: Sequence[str]) -> None:
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise EvenhandError(
            f"More than one column is called {listed(repeated)}. "
            "Start the table with a row that gives each column its own name."
        )
