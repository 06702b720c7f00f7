"""The strategies, by name."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from evenhand.errors import check_choice
from evenhand.selection import scores
from evenhand.selection.evidence import Rows
from evenhand.selection.graph import graph_features
from evenhand.selection.pickers import cluster_centres, cover, gradient_seeds, k_centre, top_k
from evenhand.selection.screening import screened_disparity
from evenhand.selection.strategy import RANDOM, Aid, Request, Strategy, at_random

AUTO_RANDOM_SHARE = 0.25
# Covering is quadratic, so it looks at a shortlist and places only so many of a batch.
SHORTLIST, MOST_SPREAD = 2000, 500
# Core-GCN and Noise Stability work on a random part of a larger pool, as their authors' code does.
MOST_CANDIDATES = 10_000
# CounterAL clusters 200 items for a batch of up to 16, and 400 for one of 32.
LEAST_CLUSTERED, CLUSTERED_PER_PICK = 200, 12.5


def _highest(
    name: str, kind: str, score: Callable[[Tensor], Tensor], aid: Aid | None = None
) -> Strategy:
    def pick(request: Request) -> Rows:
        values = request.evidence.scores(kind, score, request.candidates)
        return request.candidates[top_k(values, request.k, request.rng)]

    return Strategy(name, (kind,), pick, aid=aid)


def _restless(request: Request) -> Rows:
    """DIAL. Where a pass over the pool is costly, items that have settled drop out on the way."""
    evidence, rows = request.evidence, request.candidates
    if evidence.checkpoints:
        rows, values = screened_disparity(evidence.checkpoints, rows, request.k)
    else:
        values = evidence.scores("trajectory", scores.trajectory_disparity, rows)
    return rows[top_k(values, request.k, request.rng)]


def _badge(request: Request) -> Rows:
    sources, rows = request.evidence.sources, request.candidates
    probs, features = sources["probs"](rows), sources["embeddings"](rows)
    return rows[gradient_seeds(probs, features, request.k, request.rng)]


def _coreset(request: Request) -> Rows:
    embeddings, rows = request.evidence.sources["embeddings"], request.candidates
    return rows[k_centre(embeddings(rows), embeddings(request.taken), request.k, request.rng)]


def _core_gcn(request: Request) -> Rows:
    """CoreSet on features that a graph network learnt in telling labelled items from the rest."""
    if not len(request.taken):
        return _coreset(request)
    embeddings, rows = request.evidence.sources["embeddings"], _some_candidates(request)
    taken = request.rng.permutation(request.taken)[:MOST_CANDIDATES]
    points, covered = graph_features(embeddings(rows), embeddings(taken), request.rng)
    return rows[k_centre(points, covered, request.k, request.rng)]


def _unstable(request: Request) -> Rows:
    """Noise Stability: k-centre, from the origin, on how noise in the weights moves predictions."""
    sources, rows = request.evidence.sources, _some_candidates(request)
    probs = sources["probs"](rows)
    moves = (sources["samples"](rows) - probs) / probs.norm(dim=1, keepdim=True)
    points = moves.transpose(0, 1).flatten(1)
    return rows[k_centre(points, torch.zeros_like(points[:1]), request.k, request.rng)]


def _variable_and_spread(request: Request) -> Rows:
    """CounterAL: cluster the items whose predictions varied most, and take one of each cluster."""
    evidence, rows = request.evidence, request.candidates
    size = min(len(rows), max(LEAST_CLUSTERED, int(CLUSTERED_PER_PICK * request.k)))
    rows = rows[
        top_k(evidence.scores("trajectory", scores.largest_variance, rows), size, request.rng)
    ]
    return rows[cluster_centres(evidence.sources["embeddings"](rows), request.k, request.rng)]


def _some_candidates(request: Request) -> Rows:
    """In random order, so that the seed breaks ties."""
    size = min(len(request.candidates), max(MOST_CANDIDATES, 2 * request.k))
    return at_random(replace(request, k=size))


def _representative(request: Request) -> Rows:
    """Items that between them are most like the rest of the pool."""
    shortlist = at_random(replace(request, k=_shortlist_size(request)))
    return _spread(request, shortlist, np.ones(len(shortlist)))


def _uncertain_and_spread(request: Request) -> Rows:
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


MARGIN = _highest("margin", "probs", scores.margin)
DIAL = Strategy("dial", ("trajectory",), _restless)
AUTO = Strategy(
    "auto",
    ("probs", "embeddings"),
    _uncertain_and_spread,
    random_share=AUTO_RANDOM_SHARE,
    objective="pool-calibrated",
    stand_ins=(
        Strategy("representative", ("embeddings",), _representative, AUTO_RANDOM_SHARE),
        replace(MARGIN, random_share=AUTO_RANDOM_SHARE),
    ),
)
STRATEGIES = {
    strategy.name: strategy
    for strategy in (
        AUTO,
        RANDOM,
        MARGIN,
        _highest("entropy", "probs", scores.entropy),
        _highest("least-confidence", "probs", scores.least_confidence),
        _highest("ratio", "probs", scores.ratio),
        DIAL,
        _highest("dial-kl", "trajectory", scores.trajectory_kl),
        _highest("dial-js", "trajectory", scores.trajectory_jensen_shannon),
        _highest("dial-entropy", "trajectory", scores.ensemble_entropy),
        _highest("dial-bald", "trajectory", scores.mutual_information),
        replace(DIAL, name="snapshot", rate_shape="cosine"),
        Strategy("badge", ("probs", "embeddings"), _badge),
        Strategy("coreset", ("embeddings",), _coreset),
        _highest("bald", "samples", scores.mutual_information, "dropout"),
        _highest("mean-std", "samples", scores.mean_deviation, "dropout"),
        _highest("learning-loss", "predicted_loss", torch.positive, "loss-module"),
        replace(
            _highest("tidal", "dynamics", scores.entropy, "dynamics-module"),
            # The module predicts the mean of the trajectory, so the real one serves as well.
            stand_ins=(_highest("tidal", "trajectory", scores.ensemble_entropy),),
        ),
        Strategy("core-gcn", ("embeddings",), _core_gcn),
        Strategy("noise-stability", ("probs", "samples"), _unstable, aid="weight-noise"),
        Strategy(
            "counteral", ("trajectory", "embeddings"), _variable_and_spread, aid="counterfactuals"
        ),
    )
}


def find_strategy(name: str) -> Strategy:
    check_choice("strategy", name, STRATEGIES)
    return STRATEGIES[name]
