"""What a strategy is. Each declares the evidence it needs, and never sees a model or a file."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from evenhand.errors import EvenhandError
from evenhand.progress import progress
from evenhand.selection.evidence import AXES, Evidence, Rows

# What training adds for a strategy. The dropouts and the noise draw `samples`, the modules give
# `predicted_loss` and `dynamics`, and with the last the `trajectory` runs across rounds.
Aid = Literal[
    "dropout",
    "shared-dropout",
    "feature-dropout",
    "weight-noise",
    "loss-module",
    "dynamics-module",
    "counterfactuals",
]


@dataclass(frozen=True)
class Request:
    """Pick `k` of the `candidates`. `taken` are the rows that are labelled or already picked.

    `classes` is how many there are, or 0 if that is not known.
    """

    evidence: Evidence
    candidates: Rows
    taken: Rows
    k: int
    rng: np.random.Generator
    classes: int = 0

    def after(self, rows: Rows) -> "Request":
        """What is left to do once these rows are picked."""
        candidates = self.candidates[~np.isin(self.candidates, rows, kind="table")]
        taken = np.append(self.taken, rows)
        return replace(self, candidates=candidates, taken=taken, k=self.k - len(rows))


@dataclass(frozen=True)
class Batch:
    """Pool rows, and for each how it was drawn: `random`, or a strategy's name."""

    rows: Rows
    drawn: list[str]


@dataclass(frozen=True)
class Strategy:
    """`stand_ins` serve, in order, when some of the evidence that it `needs` is not to be had.

    `objective`, `rate_shape` and `aid` say how it would have the model trained. `opening` picks
    while there is no model.
    """

    name: str
    needs: tuple[str, ...]
    pick: Callable[[Request], Rows]
    random_share: float = 0.0
    objective: str = "plain"
    rate_shape: str | None = None
    aid: Aid | None = None
    stand_ins: tuple["Strategy", ...] = ()
    opening: "Strategy | None" = None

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
        last = self.opening or RANDOM
        return replace(self, stand_ins=(*self.stand_ins, last)).given(["embeddings"])

    @progress("Choosing the batch")
    def draw(self, request: Request) -> Batch:
        if not self.random_share:
            return Batch(self.pick(request), [self.name] * request.k)
        # The random share comes first, so that it is uniform over all the candidates. Rounding
        # at random keeps the share right even for batches of one.
        count = max(int(request.k > 1), int(request.k * self.random_share + request.rng.random()))
        rows = at_random(replace(request, k=count))
        if count < request.k:
            rows = np.concatenate([rows, self.pick(request.after(rows))])
        # Shuffled, so that a batch left half done still holds its share.
        order = request.rng.permutation(request.k)
        return Batch(rows[order], [RANDOM.name if n < count else self.name for n in order])


def at_random(request: Request) -> Rows:
    return request.rng.choice(request.candidates, request.k, replace=False)


RANDOM = Strategy("random", (), at_random)
