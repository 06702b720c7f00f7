"""CSV and TSV files as people and spreadsheets save them. Every cell stays text."""

import csv
import io
import math
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from statistics import mode

import charset_normalizer
import pyarrow as pa

from evenhand.data.grid import HEADER_SEARCH_ROWS, filled, grid_table, header_position, names_found
from evenhand.errors import EvenhandError, notice

MAX_FIELD_CHARACTERS = 100_000_000
TOO_LONG = f"is over the limit of {MAX_FIELD_CHARACTERS:,} characters. Shorten or split it."
# Other single-byte encodings cannot be told from these reliably, so they need --encoding.
_DETECTED = ["utf_8", "utf_16", "utf_32", "cp1252"]

Record = tuple[int, list[str]]  # The line on which a row starts, and its cells.


def read_text(path: Path, encoding: str | None) -> str:
    remedy = "Name its encoding with --encoding (such as cp1251 or shift_jis), or save it as UTF-8."
    if encoding:
        try:
            return path.read_bytes().decode(encoding).removeprefix("\ufeff")
        except (UnicodeError, LookupError) as error:
            raise EvenhandError(f"It is not {encoding} text ({error}). {remedy}") from error
    readings = charset_normalizer.from_path(
        path, cp_isolation=_DETECTED, threshold=math.inf, preemptive_behaviour=False
    )
    # Valid Unicode is taken at its word, however odd the text; only Windows-1252 is a guess.
    best = min(readings, key=lambda reading: reading.encoding == "cp1252", default=None)
    if best is None or (best.encoding == "cp1252" and best.chaos > 0.2) or "\0" in str(best)[:4]:
        raise EvenhandError(f"Its text encoding is unclear. {remedy}")
    if best.encoding == "cp1252":
        notice(f"Read {path.name} as Windows-1252 text. If letters look wrong, use --encoding.")
    return str(best).removeprefix("\ufeff")


def read_delimited(path: Path, encoding: str | None, expected: Collection[str]) -> pa.Table:
    text = read_text(path, encoding)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FIELD_CHARACTERS))
    delimiters = ",;\t|" if path.suffix.lower() == ".csv" else "\t,;|"
    lines = io.StringIO(text, newline="").readlines()
    delimiter = max(delimiters, key=lambda candidate: _fit(lines, candidate, expected))
    try:
        records = list(_records(lines, delimiter))
    except EvenhandError:
        if delimiter != "\t":
            raise
        # Tab-separated files often use no quoting at all, so a quote is part of the text.
        records = list(_records(lines, delimiter, quoted=False))
    if not records:
        return pa.table({})
    start = header_position([row for _, row in records[:HEADER_SEARCH_ROWS]], expected)
    _check_widths(records[start:], delimiter)
    return grid_table([row for _, row in records[start:]], shielded=True)


def _records(lines: list[str], delimiter: str, *, quoted: bool = True) -> Iterator[Record]:
    reader = csv.reader(
        lines,
        delimiter=delimiter,
        quotechar='"' if quoted else None,
        skipinitialspace=_padded(lines, delimiter),
        strict=True,
    )
    line = 1
    try:
        for row in reader:
            # A lone "" is how a one-column table holds an empty cell.
            if any(map(str.strip, row)) or row == [""]:
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise EvenhandError(
                f"A cell on line {line}, unless a quote is open, {TOO_LONG}"
            ) from error
        raise EvenhandError(
            f"The row on line {line} has an unclosed or misplaced quote ({error}). "
            'Inside a quoted cell, write a quote as "".'
        ) from error


def _padded(lines: list[str], delimiter: str) -> bool:
    """Whether the file is written as `a, b, c`."""
    first = next((line for line in lines[:HEADER_SEARCH_ROWS] if delimiter in line), "")
    return f"{delimiter} " in first


def _fit(lines: list[str], delimiter: str, expected: Collection[str]) -> tuple[float, ...]:
    """How much the start of the file looks like a table when it is split at `delimiter`."""
    rows: list[list[str]] = []
    with suppress(EvenhandError):
        for _, row in islice(_records(lines, delimiter), HEADER_SEARCH_ROWS):
            rows.append(row)
    if not any(map(filled, rows)):
        return ()
    header, *body = rows[header_position(rows, expected) :]
    regular = sum(len(row) == len(header) for row in body) / len(body) if body else 1.0
    found = names_found(header, expected)
    return found, not found and len(header) > 1, regular, len(header)


def _check_widths(records: list[Record], delimiter: str) -> None:
    """A row may leave off an empty last cell; any other misfit would shift or split cells."""
    width = len(records[0][1])
    while width > 1 and not records[0][1][width - 1].strip() and len(records[-1][1]) < width:
        width -= 1
    # Separators may trail every row. On a few rows, they more likely come from unquoted text.
    usual = mode(len(row) for _, row in records[1:] or records)
    padded = {usual, len(records[0][1])}
    for position, (line, row) in enumerate(records):
        if len(row) == width or (
            len(row) > width and len(row) in padded and not filled(row[width:])
        ):
            continue
        following = records[position + 1][1] if position + 1 < len(records) else []
        split_in_two = len(row) + len(following) - 1 == width and len(following) < width
        if len(row) != width - 1 or split_in_two:
            raise EvenhandError(
                f"Line {line} has {len(row)} cells where the header has {width}. Complete or "
                f"delete the row, and quote any text that holds {delimiter!r} or a line break."
            )
