"""The pool as training reads it: from the cache, encoding whatever that lacks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from evenhand.cluster import Cluster
from evenhand.data.cache import EmbeddingCache, Embeddings
from evenhand.data.content import Content, Rows, check_images_unchanged
from evenhand.data.encoders.base import Encoder
from evenhand.data.encoders.registry import embed, open_encoder
from evenhand.project.log import transaction
from evenhand.project.sources import Sources
from evenhand.project.state import State, replay

if TYPE_CHECKING:
    from evenhand.training.tuning import Tuner

CACHE = Path("cache")
# Present from `init` until the pool is first encoded. While it is, the same `init` resumes.
UNFINISHED = CACHE / "unfinished"


def live_rows(state: State) -> Rows:
    return np.delete(np.arange(state.size), list(state.removed))


@dataclass(frozen=True)
class Stock:
    """A project's items, by row, and the means to encode them. `opened` may be its encoder."""

    folder: Path
    state: State
    fingerprints: NDArray[np.int64]
    askable: NDArray[np.bool_]
    device: str | None
    opened: Encoder | None = None

    @classmethod
    def read(cls, folder: Path, device: str | None, opened: Encoder | None = None) -> Self:
        with transaction(folder) as log:
            state, fingerprints, empty = replay(log), log.fingerprints(), log.empty_rows()
        askable = np.ones(state.size, dtype=bool)
        askable[empty] = False
        for source in state.sources:
            askable[source.start : source.start + source.count] &= not source.never_ask
        current = opened if opened and opened.spec == state.settings["encoder"] else None
        return cls(
            folder, state, np.fromstring(fingerprints, np.int64, sep=","), askable, device, current
        )

    @cached_property
    def encoder(self) -> Encoder:
        return self.opened or open_encoder(self.state.settings["encoder"], self.device)

    @property
    def cache(self) -> EmbeddingCache:
        return EmbeddingCache(self.folder / CACHE, self.state.settings["encoder"])

    def encoded(self, rows: Rows, cluster: Cluster | None = None) -> "Embeddings | Tuner":
        """These rows: embedded, or ready to tune."""
        state, root, keys = self.state, self.folder / CACHE, self.fingerprints[rows]
        content = self.content(rows)
        pool: Embeddings | Tuner
        if state.training.tunes and (tunable := state.training.tunable(self.encoder)):
            from evenhand.training import tuning

            pool = tuning.Tuner(tunable.backbone, tunable.cached_inputs(root, keys, content))
        else:
            spec = state.settings["encoder"]
            pool = embed(root, spec, keys, content, lambda: self.encoder, cluster)
        if (self.folder / UNFINISHED).exists():
            (self.folder / UNFINISHED).unlink(missing_ok=True)
        return pool

    def content(self, rows: Rows) -> Callable[[Rows], Content]:
        """Reads the content at positions among these rows."""

        def content(positions: Rows) -> Content:
            found = Sources(self.folder, self.state).content(rows[positions])
            if self.state.columns.kind == "image":
                check_images_unchanged(found, self.fingerprints[rows[positions]])
            return found

        return content
