"""The pool's embeddings: from the cache, encoding whatever it lacks."""

from pathlib import Path

import numpy as np

from evenhand.data.cache import Embeddings
from evenhand.data.content import Content, Rows, check_images_unchanged
from evenhand.data.encoders.base import Encoder
from evenhand.data.encoders.registry import embed, open_encoder
from evenhand.project.sources import Sources
from evenhand.project.state import State

CACHE = Path("cache")
# Present from `init` until the pool is first encoded. While it is, the same `init` resumes.
UNFINISHED = CACHE / "unfinished"


def live_rows(state: State) -> Rows:
    return np.delete(np.arange(state.size), list(state.removed))


def pool_embeddings(
    folder: Path,
    state: State,
    fingerprints: list[int],
    device: str | None,
    encoder: Encoder | None = None,
) -> Embeddings:
    """Embeddings of the rows that are not removed, given the fingerprints of all."""
    rows, spec = live_rows(state), state.settings["encoder"]
    keys = np.array(fingerprints, dtype=np.int64)[rows]

    def content(positions: Rows) -> Content:
        found = Sources(folder, state).content(rows[positions])
        if state.columns.kind == "image":
            check_images_unchanged(found, keys[positions])
        return found

    embeddings = embed(
        folder / CACHE, spec, keys, content, lambda: encoder or open_encoder(spec, device)
    )
    if (folder / UNFINISHED).exists():
        (folder / UNFINISHED).unlink(missing_ok=True)
    return embeddings
