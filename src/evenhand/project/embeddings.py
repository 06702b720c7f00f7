"""The pool as training reads it: from the cache, encoding whatever that lacks."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from evenhand.data.cache import Embeddings
from evenhand.data.content import Content, Rows, check_images_unchanged
from evenhand.data.encoders.base import Encoder
from evenhand.data.encoders.registry import embed, open_encoder
from evenhand.project.sources import Sources
from evenhand.project.state import State

if TYPE_CHECKING:
    from evenhand.training.tuning import Tuner

CACHE = Path("cache")
# Present from `init` until the pool is first encoded. While it is, the same `init` resumes.
UNFINISHED = CACHE / "unfinished"


def live_rows(state: State) -> Rows:
    return np.delete(np.arange(state.size), list(state.removed))


def encoded_pool(
    folder: Path,
    state: State,
    fingerprints: list[int],
    device: str | None,
    encoder: Encoder | None = None,
) -> "Embeddings | Tuner":
    """The rows that are not removed, given the fingerprints of all: embedded, or ready to tune."""
    rows, spec = live_rows(state), state.settings["encoder"]
    keys = np.array(fingerprints, dtype=np.int64)[rows]

    def content(positions: Rows) -> Content:
        found = Sources(folder, state).content(rows[positions])
        if state.columns.kind == "image":
            check_images_unchanged(found, keys[positions])
        return found

    def opened() -> Encoder:
        return encoder or open_encoder(spec, device)

    pool: Embeddings | Tuner
    if state.training.tunes and (tunable := state.training.tunable(opened())):
        from evenhand.training import tuning

        inputs = tunable.cached_inputs(folder / CACHE, keys, content)
        pool = tuning.Tuner(tunable.backbone, inputs)
    else:
        pool = embed(folder / CACHE, spec, keys, content, opened)
    if (folder / UNFINISHED).exists():
        (folder / UNFINISHED).unlink(missing_ok=True)
    return pool
