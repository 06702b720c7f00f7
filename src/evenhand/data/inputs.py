"""What a network reads for each item: pixels, tokens, or the activations of its frozen part."""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from evenhand.data.content import Rows
from evenhand.devices import resident, shared_tensor
from evenhand.errors import EvenhandError


class Padded(NamedTuple):
    """(items, positions, ...) values, and which positions are real. An image has one position."""

    values: Tensor
    mask: Tensor


@dataclass(frozen=True)
class Inputs:
    """Sequences of any length, laid end to end in `values`.

    `spans` is (items, sides, 2): where each sequence starts, and its length. Only a pair of texts
    that are read apart has two sides.
    """

    values: np.ndarray
    spans: NDArray[np.int64]
    device: torch.device

    @classmethod
    def of(cls, values: np.ndarray, device: torch.device, lengths: Rows | None = None) -> "Inputs":
        """From (items, sides) lengths in the order of `values`; by default, one position each."""
        lengths = np.ones((len(values), 1), dtype=np.int64) if lengths is None else lengths
        starts = lengths.cumsum().reshape(lengths.shape) - lengths
        return cls(values, np.stack([starts, lengths], axis=2), device)

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, rows: slice | Rows) -> list[Padded]:
        """A batch for each side, on the device."""
        sides = []
        for starts, lengths in self.spans[rows].transpose(1, 2, 0):
            offsets = np.arange(lengths.max())
            mask = offsets < lengths[:, None]
            index = torch.from_numpy(starts[:, None] + offsets * mask).to(self._tensor.device)
            values = self._tensor.index_select(0, index.flatten())
            values = values.view(*index.shape, *values.shape[1:])
            sides.append(Padded(values.to(self.device), torch.from_numpy(mask).to(self.device)))
        return sides

    def subset(self, rows: slice | Rows) -> "Inputs":
        """Some of the items. Their values stay where they are, on the device too."""
        part = replace(self, spans=self.spans[rows])
        if self.device.type != "cpu":
            vars(part)["_tensor"] = self._tensor
        return part

    def by_length(self, positions: int) -> Iterator[Rows]:
        """Batches of about so many positions. Like lengths go together, to spare padding."""
        lengths = self.spans[:, :, 1].max(axis=1)
        order = np.argsort(-lengths, kind="stable")
        while len(order):
            rows, order = np.split(order, [max(1, positions // lengths[order[0]])])
            yield rows

    def one_sided(self) -> "Inputs":
        """Each side of each item as an item of its own."""
        return replace(self, spans=self.spans.reshape(-1, 1, 2))

    def of_equal_length(self, positions: int) -> Iterator[Rows]:
        """Batches of up to about so many positions that need no padding on the first side."""
        lengths = self.spans[:, 0, 1]
        for length in np.unique(lengths):
            rows = np.flatnonzero(lengths == length)
            yield from np.array_split(rows, min(len(rows), -(-len(rows) * length // positions)))

    @cached_property
    def _tensor(self) -> Tensor:
        return resident(shared_tensor(self.values), self.device)


def stored(
    path: Path, parts: Iterable[tuple[Rows, Inputs]], total: int
) -> Iterator[tuple[Rows, NDArray[np.int64]]]:
    """Append each part's values to a file, and once they are on disk yield its spans there."""
    with path.open("ab") as file:
        for number, (rows, part) in enumerate(parts):
            if number == 0:
                _check_room(path, part.values.nbytes * total // len(rows))
            # An interruption may have left a part of a position, which nothing points to.
            start = os.fstat(file.fileno()).st_size // part.values[0].nbytes
            file.truncate(start * part.values[0].nbytes)
            file.write(np.ascontiguousarray(part.values).data)
            file.flush()
            os.fsync(file.fileno())
            yield rows, np.add(part.spans, (start, 0)).reshape(len(rows), -1)


def mapped(path: Path, dtype: str, shape: Sequence[int]) -> np.ndarray:
    """The whole positions in a file that `stored` wrote."""
    count = path.stat().st_size // (np.dtype(dtype).itemsize * int(np.prod(shape)))
    return np.asarray(np.memmap(path, dtype, "r", shape=(count, *shape)))


def _check_room(path: Path, needed: int) -> None:
    if needed > (free := shutil.disk_usage(path).free):
        raise EvenhandError(
            f"Fine-tuning on these items takes about {needed / 1e9:.1f} GB of cache, and the disk "
            f"has {free / 1e9:.1f} GB free. Make room, use smaller images, or use --train head."
        )
