"""Images as arrays of pixels, and the encoder that needs nothing more."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from evenhand.data.content import Content
from evenhand.data.encoders.base import Encoder, Spec, Vectors
from evenhand.data.images import DECODING_THREADS, ImageSource, decode, image_bytes

PIXELS, DEFAULT_SIZE = "pixels", 16


def load_pixels(content: Content, size: int) -> NDArray[np.uint8]:
    """(items, size, size, 3). Images are squeezed and not cropped, so that no edge is lost."""

    def load(source: ImageSource) -> NDArray[np.uint8]:
        image = decode(image_bytes(source), size)
        return np.asarray(image.resize((size, size), Image.Resampling.BICUBIC, reducing_gap=3))

    with ThreadPoolExecutor(DECODING_THREADS) as threads:
        return np.stack(list(threads.map(load, content.only())))


def pixels_spec(size: int | None) -> Spec:
    size = size or DEFAULT_SIZE
    return {"type": PIXELS, "name": PIXELS, "size": size, "dimensions": 3 * size * size}


class PixelEncoder(Encoder):
    batch_size = 256

    def encode(self, content: Content) -> Vectors:
        pixels = load_pixels(content, self.spec["size"])
        return np.asarray(pixels.reshape(len(pixels), -1) / 255, dtype=np.float32)
