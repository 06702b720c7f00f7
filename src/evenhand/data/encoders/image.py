"""Images through a vision model."""

import inspect
from typing import Any

import numpy as np
import torch
from torch import Tensor

from evenhand.data.content import Content
from evenhand.data.encoders.backbone import Backbone, NetworkEncoder
from evenhand.data.encoders.base import SCRATCH_SIZES, Spec
from evenhand.data.encoders.pixels import load_pixels
from evenhand.data.encoders.pretrained import folder_of, load_network, loading, read_config
from evenhand.data.encoders.scratch import untrained_network
from evenhand.data.inputs import Inputs, Padded
from evenhand.devices import seeded

# Small batches stay in a CPU's cache; a GPU needs large ones to be kept busy.
BATCH_PIXELS = {"cpu": 8 * 224 * 224}
GPU_BATCH_PIXELS = 128 * 224 * 224
IMAGENET_MEAN, IMAGENET_DEVIATION = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


class ImageBackbone(Backbone):
    """A transformer's class token, or the mean of the last feature map where there is none."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, network: Any, spec: Spec, device: torch.device) -> None:
        pixels = BATCH_PIXELS.get(device.type, GPU_BATCH_PIXELS)
        super().__init__(network, max(1, pixels // spec["size"] ** 2))
        self._spec, self.pretrained = spec, spec["name"] not in SCRATCH_SIZES
        resizable = "interpolate_pos_encoding" in inspect.signature(network.forward).parameters
        self._options = {"interpolate_pos_encoding": True} if resizable else {}
        for name in ("mean", "deviation"):
            # Spelt out for a whole row of pixels, the arithmetic runs over long vectors.
            row = torch.tensor(spec[name], dtype=torch.float32).expand(spec["size"], 3)
            self.register_buffer(name, 255 * row.contiguous(), persistent=False)
        self._place(device)

    def pooled(self, side: Padded) -> Tensor:
        # Permuting leaves the channels last in memory, which is the quick layout for convolutions.
        inputs = (side.values[:, 0] - self.mean).div_(self.deviation).permute(0, 3, 1, 2)
        states: Tensor = self.network(pixel_values=inputs, **self._options).last_hidden_state
        if states.ndim == 4:
            return states.mean(dim=(2, 3))
        return states[:, 0] if self._spec["pooling"] == "first" else states.mean(dim=1)

    def blank(self, side: Padded) -> Padded:
        size = self._spec["size"]
        return Padded(self.mean.new_zeros(1, 1, size, size, 3), side.mask[:1])

    def restart(self) -> None:
        if not self.pretrained:
            self.network = untrained_network(self._spec["name"])
            self._place(self.mean.device)

    def as_positions(self, states: Tensor) -> Tensor:
        return (states.movedim(1, 3) if states.ndim == 4 else states)[:, None]

    def as_states(self, values: Tensor) -> Tensor:
        return values[:, 0].movedim(3, 1) if values.ndim == 5 else values[:, 0]

    def _place(self, device: torch.device) -> None:
        self.to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]


class ImageEncoder(NetworkEncoder):
    def __init__(self, spec: Spec, device: torch.device) -> None:
        self.device = device
        if spec["name"] in SCRATCH_SIZES:
            with seeded(0, device):
                network = untrained_network(spec["name"])
            self._start(network, spec, {"size": SCRATCH_SIZES[spec["name"]]})
            return
        folder = folder_of(spec)
        with loading(spec, "images") as transformers:
            network = load_network(transformers, folder, device)
            processor = read_config(folder, "preprocessor_config.json")
            self._start(getattr(network, "vision_model", network), spec, processor)

    def inputs(self, content: Content) -> Inputs:
        return Inputs.of(load_pixels(content, self.spec["size"]), self.device)

    def sample(self) -> Inputs:
        shape = (1, self.spec["size"], self.spec["size"], 3)
        return Inputs.of(np.random.default_rng(0).integers(0, 256, shape, np.uint8), self.device)

    def _start(self, network: Any, spec: Spec, processor: dict[str, Any]) -> None:
        has_class_token = any(
            name.endswith(("cls_token", "class_embedding"))
            for name, _ in network.named_parameters()
        )
        settings = {
            "type": "image",
            "size": _native_size(processor),
            "mean": processor.get("image_mean", IMAGENET_MEAN),
            "deviation": processor.get("image_std", IMAGENET_DEVIATION),
            "pooling": "first" if has_class_token else "mean",
        }
        super().__init__(settings | spec)
        self.backbone = ImageBackbone(network, self.spec, self.device)
        threads = torch.get_num_threads() if self.device.type == "cpu" else 1
        self.batch_size = 2 * threads * self.backbone.positions
        self._measure()


def _native_size(processor: dict[str, Any]) -> int:
    size = processor.get("crop_size") or processor.get("size") or 224
    return int(min(filter(None, size.values())) if isinstance(size, dict) else size)
