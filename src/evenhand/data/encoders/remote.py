"""An encoder whose work is done on a Ray cluster."""

import json
from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np

from evenhand.cluster import Cluster
from evenhand.data.content import Content, Rows
from evenhand.data.encoders.base import Batch, Encoder, Spec, Vectors
from evenhand.data.images import image_bytes

JOB_ITEMS = {"text": 2000, "image": 64}


def spread_batches(
    cluster: Cluster, spec: Spec, rows: Rows, content: Callable[[Rows], Content]
) -> Iterator[Batch]:
    """As `Encoder.batches`, with positions in `rows`. Images travel as bytes, not as paths."""
    step = JOB_ITEMS[spec["type"]]
    parts = np.split(np.arange(len(rows)), range(step, len(rows), step))

    def job(positions: Rows) -> Content:
        found = content(rows[positions])
        if spec["type"] == "text":
            return found
        return Content({"image": np.fromiter(map(image_bytes, found.only()), dtype=object)})

    shared = (json.dumps(spec), cluster.device)
    for number, vectors in cluster.spread(_encoded, shared, map(job, parts)):
        yield parts[number], vectors


def _encoded(shared: tuple[str, str], content: Content) -> Vectors:
    return _opened(*shared).encode(content)


@lru_cache(maxsize=1)
def _opened(spec: str, device: str) -> Encoder:
    """A worker loads the model once, for all its jobs."""
    from evenhand.data.encoders.registry import open_encoder

    return open_encoder(json.loads(spec), device)
