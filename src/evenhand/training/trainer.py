"""The one training loop. It names no strategy: what a strategy needs arrives as an add-on."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from evenhand.errors import EvenhandError
from evenhand.progress import progress
from evenhand.selection.evidence import Rows


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """A fixed number of steps on the mean loss plus `weight_decay` / 2 times |weights|^2."""

    steps: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    optimiser: str = "adam"
    momentum: float = 0.9
    rate_shape: str = "settling"
    checkpoints: int = 1

    def rate(self, step: int) -> float:
        done = step / self.steps
        shares = {
            "constant": 1.0,
            # Falls over the last third, so that mini-batch noise dies out.
            "settling": min(1.0, 3 * (1 - done)),
            # Snapshot-AL: down to zero by one checkpoint, and back up by the next.
            "cosine": (1 + math.cos(math.pi * done * self.checkpoints)) / 2,
        }
        return self.learning_rate * shares[self.rate_shape]


class AddOn(Protocol):
    def after_step(self, network: Any, step: int, steps: int) -> None:
        """Called after each update; `step` runs from 1 to `steps`."""


def checkpoint_due(step: int, steps: int, count: int) -> bool:
    """True after `count` of the steps, at even intervals: not at the start, but at the end."""
    return step * count // steps > (step - 1) * count // steps


class Checkpoints:
    """Keeps what `copy` makes of the network at each of `count` checkpoints."""

    def __init__(self, count: int, copy: Callable[[Any], Any]) -> None:
        self._count, self._copy = count, copy
        self.networks: list[Any] = []

    def after_step(self, network: Any, step: int, steps: int) -> None:
        if checkpoint_due(step, steps, self._count):
            self.networks.append(self._copy(network))


@torch.enable_grad()
def train(
    network: nn.Module,
    inputs: Callable[[slice | Rows], Any],
    targets: Tensor,
    weights: Tensor,
    *,
    schedule: Schedule,
    rng: np.random.Generator,
    add_ons: Sequence[AddOn] = (),
) -> None:
    """Fit `network` in place by weighted cross-entropy, and leave it in evaluation mode."""
    parameters: list[Tensor] = [p for p in network.parameters() if p.requires_grad]
    update = (_adam if schedule.optimiser == "adam" else _sgd)(parameters, schedule.momentum)
    network.train()
    with progress("Training", schedule.steps) as advance:
        for step in range(schedule.steps):
            batch = _batch(len(targets), schedule.batch_size, rng)
            losses = nn.functional.cross_entropy(
                network(inputs(batch)), targets[batch], reduction="none"
            )
            loss = (losses * weights[batch]).mean()
            gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
            with torch.no_grad():
                update(_decayed(parameters, gradients, schedule.weight_decay), schedule.rate(step))
            for add_on in add_ons:
                add_on.after_step(network, step + 1, schedule.steps)
            advance(1)
    network.eval()
    if not (loss.isfinite() and all(p.sum().isfinite() for p in parameters)):
        raise EvenhandError("Training diverged. Give a lower --learning-rate.")


def _batch(count: int, size: int, rng: np.random.Generator) -> slice | Rows:
    return slice(None) if count <= size else rng.choice(count, size, replace=False)


def _decayed(parameters: list[Tensor], gradients: Sequence[Tensor], decay: float) -> list[Tensor]:
    """The gradients with the penalty's, which spares biases and the scales of normalisation."""
    result = []
    for parameter, gradient in zip(parameters, gradients, strict=True):
        # Fused updates pair values by their place in memory, and autograd may lay them out anew.
        if gradient.stride() != parameter.stride():
            gradient = torch.empty_like(parameter).copy_(gradient)
        penalised = decay and parameter.ndim > 1
        result.append(gradient.add(parameter, alpha=decay) if penalised else gradient)
    return result


# The optimisers' functional forms: their classes import PyTorch's compiler, which takes a second.
def _adam(parameters: list[Tensor], momentum: float) -> Callable[[list[Tensor], float], None]:
    means, squares = ([torch.zeros_like(p) for p in parameters] for _ in range(2))
    counts = [torch.zeros((), device=p.device) for p in parameters]
    return lambda gradients, rate: adam(
        parameters, gradients, means, squares, [], counts, lr=rate, beta1=momentum, beta2=0.999,
        eps=1e-8, weight_decay=0.0, amsgrad=False, maximize=False, fused=True,
    )  # fmt: skip


def _sgd(parameters: list[Tensor], momentum: float) -> Callable[[list[Tensor], float], None]:
    velocities: list[Tensor | None] = [None] * len(parameters)
    return lambda gradients, rate: sgd(
        parameters, gradients, velocities, lr=rate, momentum=momentum, dampening=0.0,
        weight_decay=0.0, nesterov=False, maximize=False, fused=True,
    )  # fmt: skip
