"""A large pool is encoded a part at a time, so that nobody waits for the whole of it.

Items are encoded in the order of their fingerprints, which are hashes. Those before the first that
is still missing are then a fair sample of the pool, however it has grown, and rounds use them.
"""

import time
from contextlib import suppress

import numpy as np
from filelock import BaseFileLock, FileLock, Timeout

from evenhand.cluster import Cluster
from evenhand.data.content import Rows
from evenhand.progress import as_one_step, progress
from evenhand.project.embeddings import CACHE, Stock, live_rows

LEAST_PART, PART_PER_PICK = 500, 5
# So long is spent on a large pool when it comes in, and again before each batch.
INTAKE_SECONDS, BATCH_SECONDS = 20.0, 8.0
# Another command gets its turn at the cache after about so long.
PIECE_SECONDS, LEAST_PIECE = 10.0, 128


def covered_rows(stock: Stock) -> Rows:
    """The rows that are ready for a round."""
    rows = live_rows(stock.state)
    if not stock.state.encodes_gradually:
        return rows
    keys = stock.fingerprints[rows]
    missing = keys[~stock.cache.holds(keys)]
    return rows[keys < missing.min()] if len(missing) else rows


def round_rows(stock: Stock, k: int = 0) -> Rows:
    """Those, with any more that it takes to pick k, and all that a person has said anything of."""
    rows, covered, state = live_rows(stock.state), covered_rows(stock), stock.state
    if len(covered) == len(rows):
        return rows
    keys, answered = stock.fingerprints[rows], list(state.answers)
    open_keys = np.setdiff1d(keys[stock.askable[rows]], stock.fingerprints[answered])
    least = (open_keys if len(open_keys) else np.sort(keys))[: max(LEAST_PART, PART_PER_PICK * k)]
    named = [row for shortcut in state.shortcuts.values() for row in shortcut.get("rows", ())]
    known = np.isin(rows, [*answered, *named, *state.edit_of.values()])
    return np.union1d(covered, rows[known | (keys <= least[-1])])


def take_in(stock: Stock, cluster: Cluster | None) -> None:
    """Encode what `init`, `add` or `set` brought: all of it, or of a large pool the first part."""
    if cluster:
        encode_all(stock, cluster)
    else:
        started = time.monotonic()
        stock.encoded(round_rows(stock))
        encode_more(stock, INTAKE_SECONDS - (time.monotonic() - started))


def encode_more(stock: Stock, seconds: float) -> None:
    """Go on with a large pool for a while, unless another command is at it."""
    if stock.state.encodes_gradually and seconds > 0:
        with suppress(Timeout), _turn(stock, timeout=0):
            _encode_in_pieces(stock, seconds)


def encode_all(stock: Stock, cluster: Cluster | None) -> None:
    """Other commands may use the project meanwhile."""
    if not stock.state.encodes_gradually:
        stock.encoded(live_rows(stock.state), cluster)
        return
    with _turn(stock, timeout=-1):
        if not cluster:
            _encode_in_pieces(stock, np.inf)
        elif len(rows := _missing(stock)):
            stock.encoded(rows, cluster)


def _turn(stock: Stock, timeout: float) -> BaseFileLock:
    """Held by the one command that is extending the part. It makes its folder if need be."""
    return FileLock(stock.folder / CACHE / "encoding.lock", timeout=timeout)


def _missing(stock: Stock) -> Rows:
    rows = live_rows(stock.state)
    rows = rows[~stock.cache.holds(stock.fingerprints[rows])]
    return rows[stock.fingerprints[rows].argsort()]


def _encode_in_pieces(stock: Stock, seconds: float) -> None:
    rows, size, deadline = _missing(stock), LEAST_PIECE, time.monotonic() + seconds
    with progress("Encoding items", len(rows)) as advance, as_one_step():
        while len(rows) and (started := time.monotonic()) < deadline:
            piece, rows = np.split(rows, [size])
            stock.encoded(piece)
            advance(len(piece))
            now = time.monotonic()
            rate = len(piece) / max(now - started, 1e-3)
            size = max(LEAST_PIECE, int(rate * min(PIECE_SECONDS, deadline - now)))
