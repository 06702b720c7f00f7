"""A network whose encoder is trained too, and its quick copies for inference."""

from copy import deepcopy
from typing import Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from evenhand.data.encoders.backbone import Backbone
from evenhand.data.inputs import Inputs, Padded
from evenhand.devices import mixed_precision
from evenhand.progress import progress
from evenhand.training.networks import AnyHead, Network
from evenhand.training.winograd import with_winograd

Module = TypeVar("Module", bound=nn.Module)
# Transforming the kernels costs about what it saves on so many images.
WINOGRAD_ITEMS = 64


class TunedNetwork(nn.Module):
    """With `fixed_statistics`, batch normalisation keeps those that it was pretrained with."""

    def __init__(self, backbone: Backbone, top: Network, *, fixed_statistics: bool) -> None:
        super().__init__()
        self.backbone, self.top, self._fixed_statistics = backbone, top, fixed_statistics

    def forward(self, sides: list[Padded]) -> Tensor:
        logits: Tensor = self.top(_features(self.backbone, sides))
        return logits

    @property
    def head(self) -> AnyHead:
        return self.top.head

    def stages(self, sides: list[Padded], *, inner: bool) -> list[Tensor]:
        """What enters the head, after the backbone's inner features if those are wanted."""
        with mixed_precision(sides[0].values.device):
            *earlier, last = self.backbone.stages(sides) if inner else [self.backbone(sides)]
        return [*(stage.float() for stage in earlier), self.top.encoder(last.float())]

    @torch.no_grad()
    def stages_of(self, inputs: Inputs) -> list[Tensor]:
        batches = list(inputs.by_length(self.backbone.positions))
        parts = [self.stages(inputs[rows], inner=True) for rows in batches]
        order = np.argsort(np.concatenate(batches))
        return [torch.cat(stage)[order] for stage in zip(*parts, strict=True)]

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d) and (
                self._fixed_statistics or not module.weight.requires_grad
            ):
                module.eval()
        return self

    def for_inference(self) -> "TunedNetwork":
        """A copy with each batch normalisation folded into the convolution before it."""
        network = trainable_copy(self).eval()
        for module in list(network.modules()):
            parts = dict(module.named_children())
            convolution, normalisation = parts.get("convolution"), parts.get("normalization")
            if type(convolution) is nn.Conv2d and isinstance(normalisation, nn.BatchNorm2d):
                module.convolution = fuse_conv_bn_eval(convolution, normalisation)
                module.normalization = nn.Identity()
                if isinstance(parts.get("activation"), nn.ReLU):
                    module.activation = nn.ReLU(inplace=True)
        return network

    @torch.no_grad()
    def probs_of(self, features: Tensor) -> Tensor:
        logits: Tensor = self.top(features)
        return logits.softmax(dim=1)

    def probs(self, inputs: Inputs) -> Tensor:
        return self.probs_of(features_of(self.backbone, inputs))

    def trained_weights(self) -> dict[str, Tensor]:
        """The part of `state_dict` that training can change."""
        parts = {"top": self.top.trained_weights(), "backbone": self.changed_weights()}
        return {f"{p}.{name}": values for p, part in parts.items() for name, values in part.items()}

    def changed_weights(self) -> dict[str, Tensor]:
        """The backbone's trained parameters, and the statistics that go with them."""
        trained = {
            name.rpartition(".")[0]
            for name, parameter in self.backbone.named_parameters()
            if parameter.requires_grad
        }
        return {
            name: values.clone(memory_format=torch.contiguous_format)
            for name, values in self.backbone.state_dict().items()
            if name.rpartition(".")[0] in trained
        }


def trainable_copy(network: Module) -> Module:
    """A copy that shares the frozen parameters."""
    return deepcopy(network, {id(p): p for p in network.parameters() if not p.requires_grad})


@torch.no_grad()
def features_of(backbone: Backbone, inputs: Inputs) -> Tensor:
    """(items, dimensions), computed a batch at a time."""
    features = torch.empty(len(inputs), backbone.dimensions, device=inputs.device)
    if inputs.device.type == "cpu" and len(inputs) >= WINOGRAD_ITEMS:
        backbone = with_winograd(backbone)
    with progress("Running the network", len(inputs)) as advance:
        for rows in inputs.by_length(backbone.positions):
            features[rows] = _features(backbone, inputs[rows])
            advance(len(rows))
    return features


def _features(backbone: Backbone, sides: list[Padded]) -> Tensor:
    with mixed_precision(sides[0].values.device):
        features: Tensor = backbone(sides)
    return features.float()
