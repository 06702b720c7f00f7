"""The test that lets `auto` correct a shortcut that nobody has named.

That two classes follow a pair of clusters is no sign: on clean data the clusters are the classes,
or topics within them. Across a shortcut the odds of a label jump, and the exceptions within each
cluster are told by one and the same direction, which is that of the class itself.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from evenhand.training.heads import linear_head, penalty
from evenhand.training.slices import Mixture, along_the_classes
from evenhand.training.survey import Survey

LEAST_LABELS, FOLDS, STEPS = 100, 3, 50
LEAST_AGREEMENT, MOST_OVERLAP = 0.85, 0.035
# Each effect must be large as well as significant, or enough labels would make any data suspect.
LEAST_JUMP, JUMP_DEVIATIONS = 0.8, 2.5
LEAST_TRANSFER, TRANSFER_DEVIATIONS = 0.7, 3.5
DEEP_ODDS = 3
NEWTON_STEPS, RIDGE = 15, 0.01


def distinct_clusters(survey: Survey) -> Mixture | None:
    """Two clusters that hardly overlap, if the two classes follow such."""
    mixture = along_the_classes(survey)
    certainty, sides = mixture.logits(survey.features).softmax(dim=1).max(dim=1)
    agreement = (sides[survey.labelled] == survey.targets)[survey.fair].float().mean()
    distinct = agreement >= LEAST_AGREEMENT and 1 - certainty.mean() < MOST_OVERLAP
    return mixture if distinct and 0 < sides.sum() < len(sides) else None


def is_evident(survey: Survey, clusters: Mixture) -> bool:
    """Whether the clusters are plainly something other than the classes."""
    odds = clusters.logits(survey.features).diff(dim=1)[:, 0]
    terms = torch.column_stack([one_hot((odds > 0).long(), 2), odds / odds.std()])
    gram = terms.T @ terms + RIDGE * torch.eye(3, device=terms.device)
    slopes = torch.linalg.solve(gram, terms.T @ survey.features)
    own, targets = survey.labelled, survey.targets
    residuals = survey.features[own] - terms[own] @ slopes
    if not all(_transfers(residuals, sign * odds[own], targets) for sign in (1, -1)):
        return False
    jump, error = _jump(residuals, terms[own], odds[own], targets)
    return jump > max(LEAST_JUMP, JUMP_DEVIATIONS * error)


def _transfers(residuals: Tensor, odds: Tensor, targets: Tensor) -> bool:
    """Whether what tells the classes apart on one side does so deep within the other."""
    taught, tested = odds <= 0, odds > DEEP_ODDS
    counts = [targets[side].bincount(minlength=2) for side in (taught, tested)]
    if not all(count.all() for count in counts):
        return False
    weights = one_hot(targets[taught], 2) * counts[0].sum() / counts[0] / 2
    scores = linear_head(residuals[taught], weights, 1.0, STEPS).forward(residuals[tested])
    ranks = scores.diff(dim=1)[:, 0].argsort().argsort()
    others, ones = counts[1].tolist()
    area = (float(ranks[targets[tested] == 1].sum()) - ones * (ones - 1) / 2) / (ones * others)
    error = ((ones + others + 1) / (12 * ones * others)) ** 0.5
    return bool(area > max(LEAST_TRANSFER, 0.5 + TRANSFER_DEVIATIONS * error))


def _jump(residuals: Tensor, terms: Tensor, odds: Tensor, targets: Tensor) -> tuple[float, float]:
    """Half the leap in the label's log-odds between the clusters, all else equal, and its error."""
    inputs, rest = torch.cat([residuals, terms], dim=1), torch.zeros_like(odds)
    for fold in range(FOLDS):
        held = np.arange(len(odds)) % FOLDS == fold
        known = one_hot(targets[~held], 2).to(inputs)
        head = linear_head(inputs[~held], known, penalty(len(odds), 2), STEPS)
        rest[held] = residuals[held] @ head.weight.diff(dim=0)[0, : residuals.shape[1]]
    design = torch.column_stack([(odds / 2).tanh(), rest, terms[:, 2], torch.ones_like(rest)])
    weights, errors = logistic_regression(design.double().cpu(), targets.double().cpu())
    return float(weights[0]), float(errors[0])


def logistic_regression(design: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """The coefficients and their standard errors, by Newton's method."""
    weights, ridge = design.new_zeros(design.shape[1]), RIDGE * torch.eye(design.shape[1])
    for _ in range(NEWTON_STEPS):
        probs = (design @ weights).sigmoid()
        hessian = (design.T * (probs * (1 - probs))) @ design + ridge
        weights += torch.linalg.solve(hessian, design.T @ (targets - probs) - RIDGE * weights)
    return weights, torch.linalg.inv(hessian).diagonal().sqrt()
