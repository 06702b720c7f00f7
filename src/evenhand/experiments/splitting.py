"""Which rows of a labelled table make the pool, and which are held out to score on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from evenhand.data.cells import id_texts, tidy_texts
from evenhand.data.content import Items, Rows
from evenhand.data.names import loose, match
from evenhand.data.roles import Roles
from evenhand.errors import EvenhandError, counted, listed, notice
from evenhand.training.pool import NO_ROW

TEST_SHARE = 0.25
VALIDATION = ["val", "valid", "validation", "dev"]


def _none() -> Rows:
    return np.empty(0, dtype=np.int64)


@dataclass(frozen=True, kw_only=True)
class Split:
    """Rows by their part. `originals` gives each of the `edits` its original's place in `pool`."""

    pool: Rows
    validation: Rows
    test: Rows
    other_tests: dict[str, Rows] = field(default_factory=dict)
    never_asked: Rows = field(default_factory=_none)
    edits: Rows = field(default_factory=_none)
    originals: Rows = field(default_factory=_none)

    @property
    def held_out(self) -> list[Rows]:
        return [self.validation, self.test, *self.other_tests.values()]

    @property
    def rows(self) -> Rows:
        """The order in which a task holds them."""
        return np.concatenate([self.pool, self.never_asked, self.edits, *self.held_out])


def split_rows(
    items: Items,
    labels: np.ndarray,
    roles: Roles,
    *,
    never_ask: Sequence[str],
    also_test: Sequence[str],
) -> Split:
    """`never_ask` and `also_test` are values of the split's column."""
    rows, originals = items.readable(), _originals(items, roles)
    if roles.split:
        split = _by_column(items, labels, roles.split[0], never_ask, also_test)
    elif never_ask or also_test:
        raise EvenhandError("--never-ask and --also-test name values of a column. Add --split COL.")
    else:
        split = _at_random(items, rows[(labels[rows] != "") & (originals[rows] == NO_ROW)], labels)
        split = replace(split, pool=np.union1d(split.pool, rows[originals[rows] != NO_ROW]))
    if unlabelled := int((labels[np.setdiff1d(rows, split.never_asked)] == "").sum()):
        notice(f"Left out {counted(unlabelled, 'row')} with no label.")
    pool = split.pool[originals[split.pool] == NO_ROW]
    # An edit of a held-out item would give it away, so only those of the pool's items stay.
    edits = split.pool[np.isin(originals[split.pool], pool) & (labels[split.pool] != "")]
    return replace(split, pool=pool, edits=edits, originals=pool.searchsorted(originals[edits]))


def _originals(items: Items, roles: Roles) -> Rows:
    """For each row, the row that it is an edit of."""
    table = items.dataset.table
    if not roles.edit_of:
        return np.full(table.num_rows, NO_ROW)
    if not roles.id:
        raise EvenhandError("--edit-of holds the ids of the originals. Name the ids with --id.")
    named, ids = id_texts(table, roles.edit_of[0]), id_texts(table, roles.id[0])
    rows = {name: row for row, name in enumerate(ids) if not named[row]} | {"": NO_ROW}
    if unknown := sorted(set(named) - rows.keys()):
        raise EvenhandError(
            f"Column {roles.edit_of[0]!r} names {listed(unknown)}, and no original has such an id. "
            "Give each edit its original's id, and leave the originals' cells empty."
        )
    return np.array([rows[name] for name in named])


def _by_column(
    items: Items,
    labels: np.ndarray,
    column: str,
    never_ask: Sequence[str],
    also_test: Sequence[str],
) -> Split:
    rows, fingerprints = items.readable(), items.fingerprints
    parts = np.array([loose(c) for c in tidy_texts(items.dataset.table, column)], object)[rows]
    found, usual = set(parts), ["train", "test", *VALIDATION]

    def labelled(*names: str) -> Rows:
        return rows.compress(np.isin(parts, names) & (labels[rows] != ""))

    pool, test = labelled("train"), labelled("test")
    if not (len(pool) and len(test)):
        raise EvenhandError(
            f"Column {column!r} must mark rows as 'train' (the pool) and 'test', with labels, but "
            f"it holds {listed(sorted(found))}."
        )
    unasked, tested = ([*dict.fromkeys(map(loose, names))] for names in (never_ask, also_test))
    free = found - set(usual)
    wrong = [n for n in unasked if n not in free or n in tested]
    if wrong := wrong + [n for n in tested if n not in free or not len(labelled(n))]:
        raise EvenhandError(
            f"{listed(wrong)} cannot serve. --never-ask and --also-test take different values of "
            f"{column!r}, and a test needs labels. Its other values are: "
            f"{listed(sorted(free)) or 'none'}."
        )
    if others := sorted(free - {*unasked, *tested}):
        notice(f"Left out the rows whose {column!r} is {listed(others)}.")
    split = Split(
        pool=pool,
        validation=labelled(*VALIDATION),
        test=test,
        other_tests={name: labelled(name) for name in tested},
    )
    if shared := int(np.isin(fingerprints[test], fingerprints[pool]).sum()):
        notice(
            f"The pool holds copies of {counted(shared, 'test item')}, which flatters every run."
        )
    extra = rows[np.isin(parts, unasked)]
    held = np.isin(fingerprints[extra], fingerprints[np.concatenate(split.held_out)])
    if held.any():
        notice(f"Left out {counted(int(held.sum()), 'never-asked row')} that a test set holds too.")
    return replace(split, never_asked=extra[~held])


def _at_random(items: Items, rows: Rows, labels: np.ndarray) -> Split:
    """Hold out the same share of each class, with all the copies of an item on one side."""
    if name := match("split", items.dataset.table.column_names):
        notice(f"Holding out {TEST_SHARE:.0%} at random. To use {name!r}, pass --split {name}.")
    rng, fingerprints, labels = np.random.default_rng(0), items.fingerprints[rows], labels[rows]
    firsts = np.sort(np.unique(fingerprints, return_index=True)[1])
    chosen = [_none()]
    for name in sorted(set(labels)):
        members = rng.permutation(firsts[labels[firsts] == name])
        chosen.append(members[: round(len(members) * TEST_SHARE)])
    held = np.isin(fingerprints, fingerprints[np.concatenate(chosen)])
    if not held.any():
        raise EvenhandError("There are too few labelled items to hold any out. Give more.")
    return Split(pool=rows[~held], validation=rows[:0], test=rows[held])
