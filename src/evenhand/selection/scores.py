"""Scores of single items. Higher always means "ask sooner"."""

import torch
from torch import Tensor


def margin(probs: Tensor) -> Tensor:
    """Minus the gap between the two likeliest classes: (items, classes) to (items,)."""
    first, second = _top_two(probs)
    return second - first


def ratio(probs: Tensor) -> Tensor:
    """The second likeliest class's probability over the likeliest's."""
    first, second = _top_two(probs)
    return second / first


def least_confidence(probs: Tensor) -> Tensor:
    """One minus the probability of the likeliest class."""
    return 1 - probs.amax(dim=1)


def entropy(probs: Tensor) -> Tensor:
    """Shannon entropy in nats."""
    return -(probs * probs.clamp(min=torch.finfo(probs.dtype).tiny).log()).sum(dim=1)


def trajectory_disparity(trajectory: Tensor) -> Tensor:
    """Sum of unsquared L2 distances over all ordered pairs of checkpoints (DIAL, Eq. 4).

    An item that a shortcut explains settles at once; one that contradicts it keeps moving.
    Takes (checkpoints, items, classes) probabilities and returns (items,).
    """
    # Items go last, so that the sums run over whole vectors however few the classes.
    path = trajectory.transpose(1, 2).contiguous()
    total = path.new_zeros(path.shape[2])
    for lag in range(1, len(path)):
        total += (path[lag:] - path[:-lag]).square_().sum(dim=1).sqrt_().sum(dim=0)
    return 2 * total


def _top_two(probs: Tensor) -> tuple[Tensor, Tensor]:
    # Two maxima take a fraction of the time of `topk`.
    first, position = probs.max(dim=1, keepdim=True)
    return first[:, 0], probs.scatter(1, position, 0.0).amax(dim=1)
