"""Adam and SGD in their functional forms: the classes take a second to import."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

# Takes a gradient for each parameter, and the learning rate.
Update = Callable[[Sequence[Tensor], float], None]


def optimiser(
    name: str, parameters: list[Tensor], *, decay: float, momentum: float = 0.9
) -> Update:
    """The penalty is `decay` / 2 times |weights|^2. It spares biases and normalisation's scales."""
    move = (_adam if name == "adam" else _sgd)(parameters, momentum)

    @torch.no_grad()
    def update(gradients: Sequence[Tensor], rate: float) -> None:
        decayed = []
        for parameter, gradient in zip(parameters, gradients, strict=True):
            # Fused updates pair values by their place in memory, and autograd may lay them anew.
            if gradient.stride() != parameter.stride():
                gradient = torch.empty_like(parameter).copy_(gradient)
            penalised = decay and parameter.ndim > 1
            decayed.append(gradient.add(parameter, alpha=decay) if penalised else gradient)
        move(decayed, rate)

    return update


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
