"""What a model has to say about the pool, computed on demand and in chunks."""

from collections.abc import Callable, Mapping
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
}
CHUNK_ROWS = 8192
CHUNK_VALUES = 1 << 21


@dataclass(frozen=True)
class Evidence:
    """Sources of row-aligned evidence over a pool of `size` items."""

    size: int
    sources: Mapping[str, Source]

    def scores(self, kind: str, score: Callable[[Tensor], Tensor]) -> NDArray[np.floating]:
        """One score per item, holding no more than a chunk of the evidence at a time."""
        source = self.sources[kind]
        step = min(CHUNK_ROWS, max(1, CHUNK_VALUES // source(slice(0, 1)).numel()))
        parts = []
        with progress("Scoring the pool", self.size) as advance:
            for start in range(0, self.size, step):
                parts.append(score(source(slice(start, start + step))))
                advance(len(parts[-1]))
        return torch.cat(parts).cpu().numpy()
