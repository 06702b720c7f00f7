"""Ways to turn scores into a batch of k distinct items."""

import numpy as np
from numpy.typing import NDArray

from evenhand.selection.evidence import Rows


def top_k(scores: NDArray[np.floating], k: int, rng: np.random.Generator) -> Rows:
    """Positions of the k highest scores, best first. Ties at the cut are drawn at random."""
    cut = np.partition(scores, -k)[-k]
    above = np.flatnonzero(scores > cut)
    tied = rng.choice(np.flatnonzero(scores == cut), k - len(above), replace=False)
    return np.concatenate([above[np.argsort(-scores[above], kind="stable")], tied])


def in_proportion(scores: NDArray[np.floating], k: int, rng: np.random.Generator) -> Rows:
    """Draw k positions without replacement, each in proportion to its score: Gumbel's top k."""
    logs = np.log(scores.clip(min=np.finfo(scores.dtype).tiny))
    return top_k(logs + rng.gumbel(size=len(scores)), k, rng)
