"""Batches that grow away from what is chosen already: CoreSet, k-means++ and BADGE.

Each pick can only shorten the others' distances. So a stale distance is an upper bound, and most
are never brought up to date. The picks are those of the plain algorithms.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from evenhand.devices import rows_of
from evenhand.selection.evidence import Rows
from evenhand.selection.geometry import (
    blocks,
    framing,
    nearest_distances,
    squared_distances,
    squared_norms,
)

# Every point meets so many of the covered ones, which rules most of them out.
MET_BY_ALL = 32
LEADERS, CONTENDERS, PROPOSALS, FRAME_SAMPLE = 2000, 250, 256, 1000


@dataclass(frozen=True)
class Points:
    """Points that may be too many to copy, and so are read by position as they are needed."""

    count: int
    read: Callable[[Rows], Tensor]
    distances: Callable[[Tensor, Tensor], Tensor] = squared_distances

    @classmethod
    def of(cls, points: Tensor) -> "Points":
        return cls(len(points), lambda positions: rows_of(points, positions))

    def sample(self) -> Tensor:
        return self.read(np.arange(0, self.count, -(-self.count // FRAME_SAMPLE)))


class _Nearest:
    """`bounds` on each point's squared distance to the nearest centre. Picks become centres."""

    def __init__(self, points: Points, covered: Tensor, k: int) -> None:
        self.points, self.picks = points, list[int]()
        self.bounds = np.full(points.count, np.inf)
        self._centres = torch.cat([covered, covered.new_empty(k, covered.shape[1])])
        self._count, self._met = len(covered), np.zeros(points.count, dtype=np.int64)

    def pick(self, position: int, point: Tensor | None = None) -> None:
        found = self.points.read(np.array([position])) if point is None else point
        self._centres[self._count] = found
        self._count += 1
        self.bounds[position] = -np.inf
        self.picks.append(position)

    def refresh(self, positions: Rows, centres: int | None = None) -> None:
        """Make these points' bounds exact, for all the centres or for the first so many."""
        count = min(centres or self._count, self._count)
        positions = positions[self._met[positions] < count]
        positions = positions[np.argsort(self._met[positions], kind="stable")]
        for block in blocks(len(positions), self._centres.device):
            part = positions[block]
            unmet = self._centres[self._met[part[0]] : count]
            found = nearest_distances(self.points.read(part), unmet, self.points.distances)
            self.settle(part, found, count)

    def settle(self, positions: Rows, distances: Tensor, centres: int | None = None) -> None:
        self.bounds[positions] = np.minimum(self.bounds[positions], distances.cpu().numpy())
        self._met[positions] = centres or self._count

    def leaders(self, count: int) -> tuple[Rows, float]:
        """The points with the highest bounds, which are then made exact, and the next bound."""
        leaders, cut = np.arange(self.points.count), -np.inf
        if count < self.points.count:
            order = np.argpartition(self.bounds, -count - 1)
            leaders, cut = np.sort(order[-count:]), self.bounds[order[-count - 1]]
        self.refresh(leaders)
        return leaders, cut


def k_centre(points: Points, covered: Tensor, k: int, rng: np.random.Generator) -> Rows:
    """Repeatedly take the point farthest from all that are covered or picked.

    This is CoreSet's greedy form (Sener and Savarese, 2018). With nothing covered, the first
    point is drawn at random. `covered` is (m, d).
    """
    framed = framing(points.sample())
    moved = Points(points.count, lambda positions: framed(points.read(positions)))
    nearest = _Nearest(moved, framed(covered[rng.permutation(len(covered))]), k)
    if not len(covered):
        nearest.pick(int(rng.integers(points.count)))
    nearest.refresh(np.arange(points.count), MET_BY_ALL)
    while len(nearest.picks) < k:
        leaders, _ = nearest.leaders(LEADERS)
        floor = np.sort(nearest.bounds[leaders])[-CONTENDERS:][0]
        nearest.refresh(np.flatnonzero(nearest.bounds > floor))
        _farthest_among(nearest, *nearest.leaders(LEADERS), k)
    return np.array(nearest.picks, dtype=np.int64)


def _farthest_among(nearest: _Nearest, leaders: Rows, cut: float, k: int) -> None:
    """Pick from the leaders for as long as no other point can be farther."""
    held = nearest.points.read(leaders)
    norms = squared_norms(held)
    while len(nearest.picks) < k:
        best = int(nearest.bounds[leaders].argmax())
        if nearest.bounds[leaders[best]] < cut:
            return
        nearest.pick(int(leaders[best]), held[best])
        nearest.settle(leaders, torch.addmv(norms + norms[best], held, held[best], alpha=-2))


def seeds(points: Points, first: int, bounds: np.ndarray, k: int, rng: np.random.Generator) -> Rows:
    """k-means++: draw each point in proportion to its squared distance from the nearest pick.

    A point is proposed by its stale distance and accepted with chance fresh / stale, which is
    exact. `bounds` are at least the distances to the first.
    """
    nearest = _Nearest(points, points.read(np.array([first]))[:0], k)
    nearest.bounds[:] = bounds
    nearest.pick(first)
    while len(nearest.picks) < k and (stale := nearest.bounds.clip(min=0)).any():
        ends = stale.cumsum()
        # After so many proposals, a pass over all the points is the lesser cost.
        for _ in range(1 + points.count // (2 * PROPOSALS)):
            proposed = ends.searchsorted(rng.random(PROPOSALS) * ends[-1], side="right")
            _accept(nearest, proposed, stale[proposed] * rng.random(PROPOSALS), k)
            if len(nearest.picks) == k:
                return np.array(nearest.picks, dtype=np.int64)
        nearest.refresh(np.arange(points.count))
    # Once only copies of the picks are left, all are equally likely.
    rest = rng.choice(np.flatnonzero(nearest.bounds > -np.inf), k - len(nearest.picks), False)
    return np.concatenate([nearest.picks, rest])


def _accept(nearest: _Nearest, proposed: Rows, thresholds: np.ndarray, k: int) -> None:
    while len(nearest.picks) < k:
        nearest.refresh(proposed)
        passing = nearest.bounds[proposed] > thresholds
        if not passing.any():
            return
        proposed, thresholds = proposed[passing], thresholds[passing]
        nearest.pick(int(proposed[0]))


def gradient_seeds(
    probs: Callable[[Rows], Tensor], features: Points, k: int, rng: np.random.Generator
) -> Rows:
    """BADGE (Ash et al., 2020): k-means++ over last-layer gradients, from the largest.

    An item's gradient is the outer product of its features and its error under its own likeliest
    class. Inner products of those factorise, so a gradient is kept as its factors, end to end.
    """
    sample = features.sample()
    scaled, width = framing(sample, centre=False), sample.shape[1]

    def read(positions: Rows) -> Tensor:
        chances = probs(positions).to(sample)
        errors = (-chances).scatter_(1, (top := chances.max(1, keepdim=True))[1], 1 - top[0])
        return torch.cat([scaled(features.read(positions)), errors], dim=1)

    def norms(gradients: Tensor) -> Tensor:
        return squared_norms(gradients[:, :width]) * squared_norms(gradients[:, width:])

    def distances(ours: Tensor, theirs: Tensor) -> Tensor:
        first, second = (ours[:, n] @ theirs[:, n].T for n in (slice(width), slice(width, None)))
        return torch.addcmul(norms(ours)[:, None] + norms(theirs), first, second, value=-2)

    every, lengths = np.arange(features.count), np.empty(features.count)
    for block in blocks(features.count, sample.device):
        lengths[block] = norms(read(every[block])).sqrt_().cpu().numpy()
    first, gradients = int(lengths.argmax()), Points(features.count, read, distances)
    return seeds(gradients, first, (lengths + lengths[first]) ** 2, k, rng)
