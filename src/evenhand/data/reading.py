"""Reading DATA, whatever form it takes, into an Arrow table."""

import json
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from evenhand.data.cells import cell_text, column_of, is_text
from evenhand.data.delimited import MAX_FIELD_CHARACTERS, TOO_LONG, read_delimited, read_text
from evenhand.data.grid import (
    HEADER_SEARCH_ROWS,
    check_header,
    filled,
    grid_table,
    header_position,
    names_found,
)
from evenhand.data.images import list_images
from evenhand.data.names import tidy
from evenhand.errors import EvenhandError, listed, notice
from evenhand.progress import progress


@dataclass(frozen=True)
class Dataset:
    """A table, and the folder from which its relative image paths start."""

    table: pa.Table
    folder: Path
    is_image_folder: bool = False


def read_data(data: Any, *, encoding: str | None = None, expected: Collection[str] = ()) -> Dataset:
    """Read a file, a folder of images, a data frame, a dict of columns or a list of records.

    `expected` column names help to find the header beneath a title.
    """
    if not isinstance(data, str | os.PathLike):
        return Dataset(_checked(_from_memory(data), "The data"), Path.cwd())
    path = Path(data).expanduser()
    if not path.exists():
        raise EvenhandError(f"{path} does not exist. Check the path.")
    if path.is_dir():
        return Dataset(list_images(path), path.absolute(), is_image_folder=True)
    reader = _READERS.get(path.suffix.lower())
    if reader is None:
        raise EvenhandError(
            f"Cannot read {path}: give a folder of images or a file ending in "
            f"{listed(_READERS, 10)}."
        )
    try:
        with progress(f"Reading {path.name}"):
            table = reader(path, encoding, expected)
    except (ValueError, RecursionError, pa.ArrowException) as error:
        raise EvenhandError(f"Cannot read {path}. {error}") from error
    return Dataset(_checked(table, str(path)), path.absolute().parent)


def _checked(table: pa.Table, name: str) -> pa.Table:
    if not table.num_rows:
        raise EvenhandError(f"{name} has no rows. Give a table with a header and rows below it.")
    names = [tidy(name) for name in table.column_names]
    check_header(names)
    columns = [column.cast(_plain_type(column.type)) for column in table.columns]
    for title, column in zip(names, columns, strict=True):
        if is_text(column) and column.nbytes > MAX_FIELD_CHARACTERS:
            over = pc.greater(pc.utf8_length(column), MAX_FIELD_CHARACTERS)
            if (row := pc.index(over, True).as_py()) >= 0:
                raise EvenhandError(f"In row {row + 1} of {name}, {title!r} {TOO_LONG}")
    return pa.table(columns, names=names)


def _plain_type(kind: pa.DataType) -> pa.DataType:
    """One type for text and one for bytes, each with room for more than 2 GB."""
    if pa.types.is_dictionary(kind):
        return _plain_type(kind.value_type)
    if kind in (pa.string(), pa.string_view()):
        return pa.large_string()
    return pa.large_binary() if kind in (pa.binary(), pa.binary_view()) else kind


def _from_memory(data: Any) -> pa.Table:
    if isinstance(data, pa.Table):
        return data
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        frame = data.reset_index() if data.index.name not in (None, *data.columns) else data
        columns = [_frame_column(values) for _, values in frame.items()]
        return pa.table(columns, names=[str(name) for name in frame.columns])
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "columns"):
        return pa.table(data)
    if isinstance(data, Mapping) and all(_is_column(values) for values in data.values()):
        if len({len(values) for values in data.values()}) > 1:
            raise EvenhandError("The data's columns differ in length. Give each one value a row.")
        return pa.table({str(name): column_of(list(values)) for name, values in data.items()})
    if isinstance(data, Sequence) and all(isinstance(record, Mapping) for record in data):
        names = dict.fromkeys(name for record in data for name in record)
        return _from_memory({name: [record.get(name) for record in data] for name in names})
    raise EvenhandError("Give the data as a table: a list of records, or columns by name.")


def _is_column(values: object) -> bool:
    return hasattr(values, "__len__") and not isinstance(values, str | bytes | Mapping)


def _frame_column(values: Any) -> pa.Array:
    if values.dtype == object:
        return column_of(values.where(values.notna(), None).tolist())
    return pa.array(values)


def _read_parquet(path: Path, encoding: str | None, expected: Collection[str]) -> pa.Table:
    # In batches, a column of embeddings takes a fraction of the time and half the memory.
    with pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file:
        table = pa.Table.from_batches(file.iter_batches(4096), file.schema_arrow)
    return table.drop_columns([n for n in table.column_names if n.startswith("__index_level_")])


def _read_json(path: Path, encoding: str | None, expected: Collection[str]) -> pa.Table:
    return _from_memory(_parsed_json(path, encoding))


def json_records(data: Any, encoding: str | None) -> Any:
    """What a JSON file holds. Anything else, a broken file too, is left for `read_data`."""
    if (
        isinstance(data, str | os.PathLike)
        and _READERS.get(Path(data).suffix.lower()) is _read_json
    ):
        with suppress(ValueError, RecursionError, OSError):
            return _parsed_json(Path(data).expanduser(), encoding)
    return data


def _parsed_json(path: Path, encoding: str | None) -> Any:
    """One JSON table, or a record a line. People give either suffix to either."""
    text = read_text(path, encoding)
    decoder, values, position = json.JSONDecoder(), [], 0
    while (position := _skip_space(text, position)) < len(text):
        try:
            value, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            raise EvenhandError(f"It is not valid JSON ({error}). Mend that place.") from error
        values.append(value)
    whole = len(values) == 1 and (path.suffix.lower() == ".json" or isinstance(values[0], list))
    return values[0] if whole else values


def _skip_space(text: str, position: int) -> int:
    while position < len(text) and text[position].isspace():
        position += 1
    return position


def _read_workbook(path: Path, encoding: str | None, expected: Collection[str]) -> pa.Table:
    """The first sheet that has the expected columns; with none expected, the largest."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            grids = {
                name: book.get_sheet_by_name(name, load_merged_cells=False).to_python()
                for name in book.sheet_names
            }
    except CalamineError as error:
        raise EvenhandError(f"It is not an xlsx workbook ({error}). Save it again.") from error
    sheets = {name: rows for name, grid in grids.items() if (rows := list(filter(filled, grid)))}
    if not sheets:
        return pa.table({})

    def promise(name: str) -> tuple[int, int]:
        found = max(names_found(row, expected) for row in sheets[name][:HEADER_SEARCH_ROWS])
        return found, 0 if found else len(sheets[name])

    chosen = max(sheets, key=promise)
    if len(sheets) > 1:
        notice(f"{path.name} has several sheets. Only {chosen!r} was read.")
    rows = sheets[chosen][header_position(sheets[chosen], expected) :]
    return grid_table([[cell_text(cell) for cell in row] for row in rows])


_READERS: dict[str, Callable[[Path, str | None, Collection[str]], pa.Table]] = {
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".txt": read_delimited,
    ".jsonl": _read_json,
    ".ndjson": _read_json,
    ".json": _read_json,
    ".parquet": _read_parquet,
    ".xlsx": _read_workbook,
}
