"""Pool-calibrated training: a head that gives every class within every slice an equal say.

Weights from the counts of labels go wrong once selection is active. So a teacher, which knows each
item's slice, labels the pool softly, and the head learns from the pool with weights found there.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from evenhand.selection.evidence import Rows
from evenhand.training.heads import linear_head, penalty
from evenhand.training.learner import Fit
from evenhand.training.networks import Head, Network
from evenhand.training.slices import Known, Mixture, Shortcut, mixture_of, with_hindsight
from evenhand.training.survey import Survey, rescaled

# The rarest slices, and those past so many, are taken as one.
MOST_SLICES, LEAST_SLICE = 50, 20
# A slice has its full say from this size, and all are fully evened out once so many labels are not
# of their slice's commonest class. With none, nothing tells the class from the slice.
FULL_SLICE, FULL_EXCEPTIONS = 200, 4
STUDENT_PENALTY = 2.0
# Added to each cell for every other class: the more classes, the less a small cell's mass means.
LEAST_MASS = 2.0


class Slicer:
    """Numbers the combinations of the shortcuts' sides, for the survey and for any other rows."""

    def __init__(self, survey: Survey, shortcuts: Sequence[Shortcut | Mixture]) -> None:
        self._parts: list[Known | Mixture] = []
        columns = []
        for shortcut in shortcuts:
            if isinstance(shortcut, Known):
                self._parts.append(shortcut)
                columns.append(shortcut.sides[survey.rows])
                continue
            mixture = shortcut if isinstance(shortcut, Mixture) else mixture_of(survey, shortcut)
            self._parts.append(mixture)
            columns.append(with_hindsight(survey, mixture).cpu().numpy())
            if not isinstance(shortcut, Mixture) and shortcut.tagged:
                columns[-1][survey.rows.searchsorted(shortcut.rows)] = shortcut.sides
        kinds, sizes = np.unique(np.column_stack(columns), axis=0, return_counts=True)
        largest = np.argsort(-sizes, kind="stable")[:MOST_SLICES]
        least = min(LEAST_SLICE, len(survey.rows) // 10)
        self._kinds = kinds[largest[sizes[largest] >= least]]
        self.count = len(self._kinds) + 1
        self.surveyed = self._numbered(columns).to(survey.targets)

    def of(self, rows: slice | Rows, features: Tensor) -> Tensor:
        columns = [
            part.sides[rows] if isinstance(part, Known) else part.sides(features).cpu().numpy()
            for part in self._parts
        ]
        return self._numbered(columns).to(features.device)

    def _numbered(self, columns: list[np.ndarray]) -> Tensor:
        matches = (np.column_stack(columns)[:, None] == self._kinds).all(axis=2)
        return torch.from_numpy(np.column_stack([matches, np.ones(len(matches), bool)]).argmax(1))


class Teacher:
    """p(class | features, slice). Choosing items by their features does not bias it."""

    def __init__(self, survey: Survey, shortcuts: Sequence[Shortcut | Mixture]) -> None:
        self._survey, self.slicer = survey, Slicer(survey, shortcuts)
        self._head, self._offsets = _fitted(survey, self.slicer.surveyed, self.slicer.count)

    def probs(self, features: Tensor, slices: Tensor) -> Tensor:
        return (self._head.forward(features) + self._offsets[slices]).softmax(dim=1)

    def of_rows(self, rows: slice | Rows) -> Tensor:
        features = self._survey.scaler.features(self._survey.source(rows))
        return self.probs(features, self.slicer.of(rows, features))


def calibrated(survey: Survey, teacher: Teacher) -> Fit:
    """The fit with a new head, which needs no slice to predict."""
    labels = teacher.probs(survey.features, slices := teacher.slicer.surveyed)
    labels[survey.labelled] = known = one_hot(survey.targets, survey.classes).to(labels)
    if survey.fit.tuned and len(labels) > 2 * len(known):
        labels[survey.labelled] = 0  # The encoder knows them by heart, so they would teach nothing.
    members = one_hot(slices, teacher.slicer.count).to(labels)
    weights = evened(labels, members, members[survey.labelled].T @ known)
    fit, scaler, features = survey.fit, survey.scaler, survey.features
    if fit.pretrained:
        scaler, features = rescaled(fit.features(survey.rows), fit)
    return replace(fit, network=Network(scaler, linear_head(features, weights, STUDENT_PENALTY)))


def _fitted(survey: Survey, slices: Tensor, count: int) -> tuple[Head, Tensor]:
    """The teacher, as a head on the features and (slices, classes) offsets.

    It reads the features less their slice's mean, so that what a slice says of the class is
    learnt by a few weights of its own.
    """
    members = one_hot(slices, count).to(survey.features)
    means = members.T @ survey.features / members.sum(dim=0).clamp(min=1)[:, None]
    shares, own = members.mean(dim=0), survey.labelled
    inputs = torch.cat([survey.features[own] - means[slices[own]], members[own] - shares], dim=1)
    targets = one_hot(survey.targets, survey.classes).to(inputs)
    whole = linear_head(
        inputs, targets, penalty(len(own), int(survey.targets.bincount().count_nonzero()))
    )
    on_features, on_slices = whole.weight[:, :-count], whole.weight[:, -count:]
    head = Head(means.shape[1], survey.classes).to(inputs.device).requires_grad_(False)
    head.load_state_dict({"weight": on_features, "bias": whole.bias - on_slices @ shares})
    return head, on_slices.T - means @ on_features.T


def evened(labels: Tensor, members: Tensor, counts: Tensor) -> Tensor:
    """Weigh (items, classes) soft labels, given (items, slices) and each cell's real labels."""
    masses = members.T @ labels
    exceptions = counts.sum() - counts.amax(dim=1).sum()
    scales = (masses + LEAST_MASS * (labels.shape[1] - 1)) ** -(exceptions / FULL_EXCEPTIONS).clamp(
        max=1
    )
    say = (masses.sum(dim=1, keepdim=True) / FULL_SLICE).clamp(max=1)
    scales *= say / (scales * masses).sum(dim=1, keepdim=True).clamp(min=1e-9)
    # A class that has no label yet has no say.
    scales *= (counts.sum(dim=0) > 0) / (scales * masses).sum(dim=0).clamp(min=1e-9)
    weights = labels * (members @ scales)
    return weights * len(weights) / weights.sum()
