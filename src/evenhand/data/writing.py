"""Writing a table in the format that the file's suffix names."""

import json
import math
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from evenhand.data.cells import as_text, cell_text, shield_formulas, text_column
from evenhand.errors import EvenhandError, listed, notice
from evenhand.files import replacing
from evenhand.progress import progress

STANDARD_OUTPUT = Path("-")
XLSX_ROWS, XLSX_COLUMNS, XLSX_CHARACTERS = 1_048_575, 16_384, 32_767


def check_output(path: Path) -> None:
    """Refuse a file that cannot be written, before any work is done for it."""
    if path != STANDARD_OUTPUT and (path.suffix.lower() not in _WRITERS or path.is_dir()):
        raise EvenhandError(f"Cannot write {path}: give a file ending in {listed(_WRITERS, 10)}.")


def write_table(table: pa.Table, path: Path) -> None:
    """Replace `path` with the table, whole or not at all. `-` is CSV on standard output."""
    check_output(path)
    if path == STANDARD_OUTPUT:
        _print_delimited(table, sys.stdout, ",")
        return
    with progress(f"Writing {path.name}"), replacing(path) as draft:
        _WRITERS[path.suffix.lower()](table, draft)


def _print_delimited(table: pa.Table, file: TextIO, delimiter: str) -> None:
    """Arrow's writer would quote every text, and Python's is many times slower."""
    header = [text_column([name]) for name in table.column_names]
    for columns in [header, *(batch.columns for batch in table.to_batches(max_chunksize=8192))]:
        cells = (_quoted(shield_formulas(as_text(column)), delimiter) for column in columns)
        lines = pc.binary_join_element_wise(*cells, pa.scalar(delimiter, pa.large_string()))
        file.write("\n".join([*lines.to_pylist(), ""]))


def _quoted(cells: pa.Array, delimiter: str) -> pa.Array:
    needed = pc.match_substring_regex(cells, f'[{delimiter}"\r\n]')
    if not needed.true_count:
        return cells
    quoted = pc.replace_substring_regex(pc.replace_substring(cells, '"', '""'), "(?s).+", r'"\0"')
    return pc.if_else(needed, quoted, cells)


def _write_delimited(table: pa.Table, path: Path, delimiter: str) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        _print_delimited(table, file, delimiter)


def _records(table: pa.Table) -> Iterator[dict[str, Any]]:
    for batch in table.to_batches(max_chunksize=4096):
        for record in batch.to_pylist():
            yield {
                name: None if isinstance(value, float) and not math.isfinite(value) else value
                for name, value in record.items()
            }


def _json_lines(table: pa.Table) -> Iterator[str]:
    return (json.dumps(record, ensure_ascii=False, default=cell_text) for record in _records(table))


def _write_json_lines(table: pa.Table, path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in _json_lines(table))


def _write_json(table: pa.Table, path: Path) -> None:
    path.write_text("[\n" + ",\n".join(_json_lines(table)) + "\n]\n", encoding="utf-8")


def _write_workbook(table: pa.Table, path: Path) -> None:
    import xlsxwriter

    if table.num_rows > XLSX_ROWS or table.num_columns > XLSX_COLUMNS:
        raise EvenhandError("The table is too large for an xlsx sheet. Write CSV or Parquet.")
    cut = 0
    with xlsxwriter.Workbook(path, {"constant_memory": True}) as book:
        sheet = book.add_worksheet()
        sheet.freeze_panes(1, 0)
        text_format = book.add_format({"num_format": "@"})
        for position, name in enumerate(table.column_names):
            # A text column keeps a typed label such as 007 or 1-2 as it was typed.
            numeric = pa.types.is_floating(table[name].type) or pa.types.is_integer(
                table[name].type
            )
            sheet.set_column(position, position, 20, None if numeric else text_format)
            sheet.write_string(0, position, name)
        for row, record in enumerate(_records(table), start=1):
            for position, value in enumerate(record.values()):
                # A sheet keeps only 15 digits of a number.
                if type(value) is float or (type(value) is int and abs(value) < 10**15):
                    sheet.write_number(row, position, value)
                elif text := cell_text(value):
                    cut += len(text) > XLSX_CHARACTERS
                    sheet.write_string(row, position, text[:XLSX_CHARACTERS])
    if cut:
        notice(
            f"Cells cut to xlsx's limit of {XLSX_CHARACTERS:,} characters: {cut:,}. "
            "CSV, JSON and Parquet keep them whole."
        )


_WRITERS: dict[str, Callable[[pa.Table, Path], None]] = {
    ".csv": lambda table, path: _write_delimited(table, path, ","),
    ".tsv": lambda table, path: _write_delimited(table, path, "\t"),
    ".jsonl": _write_json_lines,
    ".ndjson": _write_json_lines,
    ".json": _write_json,
    ".parquet": pq.write_table,
    ".xlsx": _write_workbook,
}
