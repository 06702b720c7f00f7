"""A training trajectory seen in the plane through weight space that holds most of its movement."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from evenhand.data.inputs import Inputs
from evenhand.training.tuned import TunedNetwork

MARGIN = 0.25


@dataclass(frozen=True)
class Plane:
    """Through the last weights, along the first two principal directions of the path to them."""

    network: TunedNetwork
    directions: Tensor
    path: np.ndarray
    explained: float

    @classmethod
    def of(cls, networks: Sequence[TunedNetwork]) -> "Plane":
        weights = torch.stack([_flat(network) for network in networks])
        offsets = weights - weights[-1]
        _, strengths, directions = torch.linalg.svd(offsets, full_matrices=False)
        explained = float(strengths[:2].square().sum() / strengths.square().sum())
        path = (offsets @ directions[:2].T).cpu().numpy()
        return cls(networks[-1], directions[:2], path, explained)

    def ticks(self, count: int) -> np.ndarray:
        """(2, count) places along each direction, reaching a little beyond the path."""
        low, high = self.path.min(axis=0), self.path.max(axis=0)
        return np.linspace(low - MARGIN * (high - low), high + MARGIN * (high - low), count).T

    def networks(self, count: int, labelled: Inputs) -> Iterator[TunedNetwork]:
        """The network at each point of the grid, row by row, with statistics of its own."""
        network, centre = _contiguous(self.network), _flat(self.network)
        across, up = self.ticks(count)
        for y, x in product(up, across):
            weights = centre + centre.new_tensor([x, y]) @ self.directions
            vector_to_parameters(weights, network.parameters())
            for module in network.modules():
                if isinstance(module, nn.BatchNorm2d):
                    module.momentum = 1.0
            with torch.no_grad():
                network.train()(labelled[:])
            yield network.eval()


def _contiguous(network: TunedNetwork) -> TunedNetwork:
    copy = deepcopy(network)
    for parameter in copy.parameters():
        parameter.data = parameter.data.contiguous()
    return copy


def _flat(network: TunedNetwork) -> Tensor:
    return parameters_to_vector(p.detach().contiguous() for p in network.parameters())
