"""k-means, and the batches that take a point from each cluster."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from evenhand.selection.evidence import Rows
from evenhand.selection.farthest import Points, seeds
from evenhand.selection.geometry import blocks, squared_distances, squared_norms

# Most of Lloyd's steps are taken on a sample, and the last few on all the points.
SAMPLE, SAMPLE_STEPS, FULL_STEPS = 25_000, 20, 4
MOST_CLUSTERS, LARGEST_DROPPED, NEIGHBOURS, MOST_MEMBERS = 500, 5, 20, 2000


def k_means(points: Tensor, k: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """The (k, d) centres from a k-means++ start, and each point's cluster. Takes framed points."""
    size = max(SAMPLE, k)
    sample = points if len(points) <= size else points[rng.choice(len(points), size, False)]
    first = int(rng.integers(len(sample)))
    to_first = squared_distances(sample, sample[first : first + 1])[:, 0].cpu().numpy()
    found = _lloyd(sample, sample[seeds(Points.of(sample), first, to_first, k, rng)], SAMPLE_STEPS)
    return found if sample is points else _lloyd(points, found[0], FULL_STEPS)


def _lloyd(points: Tensor, centres: Tensor, steps: int) -> tuple[Tensor, Tensor]:
    clusters = points.new_full((len(points),), -1, dtype=torch.long)
    for _ in range(steps):
        before, clusters, norms = clusters, torch.empty_like(clusters), squared_norms(centres)
        for rows in blocks(len(points), points.device):
            clusters[rows] = torch.addmm(norms, points[rows], centres.T, alpha=-2).min(dim=1)[1]
        if torch.equal(before, clusters):
            break
        # Unlike `index_add`, this sums in a fixed order on a GPU, so a seed fixes the result.
        sizes, order = clusters.bincount(minlength=len(centres)), clusters.argsort(stable=True)
        means = embedding_bag(order, points, sizes.cumsum(0) - sizes, mode="mean")
        centres = means.where(sizes[:, None] > 0, centres)
    return centres, clusters


def cluster_centres(points: Tensor, k: int, rng: np.random.Generator) -> Rows:
    """Run k-means, and take a different point nearest to each centre."""
    centres, norms, picks = k_means(points, k, rng)[0], squared_norms(points), list[int]()
    for some in torch.split(centres, 100):
        for distances in torch.addmm(norms, some, points.T, alpha=-2).cpu().numpy():
            distances[picks] = np.inf
            picks.append(int(distances.argmin()))
    return np.array(picks, dtype=np.int64)


def typical_points(points: Tensor, candidates: int, k: int, rng: np.random.Generator) -> Rows:
    """TypiClust (Hacohen et al., 2022): dense points of the large clusters with the fewest labels.

    The points after the first `candidates` are labelled. Tiny clusters serve only once the others
    are used up. There may be fewer than k picks, since only a part of a huge cluster is looked at.
    """
    count = min(len(points) - candidates + k, MOST_CLUSTERS)
    clusters = k_means(points, count, rng)[1].cpu().numpy()
    own = clusters[:candidates]
    sizes, free = (np.bincount(values, minlength=count) for values in (clusters, own))
    ranks = np.lexsort((-sizes, sizes - free)).argsort()
    # Each cluster has a turn for each of its candidates, and the turns go round the clusters.
    turns = [np.arange(min(size, MOST_MEMBERS)) for size in free]
    owners = np.repeat(np.arange(count), list(map(len, turns)))
    order = np.lexsort((ranks[owners], np.concatenate(turns), sizes[owners] <= LARGEST_DROPPED))
    served = owners[order[:k]]
    picks = np.empty_like(served)
    for cluster, quota in zip(*np.unique(served, return_counts=True), strict=True):
        members = rng.permutation(np.flatnonzero(own == cluster))[:MOST_MEMBERS]
        picks[served == cluster] = members[_densest(points[members], quota)]
    return picks


def _densest(points: Tensor, count: int) -> list[int]:
    """Repeatedly take the point with the least mean squared distance to its neighbours left."""
    points = points - points.mean(dim=0)
    matrix = squared_distances(points, points).fill_diagonal_(torch.inf)
    found = matrix.topk(min(NEIGHBOURS + count, len(points) - 1), largest=False)
    distances, neighbours = (values.cpu().numpy() for values in found)
    left, picks = np.ones(len(points), dtype=bool), list[int]()
    for remaining in range(len(points), len(points) - count, -1):
        standing = left[neighbours]
        nearest = standing & (standing.cumsum(axis=1) <= min(NEIGHBOURS, remaining // 2))
        picks.append(int(np.where(left, (distances * nearest).sum(axis=1), np.inf).argmin()))
        left[picks[-1]] = False
    return picks
