"""The project's own copy of the data: one Arrow file for each `init` or `add`, never changed."""

import os
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pyarrow as pa

from evenhand.data.cells import as_text
from evenhand.data.content import Content, Rows, content_of
from evenhand.data.groups import group_names
from evenhand.data.names import match
from evenhand.data.reading import Dataset
from evenhand.errors import EvenhandError
from evenhand.files import replacing
from evenhand.project.log import Log
from evenhand.project.state import Source, State


def store(folder: Path, log: Log, state: State, dataset: Dataset, *, never_ask: bool) -> None:
    source = Source(
        file=f"items/{len(state.sources) + 1}-{secrets.token_hex(4)}.arrow",
        start=state.size,
        count=dataset.table.num_rows,
        never_ask=never_ask,
        folder=str(dataset.folder.resolve()),
        folder_from_project=_relative(dataset.folder.resolve(), folder.resolve()),
    )
    with (
        replacing(folder / source.file) as draft,
        pa.ipc.new_file(str(draft), dataset.table.schema) as writer,
    ):
        writer.write_table(dataset.table.combine_chunks())  # In one piece, rows are found at once.
    log.record("add", asdict(source))
    state.sources.append(source)


class Sources:
    """Reads the stored rows by their numbers. The files are mapped, so only those rows load."""

    def __init__(self, folder: Path, state: State) -> None:
        self._folder, self._state = folder, state

    def table(self, rows: Sequence[int] | Rows, names: Sequence[str] | None = None) -> pa.Table:
        """The rows with the named columns, or with all that any source has."""
        parts = [part.table for part in self._parts(rows, names)]
        return _stacked(parts).take(_restoring_order(rows))

    def content(self, rows: Sequence[int] | Rows) -> Content:
        columns = self._state.columns
        parts = self._parts(rows, columns.content)
        content = Content.join([content_of(part, columns) for part in parts if part.table.num_rows])
        return content if (np.diff(rows) > 0).all() else content.take(_restoring_order(rows))

    def groups(self, rows: Rows) -> np.ndarray:
        names = self._state.columns.groups
        return group_names(self.table(rows, names), names)

    def header(self) -> list[str]:
        return list(self.table([]).column_names)

    def _parts(self, rows: Sequence[int] | Rows, names: Sequence[str] | None) -> Iterator[Dataset]:
        ordered = np.sort(np.asarray(rows, dtype=np.int64))
        for source in self._state.sources:
            first, last = np.searchsorted(ordered, [source.start, source.start + source.count])
            table = self._open(source)
            if names is not None:
                found = {name: match(name, table.column_names) for name in names}
                blank = pa.nulls(source.count, pa.large_string())
                table = pa.table({n: table[own] if own else blank for n, own in found.items()})
            if last - first < source.count:
                table = table.take(ordered[first:last] - source.start)
            yield Dataset(table, self._image_folder(source))

    def _open(self, source: Source) -> pa.Table:
        path = self._folder / source.file
        try:
            return pa.ipc.open_file(pa.memory_map(str(path))).read_all()
        except (OSError, pa.ArrowException) as error:
            raise EvenhandError(
                f"{path} is missing or damaged. Restore it from a copy of the project; "
                "`evenhand export --log` still gives every label."
            ) from error

    def _image_folder(self, source: Source) -> Path:
        """Where the images were, unless they have gone and travelled with the project."""
        if Path(source.folder).is_dir():
            return Path(source.folder)
        return (self._folder / source.folder_from_project).resolve()


def _restoring_order(rows: Sequence[int] | Rows) -> Rows:
    return np.argsort(np.argsort(rows, kind="stable"))


def _stacked(tables: list[pa.Table]) -> pa.Table:
    """The tables end to end. A column whose type differs between them becomes text."""
    types: dict[str, set[pa.DataType]] = {}
    for field in (field for table in tables for field in table.schema):
        types.setdefault(field.name, set()).add(field.type)

    def uniform(table: pa.Table) -> pa.Table:
        return pa.table(
            {
                name: table[name] if len(types[name]) == 1 else as_text(table[name])
                for name in table.column_names
            }
        )

    return pa.concat_tables(map(uniform, tables), promote_options="default")


def _relative(path: Path, start: Path) -> str:
    return os.path.relpath(path, start) if path.anchor == start.anchor else str(path)
