"""Ways to turn scores or positions into a batch of k distinct items."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from evenhand.devices import threads_for
from evenhand.selection.evidence import CHUNK_VALUES, Rows

LLOYD_STEPS = 30


def top_k(scores: NDArray[np.floating], k: int, rng: np.random.Generator) -> Rows:
    """Positions of the k highest scores, best first. Ties at the cut are drawn at random."""
    cut = np.partition(scores, -k)[-k]
    above = np.flatnonzero(scores > cut)
    tied = rng.choice(np.flatnonzero(scores == cut), k - len(above), replace=False)
    return np.concatenate([above[np.argsort(-scores[above], kind="stable")], tied])


def cover(points: Tensor, weights: Tensor, covered: Tensor, k: int) -> Rows:
    """Greedily pick the k points that most raise the weighted likeness to a chosen point.

    This is facility location under a Gaussian kernel, as in MaxHerding and UHerding. The
    kernel's width follows the points' spread, so their scale does not matter. `covered` holds
    points that count as chosen already. Shapes: (n, d), (n,) and (m, d).
    """
    points, covered = _centred(points, covered)
    width = (2 * points.square().sum(dim=1).mean()).clamp(min=1e-12)

    def likeness(others: Tensor) -> Tensor:
        return torch.cdist(others, points).square_().div_(-width).exp_()

    kernel = likeness(points)
    best = likeness(covered).amax(dim=0) if len(covered) else torch.zeros_like(weights)
    gains = weights @ (kernel - best[:, None]).clamp_(min=0)
    picks = []
    with threads_for(kernel.numel()):
        for _ in range(k):
            picks.append(pick := int(gains.argmax()))
            # Only the points that the pick is nearest to change what the others would gain.
            nearer = (kernel[pick] > best).nonzero()[:, 0]
            old, new = best[nearer, None], kernel[pick, nearer, None]
            gains -= weights[nearer] @ kernel[nearer].clamp_(old, new).sub_(old)
            best[nearer] = new[:, 0]
            gains[pick] = -torch.inf
    return np.array(picks, dtype=np.int64)


def k_centre(points: Tensor, covered: Tensor, k: int, rng: np.random.Generator) -> Rows:
    """Repeatedly take the point farthest from all that are covered or picked.

    This is CoreSet's greedy form (Sener and Savarese, 2018). With nothing covered, the first
    point is drawn at random. Shapes: (n, d) and (m, d).
    """
    points, covered = _centred(points, covered)
    norms = torch.linalg.vector_norm(points, dim=1).square_()

    def distances(centres: Tensor) -> Tensor:
        others = centres.square().sum(dim=1, keepdim=True)
        return torch.addmm(others, centres, points.T, alpha=-2).amin(dim=0).add_(norms)

    nearest = torch.full_like(norms, torch.inf)
    step = max(64, CHUNK_VALUES // len(points))
    for start in range(0, len(covered), step):
        nearest = torch.minimum(nearest, distances(covered[start : start + step]))
    first = int(nearest.argmax() if len(covered) else rng.integers(len(points)))
    return _one_by_one(
        first, nearest, lambda n: distances(points[n : n + 1]), lambda d: int(d.argmax()), k
    )


def gradient_seeds(probs: Tensor, features: Tensor, k: int, rng: np.random.Generator) -> Rows:
    """BADGE (Ash et al., 2020): k-means++ over last-layer gradients, from the largest.

    An item's gradient is the outer product of its features and its error under its own likeliest
    class. Inner products of those factorise, so none is built. Shapes: (n, classes) and (n, d).
    """
    errors = nn.functional.one_hot(probs.argmax(dim=1), probs.shape[1]).sub(probs).to(features)
    features = features / _reach(features)
    norms = errors.square().sum(dim=1) * torch.linalg.vector_norm(features, dim=1).square_()

    def distances(n: int) -> Tensor:
        return torch.addcmul(norms + norms[n], errors @ errors[n], features @ features[n], value=-2)

    far, draw = torch.full_like(norms, torch.inf), partial(_by_distance, rng)
    return _one_by_one(int(norms.argmax()), far, distances, draw, k)


def cluster_centres(points: Tensor, k: int, rng: np.random.Generator) -> Rows:
    """Run k-means from a k-means++ start, and take a different point nearest to each centre."""
    points, _ = _centred(points, points[:0])
    far, draw = points.new_full((len(points),), torch.inf), partial(_by_distance, rng)
    first = int(rng.integers(len(points)))
    centres = points[
        _one_by_one(first, far, lambda n: (points - points[n]).square_().sum(1), draw, k)
    ]
    clusters = far.new_full(far.shape, -1, dtype=torch.long)
    for _ in range(LLOYD_STEPS):
        before, clusters = clusters, torch.cdist(points, centres).argmin(dim=1)
        if torch.equal(before, clusters):
            break
        sizes = clusters.bincount(minlength=k)[:, None]
        centres = (torch.zeros_like(centres).index_add_(0, clusters, points) / sizes).where(
            sizes > 0, centres
        )
    picks: list[int] = []
    for distances in torch.cdist(centres, points).cpu().numpy():
        distances[picks] = np.inf
        picks.append(int(distances.argmin()))
    return np.array(picks, dtype=np.int64)


def _by_distance(rng: np.random.Generator, nearest: Tensor) -> int:
    """The draw of k-means++. Once only copies of the picks are left, all are equally likely."""
    weights = nearest.clamp(min=0) if nearest.max() > 0 else nearest.isfinite()
    ends = weights.cpu().numpy().cumsum(dtype=np.float64)
    return int(ends.searchsorted(rng.random() * ends[-1], side="right"))


def _one_by_one(
    first: int,
    nearest: Tensor,
    distances: Callable[[int], Tensor],
    choose: Callable[[Tensor], int],
    k: int,
) -> Rows:
    """Grow a batch, choosing each point from every point's squared distance to the nearest pick."""
    picks = [first]
    while len(picks) < k:
        nearest = torch.minimum(nearest, distances(picks[-1]))
        nearest[picks[-1]] = -torch.inf
        picks.append(choose(nearest))
    return np.array(picks, dtype=np.int64)


def _centred(points: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
    """Both sets moved and scaled alike, so that squared distances keep their precision."""
    centre = points.mean(dim=0)
    points = points - centre
    reach = _reach(points)
    return points.div_(reach), (others - centre) / reach


def _reach(points: Tensor) -> Tensor:
    reach = torch.maximum(points.amax(), -points.amin())
    return reach.where(reach > 0, 1)
