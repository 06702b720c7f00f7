"""Several predictions from one network: under dropout, or with noise in its weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace

import torch
from torch import Tensor

from evenhand.devices import full_precision, seeded
from evenhand.selection.evidence import Rows
from evenhand.training.learner import Classifier, Fit, Learner, Lesson
from evenhand.training.trainer import AddOn

DROPOUT, DROPOUT_DRAWS = 0.2, 20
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
