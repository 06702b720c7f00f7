"""The image benchmarks by name: each is loaded, sampled, given its shortcut and brought to size."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.random import Generator
from PIL import Image

from evenhand.data.benchmarks import official, planted
from evenhand.data.benchmarks.download import reading
from evenhand.data.benchmarks.official import TEST, TRAIN, VALIDATION, Pictures
from evenhand.data.images import ImageSource, decode, image_bytes
from evenhand.errors import EvenhandError, check_choice
from evenhand.progress import progress

Box = tuple[float, float, float, float]


def _whole(width: int, height: int) -> Box:
    return 0, 0, width, height


def _middle(width: int, height: int) -> Box:
    """What is left by resizing to 256 pixels square and keeping the central 224."""
    return width / 16, height / 16, width * 15 / 16, height * 15 / 16


def _square(width: int, height: int) -> Box:
    side = min(width, height)
    return (width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2


@dataclass(frozen=True)
class Benchmark:
    """`plant` works on images of the data set's own size. `scaling` replaces the encoder's."""

    load: Callable[[Path], Pictures]
    crop: Callable[[int, int], Box] = _whole
    plant: Callable[[Pictures, Generator], Pictures] | None = None
    own_size: int | None = None
    scaling: dict[str, list[float]] | None = None


BENCHMARKS = {
    "waterbirds": Benchmark(official.waterbirds, crop=_middle),
    "celeba": Benchmark(official.celeba, crop=_square),
    "cifar10": Benchmark(official.cifar10),
    "cifar100": Benchmark(official.cifar100),
    "svhn": Benchmark(official.svhn),
    "corrupted-cifar10": Benchmark(official.cifar10, plant=planted.corrupted, own_size=32),
    "coloured-mnist": Benchmark(
        official.mnist,
        plant=planted.coloured_digits,
        own_size=28,
        scaling={"mean": [0.1307] * 3, "deviation": [0.3081] * 3},
    ),
}


def load_benchmark(
    name: str, folder: Path, size: int, *, pool: int | None, held_out: int | None
) -> Pictures:
    """At most `pool` training images, and `held_out` each for validation and test, as pixels.

    The sample is always the same. A set with no validation split gives half of its test split.
    """
    check_choice("benchmark", name, BENCHMARKS)
    benchmark, rng = BENCHMARKS[name], np.random.default_rng(0)
    with reading(name, folder):
        pictures = benchmark.load(folder)
    splits = pictures.splits.copy()
    if VALIDATION not in splits:
        splits[rng.permutation(np.flatnonzero(splits == TEST))[::2]] = VALIDATION
    limits = {TRAIN: pool, VALIDATION: held_out, TEST: held_out}
    parts = [rng.permutation(np.flatnonzero(splits == s))[:limit] for s, limit in limits.items()]
    if not all(map(len, parts)):
        raise EvenhandError(f"The copy of {name} in {folder} lacks a split. Get it again.")
    pictures = replace(pictures, splits=splits).take(np.concatenate([np.sort(p) for p in parts]))
    if benchmark.plant and benchmark.own_size:
        with progress("Planting the shortcut"):
            pictures = benchmark.plant(_sized(pictures, benchmark.own_size, _whole), rng)
    return _sized(pictures, size, benchmark.crop)


def _sized(pictures: Pictures, size: int, crop: Callable[[int, int], Box]) -> Pictures:
    if pictures.images.shape[1:3] == (size, size):
        return pictures
    pixels = np.empty((len(pictures.images), size, size, 3), dtype=np.uint8)

    def fill(row: int) -> None:
        image = _opened(pictures.images[row], 2 * size)
        image = image.resize((size, size), Image.Resampling.BILINEAR, crop(*image.size))
        pixels[row] = np.asarray(image)

    with progress("Decoding images", len(pixels)) as advance, ThreadPoolExecutor(4) as threads:
        for _ in threads.map(fill, range(len(pixels))):
            advance(1)
    return replace(pictures, images=pixels)


def _opened(source: ImageSource | np.ndarray, size: int) -> Image.Image:
    if isinstance(source, np.ndarray):
        return Image.fromarray(source)
    try:
        return decode(image_bytes(source), size)
    except EvenhandError as error:
        name = source if isinstance(source, str) else "An image"
        raise EvenhandError(f"{name} cannot be read ({error}). Get the data set again.") from error
