"""3 by 3 convolutions with a quarter of the multiplications (Lavin and Gray, 2016).

A CPU's own routine takes the direct way, padding and all. On the small, deep feature maps that
make up most of a ResNet's work, a few matrix products give the same result much sooner.
"""

from copy import deepcopy
from typing import TypeGuard, TypeVar

import numpy as np
from torch import Tensor, nn

# Where the polynomials are evaluated, for tiles of 2 and 4 outputs. Infinity is the last point.
POINTS = {2: [0, 1, -1], 4: [0, 1, -1, 2, -2]}
# The transforms grow with the map, and what they save grows with the channels.
LEAST_CHANNELS, CHANNELS_PER_PIXEL = 128, 16


Module = TypeVar("Module", bound=nn.Module)


def with_winograd(network: Module) -> Module:
    """The network for inference at one image size. It shares the original's weights."""
    swaps = {id(m): WinogradConvolution(m) for m in network.modules() if _suits(m)}
    return deepcopy(network, {id(p): p for p in network.parameters()} | swaps) if swaps else network


def _suits(module: nn.Module) -> TypeGuard[nn.Conv2d]:
    return (
        type(module) is nn.Conv2d
        and module.in_channels >= LEAST_CHANNELS
        and (module.kernel_size, module.groups, module.padding_mode) == ((3, 3), 1, "zeros")
        and module.stride == module.padding == module.dilation == (1, 1)
    )


class WinogradConvolution(nn.Module):
    def __init__(self, direct: nn.Conv2d) -> None:
        super().__init__()
        self.direct = direct
        self._plan: tuple[Tensor, Tensor, Tensor] | None = None

    def forward(self, maps: Tensor) -> Tensor:
        items, channels, size, width = maps.shape
        if size != width or channels < CHANNELS_PER_PIXEL * size:
            return self.direct.forward(maps)
        into, kernels, back = self._plan = self._plan or self._planned(size)
        spread = len(into)
        # Positions go first, so that each transform is a product with long rows.
        values = into @ maps.permute(2, 3, 0, 1).reshape(size, -1)
        values = into @ values.view(spread, size, -1)
        values = values.view(len(kernels), -1, channels) @ kernels
        values = back @ values.view(spread, spread, -1)
        values = (back @ values.view(spread, -1)).view(size, size, items, -1)
        if self.direct.bias is not None:
            values += self.direct.bias
        return values.permute(2, 3, 0, 1)

    def _planned(self, size: int) -> tuple[Tensor, Tensor, Tensor]:
        """The transforms of a whole row or column, by (point, tile), and the kernels by point."""
        tile = 2 if size <= 2 else 4
        tiles, points = -(-size // tile), tile + 2
        of_input, of_kernel, of_output = _transforms(tile)
        into = np.zeros((points, tiles, tiles * tile + 2))
        back = np.zeros((tiles * tile, points, tiles))
        for number in range(tiles):
            into[:, number, number * tile :][:, :points] = of_input
            back[number * tile :, :, number][:tile] = of_output
        weight = self.direct.weight
        both_ways = weight.new_tensor(np.kron(of_kernel, of_kernel))
        kernels = both_ways @ weight.permute(2, 3, 1, 0).reshape(9, -1)
        kernels = kernels.view(points, 1, points, *weight.shape[1::-1]).expand(
            -1, tiles, -1, -1, -1
        )
        return (
            weight.new_tensor(into[:, :, 1 : size + 1].reshape(-1, size)),
            kernels.flatten(0, 2),
            weight.new_tensor(back[:size].reshape(size, -1)),
        )


def _transforms(tile: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """B', G and A' such that A' (G kernel * B' input) correlates the input with the kernel."""

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(POINTS[tile], terms, increasing=True), np.eye(terms)[-1]])

    return np.linalg.inv(evaluation(tile + 2)).T, evaluation(3), evaluation(tile).T
