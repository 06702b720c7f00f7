"""The items, as a round sees them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256

import numpy as np
from numpy.typing import NDArray

from evenhand.selection.evidence import Rows
from evenhand.training.learner import Learner
from evenhand.training.slices import (
    Known,
    Shortcut,
    Shown,
)
from evenhand.training.weights import MemoryStore, Store

UNLABELLED = NO_ROW = -1


@dataclass(frozen=True)
class Pool:
    """All that a round may know of the items. `askable` is false for empty ones, among others.

    `edit_of` gives each counterfactual edit the row of its original, and any other item `NO_ROW`.
    `shortcuts` are confirmed, `dismissed` ones are never to be corrected, and `tags` may yet be
    too few to make one.
    """

    learner: Learner
    fingerprints: NDArray[np.int64]
    askable: NDArray[np.bool_]
    group_names: Callable[[], np.ndarray] | None
    edit_of: Rows | None = None
    store: Store = field(default_factory=MemoryStore)
    shortcuts: Sequence[Shortcut] = ()
    dismissed: Sequence[Shown] = ()
    tags: Shown | None = None

    @property
    def known_shortcuts(self) -> list[Shortcut]:
        grouped = self.groups is not None and self.groups.any()
        return [*([Known(np.asarray(self.groups))] if grouped else []), *self.shortcuts]

    @cached_property
    def usable(self) -> NDArray[np.bool_]:
        """What may serve as unlabelled data. Edits may not: they come only with labels."""
        return np.ones_like(self.askable) if self.edit_of is None else self.edit_of == NO_ROW

    @cached_property
    def digest(self) -> bytes:
        return sha256(self.fingerprints.tobytes() + self.usable.tobytes()).digest()

    @cached_property
    def groups(self) -> NDArray[np.int64] | None:
        """Each row's group number. The names are read only if training asks for them."""
        return np.unique(self.group_names(), return_inverse=True)[1] if self.group_names else None

    def candidates(self, answered: NDArray[np.bool_]) -> Rows:
        """One askable row of each content that has no answer yet."""
        rows = np.flatnonzero(self.askable)
        rows = rows[~np.isin(self.fingerprints[rows], self.fingerprints[answered])]
        contents = np.sort(self.fingerprints[rows])
        if (contents[1:] != contents[:-1]).all():  # No copies, and far quicker to tell.
            return rows
        return np.sort(rows[np.unique(self.fingerprints[rows], return_index=True)[1]])

    def originals(self, rows: Rows) -> Rows | None:
        """Each sorted row's original's place among them, or its own. `None` if none is an edit."""
        if self.edit_of is None:
            return None
        paired = np.isin(originals := self.edit_of[rows], rows)
        positions = np.where(paired, rows.searchsorted(originals), np.arange(len(rows)))
        return positions if paired.any() else None
