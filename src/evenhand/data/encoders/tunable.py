"""The part of an encoder that is to be trained, and its inputs, made once and kept in the cache."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from evenhand.data.cache import EmbeddingCache
from evenhand.data.content import Content, Rows
from evenhand.data.encoders.backbone import Backbone, NetworkEncoder
from evenhand.data.inputs import Inputs, mapped, stored
from evenhand.errors import EvenhandError


class Tunable:
    """With `last_block`, the inputs are the activations of the frozen part before that block."""

    def __init__(self, encoder: NetworkEncoder, *, last_block: bool) -> None:
        self._encoder, self._last_block = encoder, last_block
        self.backbone = self._tail() if last_block else encoder.backbone.requires_grad_()
        self.spec = encoder.spec | {"last_block": last_block}

    def cached_inputs(
        self, root: Path, fingerprints: NDArray[np.int64], content: Callable[[Rows], Content]
    ) -> Inputs:
        """Inputs for these fingerprints. `content` is called only for new ones."""
        sample = self.prepared(self._encoder.sample())
        index = {"dimensions": sample.spans[0].size, "dtype": "<i8"}
        cache = EmbeddingCache(root, self.spec | index, kind="inputs")
        path = cache.folder / "values"

        def batches(rows: Rows) -> Iterator[tuple[Rows, NDArray[np.int64]]]:
            return stored(path, self._parts(content(rows)), len(rows))

        spans = np.asarray(cache.filled(fingerprints, batches)[:], dtype=np.int64)
        values = mapped(path, sample.values.dtype.str, sample.values.shape[1:])
        return Inputs(values, spans.reshape(len(spans), -1, 2), sample.device)

    @torch.inference_mode()
    def prepared(self, inputs: Inputs) -> Inputs:
        """The network's inputs, as those of the part that is trained."""
        if not self._last_block:
            return inputs
        whole, pieces, lengths = self._encoder.backbone, [], inputs.spans[:, :, 1]
        starts, size = np.empty_like(lengths), 0
        for rows in inputs.by_length(whole.positions):
            for number, side in enumerate(inputs[rows]):
                pieces.append(whole.activations(side)[side.mask].cpu().numpy())
                starts[rows, number] = size + lengths[rows, number].cumsum() - lengths[rows, number]
                size += len(pieces[-1])
        return Inputs(np.concatenate(pieces), np.stack([starts, lengths], axis=2), inputs.device)

    def _parts(self, content: Content) -> Iterator[tuple[Rows, Inputs]]:
        for rows, inputs in self._encoder.chunks(content):
            if not self._last_block:
                yield rows, inputs
                continue
            # Shuffled, so that the first part tells how much room the whole will take.
            count = -(-int(inputs.spans[:, :, 1].sum()) // (16 * self.backbone.positions))
            order = np.random.default_rng(0).permutation(len(rows))
            for part in np.array_split(order, min(count, len(rows))):
                yield rows[part], self.prepared(inputs.subset(part))

    def _tail(self) -> Backbone:
        """Architectures vary, so the split network must show that it gives what the whole does."""
        whole, sample = self._encoder.backbone, self._encoder.sample()
        with suppress(ValueError, TypeError, LookupError, AttributeError, RuntimeError):
            tail = whole.keep_last_block(sample[:][0])
            with torch.no_grad():
                expected, found = whole(sample[:]), tail(self.prepared(sample)[:])
            agrees = (found - expected).norm() < 0.01 * expected.norm()
            if agrees and any(parameter.requires_grad for parameter in tail.parameters()):
                return tail
        raise EvenhandError(
            f"{self._encoder.spec['name']} cannot be split at its last block. Use --train all."
        )
