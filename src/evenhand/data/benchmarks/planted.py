"""Data with a planted shortcut, which follows the class in training and says nothing elsewhere."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from evenhand.data.benchmarks.corruptions import CORRUPTIONS, corrupt
from evenhand.data.benchmarks.official import TRAIN, Pictures
from evenhand.data.content import Rows

AGREEMENT = 0.95
TOY_DEVIATION = 0.3


def coloured_digits(digits: Pictures, rng: Generator) -> Pictures:
    """Is the digit 5 or more? Low digits are drawn in red and high ones in blue, mostly."""
    high = (digits.labels >= 5).astype(np.int64)
    colours = _following(high, np.where(digits.splits == TRAIN, AGREEMENT, 0.5), rng)
    pixels = np.zeros((*digits.images.shape, 3), dtype=np.uint8)
    pixels[np.arange(len(pixels)), :, :, 2 * colours] = digits.images
    return replace(
        digits, images=pixels, labels=high, classes=["0 to 4", "5 to 9"], attributes=colours,
        attribute_names=["red", "blue"],
    )  # fmt: skip


def corrupted(pictures: Pictures, rng: Generator) -> Pictures:
    """Each class has its own corruption, mostly. They are dealt out by quota, in order."""
    count, kinds = len(CORRUPTIONS), np.empty_like(pictures.labels)
    for split in np.unique(pictures.splits):
        aligned = AGREEMENT if split == TRAIN else 1 / count
        for label in range(count):
            rows = np.flatnonzero((pictures.splits == split) & (pictures.labels == label))
            shares = np.where(np.arange(count) == label, aligned, (1 - aligned) / (count - 1))
            ends = np.round(shares.cumsum() * len(rows))
            kinds[rows] = np.searchsorted(ends, np.arange(len(rows)), side="right")
    return replace(
        pictures,
        images=corrupt(pictures.images, kinds, rng),
        attributes=kinds,
        attribute_names=[corruption.__name__.replace("_", " ") for corruption in CORRUPTIONS],
    )


def toy(count: int, agreement: float, rng: Generator) -> tuple[NDArray[np.float32], Rows, Rows]:
    """Points in the plane, their classes and their attributes: the first axis is the class's."""
    labels = rng.integers(2, size=count)
    attributes = _following(labels, agreement, rng)
    centres = 2 * np.column_stack([labels, attributes]) - 1
    return rng.normal(centres, TOY_DEVIATION).astype(np.float32), labels, attributes


def _following(labels: Rows, agreement: float | np.ndarray, rng: Generator) -> Rows:
    return np.where(rng.random(len(labels)) < agreement, labels, 1 - labels)
