"""Several predictions from one network: under dropout, or with noise in its weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from evenhand.devices import full_precision, rows_of, seeded
from evenhand.selection.evidence import Rows
from evenhand.training.learner import Classifier, Fit, Learner, Lesson
from evenhand.training.trainer import AddOn

DROPOUT, DROPOUT_DRAWS = 0.2, 20
# A prime number of masks, so that no pattern in the order of the rows lines up with them.
MASKED_SHARE, MASKED_DRAWS, MASKS = 0.75, 3, 1021
NOISE, NOISE_DRAWS = 1e-3, 30


class Dropout(AddOn):
    """On the features that enter the head."""

    def features(self, features: Tensor, step: int) -> Tensor:
        return torch.nn.functional.dropout(features, DROPOUT)


def with_dropout_samples(fit: Fit, seed: int) -> Fit:
    """A draw has one mask for all items, so it is a head of its own and the encoder runs once."""
    heads = [deepcopy(fit.network.head) for _ in range(DROPOUT_DRAWS)]
    with seeded(seed, torch.device("cpu")), torch.no_grad():
        for head in heads:
            mask = torch.nn.functional.dropout(torch.ones(head.first_weight.shape[1]), DROPOUT)
            head.first_weight.mul_(mask.to(head.first_weight))

    def samples(rows: slice | Rows) -> Tensor:
        return fit.network.encoder.probs(heads, fit.features(rows))

    return replace(fit, sources={**fit.sources, "samples": samples})


def feature_masks(width: int, seed: int, *, shared: bool) -> Tensor:
    """(draws, masks, width): one mask a draw for all items, or DropQuery's many and harsh ones."""
    share, shape = (
        (DROPOUT, (DROPOUT_DRAWS, 1)) if shared else (MASKED_SHARE, (MASKED_DRAWS, MASKS))
    )
    kept = np.random.default_rng(seed).random((*shape, width), dtype=np.float32) >= share
    return torch.from_numpy(kept) / (1 - share)


def masked(features: Tensor, rows: Rows, masks: Tensor) -> Iterator[Tensor]:
    """The features of these rows of the pool in each draw. A row always meets the same masks."""
    return (rows_of(draw, rows % len(draw)).mul_(features) for draw in masks)


def with_masked_samples(fit: Fit, lesson: Lesson) -> Fit:
    scaler, head, every = fit.network.encoder, fit.network.head, np.arange(len(lesson.usable))
    masks = feature_masks(len(scaler.mean), lesson.seed, shared=False).to(scaler.mean)

    @torch.no_grad()
    def samples(rows: slice | Rows) -> Tensor:
        draws = masked(scaler.features(fit.features(rows)), every[rows], masks)
        return torch.stack([head(features) for features in draws]).softmax(dim=2)

    return replace(fit, sources={**fit.sources, "samples": samples})


def with_noise_samples(fit: Fit, learner: Learner, network: Classifier, lesson: Lesson) -> Fit:
    """Noise Stability (Li et al., 2024)."""

    @full_precision()
    def samples(rows: slice | Rows) -> Tensor:
        draws = []
        with seeded(lesson.seed, torch.device("cpu")):
            for _ in range(NOISE_DRAWS):
                with weight_noise(network):
                    draws.append(learner.evidence(network, lesson).sources["probs"](rows))
        return torch.stack(draws)

    probs = full_precision()(fit.sources["probs"])
    return replace(fit, sources={**fit.sources, "probs": probs, "samples": samples})


@contextmanager
def weight_noise(network: torch.nn.Module) -> Iterator[None]:
    """For a while, move each trained weight matrix in a random direction by a share of its norm."""
    weights = [p for p in network.parameters() if p.requires_grad and p.ndim > 1]
    clean = [weight.data for weight in weights]
    try:
        for weight, values in zip(weights, clean, strict=True):
            noise = torch.randn(values.shape).to(values)
            weight.data = values.add(noise.mul_(NOISE * values.norm() / noise.norm()))
        yield
    finally:
        for weight, values in zip(weights, clean, strict=True):
            weight.data = values
