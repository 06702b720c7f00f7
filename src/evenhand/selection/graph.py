"""Core-GCN (Caramalau, Bhattarai and Kim, 2021): features that tell labelled items from others."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, normalize, pad

from evenhand.optimisers import optimiser

HIDDEN, DROPOUT, UNLABELLED_WEIGHT = 128, 0.3, 1.2
STEPS, RATE, DECAY = 200, 1e-3, 5e-4


def propagation(points: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """The nodes' features X, and the product with A = S / (its column sums) + I, S = XX' - I.

    S has the rank of X, so no (n, n) matrix is built. The paper's features are never negative.
    Where ours are, a column could sum to nothing, so the likeness is (1 + cosine) / 2.
    """
    nodes = normalize(points)
    if nodes.amin() < 0:
        nodes = normalize(pad(nodes, (0, 1), value=1.0))
    own = nodes.square().sum(dim=1, keepdim=True)
    sums = (nodes @ nodes.sum(dim=0)[:, None] - own).clamp(min=1e-6)

    def spread(values: Tensor) -> Tensor:
        shares = values / sums
        return nodes @ (nodes.T @ shares) - own * shares + values

    return nodes, spread


@torch.enable_grad()
def graph_features(
    unlabelled: Tensor, labelled: Tensor, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """The hidden layer, for both sets, of two graph convolutions trained to tell them apart."""
    nodes, spread = propagation(torch.cat([unlabelled, labelled]))
    inputs, count = spread(nodes), len(unlabelled)
    shapes = [(inputs.shape[1], HIDDEN), (HIDDEN,), (HIDDEN, 1), (1,)]
    parameters = [
        inputs.new_tensor(rng.uniform(-1, 1, shape) / shape[-1] ** 0.5).requires_grad_()
        for shape in shapes
    ]
    first, first_bias, second, second_bias = parameters
    update = optimiser("adam", parameters, decay=DECAY)
    # Drawing a mask takes as long as a step, so each step reads one long mask from a new place.
    masks = inputs.new_tensor((rng.random((2 * len(nodes), HIDDEN)) >= DROPOUT) / (1 - DROPOUT))
    for start in rng.integers(len(nodes), size=STEPS):
        hidden = torch.addmm(first_bias, inputs, first).relu_()
        logits = spread((hidden * masks[start : start + len(nodes)]) @ second) + second_bias
        loss = -logsigmoid(logits[count:]).mean()
        loss -= UNLABELLED_WEIGHT * logsigmoid(-logits[:count]).mean()
        update(torch.autograd.grad(loss, parameters), RATE)
    hidden = torch.addmm(first_bias, inputs, first).relu_().detach()
    return hidden[:count], hidden[count:]
