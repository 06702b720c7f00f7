"""The strategies. Each declares the evidence it needs, and never sees a model or a file."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from evenhand.errors import EvenhandError, check_choice
from evenhand.selection import scores
from evenhand.selection.evidence import AXES, Evidence, Rows
from evenhand.selection.pickers import cover, gradient_seeds, k_centre, top_k
from evenhand.selection.screening import screened_disparity

AUTO_RANDOM_SHARE = 0.25
# Covering is quadratic, so it looks at a shortlist and places only so many of a batch.
SHORTLIST, MOST_SPREAD = 2000, 500


@dataclass(frozen=True)
class Request:
    """Pick `k` of the `candidates`. `taken` are the rows that are labelled or already picked."""

    evidence: Evidence
    candidates: Rows
    taken: Rows
    k: int
    rng: np.random.Generator


@dataclass(frozen=True)
class Batch:
    """Pool rows, and for each how it was drawn: `random`, or a strategy's name."""

    rows: Rows
    drawn: list[str]


@dataclass(frozen=True)
class Strategy:
    """`stand_ins` serve, in order, when some of the evidence that it `needs` is not to be had.

    `objective` and `rate_shape` say how it would have the model trained.
    """

    name: str
    needs: tuple[str, ...]
    pick: Callable[[Request], Rows]
    random_share: float = 0.0
    objective: str = "plain"
    rate_shape: str | None = None
    stand_ins: tuple["Strategy", ...] = ()

    def given(self, kinds: Collection[str]) -> "Strategy":
        """This strategy or a stand-in that can work from these kinds of evidence."""
        for strategy in (self, *self.stand_ins):
            if set(strategy.needs) <= set(kinds):
                return strategy
        missing = [f"{kind} ({', '.join(AXES[kind])})" for kind in self.needs if kind not in kinds]
        raise EvenhandError(
            f"The strategy {self.name!r} needs {' and '.join(missing)}. "
            "Pass it, or choose another strategy."
        )

    @property
    def cold_start(self) -> "Strategy":
        """What to do while there is no model."""
        return replace(self, stand_ins=(*self.stand_ins, RANDOM)).given(["embeddings"])

    def draw(self, request: Request) -> Batch:
        if not self.random_share:
            return Batch(self.pick(request), [self.name] * request.k)
        # The random share comes first, so that it is uniform over all the candidates. Rounding
        # at random keeps the share right even for batches of one.
        count = max(int(request.k > 1), int(request.k * self.random_share + request.rng.random()))
        rows = _at_random(replace(request, k=count))
        if count < request.k:
            rest = replace(
                request,
                candidates=request.candidates[~np.isin(request.candidates, rows)],
                taken=np.concatenate([request.taken, rows]),
                k=request.k - count,
            )
            rows = np.concatenate([rows, self.pick(rest)])
        # Shuffled, so that a batch left half done still holds its share.
        order = request.rng.permutation(request.k)
        return Batch(rows[order], [RANDOM.name if n < count else self.name for n in order])


def _at_random(request: Request) -> Rows:
    return request.rng.choice(request.candidates, request.k, replace=False)


def _highest(name: str, kind: str, score: Callable[[Tensor], Tensor]) -> Strategy:
    def pick(request: Request) -> Rows:
        values = request.evidence.scores(kind, score, request.candidates)
        return request.candidates[top_k(values, request.k, request.rng)]

    return Strategy(name, (kind,), pick)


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


def _representative(request: Request) -> Rows:
    """Items that between them are most like the rest of the pool."""
    shortlist = _at_random(replace(request, k=_shortlist_size(request)))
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


RANDOM = Strategy("random", (), _at_random)
MARGIN = _highest("margin", "probs", scores.margin)
DIAL = Strategy("dial", ("trajectory",), _restless)
AUTO = Strategy(
    "auto",
    ("probs", "embeddings"),
    _uncertain_and_spread,
    random_share=AUTO_RANDOM_SHARE,
    objective="class-balanced",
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
    )
}


def find_strategy(name: str) -> Strategy:
    check_choice("strategy", name, STRATEGIES)
    return STRATEGIES[name]
