"""An item's content in one canonical form, which encoders read and fingerprints identify."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import sha256

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from evenhand.data.cells import cell_text, is_text, respelt, texts
from evenhand.data.columns import Columns
from evenhand.data.images import (
    DECODING_THREADS,
    FOLDER_IMAGE,
    ImageSource,
    decode,
    image_bytes,
    image_source,
)
from evenhand.data.names import find_column, loose, tidy
from evenhand.data.numbers import in_plain_notation, to_floats
from evenhand.data.reading import Dataset
from evenhand.errors import EvenhandError, counted, listed, notice
from evenhand.progress import progress

Rows = NDArray[np.int64]

_TOTAL = {"total", "totals", "grand total", "sum"}


@dataclass(frozen=True)
class Content:
    """Row-aligned arrays by column: texts, categories, image sources, numbers or vectors."""

    columns: dict[str, np.ndarray]

    def __len__(self) -> int:
        return len(self.only())

    def only(self) -> np.ndarray:
        """The first column, which for images and embeddings is the only one."""
        return next(iter(self.columns.values()))

    def take(self, rows: slice | Rows) -> "Content":
        return Content({name: values[rows] for name, values in self.columns.items()})

    @staticmethod
    def join(parts: Sequence["Content"]) -> "Content":
        if len(parts) == 1:
            return parts[0]
        names = parts[0].columns
        return Content({n: np.concatenate([part.columns[n] for part in parts]) for n in names})


@dataclass(frozen=True)
class Items:
    """A dataset's content. `broken` says why each unreadable row is so."""

    dataset: Dataset
    content: Content
    broken: dict[int, str] = field(default_factory=dict)
    file_fingerprints: NDArray[np.int64] | None = None

    def readable(self) -> Rows:
        return np.delete(np.arange(len(self.content)), list(self.broken))

    @cached_property
    def fingerprints(self) -> NDArray[np.int64]:
        """What copies have in common. Projects store these, so they must never change."""
        if self.file_fingerprints is not None:
            return self.file_fingerprints
        words, numbers = self._words_and_numbers()
        # Tidied text never holds the unit separator.
        joined = map("\x1f".join, zip(*words, strict=True)) if words else [""] * len(numbers)
        with progress("Looking for copies"):
            records = (
                row.tobytes() + text.encode() for row, text in zip(numbers, joined, strict=True)
            )
            return np.fromiter(map(fingerprint, records), dtype=np.int64)

    @cached_property
    def empty(self) -> NDArray[np.bool_]:
        words, numbers = self._words_and_numbers()
        blank = [np.isnan(numbers).all(axis=1), *(values == "" for values in words)]
        return np.asarray(np.all(blank, axis=0))

    def _words_and_numbers(self) -> tuple[list[np.ndarray], np.ndarray]:
        columns = self.content.columns.values()
        arrays = [values for values in columns if values.dtype != object]
        if len(arrays) == 1:  # Stacking would copy a whole pool of embeddings.
            numbers = arrays[0].reshape(len(self.content), -1)
        else:
            numbers = np.column_stack(arrays) if arrays else np.empty((len(self.content), 0))
        return [values for values in columns if values.dtype == object], numbers


def read_items(dataset: Dataset, columns: Columns) -> Items:
    """Check the dataset against `columns`, and extract and fingerprint its content."""
    with progress("Checking items"):
        dataset = replace(dataset, table=_standardised(dataset, columns))
        content = content_of(dataset, columns)
        if columns.numeric:
            _check_no_total(dataset.table, content, columns)
        if columns.kind != "image":
            return Items(dataset, content)
    return _checked_images(dataset, content)


def content_of(dataset: Dataset, columns: Columns) -> Content:
    """The content of rows that `read_items` has passed."""
    return Content({name: _values(dataset, columns, name) for name in columns.content})


def check_images_unchanged(content: Content, fingerprints: NDArray[np.int64]) -> None:
    """A label belongs to the picture that was added, not to whatever now has its path."""

    def intact(source: ImageSource, expected: int) -> bool:
        with suppress(EvenhandError):
            return isinstance(source, bytes) or fingerprint(image_bytes(source)) == expected
        return False

    with progress("Checking images"):
        pairs = zip(content.only(), fingerprints, strict=True)
        changed = [source for source, expected in pairs if not intact(source, expected)]
    if changed:
        raise EvenhandError(
            f"These images have changed or gone since they were added: {listed(changed)}. "
            "Put them back, or take them out with `evenhand remove`."
        )


def fingerprint(data: bytes) -> int:
    return int.from_bytes(sha256(data).digest()[:8], "little", signed=True)


def _standardised(dataset: Dataset, columns: Columns) -> pa.Table:
    """The table with its content columns named, and its numbers spelt, as `columns` expects."""
    table = dataset.table
    if dataset.is_image_folder and columns.kind == "image":
        names = {FOLDER_IMAGE: columns.content[0]}
    else:
        names = {find_column(name, table.column_names): name for name in columns.content}
    table = table.rename_columns([names.get(name, name) for name in table.column_names])
    return in_plain_notation(table, columns.numeric)


def _check_no_total(table: pa.Table, content: Content, columns: Columns) -> None:
    last = {loose(cell_text(cell)).strip(":") for cell in table[-1:].to_pylist()[0].values()}
    numbers = (content.columns[name] for name in columns.numeric)
    if last & _TOTAL and any(
        v[-1] and np.isclose(np.nansum(v[:-1]), v[-1], rtol=0.01) for v in numbers
    ):
        raise EvenhandError("The last row is a total of the others, not an item. Delete it.")


def _values(dataset: Dataset, columns: Columns, name: str) -> np.ndarray:
    column = dataset.table[name]
    if columns.kind == "embedding":
        return _vectors(name, column)
    if columns.kind == "image":
        sources = (image_source(cell, dataset.folder) for cell in column.to_pylist())
        return np.fromiter(sources, dtype=object)
    if columns.kind == "text":
        if "binary" in str(column.type):
            raise EvenhandError(f"Column {name!r} holds bytes, not text. For images, use --image.")
        return respelt(column, tidy)
    return to_floats(column) if name in columns.numeric else respelt(column, loose)


def _vectors(name: str, column: pa.ChunkedArray) -> NDArray[np.float32]:
    remedy = "Give every row a list of finite numbers, all of one length."
    try:
        if is_text(column):
            column = pa.array([_parse_vector(text) for text in texts(column)])
        lengths = np.asarray(pc.list_value_length(column).fill_null(0))
        flat = np.asarray(pc.list_flatten(column).cast(pa.float32(), safe=False))
    except (ValueError, pa.ArrowException) as error:
        raise EvenhandError(f"Column {name!r} does not hold embeddings. {remedy}") from error
    usual = int(np.bincount(lengths).argmax())
    if (misfit := (lengths != usual) | (lengths == 0)).any():
        row = int(misfit.argmax())
        raise EvenhandError(
            f"The embedding in row {row + 1} of {name!r} has {lengths[row]} values. {remedy}"
        )
    vectors = flat.reshape(len(lengths), usual)
    if (invalid := ~np.isfinite(vectors).all(axis=1)).any():
        raise EvenhandError(
            f"Column {name!r} has NaN or infinite values in {counted(invalid.sum(), 'embedding')}, "
            f"the first in row {invalid.argmax() + 1}. {remedy}"
        )
    return vectors


def _parse_vector(text: str) -> list[float]:
    """A list as JSON or NumPy prints it."""
    return [float(value) for value in text.strip().strip("[]()").replace(",", " ").split()]


def _checked_images(dataset: Dataset, content: Content) -> Items:
    """Decode every image once, so that a broken one is known before it gets an id."""

    def inspect(source: ImageSource) -> int | str:
        try:
            data = image_bytes(source)
            decode(data, 1)
        except (EvenhandError, OSError) as error:
            return str(error)
        return fingerprint(data)

    sources = content.only()
    results: list[int | str] = []
    with (
        progress("Checking images", len(sources)) as advance,
        ThreadPoolExecutor(DECODING_THREADS) as threads,
    ):
        for start in range(0, len(sources), 64):
            results += threads.map(inspect, sources[start : start + 64])
            advance(len(sources[start : start + 64]))
    broken = {row: result for row, result in enumerate(results) if isinstance(result, str)}
    faults = [
        f"  {sources[row] if isinstance(sources[row], str) else f'row {row + 1}'}: {reason}"
        for row, reason in broken.items()
    ]
    if len(broken) == len(sources):
        raise EvenhandError(
            f"No image can be read. Paths start from {dataset.folder}. The first:\n{faults[0]}"
        )
    if broken:
        notice("\n".join([f"Left out {counted(len(broken), 'unreadable image')}:", *faults]))
    fingerprints = np.array([0 if isinstance(r, str) else r for r in results], dtype=np.int64)
    return Items(dataset, content, broken, fingerprints)
