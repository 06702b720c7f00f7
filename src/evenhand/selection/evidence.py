"""What a model has to say about the pool, computed on demand and in chunks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from evenhand.progress import progress

Rows = NDArray[np.int64]
Source = Callable[[slice | Rows], Tensor]

# The axes of each kind of evidence. A source returns them for the rows that it is given.
AXES = {
    "probs": ("items", "classes"),
    "embeddings": ("items", "dimensions"),
    "trajectory": ("checkpoints", "items", "classes"),
    "samples": ("draws", "items", "classes"),
    "predicted_loss": ("items",),
    "dynamics": ("items", "classes"),
}
LEAST_CHUNK_ROWS, CHUNK_ROWS, GPU_CHUNK_ROWS = 1000, 8000, 100_000
CHUNK_VALUES, CACHED_BYTES = 1 << 21, 320_000
WHOLE_POOL_SHARE = 0.9


@dataclass(frozen=True)
class Evidence:
    """Sources of row-aligned evidence over a pool of `size` items.

    `checkpoints` gives the trajectory one checkpoint at a time. It is offered where each is a
    costly pass through a network, so that a strategy may spare some.
    """

    size: int
    sources: Mapping[str, Source]
    checkpoints: Sequence[Source] = ()

    def width(self, kind: str) -> int:
        """How many values an item has."""
        return self.sources[kind](slice(0, 1)).numel()

    def scores(
        self, kinds: str | Sequence[str], score: Callable[..., Tensor], rows: Rows
    ) -> NDArray[np.floating]:
        """A score for each of `rows`, holding no more than a chunk of the evidence at a time."""
        sources = [self.sources[kind] for kind in ([kinds] if isinstance(kinds, str) else kinds)]
        step = _chunk_rows(sources[-1](slice(0, 1)))
        # Slices need no copy, which is worth scoring a few rows in vain.
        whole = len(rows) > WHOLE_POOL_SHARE * self.size
        count, held = self.size if whole else len(rows), torch.empty(0)
        with progress("Scoring the pool", count) as advance:
            for start in range(0, count, step):
                chunk = slice(start, start + step)
                found = score(*(source(chunk if whole else rows[chunk]) for source in sources))
                # Small parts kept between large temporaries would keep their memory from reuse.
                held = held if start else found.new_empty(count)
                held[chunk] = found
                advance(len(found))
        values = held.cpu().numpy()
        return values[rows] if whole else values


def _chunk_rows(item: Tensor) -> int:
    """Few enough for a CPU's cache, unless the calls would cost more. A GPU wants far more."""
    if not item.is_cpu:
        return max(1, min(GPU_CHUNK_ROWS, 16 * CHUNK_VALUES // item.numel()))
    cached = max(CACHED_BYTES // item.nbytes, LEAST_CHUNK_ROWS)
    return max(1, min(CHUNK_ROWS, cached, CHUNK_VALUES // item.numel()))
