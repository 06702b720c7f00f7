"""Choosing an encoder for some content, reopening it later, and encoding through the cache."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from evenhand.cluster import Cluster
from evenhand.data.cache import EmbeddingCache, Embeddings
from evenhand.data.columns import Columns
from evenhand.data.content import Content, Rows
from evenhand.data.encoders.base import SCRATCH_SIZES, Encoder, Spec
from evenhand.data.encoders.given import GivenEncoder, given_spec
from evenhand.data.encoders.pixels import PIXELS, PixelEncoder, pixels_spec
from evenhand.data.encoders.remote import spread_batches
from evenhand.data.encoders.table import TableEncoder, table_spec
from evenhand.errors import EvenhandError
from evenhand.progress import progress

DEFAULTS = {"text": "sentence-transformers/all-MiniLM-L6-v2", "image": "facebook/dinov2-small"}
MAX_IMAGE_SIZE = 1024
_WITHOUT_WEIGHTS: dict[str, Callable[[Spec], Encoder]] = {
    "given": GivenEncoder,
    "table": TableEncoder,
    PIXELS: PixelEncoder,
}


def choose_encoder(
    columns: Columns, content: Content, name: str | None, device: str | None
) -> Encoder:
    """The named encoder, or the default for this kind of item. `NAME:SIZE` sets an image size."""
    if columns.kind in ("table", "embedding"):
        if name:
            raise EvenhandError(
                "--encoder applies to texts and images. Add --text or --image, or leave it out."
            )
        spec = table_spec(columns, content) if columns.kind == "table" else given_spec(content)
        return open_encoder(spec, device)
    options = {"texts": len(columns.content)} if columns.kind == "text" else {}
    return named_encoder(columns.kind, name or DEFAULTS[columns.kind], options, device)


def named_encoder(kind: str, name: str, options: Spec, device: str | None) -> Encoder:
    """An encoder of texts or images. `options` become part of its spec."""
    if name.endswith(":float32"):
        name, options = name.removesuffix(":float32"), options | {"precision": "float32"}
    if kind == "image":
        if sized := re.fullmatch(r"(.+):(\d+)", name):
            name, options = sized[1], options | {"size": int(sized[2])}
        if not 1 <= options.get("size", 1) <= MAX_IMAGE_SIZE:
            raise EvenhandError(f"Give an image size from 1 to {MAX_IMAGE_SIZE} pixels.")
        if name == PIXELS:
            return PixelEncoder(pixels_spec(options.get("size")))
        if name in SCRATCH_SIZES:
            return open_encoder({"type": kind, "name": name, **options}, device)
    elif name.partition(":")[0] in SCRATCH_SIZES:
        raise EvenhandError(f"The encoder {name!r} reads images. Give a model for text.")
    with progress("Loading PyTorch"):
        from evenhand.data.encoders.pretrained import pin

    return open_encoder({"type": kind, **pin(name), **options}, device)


def open_encoder(spec: Spec, device: str | None) -> Encoder:
    if spec["type"] in _WITHOUT_WEIGHTS:
        return _WITHOUT_WEIGHTS[spec["type"]](spec)
    with progress("Loading PyTorch"):
        from evenhand.data.encoders.image import ImageEncoder
        from evenhand.data.encoders.text import TextEncoder
        from evenhand.devices import resolve_device

    return (TextEncoder if spec["type"] == "text" else ImageEncoder)(spec, resolve_device(device))


def embed(
    cache_root: Path,
    spec: Spec,
    fingerprints: NDArray[np.int64],
    content: Callable[[Rows], Content],
    encoder: Callable[[], Encoder],
    cluster: Cluster | None = None,
) -> Embeddings:
    """Embeddings for these fingerprints. `content` and `encoder` are called only for new ones."""
    cache = EmbeddingCache(cache_root, spec)
    if cluster and spec["type"] not in _WITHOUT_WEIGHTS:
        return cache.filled(fingerprints, lambda rows: spread_batches(cluster, spec, rows, content))
    return cache.filled(fingerprints, lambda rows: encoder().batches(content(rows)))
