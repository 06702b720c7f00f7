"""A user's own pool, in any of the forms that PyTorch programs keep one, read in order."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import BatchSampler, DataLoader, SequentialSampler

from evenhand.errors import EvenhandError

_ANSWERS = ("label", "labels", "label_ids")


class UserPool:
    def __init__(self, items: Any, batch_size: int) -> None:
        self._items, self._batch_size = items, batch_size
        self._collate: Callable[[list[Any]], Any] | None = None
        if isinstance(items, DataLoader):
            _check_order(items)
        if not len(self):
            raise EvenhandError("The pool is empty. Give Recorder all the items, labelled or not.")

    def __len__(self) -> int:
        items: Any = self._items
        if isinstance(items, Mapping):
            items = next(iter(items.values()), ())
        try:
            return len(items.dataset if isinstance(items, DataLoader) else items)  # type: ignore[arg-type]
        except TypeError as error:
            raise EvenhandError(
                "The pool must have a length and a fixed order. Give a tensor or a Dataset."
            ) from error

    def __iter__(self) -> Iterator[Any]:
        items, size = self._items, self._batch_size
        chunks = (slice(start, start + size) for start in range(0, len(self), size))
        if isinstance(items, Tensor | np.ndarray):
            return (items[chunk] for chunk in chunks)
        if isinstance(items, Mapping):
            return ({n: torch.as_tensor(v[chunk]) for n, v in items.items()} for chunk in chunks)
        if isinstance(items, DataLoader):
            return iter(items)
        return iter(DataLoader(items, size, collate_fn=self._collate))

    def collate_like(self, loader: DataLoader[Any], reader: nn.Module | None) -> None:
        """Make batches as this loader does, with its padding, of the columns `reader` takes."""

        def collate(items: list[Any]) -> Any:
            if reader is not None and isinstance(items[0], Mapping):
                known = [n for n in _ANSWERS if all(item.get(n) is not None for item in items)]
                items = [_named_by(reader, item) | {n: item[n] for n in known} for item in items]
            return loader.collate_fn(items)

        self._collate = collate

    @contextmanager
    def keeping_its_stream(self) -> Iterator[None]:
        """A loader's own generator may be the one that shuffles the training data too."""
        generator = self._items.generator if isinstance(self._items, DataLoader) else None
        state = generator.get_state() if generator else None
        try:
            yield
        finally:
            if generator and state is not None:
                generator.set_state(state)


def call_model(model: nn.Module, batch: Any) -> Any:
    """Call the model on a dict's entries or a tuple's first part. It never sees the labels."""
    if not isinstance(batch, Mapping):
        return model(batch[0] if isinstance(batch, tuple | list) else batch)
    return model(**_named_by(model, batch))


def moved(batch: Any, device: torch.device) -> Any:
    if isinstance(batch, Mapping):
        return {name: moved(values, device) for name, values in batch.items()}
    if isinstance(batch, tuple | list):
        return [moved(values, device) for values in batch]
    if isinstance(batch, np.ndarray):
        batch = torch.tensor(batch, dtype=torch.float32 if batch.dtype.kind == "f" else None)
    return batch.to(device) if isinstance(batch, Tensor) else batch


def _named_by(model: nn.Module, columns: Mapping[str, Any]) -> dict[str, Any]:
    """All but the labels. A model that names its inputs is spared a data set's other columns."""
    named = inspect.signature(model.forward).parameters
    inputs = {name: values for name, values in columns.items() if name not in _ANSWERS}
    return {name: values for name, values in inputs.items() if name in named} or inputs


def _check_order(loader: DataLoader[Any]) -> None:
    batches: Any = loader.batch_sampler
    whole = batches is None or (type(batches) is BatchSampler and not batches.drop_last)
    sampler = loader.sampler if batches is None else getattr(batches, "sampler", None)
    if not (whole and isinstance(sampler, SequentialSampler) and loader.in_order):
        raise EvenhandError(
            "The pool's DataLoader shuffles, samples or drops items, so positions would not match "
            "them. Use shuffle=False and drop_last=False, or pass its dataset."
        )
