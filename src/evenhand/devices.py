"""Where tensors live, and how many threads work on them."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

import numpy as np
import torch
from torch import Tensor

from evenhand.errors import EvenhandError

SMALL_STEP = 1 << 23
RESIDENT_SHARE = 0.5

_exact = ContextVar("exact", default=False)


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
    """A tensor on the array's own memory, since a pool may be mapped from disk."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array)


def rows_of(values: Tensor, rows: slice | np.ndarray, axis: int = 0) -> Tensor:
    """A view for a slice. For positions, a copy, made faster than indexing makes it."""
    if isinstance(rows, slice):
        return values[(slice(None),) * (axis % values.ndim) + (rows,)]
    return values.index_select(axis, torch.as_tensor(rows, device=values.device))


def resident(values: Tensor, device: torch.device) -> Tensor:
    """The values on the GPU if they leave it room to train, and otherwise where they are."""
    if device.type != "cuda":
        return values
    free, _ = torch.cuda.mem_get_info(device)
    return values.to(device) if values.nbytes < RESIDENT_SHARE * free else values


def mixed_precision(device: torch.device) -> AbstractContextManager[object]:
    """bfloat16 on a GPU that has it. With float32's range, it needs no scaling of the loss."""
    if device.type == "cuda" and not _exact.get() and has_bfloat16(device):
        return torch.autocast("cuda", torch.bfloat16)
    return nullcontext()


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16 itself, at twice float32's speed or more."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@contextmanager
def full_precision() -> Iterator[None]:
    """Compute in float32 throughout, for differences that a GPU's shortcuts would round away."""
    token, convolutions = _exact.set(True), torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        yield
    finally:
        convolutions.fp32_precision = before
        _exact.reset(token)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed starting weights and dropout, and afterwards give the caller's random stream back."""
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield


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


def side_by_side(
    work: Callable[[np.ndarray], Tensor], batches: Sequence[np.ndarray], device: torch.device
) -> list[Tensor]:
    """On a CPU, give each thread batches of its own. Threads that share one wait at every step."""
    threads = torch.get_num_threads()
    if device.type != "cpu" or not 1 < threads <= len(batches):
        return list(map(work, batches))
    with threads_for(0), ThreadPoolExecutor(threads) as pool:  # New threads inherit the count.
        return list(pool.map(work, batches))
