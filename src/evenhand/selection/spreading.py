"""The strategies that spread a batch over the pool, from a request to a picker's arrays."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from evenhand.selection import scores
from evenhand.selection.clusters import cluster_centres, typical_points
from evenhand.selection.coverage import cover, cover_with_balls, herd, pure_radius
from evenhand.selection.evidence import Rows
from evenhand.selection.farthest import Points, gradient_seeds, k_centre
from evenhand.selection.geometry import blocks, framing, unit_length
from evenhand.selection.graph import graph_features
from evenhand.selection.joint import informative_batch
from evenhand.selection.pickers import top_k
from evenhand.selection.strategy import Request, at_random

# `auto` covers a shortlist, and places only so many of a batch.
SHORTLIST, MOST_SPREAD = 2000, 500
# Of a larger pool, methods that compare every pair see a part of this size, and k-means of that.
MOST_COMPARED, MOST_CLUSTERED = 10_000, 100_000
# A part is smaller still if it would hold more values than this.
MOST_VALUES = 1 << 26
# CounterAL clusters 200 items for a batch of up to 16, and 400 for one of 32.
LEAST_CLUSTERED, CLUSTERED_PER_PICK, MOST_VARIABLE = 200, 12.5, 5000
SHAKY_PER_PICK, DEFAULT_CLASSES = 25, 10


def badge(request: Request) -> Rows:
    rows, probs = request.candidates, request.evidence.sources["probs"]
    return rows[
        gradient_seeds(lambda some: probs(rows[some]), _points(request), request.k, request.rng)
    ]


def coreset(request: Request) -> Rows:
    covered = request.evidence.sources["embeddings"](request.taken)
    return request.candidates[k_centre(_points(request), covered, request.k, request.rng)]


def core_gcn(request: Request) -> Rows:
    """CoreSet on features that a graph network learnt in telling labelled items from the rest."""
    if not len(request.taken):
        return coreset(request)
    embeddings, rows = request.evidence.sources["embeddings"], _some(request, MOST_COMPARED)
    taken = request.rng.permutation(request.taken)[:MOST_COMPARED]
    points, covered = graph_features(embeddings(rows), embeddings(taken), request.rng)
    return rows[k_centre(Points.of(points), covered, request.k, request.rng)]


def noise_stability(request: Request) -> Rows:
    """k-centre, from the origin, on how noise in the weights moves predictions."""
    sources, rows = request.evidence.sources, _some(request, MOST_COMPARED, "samples")
    probs = sources["probs"](rows)
    moves = (sources["samples"](rows) - probs).div_(probs.norm(dim=1, keepdim=True))
    points = moves.transpose(0, 1).flatten(1)
    return rows[k_centre(Points.of(points), torch.zeros_like(points[:1]), request.k, request.rng)]


def counteral(request: Request) -> Rows:
    """Cluster the items whose predictions varied most, and take one of each cluster."""
    evidence, rows = request.evidence, request.candidates
    wanted = max(LEAST_CLUSTERED, int(CLUSTERED_PER_PICK * request.k))
    size = _limit(request, min(wanted, MOST_VARIABLE), "embeddings")
    best = top_k(evidence.scores("trajectory", scores.largest_variance, rows), size, request.rng)
    return central(replace(request, candidates=rows[best]))


def dropquery(request: Request) -> Rows:
    """DropQuery (Gupte et al., 2024): cluster the items whose class dropout often changes."""
    evidence, rows, k = request.evidence, request.candidates, request.k
    changes = evidence.scores(("probs", "samples"), scores.share_changed, rows)
    shaky = rows[changes > (0.5 if (changes > 0.5).sum() >= SHAKY_PER_PICK * k else 0)]
    if len(shaky) <= k:
        return _topped_up(request, shaky)
    return central(replace(request, candidates=shaky))


def central(request: Request) -> Rows:
    """The item nearest to each centre of k-means."""
    rows = _some(request, MOST_CLUSTERED)
    return rows[cluster_centres(_framed(request, rows), request.k, request.rng)]


def typiclust(request: Request) -> Rows:
    rows = _some(request, MOST_CLUSTERED)
    points = _framed(request, np.append(rows, request.rng.permutation(request.taken)[: len(rows)]))
    return _topped_up(request, rows[typical_points(points, len(rows), request.k, request.rng)])


def probcover(request: Request) -> Rows:
    def pick(part: Request, points: torch.Tensor, covered: torch.Tensor) -> Rows:
        every = torch.cat([points, covered[:MOST_COMPARED]])
        radius = pure_radius(every, part.classes or DEFAULT_CLASSES, part.rng)
        return cover_with_balls(points, covered, part.k, radius)

    return _on_the_sphere(request, pick)


def maxherding(request: Request) -> Rows:
    def pick(part: Request, points: torch.Tensor, covered: torch.Tensor) -> Rows:
        weights, share = torch.ones_like(points[:, 0]), len(points) / len(part.candidates)
        return herd(points, weights, covered, part.k, width=1, share=share)

    return _on_the_sphere(request, pick)


def batch_bald(request: Request) -> Rows:
    """An item's BALD score bounds what it can add to a batch, so the highest are the candidates."""
    evidence, rows = request.evidence, request.candidates
    alone = evidence.scores("samples", scores.mutual_information, rows)
    rows = rows[top_k(alone, _limit(request, MOST_COMPARED, "samples"), request.rng)]
    return rows[informative_batch(evidence.sources["samples"](rows), request.k, request.rng)]


def representative(request: Request) -> Rows:
    """Items that between them are most like the rest of the pool."""
    shortlist = at_random(replace(request, k=_shortlist_size(request)))
    return _spread(request, shortlist, np.ones(len(shortlist)))


def uncertain_and_spread(request: Request) -> Rows:
    """Items that between them are most like those that the model is unsure of."""
    doubt = 1 + request.evidence.scores("probs", scores.margin, request.candidates)
    best = top_k(doubt, _shortlist_size(request), request.rng)
    return _spread(request, request.candidates[best], doubt[best])


def _shortlist_size(request: Request) -> int:
    return min(len(request.candidates), max(SHORTLIST, request.k))


def _spread(request: Request, shortlist: Rows, weights: np.ndarray) -> Rows:
    embeddings = request.evidence.sources["embeddings"]
    points = embeddings(shortlist[:SHORTLIST])
    taken = embeddings(request.rng.permutation(request.taken)[:SHORTLIST])
    picks = cover(
        points, points.new_tensor(weights[:SHORTLIST]), taken, min(request.k, MOST_SPREAD)
    )
    return np.concatenate([shortlist[picks], np.delete(shortlist, picks)])[: request.k]


def _on_the_sphere(
    request: Request, pick: Callable[[Request, torch.Tensor, torch.Tensor], Rows]
) -> Rows:
    """Pick among embeddings of unit length. A large batch takes several parts of the pool."""
    embeddings, rest = request.evidence.sources["embeddings"], request
    while rest.k:
        part = replace(rest, k=min(rest.k, MOST_COMPARED // 4))
        rows, taken = _some(part, MOST_COMPARED), rest.rng.permutation(rest.taken)
        points, covered = (unit_length(embeddings(r)) for r in (rows, taken[:MOST_CLUSTERED]))
        rest = rest.after(rows[pick(part, points, covered)])
    return rest.taken[len(request.taken) :]


def _points(request: Request) -> Points:
    embeddings, rows = request.evidence.sources["embeddings"], request.candidates
    return Points(len(rows), lambda positions: embeddings(rows[positions]))


def _framed(request: Request, rows: Rows) -> torch.Tensor:
    """These rows' embeddings, copied once."""
    points = _points(replace(request, candidates=rows))
    framed = framing(sample := points.sample())
    held, every = sample.new_empty(len(rows), sample.shape[1]), np.arange(len(rows))
    for block in blocks(len(rows), held.device):
        held[block] = framed(points.read(every[block]))
    return held


def _limit(request: Request, most: int, kind: str) -> int:
    fitting = MOST_VALUES // request.evidence.width(kind)
    return min(len(request.candidates), max(min(most, fitting), 2 * request.k))


def _some(request: Request, most: int, kind: str = "embeddings") -> Rows:
    """In random order, so that the seed breaks ties."""
    return at_random(replace(request, k=_limit(request, most, kind)))


def _topped_up(request: Request, rows: Rows) -> Rows:
    return np.append(rows, at_random(request.after(rows)))
