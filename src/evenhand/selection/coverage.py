"""Batches that between them are near to as much of the pool as can be: MaxHerding and ProbCover."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from evenhand.devices import threads_for
from evenhand.selection.clusters import k_means
from evenhand.selection.evidence import Rows
from evenhand.selection.geometry import (
    framing,
    nearest_distances,
    pairwise,
    squared_distances,
    squared_norms,
)

PURITY, PROBES = 0.95, 1000
# Between points of unit length, a squared distance below this is rounding.
NO_DISTANCE = 1e-5
UPDATE_VALUES = {"cpu": 1 << 17}
GPU_UPDATE_VALUES = 1 << 26


def cover(points: Tensor, weights: Tensor, covered: Tensor, k: int) -> Rows:
    """`herd` with a kernel whose width follows the points' spread, so their scale is no matter."""
    framed = framing(points)
    points, covered = framed(points), framed(covered)
    return herd(points, weights, covered, k, width=2 * float(squared_norms(points).mean()) or 1)


def herd(
    points: Tensor, weights: Tensor, covered: Tensor, k: int, *, width: float, share: float = 1
) -> Rows:
    """Greedily pick the k points that most raise the weighted likeness to a chosen point.

    This is facility location under a Gaussian kernel, as in MaxHerding (Bae et al., 2024).
    `covered` holds points that count as chosen already. Shapes: (n, d), (n,) and (m, d).
    Where the points are a `share` of the pool, each speaks for several, but not to itself.
    """

    def likeness(distances: Tensor) -> Tensor:
        return distances.div_(-width).exp_()

    kernel, best = pairwise(points, likeness), likeness(nearest_distances(points, covered))
    kernel.diagonal().copy_(best + share * (1 - best))
    return _greedy(kernel, weights, best, k, least_gain=-torch.inf)


def pure_radius(points: Tensor, classes: int, rng: np.random.Generator) -> float:
    """The largest squared radius at which 95% of the balls hold one k-means cluster alone."""
    clusters = k_means(points, min(classes, len(points)), rng)[1]
    probes = rng.permutation(len(points))[:PROBES]
    distances = squared_distances(points[probes], points)
    to_others = distances.masked_fill_(clusters[probes, None] == clusters, torch.inf).amin(dim=1)
    return float(to_others.sort()[0][int((1 - PURITY) * len(probes))])


def cover_with_balls(points: Tensor, covered: Tensor, k: int, radius: float) -> Rows:
    """ProbCover (Yehuda et al., 2022): take the point whose ball holds the most uncovered points.

    The paper is silent on what follows once all are covered. Here the squared `radius` shrinks
    until half of the points are uncovered again. Takes points of unit length.
    """
    left, picks = np.arange(len(points)), np.arange(0)
    nearest = nearest_distances(points, covered)
    while len(picks) < k and radius > NO_DISTANCE:
        inside = (nearest[left] < radius).to(points)
        if not inside.all():
            balls = pairwise(points[left], partial(torch.lt, other=radius))
            found = left[_greedy(balls, torch.ones_like(inside), inside, k - len(picks), 0.5)]
            nearest.clamp_(max=nearest_distances(points, points[found]))
            left, picks = np.setdiff1d(left, found), np.append(picks, found)
        apart = nearest[left][nearest[left] > NO_DISTANCE]
        radius = float(apart.median()) if len(apart) else 0
    return np.append(picks, left)[:k]


def _greedy(kernel: Tensor, weights: Tensor, best: Tensor, k: int, least_gain: float) -> Rows:
    """Up to k picks on a symmetric kernel. `best` holds each point's likeness to what is chosen."""
    step = max(1, UPDATE_VALUES.get(best.device.type, GPU_UPDATE_VALUES) // len(best))

    def worth(rows: Tensor, old: Tensor, new: Tensor) -> Tensor:
        """What each point would gain by raising these rows' likeness, up to the new values."""
        total = torch.zeros_like(best)
        for part in torch.split(rows, step):
            low, values = old[part, None], kernel.index_select(0, part).to(best)
            total.addmv_(values.clamp_(low, new[part, None]).sub_(low).T, weights[part])
        return total

    picks = list[int]()
    with threads_for(step * len(best)):
        gains = worth((best < 1).nonzero()[:, 0], best, torch.ones_like(best))
        while len(picks) < k and gains[pick := int(gains.argmax())] >= least_gain:
            picks.append(pick)
            # Only the points that the pick is nearest to change what the others would gain.
            raised = torch.maximum(best, kernel[pick].to(best))
            gains -= worth((raised > best).nonzero()[:, 0], best, raised)
            best, gains[pick] = raised, -torch.inf
    return np.array(picks, dtype=np.int64)
