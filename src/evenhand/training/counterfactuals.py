"""CounterAL (Deng et al., 2023): training on items beside their edits, and recording each round."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from evenhand.selection.evidence import CHUNK_ROWS, Rows
from evenhand.training.learner import Fit, Lesson
from evenhand.training.trainer import AddOn, Pass
from evenhand.training.tuned import trainable_copy
from evenhand.training.weights import Parts

WARM_UP_ACCURACIES = (0.7, 0.9)
MOST_RECORDS = 16


class InvariantMasking(AddOn):
    """Hides the features that an edit left alone, since they cannot be why the label changed.

    `originals` gives each labelled item the position of the one that it is an edit of, or its own.
    """

    def __init__(self, originals: Rows, threshold: float) -> None:
        self._originals, self._threshold = originals, threshold
        self._positions, self._seen = originals[:0], 0

    def batch(self, positions: slice | Rows) -> slice | Rows:
        """About as many items, in whole families."""
        every = np.arange(len(self._originals))
        drawn = self._originals[positions]
        if len(drawn) < len(every):
            families = np.count_nonzero(self._originals == every)
            drawn = drawn[: -(-len(drawn) * families // len(every))]
        self._positions = every[np.isin(self._originals, drawn)]
        self._seen += len(self._positions)
        return self._positions

    def features(self, features: Tensor, step: int) -> Tensor:
        if self._seen <= len(self._originals):  # The first epoch is plain.
            return features
        within = np.searchsorted(self._positions, self._originals[self._positions])
        return masked(features, torch.from_numpy(within).to(features.device), self._threshold)


def masked(features: Tensor, originals: Tensor, threshold: float) -> Tensor:
    """Zero a feature throughout a family if any edit moved it by less than the threshold.

    Encoders differ in scale, so the threshold is in units of the features' spread over the batch.
    """
    values = features.detach()
    spread = (values - values.mean(dim=0)).square().mean().sqrt()
    is_edit = originals != torch.arange(len(originals), device=originals.device)
    unmoved = ((values - values[originals]).abs() < threshold * spread) & is_edit[:, None]
    counts = torch.zeros_like(values).index_add_(0, originals, unmoved.to(values))
    return features * (counts[originals] == 0)


class WarmUp(AddOn):
    """Keeps the network as it first reaches 70% and then 90% on its batch.

    If it is slower than that, a third and two thirds of the steps stand in.
    """

    def __init__(self, targets: Rows) -> None:
        self._targets, self._accuracy = targets, 0.0
        self.networks: list[Any] = []

    def loss(self, seen: Pass) -> float:
        if len(self.networks) < len(WARM_UP_ACCURACIES):
            right = seen.logits.argmax(dim=1).cpu().numpy() == self._targets[seen.positions]
            self._accuracy = right.mean()
        return 0.0

    def after_step(self, network: Any, step: int, steps: int) -> None:
        count = len(self.networks)
        if count < len(WARM_UP_ACCURACIES) and (
            self._accuracy >= WARM_UP_ACCURACIES[count] or 3 * step >= (count + 1) * steps
        ):
            self.networks.append(trainable_copy(network).eval())


def recorded(fits: Sequence[Fit], lesson: Lesson, last: Parts) -> Parts:
    """The latest of the pool's predictions in earlier rounds, and then those of these fits."""
    rows = np.flatnonzero(lesson.usable)
    records = torch.zeros(len(fits), len(lesson.usable), lesson.classes)
    for record, fit in zip(records, fits, strict=True):
        for chunk in np.array_split(rows, len(rows) // CHUNK_ROWS + 1):
            record[chunk] = fit.sources["probs"](chunk).cpu()
    if "records" in last:
        records = torch.cat([last["records"]["probs"], records])
    return {"records": {"probs": records[-MOST_RECORDS:].clone()}}
