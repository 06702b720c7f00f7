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
    return _log(probs).mul_(probs) @ probs.new_full(probs.shape[-1:], -1)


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


def trajectory_kl(trajectory: Tensor) -> Tensor:
    """Eq. 4 with the KL divergence, in linear time: M times the sum of (p - mean p) . log p."""
    deviations = trajectory - trajectory.mean(dim=0)
    return len(trajectory) * (deviations * _log(trajectory)).sum(dim=(0, 2))


def trajectory_jensen_shannon(trajectory: Tensor) -> Tensor:
    """Eq. 4 with the true Jensen-Shannon divergence, where DIAL's code has symmetrised KL."""
    own = entropy(trajectory)
    total = torch.zeros_like(own[0])
    for lag in range(1, len(trajectory)):
        mixed = entropy((trajectory[lag:] + trajectory[:-lag]) / 2)
        total += (2 * mixed - own[lag:] - own[:-lag]).sum(dim=0)
    return total


def ensemble_entropy(members: Tensor) -> Tensor:
    """The entropy of the members' mean prediction: (members, items, classes) to (items,)."""
    return entropy(members.mean(dim=0))


def mutual_information(members: Tensor) -> Tensor:
    """BALD: the part of the ensemble's entropy that comes from its members disagreeing."""
    mean = members.mean(dim=0)
    return (_log(members).mul_(members).mean(dim=0) - _log(mean).mul_(mean)).sum(dim=1)


def share_changed(probs: Tensor, members: Tensor) -> Tensor:
    """The share of the members whose likeliest class is not that of `probs`."""
    usual = probs.max(dim=1, keepdim=True)[1].expand(len(members), -1, -1)
    return (members.gather(2, usual)[..., 0] < members.amax(dim=2)).to(probs).mean(dim=0)


def mean_deviation(members: Tensor) -> Tensor:
    """Mean-STD: the mean over classes of the members' standard deviation."""
    return _variances(members).sqrt_().mean(dim=1)


def largest_variance(members: Tensor) -> Tensor:
    """CounterAL's variability: the variance of the class whose probability varied most."""
    return _variances(members).amax(dim=1)


def _variances(members: Tensor) -> Tensor:
    return (members - members.mean(dim=0)).square_().mean(dim=0)


def _log(probs: Tensor) -> Tensor:
    return probs.clamp(min=torch.finfo(probs.dtype).tiny).log_()


def _top_two(probs: Tensor) -> tuple[Tensor, Tensor]:
    # With items last and no positions to track, this takes a fraction of the time of `topk`.
    by_class = probs.T[None].contiguous()[0]
    first = by_class.amax(dim=0)
    below = (first - by_class).sign_()
    tied = (len(by_class) - 1 - below.sum(dim=0)).clamp_(max=1)
    return first, torch.maximum(below.mul_(by_class).amax(dim=0), tied.mul_(first))
