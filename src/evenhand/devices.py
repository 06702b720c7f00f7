"""Where tensors live, and how many threads work on them."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from evenhand.errors import EvenhandError

SMALL_STEP = 1 << 23


def resolve_device(name: str | None) -> torch.device:
    """The named device, or a CUDA GPU where there is one and otherwise the CPU."""
    if name in (None, "auto"):
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        torch.zeros(1, device=name).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise EvenhandError(
            f"The device {name!r} is not available. Use --device cpu, or cuda with a GPU."
        ) from error
    return torch.device(str(name))


def shared_tensor(array: np.ndarray) -> Tensor:
    """A tensor on the array's own memory where possible, since a pool may be mapped from disk."""
    if array.dtype.kind != "f" or not array.dtype.isnative or min(array.strides, default=0) < 0:
        array = array.astype(np.float64)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array)


@contextmanager
def threads_for(operations: int) -> Iterator[None]:
    """Run a loop of steps of about this many multiplications, on one thread if they are small.

    Threads gain nothing on small steps, and on a busy machine every step waits for the slowest.
    """
    before = torch.get_num_threads()
    torch.set_num_threads(1 if operations < SMALL_STEP else before)
    try:
        yield
    finally:
        torch.set_num_threads(before)
