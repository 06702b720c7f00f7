"""DIAL with fewer passes over the pool: items that cannot make the batch drop out on the way.

Every item meets a few checkpoints, and a pilot sample meets all. The pilot shows how well the
checkpoints seen so far foretell the score. The noisier training is, the fewer are dropped.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from evenhand.progress import as_one_step, progress
from evenhand.selection.evidence import Rows, Source
from evenhand.selection.scores import trajectory_disparity

SEEN_BY_ALL, PILOT = 4, 128
# An item is dropped only this many errors of the forecast below the cut,
DEVIATIONS = 4
# and never from the leaders, whose error the many settled items would understate.
KEPT_SHARE, KEPT_BATCHES = 0.25, 3
LEAST_ROWS, BLOCK_ROWS = 1000, 50_000


def screened_disparity(
    checkpoints: Sequence[Source], rows: Rows, k: int
) -> tuple[Rows, np.ndarray]:
    """The rows that may be among the k highest, and their exact scores."""
    blocks = np.array_split(rows, -(-len(rows) // BLOCK_ROWS))
    with progress("Scoring the pool", len(rows) * len(checkpoints)) as advance, as_one_step():
        parts = [_screen(checkpoints, block, k, advance) for block in blocks]
    return np.concatenate([p[0] for p in parts]), np.concatenate([p[1] for p in parts])


def _screen(
    checkpoints: Sequence[Source], rows: Rows, k: int, advance: Callable[[int], None]
) -> tuple[Rows, np.ndarray]:
    order, live = _visiting_order(len(checkpoints)), np.arange(len(rows))
    path = torch.empty(len(checkpoints), len(rows), checkpoints[-1](rows[:1]).shape[1])
    pilot, kept = live[:0], max(int(KEPT_SHARE * len(rows)), KEPT_BATCHES * k)
    worthwhile = len(rows) >= max(LEAST_ROWS, 2 * kept)
    for count, number in enumerate(order, start=1):
        path[number, live] = checkpoints[number](rows[live]).cpu()
        advance(len(rows))
        if not (worthwhile and SEEN_BY_ALL <= count < len(order)) or len(live) <= kept:
            continue
        if not len(pilot):
            # Spread over the ranking, and most densely at its top.
            ranking = np.argsort(-_signs(path, order[:count])[:, 0])
            pilot = np.unique(
                ranking[(np.linspace(0, 1, PILOT) ** 2 * (len(rows) - 1)).astype(int)]
            )
            for later in order[count:]:
                path[later, pilot] = checkpoints[later](rows[pilot]).cpu()
            live = np.delete(live, pilot)
        live = live[_in_contention(path[:, live], path[:, pilot], order[:count], k, kept)]
    scored = np.union1d(pilot, live)
    return rows[scored], trajectory_disparity(path[:, scored]).numpy()


def _in_contention(live: Tensor, pilot: Tensor, seen: list[int], k: int, kept: int) -> np.ndarray:
    """Regress the pilot's scores on the signs, under roots, which even out the errors."""
    signs, truth = _signs(pilot, seen), trajectory_disparity(pilot).sqrt().numpy()
    weights = np.linalg.lstsq(signs, truth)[0]
    error, forecast = np.std(signs @ weights - truth), _signs(live, seen) @ weights
    leaders = np.sort(forecast)[::-1]
    cut = np.sort(np.concatenate([truth, forecast]))[-k] - DEVIATIONS * error
    return np.asarray(forecast >= min(cut, leaders[:kept][-1]))


def _signs(path: Tensor, seen: list[int]) -> np.ndarray:
    """(items, 3): the score with unseen checkpoints interpolated, the mean doubt, and one."""
    seen = sorted(seen)
    shares = [np.interp(np.arange(len(path)), seen, unit) for unit in np.eye(len(seen))]
    filled = torch.einsum("sm,snc->mnc", path.new_tensor(np.array(shares)), path[seen])
    doubt = (1 - filled.square().sum(dim=2)).mean(dim=0).clamp(min=0)
    signs = [trajectory_disparity(filled), doubt, torch.ones_like(doubt)]
    return torch.stack(signs, dim=1).sqrt().double().numpy()


def _visiting_order(count: int) -> list[int]:
    """The last checkpoint, and then always the earliest of those farthest from any seen."""
    order = [count - 1]
    while len(order) < count:
        gaps = np.abs(np.arange(count)[:, None] - order).min(axis=1)
        order.append(int(gaps.argmax()))
    return order
