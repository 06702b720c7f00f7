"""The strategies, by name."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from evenhand.errors import check_choice
from evenhand.selection import scores, spreading
from evenhand.selection.evidence import Rows
from evenhand.selection.pickers import in_proportion, top_k
from evenhand.selection.screening import screened_disparity
from evenhand.selection.strategy import RANDOM, Aid, Request, Strategy

AUTO_RANDOM_SHARE = 0.25


def _highest(
    name: str,
    kind: str,
    score: Callable[[Tensor], Tensor],
    aid: Aid | None = None,
    picker: Callable[..., Rows] = top_k,
) -> Strategy:
    def pick(request: Request) -> Rows:
        values = request.evidence.scores(kind, score, request.candidates)
        return request.candidates[picker(values, request.k, request.rng)]

    return Strategy(name, (kind,), pick, aid=aid)


def _restless(request: Request) -> Rows:
    """DIAL. Where a pass over the pool is costly, items that have settled drop out on the way."""
    evidence, rows = request.evidence, request.candidates
    if evidence.checkpoints:
        rows, values = screened_disparity(evidence.checkpoints, rows, request.k)
    else:
        values = evidence.scores("trajectory", scores.trajectory_disparity, rows)
    return rows[top_k(values, request.k, request.rng)]


MARGIN = _highest("margin", "probs", scores.margin)
DIAL = Strategy("dial", ("trajectory",), _restless)
AUTO = Strategy(
    "auto",
    ("probs", "embeddings"),
    spreading.uncertain_and_spread,
    random_share=AUTO_RANDOM_SHARE,
    objective="pool-calibrated",
    stand_ins=(
        Strategy("representative", ("embeddings",), spreading.representative, AUTO_RANDOM_SHARE),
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
        Strategy("badge", ("probs", "embeddings"), spreading.badge),
        Strategy("coreset", ("embeddings",), spreading.coreset),
        _highest("bald", "samples", scores.mutual_information, "dropout"),
        _highest("power-bald", "samples", scores.mutual_information, "dropout", in_proportion),
        Strategy("batch-bald", ("samples",), spreading.batch_bald, aid="shared-dropout"),
        _highest("mean-std", "samples", scores.mean_deviation, "dropout"),
        _highest("learning-loss", "predicted_loss", torch.positive, "loss-module"),
        replace(
            _highest("tidal", "dynamics", scores.entropy, "dynamics-module"),
            # The module predicts the mean of the trajectory, so the real one serves as well.
            stand_ins=(_highest("tidal", "trajectory", scores.ensemble_entropy),),
        ),
        Strategy("core-gcn", ("embeddings",), spreading.core_gcn),
        Strategy(
            "noise-stability", ("probs", "samples"), spreading.noise_stability, aid="weight-noise"
        ),
        Strategy(
            "counteral", ("trajectory", "embeddings"), spreading.counteral, aid="counterfactuals"
        ),
        Strategy("typiclust", ("embeddings",), spreading.typiclust),
        Strategy("probcover", ("embeddings",), spreading.probcover),
        Strategy("maxherding", ("embeddings",), spreading.maxherding),
        Strategy(
            "dropquery",
            ("probs", "samples", "embeddings"),
            spreading.dropquery,
            aid="feature-dropout",
            opening=Strategy("k-means", ("embeddings",), spreading.central),
        ),
    )
}


def find_strategy(name: str) -> Strategy:
    check_choice("strategy", name, STRATEGIES)
    return STRATEGIES[name]
