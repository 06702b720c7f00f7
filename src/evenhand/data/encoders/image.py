"""Images through a pretrained vision model."""

import inspect
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import normalize

from evenhand.data.content import Content
from evenhand.data.encoders.base import Encoder, Spec, Vectors
from evenhand.data.encoders.pixels import load_pixels
from evenhand.data.encoders.pretrained import folder_of, load_network, loading, read_config

# Small batches stay in a CPU's cache; a GPU needs large ones to be kept busy.
BATCH_PIXELS = {"cpu": 8 * 224 * 224}
GPU_BATCH_PIXELS = 128 * 224 * 224
IMAGENET_MEAN, IMAGENET_DEVIATION = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


class ImageEncoder(Encoder):
    """A transformer's class token, or the mean of the last feature map where there is none."""

    def __init__(self, spec: Spec, device: torch.device) -> None:
        folder = folder_of(spec)
        self._device = device
        with loading(spec, "images") as transformers:
            network = load_network(transformers, folder, device)
            self._network = getattr(network, "vision_model", network)
            processor = read_config(folder, "preprocessor_config.json")
            has_class_token = any(
                name.endswith(("cls_token", "class_embedding"))
                for name, _ in self._network.named_parameters()
            )
            settings = {
                "type": "image",
                "size": _native_size(processor),
                "mean": processor.get("image_mean", IMAGENET_MEAN),
                "deviation": processor.get("image_std", IMAGENET_DEVIATION),
                "pooling": "first" if has_class_token else "mean",
            }
            super().__init__(settings | spec)
            resizable = (
                "interpolate_pos_encoding" in inspect.signature(self._network.forward).parameters
            )
            self._options = {"interpolate_pos_encoding": True} if resizable else {}
            size = self.spec["size"]
            self.batch_size = max(1, BATCH_PIXELS.get(device.type, GPU_BATCH_PIXELS) // size**2)
            self.spec["dimensions"] = self._embed(np.zeros((1, size, size, 3), np.uint8)).shape[1]

    def encode(self, content: Content) -> Vectors:
        return self._embed(load_pixels(content, self.spec["size"]))

    def _embed(self, pixels: NDArray[np.uint8]) -> Vectors:
        values = torch.from_numpy(pixels).to(self._device) / 255
        mean, deviation = (values.new_tensor(self.spec[name]) for name in ("mean", "deviation"))
        # Permuting leaves the channels last in memory, which is the quick layout for convolutions.
        inputs = ((values - mean) / deviation).permute(0, 3, 1, 2)
        with torch.inference_mode():
            states = self._network(pixel_values=inputs, **self._options).last_hidden_state
        if states.ndim == 4:
            states = states.flatten(2).transpose(1, 2)
        pooled = states[:, 0] if self.spec["pooling"] == "first" else states.mean(dim=1)
        return normalize(pooled).cpu().numpy()


def _native_size(processor: dict[str, Any]) -> int:
    size = processor.get("crop_size") or processor.get("size") or 224
    return int(min(filter(None, size.values())) if isinstance(size, dict) else size)
