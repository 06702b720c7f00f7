"""Ways to turn scores or positions into a batch of k distinct items."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from evenhand.devices import threads_for
from evenhand.selection.evidence import Rows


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
    centre = points.mean(dim=0)
    reach = (points - centre).abs().max().clamp(min=torch.finfo(points.dtype).tiny)
    points, covered = (points - centre) / reach, (covered - centre) / reach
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
