"""A memory-mapped store of embeddings, keyed by content, that survives an interruption.

Two files only ever grow: the vectors, and the fingerprint of each. A fingerprint is written
once its vector is on disk, so whatever an interruption leaves half-written is simply not there.
"""

import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from evenhand.data.content import Rows
from evenhand.data.encoders.base import Spec, Vectors
from evenhand.progress import progress

SYNC_SECONDS = 1.0
Batch = tuple[Rows, np.ndarray]


@dataclass(frozen=True)
class Embeddings:
    """Embeddings in pool order, read from disk as they are asked for."""

    vectors: Vectors
    slots: Rows

    def __len__(self) -> int:
        return len(self.slots)

    def __getitem__(self, rows: slice | Rows) -> Vectors:
        slots = self.slots[rows]
        if len(slots) and (np.diff(slots) == 1).all():  # A run of the file needs no copy.
            return self.vectors[slots[0] : slots[-1] + 1]
        return self.vectors.take(slots, axis=0)

    def subset(self, rows: slice | Rows) -> "Embeddings":
        return Embeddings(self.vectors, self.slots[rows])


class EmbeddingCache:
    """The embeddings from one encoder: its weights, precision and preprocessing.

    With another `kind` and a `dtype` in the spec, it holds any other vector for each item.
    """

    def __init__(self, root: Path, spec: Spec, kind: str = "embeddings") -> None:
        key = sha256(json.dumps(spec, sort_keys=True).encode()).hexdigest()[:16]
        self.folder = root / f"{kind}-{key}"
        self._dtype = np.dtype(spec.get("dtype", "<f4"))
        self._dimensions: int = spec["dimensions"]
        self._vectors, self._keys = self.folder / "vectors.f32", self.folder / "fingerprints.i64"

    def filled(
        self, fingerprints: NDArray[np.int64], batches: Callable[[Rows], Iterable[Batch]]
    ) -> Embeddings:
        """The vectors of these contents. `batches` makes those of the rows that are missing."""
        while (embeddings := self._embeddings(fingerprints)) is None:
            # Locked, so that two commands neither clash nor encode the same item.
            self.folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self.folder / "lock"):
                if len(rows := self._missing(fingerprints)):
                    self._add(fingerprints[rows], batches(rows))
        return embeddings

    def holds(self, fingerprints: NDArray[np.int64]) -> NDArray[np.bool_]:
        return self._slots(fingerprints) >= 0

    def _missing(self, fingerprints: NDArray[np.int64]) -> Rows:
        """The first row of each content that is still to be encoded."""
        absent = np.flatnonzero(self._slots(fingerprints) < 0)
        return np.sort(absent[np.unique(fingerprints[absent], return_index=True)[1]])

    def _add(self, fingerprints: NDArray[np.int64], batches: Iterable[Batch]) -> None:
        """Store each batch of (positions in `fingerprints`, vectors)."""
        count = self._count()
        with (
            self._vectors.open("ab") as vectors,
            self._keys.open("ab") as keys,
            progress("Encoding items", len(fingerprints)) as advance,
        ):
            keys.truncate(8 * count)
            vectors.truncate(self._dtype.itemsize * self._dimensions * count)
            for group in _by_the_second(batches):
                for _, values in group:
                    vectors.write(np.ascontiguousarray(values, dtype=self._dtype).data)
                vectors.flush()
                os.fsync(vectors.fileno())
                positions = np.concatenate([positions for positions, _ in group])
                keys.write(fingerprints[positions].astype("<i8").data)
                keys.flush()
                advance(len(positions))

    def _embeddings(self, fingerprints: NDArray[np.int64]) -> Embeddings | None:
        """The embeddings of these contents, unless some are missing."""
        slots = self._slots(fingerprints)
        if (slots < 0).any():
            return None
        shape = (int(slots.max()) + 1, self._dimensions)
        vectors = np.memmap(self._vectors, self._dtype, "r", shape=shape)
        return Embeddings(np.asarray(vectors), slots)

    def _count(self) -> int:
        if not (self._keys.exists() and self._vectors.exists()):
            return 0
        whole_vectors = self._vectors.stat().st_size // (self._dtype.itemsize * self._dimensions)
        return min(self._keys.stat().st_size // 8, whole_vectors)

    def _slots(self, fingerprints: NDArray[np.int64]) -> Rows:
        count = self._count()
        if not count:
            return np.full(len(fingerprints), -1)
        keys = np.fromfile(self._keys, "<i8", count)
        if np.array_equal(keys, fingerprints):
            return np.arange(count)
        order = keys.argsort()
        slots = order[np.searchsorted(keys[order], fingerprints).clip(max=count - 1)]
        return np.where(keys[slots] == fingerprints, slots, -1)


def _by_the_second(batches: Iterable[Batch], most: int = 65_536) -> Iterator[list[Batch]]:
    """Group the batches, so that the disk is not waited on for each."""
    group: list[Batch] = []
    started = time.monotonic()
    for batch in batches:
        group.append(batch)
        if time.monotonic() - started > SYNC_SECONDS or len(group) * len(batch[0]) > most:
            yield group
            group, started = [], time.monotonic()
    if group:
        yield group
