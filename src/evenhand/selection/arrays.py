"""`select`: choosing a batch from arrays that the user's own model produced."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from evenhand.devices import rows_of, shared_tensor
from evenhand.errors import EvenhandError, check_count
from evenhand.selection.evidence import AXES, Evidence, Rows, Source
from evenhand.selection.strategies import find_strategy
from evenhand.selection.strategy import Request

# Wide enough for probabilities that were rounded to two decimals or held in half precision.
SUM_TOLERANCE = 0.05


def select(
    strategy: str,
    k: int,
    *,
    probs: Any = None,
    embeddings: Any = None,
    trajectory: Any = None,
    samples: Any = None,
    predicted_loss: Any = None,
    dynamics: Any = None,
    labelled: Any = None,
    classes: int | None = None,
    seed: int = 0,
) -> Rows:
    """Return the row positions of k distinct unlabelled items.

    Evidence is arrays, tensors or data frames over the whole pool: `probs` (items, classes),
    `embeddings` (items, dimensions), `trajectory` (checkpoints, items, classes), `samples`
    (draws, items, classes), `predicted_loss` (items) and `dynamics` (items, classes). What the
    strategy does not need is ignored. `labelled` is row positions or a boolean mask. `classes`
    tells `probcover` how many there are.
    """
    check_count("k", k)
    check_count("seed", seed, 0)
    if classes is not None:
        check_count("classes", classes, 2)
    offered = {
        "probs": probs,
        "embeddings": embeddings,
        "trajectory": trajectory,
        "samples": samples,
        "predicted_loss": predicted_loss,
        "dynamics": dynamics,
    }
    given = {kind: values for kind, values in offered.items() if values is not None}
    chosen = find_strategy(strategy).given(given)
    tensors = {kind: _tensor(kind, given[kind]) for kind in chosen.needs or list(given)[:1]}
    sizes = {kind: tensor.shape[AXES[kind].index("items")] for kind, tensor in tensors.items()}
    if len(set(sizes.values())) > 1:
        raise EvenhandError(
            f"The evidence must cover the whole pool, but its rows differ: {sizes}."
        )
    done = _mask(labelled, next(iter(sizes.values()), None))
    candidates = np.flatnonzero(~done)
    if len(candidates) < k:
        raise EvenhandError(f"Asked for {k:,} items, but only {len(candidates):,} are unlabelled.")
    evidence = Evidence(
        len(done), {kind: _source(kind, values) for kind, values in tensors.items()}
    )
    taken, rng = np.flatnonzero(done), np.random.default_rng(seed)
    return chosen.draw(Request(evidence, candidates, taken, int(k), rng, classes or 0)).rows


def _tensor(kind: str, values: Any) -> Tensor:
    shape = f"({', '.join(AXES[kind])})"
    try:
        if isinstance(values, list | tuple) and values and isinstance(values[0], Tensor):
            values = torch.stack(list(values))
        tensor = values.detach() if isinstance(values, Tensor) else _floats(np.asarray(values))
    except (ValueError, TypeError, RuntimeError) as error:
        raise EvenhandError(f"{kind} must be numbers of shape {shape}.") from error
    if tensor.ndim != len(AXES[kind]):
        raise EvenhandError(f"{kind} must have shape {shape}, not {tuple(tensor.shape)}.")
    for axis, length in zip(AXES[kind], tensor.shape, strict=True):
        least = 2 if axis in ("classes", "checkpoints", "draws") else 1
        if length < least:
            raise EvenhandError(f"{kind} has shape {shape}, and needs {least} or more {axis}.")
    return tensor


def _floats(array: np.ndarray) -> Tensor:
    if array.dtype.kind != "f" or not array.dtype.isnative or min(array.strides, default=0) < 0:
        array = array.astype(np.float64)
    return shared_tensor(array)


def _source(kind: str, tensor: Tensor) -> Source:
    """Probabilities are checked a chunk at a time as they are read, while they are in the cache."""
    precision = torch.promote_types(tensor.dtype, torch.float32)
    if "classes" not in AXES[kind]:
        # The sum is the quicker test, but it may overflow.
        if not (tensor.sum().isfinite() or (tensor.amax() + tensor.amin()).isfinite()):
            raise EvenhandError(f"{kind} holds NaN or infinite values. Mend or drop those rows.")
        return lambda rows: rows_of(tensor, rows).to(precision)

    def checked(rows: slice | Rows) -> Tensor:
        chunk = rows_of(tensor, rows, -2).to(precision)
        error = (chunk @ chunk.new_ones(chunk.shape[-1])).sub_(1).abs_().amax()
        if error <= SUM_TOLERANCE and chunk.amin() >= 0:
            return chunk
        if not error.isfinite():
            raise EvenhandError(f"{kind} holds NaN or infinite values. Mend or drop those rows.")
        raise EvenhandError(
            f"{kind} must hold probabilities that sum to one for each item. Are they logits?"
        )

    return checked


def _mask(labelled: Any, size: int | None) -> np.ndarray:
    if isinstance(labelled, Tensor):
        labelled = labelled.cpu()
    if labelled is None or isinstance(labelled, set | frozenset):
        labelled = list(labelled or ())
    values = np.asarray(labelled)
    if values.ndim != 1 or (len(values) and values.dtype.kind not in "biu"):
        raise EvenhandError("labelled must be a list of row positions, or a boolean mask.")
    if values.dtype == bool:
        if size not in (None, len(values)):
            raise EvenhandError(
                f"The labelled mask has {len(values):,} rows; the pool has {size:,}."
            )
        return values
    if size is None:
        raise EvenhandError("The pool's size is unknown. Pass any evidence, or labelled as a mask.")
    if len(values) and (values.min() < 0 or values.max() >= size):
        raise EvenhandError(f"labelled holds positions outside the pool of {size:,} rows.")
    if len(values) == size > 2 and values.max() <= 1:
        raise EvenhandError("labelled looks like a mask of 0 and 1. Pass it with dtype bool.")
    mask = np.zeros(size, dtype=bool)
    mask[values.astype(np.int64)] = True
    return mask
