"""What every encoder offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from evenhand.data.content import Content, Rows
from evenhand.errors import EvenhandError

if TYPE_CHECKING:
    from evenhand.data.encoders.backbone import NetworkEncoder

Spec = dict[str, Any]  # Everything that decides the vectors; `type`, `name`, `dimensions` at least.
Vectors = NDArray[np.float32]
Batch = tuple[Rows, Vectors]

# The precision in which products are in bfloat16 where the hardware has it, and the rest float32.
MIXED = "mixed"
SMALL_CNN = "small-cnn"
# The image networks that start from random weights, and the size that each reads by default.
SCRATCH_SIZES = {SMALL_CNN: 32, "scratch-resnet-18": 224, "scratch-resnet-50": 224}


class Encoder(ABC):
    """`spec` is stored in projects and models, and keys the cache."""

    batch_size = 8192

    def __init__(self, spec: Spec) -> None:
        self.spec = spec

    @property
    def untrained(self) -> bool:
        return self.spec["name"] in SCRATCH_SIZES

    @abstractmethod
    def encode(self, content: Content) -> Vectors:
        """One batch of items as (items, dimensions)."""

    def batches(self, content: Content) -> Iterator[Batch]:
        """Encode everything a batch at a time, in whatever order is quickest."""
        for start in range(0, len(content), self.batch_size):
            rows = np.arange(start, min(start + self.batch_size, len(content)))
            yield rows, self.encode(content.take(rows))

    def as_network(self) -> "NetworkEncoder":
        """This encoder, if it can be fine-tuned."""
        raise EvenhandError(
            "Only a network that reads texts or images can be fine-tuned, and the encoder here is "
            f"{self.spec['name']!r}. Use --train head."
        )

    def cut_short(self, content: Content, rows: Sequence[int]) -> int | None:
        """How many of these rows are too long to be read whole, where there is such a limit."""
        return None
