"""BatchBALD (Kirsch et al., 2019): the batch whose labels together say most about the model.

Each way in which the picks so far might be labelled is an outcome. It has a chance, and leaves a
belief over the draws. An item's gain is what its label would add to that belief, on average.
"""

import numpy as np
from torch import Tensor

from evenhand.selection.evidence import Rows
from evenhand.selection.scores import entropy

# Outcomes are enumerated up to this number, and sampled from then on.
OUTCOMES = 1000
# Exact gains are found for as many items as fit in so many values, by a quick forecast of them.
EXACT_VALUES, LEAST_SHORTLIST = 1 << 20, 20
# With less doubt left than this, the batch tells all the draws apart, and every gain is nothing.
SETTLED = 1e-4


def informative_batch(samples: Tensor, k: int, rng: np.random.Generator) -> Rows:
    """Greedy picks from (draws, items, classes). Once they settle the draw, it starts afresh."""
    draws, items, classes = samples.shape
    own, roots = entropy(samples), samples.sqrt().flatten(1)
    prior = samples.new_full((1, draws), 1 / draws)
    joint, left = prior, np.ones(items, dtype=bool)
    picks = list[int]()
    for _ in range(k):
        chances = joint.sum(dim=1)
        beliefs, shortlist = joint / chances[:, None], np.flatnonzero(left)
        size = max(LEAST_SHORTLIST, EXACT_VALUES // (len(joint) * classes))
        if size < len(shortlist):
            # To second order, a gain is the variance of the roots of the probabilities.
            spread = joint.sum(dim=0).diag() - joint.T @ beliefs
            forecast = (spread @ roots).mul_(roots).sum(dim=0).view(items, classes).sum(dim=1)
            shortlist = shortlist[np.argpartition(forecast.cpu().numpy()[left], -size)[-size:]]
        mixed = (beliefs @ samples[:, shortlist].flatten(1)).clamp_(min=1e-30)
        doubt = -(chances @ mixed.log().mul_(mixed)).view(-1, classes).sum(dim=1)
        picks.append(int(shortlist[(doubt - joint.sum(dim=0) @ own[:, shortlist]).argmax()]))
        left[picks[-1]] = False
        joint = _thinned((joint[:, None] * samples[:, picks[-1]].T).flatten(0, 1), rng)
        joint = joint if len(joint) else prior
    return np.array(picks, dtype=np.int64)


def _thinned(joint: Tensor, rng: np.random.Generator) -> Tensor:
    """An unbiased sample of (outcomes, draws) chances, drawn by how much doubt each one leaves."""
    chances = joint.sum(dim=1)
    doubts = (chances - joint.amax(dim=1)).double().cpu().numpy().clip(min=0)
    if doubts.sum() < SETTLED:
        return joint[:0]
    if len(joint) <= OUTCOMES:
        return joint[chances > 1e-30]
    shares = OUTCOMES * doubts / doubts.sum()
    kept = np.diff(np.floor(shares.cumsum() + rng.random()), prepend=0) > 0
    return joint[kept] / joint.new_tensor(shares[kept].clip(max=1))[:, None]
