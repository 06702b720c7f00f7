"""A sample of the pool with every labelled item in it, on which pool-wide models are fitted."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from evenhand.devices import seeded
from evenhand.selection.evidence import Rows, Source
from evenhand.training.learner import Fit, Lesson
from evenhand.training.networks import Scaler

# Under fine-tuning each item costs a pass through the encoder.
ITEMS, TUNED_ITEMS = 10_000, 4000
COMPONENTS, LEAST_VARIANCE = 128, 1e-3
LEAST_RANDOM_LABELS = 10


def rescaled(features: Tensor, fit: Fit) -> tuple[Scaler, Tensor]:
    scaler = Scaler.fit(features.cpu().numpy()).to(fit.network.encoder.mean.device)
    return scaler, scaler.features(features)


@dataclass(frozen=True, kw_only=True)
class Survey:
    """`rows` is sorted. `labelled` holds positions in it, for which there are `targets`.

    `fit` is the model of the labels alone. `random` marks the labels that were drawn at random.
    """

    fit: Fit
    source: Source
    scaler: Scaler
    rows: Rows
    features: Tensor
    labelled: Rows
    targets: Tensor
    random: NDArray[np.bool_]
    classes: int

    @classmethod
    def of(cls, fit: Fit, lesson: Lesson, at_random: NDArray[np.bool_], also: Rows) -> "Survey":
        """`at_random` is a mask over the pool, and `also` holds further rows to include."""
        usable, size = np.flatnonzero(lesson.usable), TUNED_ITEMS if fit.tuned else ITEMS
        sample = np.random.default_rng(0).choice(usable, min(size, len(usable)), replace=False)
        rows = np.unique(np.concatenate([sample, lesson.rows, also]))
        # A fine-tuned encoder has learnt its labels by heart, which would mislead a teacher.
        source = fit.pretrained or fit.features
        scaler, features = rescaled(source(rows), fit)
        return cls(
            fit=fit,
            source=source,
            scaler=scaler,
            rows=rows,
            features=features,
            labelled=rows.searchsorted(lesson.rows),
            targets=torch.from_numpy(lesson.targets).to(scaler.mean.device),
            random=at_random[lesson.rows],
            classes=lesson.classes,
        )

    @cached_property
    def fair(self) -> Rows:
        """The labels that speak for the pool: those drawn at random or, failing that, all."""
        counts = self.targets[np.flatnonzero(self.random)].bincount(minlength=self.classes)
        enough = int((counts >= LEAST_RANDOM_LABELS).sum()) > 1
        return np.flatnonzero(self.random | (not enough))

    @cached_property
    def whitening(self) -> Tensor:
        """Takes features to their leading principal components, each of variance one."""
        with seeded(0, self.features.device):
            _, strengths, directions = torch.svd_lowrank(
                self.features, min(COMPONENTS, *self.features.shape)
            )
        kept = strengths.square() > LEAST_VARIANCE * strengths[0].square()
        whitening: Tensor = directions[:, kept] * len(self.features) ** 0.5 / strengths[kept]
        return whitening

    @cached_property
    def components(self) -> Tensor:
        return self.features @ self.whitening
