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
CHUNK_ROWS = 8192
CHUNK_VALUES = 1 << 21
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

    def scores(
        self, kind: str, score: Callable[[Tensor], Tensor], rows: Rows
    ) -> NDArray[np.floating]:
        """A score for each of `rows`, holding no more than a chunk of the evidence at a time."""
        source = self.sources[kind]
        step = min(CHUNK_ROWS, max(1, CHUNK_VALUES // source(slice(0, 1)).numel()))
        # Slices need no copy, which is worth scoring a few rows in vain.
        whole = len(rows) > WHOLE_POOL_SHARE * self.size
        parts, count = [], self.size if whole else len(rows)
        with progress("Scoring the pool", count) as advance:
            for start in range(0, count, step):
                chunk = slice(start, start + step)
                parts.append(score(source(chunk if whole else rows[chunk])))
                advance(len(parts[-1]))
        values = torch.cat(parts).cpu().numpy()
        return values[rows] if whole else values
