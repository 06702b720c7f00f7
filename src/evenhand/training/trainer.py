"""The one training loop. It names no strategy: what a strategy needs arrives as an add-on."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from evenhand.errors import EvenhandError
from evenhand.optimisers import optimiser
from evenhand.progress import progress
from evenhand.selection.evidence import Rows

MODULE_RATE = 3e-3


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


class Pass(NamedTuple):
    """One step's batch on its way through the network. `done` is the share of training behind."""

    positions: slice | Rows
    stages: list[Tensor]
    logits: Tensor
    losses: Tensor
    done: float


class AddOn:
    """Takes part in training at whichever of these points it overrides.

    `module` is a network of its own, trained alongside by Adam at `MODULE_RATE`.
    """

    module: nn.Module | None = None

    def batch(self, positions: slice | Rows) -> slice | Rows:
        return positions

    def features(self, features: Tensor, step: int) -> Tensor:
        """What the head is to see of the batch's features."""
        return features

    def loss(self, seen: Pass) -> Tensor | float:
        return 0.0

    def after_step(self, network: Any, step: int, steps: int) -> None:
        """Called after each update; `step` runs from 1 to `steps`."""


def checkpoint_due(step: int, steps: int, count: int) -> bool:
    """True after `count` of the steps, at even intervals: not at the start, but at the end."""
    return step * count // steps > (step - 1) * count // steps


class Checkpoints(AddOn):
    """Keeps what `copy` makes of the network at each of `count` checkpoints."""

    def __init__(self, count: int, copy: Callable[[Any], Any]) -> None:
        self._count, self._copy = count, copy
        self.networks: list[Any] = []

    def after_step(self, network: Any, step: int, steps: int) -> None:
        if checkpoint_due(step, steps, self._count):
            self.networks.append(self._copy(network))


def train(
    network: Any,
    stages: Callable[[slice | Rows], list[Tensor]],
    targets: Tensor,
    weights: Tensor,
    *,
    schedule: Schedule,
    rng: np.random.Generator,
    add_ons: Sequence[AddOn] = (),
) -> None:
    """Fit `network` in place by weighted cross-entropy, and leave it in evaluation mode.

    `stages` gives a batch's features at one or more depths. The last are for `network.head`.
    """

    def loss(positions: slice | Rows, step: int) -> Tensor:
        for add_on in add_ons:
            positions = add_on.batch(positions)
        features = (found := stages(positions))[-1]
        for add_on in add_ons:
            features = add_on.features(features, step)
        logits, penalty = network.head.in_training(features)
        losses = nn.functional.cross_entropy(logits, targets[positions], reduction="none")
        seen = Pass(positions, found, logits, losses, step / schedule.steps)
        terms = (penalty, *(add_on.loss(seen) for add_on in add_ons))
        return sum(filter(torch.is_tensor, terms), (losses * weights[positions]).mean())

    own = [p for p in network.parameters() if p.requires_grad]
    extra: list[Tensor] = [p for a in add_ons if a.module for p in a.module.parameters()]
    network.train()
    for step in descend(own, loss, len(targets), schedule=schedule, rng=rng, extra=extra):
        for add_on in add_ons:
            add_on.after_step(network, step, schedule.steps)
    network.eval()


@torch.enable_grad()
def descend(
    parameters: list[Tensor],
    loss: Callable[[slice | Rows, int], Tensor],
    count: int,
    *,
    schedule: Schedule,
    rng: np.random.Generator,
    extra: Sequence[Tensor] = (),
) -> Iterator[int]:
    """Lower the loss on random batches of `count` items, yielding the number of each step made."""
    decay, every = schedule.weight_decay, [*parameters, *extra]
    update = optimiser(schedule.optimiser, parameters, decay=decay, momentum=schedule.momentum)
    update_extra = optimiser("adam", list(extra), decay=0)
    with progress("Training", schedule.steps) as advance:
        for step in range(schedule.steps):
            value = loss(_batch(count, schedule.batch_size, rng), step)
            gradients = torch.autograd.grad(value, every, materialize_grads=True)
            rate = schedule.rate(step)
            update(gradients[: len(parameters)], rate)
            if extra:
                share = rate / schedule.learning_rate
                update_extra(gradients[len(parameters) :], MODULE_RATE * share)
            yield step + 1
            advance(1)
    if not (value.isfinite() and all(p.sum().isfinite() for p in every)):
        raise EvenhandError("Training diverged. Give a lower --learning-rate.")


def _batch(count: int, size: int, rng: np.random.Generator) -> slice | Rows:
    return slice(None) if count <= size else rng.choice(count, size, replace=False)
