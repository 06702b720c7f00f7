"""Image networks that are trained from random weights."""

from collections import OrderedDict
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

from torch import Tensor, nn

from evenhand.data.encoders.base import SMALL_CNN


class SmallCNN(nn.Module):
    """Three strided convolutions and a hidden layer: a training step takes milliseconds."""

    WIDTHS, GRID, DIMENSIONS = (3, 16, 32, 64), 4, 64

    def __init__(self) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(_block(*widths) for widths in pairwise(self.WIDTHS))
        self.hidden = nn.Linear(self.WIDTHS[-1] * self.GRID**2, self.DIMENSIONS)

    def forward(self, pixel_values: Tensor) -> SimpleNamespace:
        maps = pixel_values
        for block in self.blocks:
            maps = block(maps)
        if maps.shape[-1] != self.GRID:
            maps = nn.functional.adaptive_avg_pool2d(maps, self.GRID)
        features = self.hidden(maps.permute(0, 2, 3, 1).flatten(1)).relu()
        return SimpleNamespace(last_hidden_state=features[:, None])


def _block(inputs: int, outputs: int) -> nn.Module:
    """Named as in transformers' ResNets, so that the same code folds the normalisation away."""
    return nn.Sequential(
        OrderedDict(
            convolution=nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, bias=False),
            normalization=nn.BatchNorm2d(outputs),
            activation=nn.ReLU(inplace=True),
        )
    )


def untrained_network(name: str) -> Any:
    if name == SMALL_CNN:
        return SmallCNN()
    from transformers import ResNetConfig, ResNetModel

    basic: Any = {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
    return ResNetModel(ResNetConfig(**basic) if name.endswith("18") else ResNetConfig())
