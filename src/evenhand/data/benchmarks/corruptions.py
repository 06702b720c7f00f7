"""The ten corruptions of Corrupted CIFAR-10, each applied to a whole array of images at once.

They are Hendrycks and Dietterich's (2019) at their level 2, which DIAL calls severity 1. Each takes
and gives (images, size, size, 3) values from 0 to 1.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage

Images = NDArray[np.float64]


def gaussian_noise(images: Images, rng: Generator) -> Images:
    return images + rng.normal(0, 0.06, images.shape)


def shot_noise(images: Images, rng: Generator) -> Images:
    return np.asarray(rng.poisson(250 * images) / 250)


def impulse_noise(images: Images, rng: Generator) -> Images:
    draws = rng.random(images.shape)
    return np.where(draws < 0.02, draws < 0.01, images)


def speckle_noise(images: Images, rng: Generator) -> Images:
    return images + images * rng.normal(0, 0.1, images.shape)


def gaussian_blur(images: Images, rng: Generator) -> Images:
    return _blurred(images, 0.6)


def defocus_blur(images: Images, rng: Generator) -> Images:
    """At this level the disc is one pixel, which leaves its 3 by 3 smoothing."""
    return _blurred(images, 0.5, mode="mirror", radius=1)


def glass_blur(images: Images, rng: Generator) -> Images:
    """Each pixel takes the value of one above or to its left: the original's swap only copies."""
    source, size = np.floor(255 * _blurred(images, 0.25)) / 255, images.shape[1]
    # The original visits pixels from the far corner, so none that it reads has been replaced.
    down, across = rng.integers(-1, 1, (2, len(images), size - 2, size - 2))
    steps, items = np.arange(2, size), np.arange(len(images))[:, None, None]
    source[:, 2:, 2:] = source[items, steps[:, None] + down, steps + across]
    return _blurred(source, 0.25)


def motion_blur(images: Images, rng: Generator) -> Images:
    """A one-sided Gaussian line, of radius 6 and deviation 1.5, within 45 degrees of level."""
    angles, size = np.radians(rng.uniform(-45, 45, len(images)))[:, None, None], images.shape[1]
    weights = np.exp(-(np.arange(13) ** 2) / (2 * 1.5**2))
    steps, items = np.arange(size), np.arange(len(images))[:, None, None]
    total = np.zeros_like(images)
    for distance, weight in enumerate(weights / weights.sum()):
        down, across = (np.ceil(distance * f(angles) - 0.5).astype(int) for f in (np.sin, np.cos))
        rows, columns = (
            (steps[:, None] + down).clip(0, size - 1),
            (steps + across).clip(0, size - 1),
        )
        total += weight * images[items, rows, columns]
    return total


def zoom_blur(images: Images, rng: Generator) -> Images:
    """The mean of the image and its central zooms from 1.00 to 1.11."""
    size, factors = images.shape[1], 1 + np.arange(12) / 100
    planes = np.ascontiguousarray(images.transpose(0, 3, 1, 2))
    total = planes.copy()
    for factor in factors:
        # A bilinear zoom is one matrix, applied to the rows and then to the columns.
        kept = int(np.ceil(size / factor))
        zoom = ndimage.zoom(np.eye(size)[(size - kept) // 2 :][:kept], (factor, 1), order=1)
        zoom = zoom[(len(zoom) - size) // 2 :][:size]
        total += zoom @ planes @ zoom.T
    return total.transpose(0, 2, 3, 1) / (len(factors) + 1)


def original(images: Images, rng: Generator) -> Images:
    return images


# Class number n is aligned with corruption number n.
CORRUPTIONS: list[Callable[[Images, Generator], Images]] = [
    gaussian_noise, shot_noise, impulse_noise, speckle_noise, gaussian_blur, defocus_blur,
    glass_blur, motion_blur, zoom_blur, original,
]  # fmt: skip


def corrupt(pixels: NDArray[np.uint8], kinds: np.ndarray, rng: Generator) -> NDArray[np.uint8]:
    """Give each image the corruption that `kinds` numbers, then clip and truncate to 8 bits."""
    result = np.empty_like(pixels)
    for number, corruption in enumerate(CORRUPTIONS):
        if (chosen := kinds == number).any():
            result[chosen] = 255 * corruption(pixels[chosen] / 255, rng).clip(0, 1)
    return result


def _blurred(images: Images, sigma: float, mode: str = "nearest", **options: int) -> Images:
    return np.asarray(ndimage.gaussian_filter(images, sigma, mode=mode, axes=(1, 2), **options))
