"""The one training loop. It names no strategy: what a strategy needs arrives as an add-on."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from evenhand.devices import threads_for
from evenhand.progress import progress


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """A fixed number of Adam steps on the summed loss plus `penalty` / 2 times |weights|^2."""

    steps: int
    batch_size: int
    learning_rate: float
    penalty: float

    def rate(self, step: int) -> float:
        """Constant, then falling over the last third so that mini-batch noise dies out."""
        return self.learning_rate * min(1.0, 3 * (1 - step / self.steps))


class AddOn(Protocol):
    def after_step(self, network: nn.Module, step: int, steps: int) -> None:
        """Called after each update; `step` runs from 1 to `steps`."""


class Checkpoints:
    """Keeps `count` copies of the network at even intervals: not the start, but the end."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.networks: list[Any] = []

    def after_step(self, network: nn.Module, step: int, steps: int) -> None:
        if step * self.count // steps > len(self.networks):
            self.networks.append(deepcopy(network).eval().requires_grad_(False))


@torch.enable_grad()
def train(
    network: nn.Module,
    inputs: Tensor,
    targets: Tensor,
    weights: Tensor,
    *,
    schedule: Schedule,
    rng: np.random.Generator,
    add_ons: Sequence[AddOn] = (),
) -> None:
    """Fit `network` in place by weighted cross-entropy, and leave it in evaluation mode."""
    parameters: list[Tensor] = [p for p in network.parameters() if p.requires_grad]
    # The functional form of Adam: the class imports PyTorch's compiler, which takes a second.
    means, squares = ([torch.zeros_like(p) for p in parameters] for _ in range(2))
    counts = [torch.zeros((), device=p.device) for p in parameters]
    decay = schedule.penalty / len(targets)
    network.train()
    step_size = min(len(targets), schedule.batch_size) * sum(p.numel() for p in parameters)
    with progress("Training", schedule.steps) as advance, threads_for(step_size):
        for step in range(schedule.steps):
            batch = _batch(len(targets), schedule.batch_size, rng)
            logits = network(inputs[batch])
            losses = nn.functional.cross_entropy(logits, targets[batch], reduction="none")
            gradients = list(torch.autograd.grad((losses * weights[batch]).mean(), parameters))
            with torch.no_grad():
                for parameter, gradient in zip(parameters, gradients, strict=True):
                    if parameter.ndim > 1:  # Biases go unpenalised.
                        gradient.add_(parameter, alpha=decay)
                adam(
                    parameters, gradients, means, squares, [], counts,
                    lr=schedule.rate(step), beta1=0.9, beta2=0.999, eps=1e-8,
                    weight_decay=0.0, amsgrad=False, maximize=False, fused=True,
                )  # fmt: skip
            for add_on in add_ons:
                add_on.after_step(network, step + 1, schedule.steps)
            advance(1)
    network.eval()


def _batch(count: int, size: int, rng: np.random.Generator) -> slice | Tensor:
    if count <= size:
        return slice(None)
    return torch.from_numpy(rng.choice(count, size, replace=False))
