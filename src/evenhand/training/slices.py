"""Shortcuts, and how each divides the pool into slices."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from evenhand.selection.evidence import Rows
from evenhand.training.heads import linear_head
from evenhand.training.survey import Survey

EM_STEPS, RIDGE = 10, 0.02
# The tags' model also reads these, at so many times the features' scale: the slices that the
# labels suggest, what the classifier says, and, while it trains, the tagged item's own label.
SLICE_SCALE, CLASSIFIER_SCALE, LABEL_SCALE = 0.7, 0.2, 0.5
TAG_PENALTY, TAG_EM_STEPS = 0.1, 3
EXAMPLES = 200
# Two ways to divide the pool are the same shortcut from this association up.
ALIKE = 0.6


@dataclass(frozen=True)
class Known:
    """A shortcut whose side is known for every row of the pool: a column, or a word."""

    sides: Rows


@dataclass(frozen=True)
class Shown:
    """A shortcut known by the sides of some rows: a sample of a finding, or a person's tags."""

    rows: Rows
    sides: Rows
    tagged: bool = False


Shortcut = Known | Shown


@dataclass(frozen=True)
class Mixture:
    """Gaussians that share a covariance, as the linear function that gives their log-odds."""

    weight: Tensor
    bias: Tensor

    def logits(self, features: Tensor) -> Tensor:
        return torch.addmm(self.bias, features, self.weight)

    def sides(self, features: Tensor) -> Tensor:
        return self.logits(features).argmax(dim=1)


def refined(
    survey: Survey, sides: Tensor, steps: int = EM_STEPS, *, tags: Shown | None = None
) -> Mixture:
    """Run EM from a first guess at each item's side. It drifts to the nearest real clusters."""
    white = survey.components
    count = int(max(sides.max(), tags.sides.max() if tags else 0)) + 1
    shares = one_hot(sides, count).to(white)
    identity = torch.eye(white.shape[1], device=white.device)
    for _ in range(steps):
        if tags:
            shares[survey.rows.searchsorted(tags.rows)] = one_hot(
                torch.tensor(tags.sides), count
            ).to(white)
        sizes = shares.sum(dim=0) + 1e-3
        means, priors = shares.T @ white / sizes[:, None], sizes / len(white)
        # The whole covariance is the identity, so that within clusters follows from the means.
        weight = torch.linalg.solve((1 + RIDGE) * identity - (means.T * priors) @ means, means.T)
        bias = priors.log() - (means * weight.T).sum(dim=1) / 2
        shares = torch.addmm(bias, white, weight).softmax(dim=1)
    return Mixture(survey.whitening @ weight, bias)


def from_examples(survey: Survey, positions: Rows, sides: Tensor) -> Mixture:
    """Start from the nearest of the sides' means."""
    members = one_hot(sides).to(survey.features)
    sizes = members.sum(dim=0)
    means = members.T @ survey.features[positions] / sizes.clamp(min=1)[:, None]
    nearness = survey.features @ means.T - means.square().sum(dim=1) / 2
    return refined(survey, nearness.where(sizes > 0, -torch.inf).argmax(dim=1))


def along_the_classes(survey: Survey) -> Mixture:
    """The clusters that the classes most nearly follow: a strong shortcut, if there is one."""
    return from_examples(survey, survey.labelled[survey.fair], survey.targets[survey.fair])


def tag_logits(survey: Survey, tags: Shown) -> Tensor:
    """What a few tags say of each surveyed item's side.

    The tags' labels are given to the model and then withheld, so that it does not merely learn
    the class, which the tag mostly follows.
    """
    positions, said = survey.rows.searchsorted(tags.rows), survey.fit.of_rows(survey.rows)
    hints = (
        SLICE_SCALE * standardised(along_the_classes(survey).logits(survey.features)),
        CLASSIFIER_SCALE * standardised(said.clamp(min=1e-6).log()),
    )
    inputs = torch.cat([survey.features, *hints], dim=1)
    labels = torch.zeros_like(said)
    labels[survey.labelled] = LABEL_SCALE * (
        one_hot(survey.targets, survey.classes) - 1 / survey.classes
    )
    head = linear_head(
        torch.cat([inputs[positions], labels[positions]], dim=1),
        one_hot(torch.tensor(tags.sides)).to(inputs),
        TAG_PENALTY,
    )
    return head.forward(pad(inputs, (0, survey.classes)))


def mixture_of(survey: Survey, shortcut: Shown) -> Mixture:
    if shortcut.tagged:
        sides = tag_logits(survey, shortcut).argmax(dim=1)
        return refined(survey, sides, TAG_EM_STEPS, tags=shortcut)
    sides = torch.tensor(shortcut.sides).to(survey.targets)
    return from_examples(survey, survey.rows.searchsorted(shortcut.rows), sides)


def sides_of(survey: Survey, shortcut: Shortcut) -> Tensor:
    if isinstance(shortcut, Known):
        return torch.tensor(shortcut.sides[survey.rows]).to(survey.targets)
    return mixture_of(survey, shortcut).sides(survey.features)


def examples_of(survey: Survey, sides: Tensor) -> Shown:
    """Enough of each side to find it again, after the pool has grown or the encoder has changed."""
    order, numbers = np.random.default_rng(0).permutation(len(sides)), sides.cpu().numpy()
    kept = np.sort(
        np.concatenate([order[numbers[order] == n][:EXAMPLES] for n in np.unique(numbers)])
    )
    return Shown(survey.rows[kept], numbers[kept])


def with_hindsight(survey: Survey, mixture: Mixture) -> Tensor:
    """Each surveyed item's side, where a labelled one's is judged with its label too.

    Without that, labelled items on the wrong side would teach the shortcut as if it were the class.
    """
    logits = mixture.logits(survey.features)
    own = logits[survey.labelled]
    counts = (
        contingency(
            survey.targets[survey.fair],
            own.argmax(dim=1)[survey.fair],
            (survey.classes, own.shape[1]),
        )
        + 0.5
    )
    logits[survey.labelled] = own + (counts / counts.sum(dim=0)).log()[survey.targets]
    return logits.argmax(dim=1)


def shown_rows(shortcuts: Sequence[Shortcut | None]) -> Rows:
    return np.concatenate(
        [np.empty(0, np.int64), *(s.rows for s in shortcuts if isinstance(s, Shown))]
    )


def standardised(logits: Tensor) -> Tensor:
    """Centred, with a mean squared norm of one. A side that is all but impossible counts as -30."""
    logits = logits.log_softmax(dim=1).clamp(min=-30)
    logits = logits - logits.mean(dim=1, keepdim=True)
    logits = logits - logits.mean(dim=0)
    return logits / logits.square().sum(dim=1).mean().sqrt().clamp(min=1e-6)


def contingency(first: Tensor, second: Tensor, shape: tuple[int, int] | None = None) -> Tensor:
    shape = shape or (int(first.max()) + 1, int(second.max()) + 1)
    return (first * shape[1] + second).bincount(minlength=shape[0] * shape[1]).view(shape).float()


def association(first: Tensor, second: Tensor) -> float:
    """Cramér's V, less what chance would give: 0 if independent, 1 if one decides the other."""
    counts = contingency(first, second)
    counts = counts[counts.sum(dim=1) > 0][:, counts.sum(dim=0) > 0]
    expected = counts.sum(dim=1, keepdim=True) * counts.sum(dim=0) / len(first)
    rows, columns = (size - 1 for size in counts.shape)
    excess = float(((counts - expected).square() / expected).sum()) - rows * columns
    return float((max(0, excess) / len(first) / max(1, min(rows, columns))) ** 0.5)
