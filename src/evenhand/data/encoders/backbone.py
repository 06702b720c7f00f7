"""Encoders that are networks, and so can be fine-tuned: whole, or from their last block."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, nullcontext, suppress
from copy import deepcopy
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from evenhand.data.content import Content, Rows
from evenhand.data.encoders.base import MIXED, Batch, Encoder, Vectors
from evenhand.data.inputs import Inputs, Padded
from evenhand.devices import has_bfloat16, side_by_side
from evenhand.errors import EvenhandError

# Lifts the cosine, one number among thousands, to where a penalised head can use it.
COSINE_WEIGHT = 4.0
# Enough for each thread to stay busy, and few enough to store and show progress often.
PASSES_AT_ONCE = 16
HALF_MAX = torch.finfo(torch.float16).max


class Backbone(nn.Module):
    """Turns a batch of inputs into (items, dimensions) features.

    `positions` is how many images, or tokens, suit one batch of inference.
    After `keep_last_block`, the inputs are the activations that reach that block.
    """

    pretrained = True
    dimensions: int

    def __init__(self, network: Any, positions: int) -> None:
        super().__init__()
        self.network, self.positions = network, positions
        self._last_block: str | None = None

    @abstractmethod
    def pooled(self, side: Padded) -> Tensor:
        """The features of one side of each item."""

    @abstractmethod
    def blank(self, side: Padded) -> Padded:
        """The cheapest input that takes the network to its last block, for these activations."""

    def restart(self) -> None:
        """Draw new starting weights, where there are no pretrained ones."""

    def forward(self, sides: Sequence[Padded]) -> Tensor:
        return _joined([(self._resumed if self._last_block else self.pooled)(s) for s in sides])

    def stages(self, sides: Sequence[Padded]) -> list[Tensor]:
        """The pooled states a quarter, half and three quarters of the way in, then the features."""
        blocks = [] if self._last_block else list(self._blocks()[1])
        tapped = dict.fromkeys(blocks[-(-len(blocks) * n // 4) - 1] for n in (1, 2, 3) if blocks)
        pooled: list[Tensor] = []

        def note(_: nn.Module, inputs: object, output: Any) -> None:
            states = output[0] if isinstance(output, tuple) else output
            pooled.append(_mean(states, sides[len(pooled) // len(tapped) % len(sides)].mask))

        with ExitStack() as hooks:
            for block in tapped:
                hooks.enter_context(block.register_forward_hook(note))
            features = self.forward(sides)
        return [*pooled, features]

    def keep_last_block(self, sample: Padded) -> Self:
        """A copy without the earlier blocks, in which the last and what follows it can be trained.

        The network's own forward still runs, so that masks and positions reach the block as its
        architecture wants. Weights keep their names, and so load into the whole network.
        """
        name, blocks = self._blocks()
        *earlier, last = (key for key, _ in blocks.named_children())
        self.requires_grad_()
        with torch.enable_grad():
            trained = self._behind(self.pooled(sample)) - self._behind(self.activations(sample))
        self.requires_grad_(False)
        tail = deepcopy(self, {id(blocks[int(key)]): None for key in earlier})
        for key in earlier:
            delattr(tail.get_submodule(name), key)
        tail._last_block = f"{name}.{last}"
        for key in trained:
            tail.get_parameter(key).requires_grad_()
        return tail

    def activations(self, side: Padded) -> Tensor:
        """What reaches the last block, in half precision, as (items, positions, ...)."""
        found = []

        def stop(_: nn.Module, arguments: tuple[Tensor, ...]) -> None:
            found.append(arguments[0].clamp(-HALF_MAX, HALF_MAX).half())
            raise _ReachedError

        with self._blocks()[1][-1].register_forward_pre_hook(stop), suppress(_ReachedError):
            self.pooled(side)
        return self.as_positions(found[0])

    def as_positions(self, states: Tensor) -> Tensor:
        return states

    def as_states(self, values: Tensor) -> Tensor:
        return values

    def _resumed(self, side: Padded) -> Tensor:
        states = self.as_states(side.values).float()
        block = self.get_submodule(str(self._last_block))
        with block.register_forward_pre_hook(lambda _, arguments: (states, *arguments[1:])):
            return self.pooled(self.blank(side))

    def _behind(self, result: Tensor) -> set[str]:
        """The parameters that had a part in a result. Their order in the network does not tell."""
        names, parameters = zip(*self.named_parameters(), strict=True)
        gradients = torch.autograd.grad(result.sum(), parameters, allow_unused=True)
        return {name for name, found in zip(names, gradients, strict=True) if found is not None}

    def _blocks(self) -> tuple[str, nn.ModuleList]:
        """The stack of layers or stages: the list of modules that holds the most weights."""
        lists = [(n, m) for n, m in self.named_modules() if isinstance(m, nn.ModuleList)]
        return max(
            lists,
            key=lambda entry: sum(p.numel() for p in entry[1].parameters()),
            default=("", nn.ModuleList()),
        )


def _joined(sides: Sequence[Tensor]) -> Tensor:
    if len(sides) == 1:
        return sides[0]
    u, v = map(normalize, sides)
    return torch.cat([u, v, (u - v).abs(), COSINE_WEIGHT * (u * v).sum(1, keepdim=True)], 1)


def _mean(states: Tensor, mask: Tensor) -> Tensor:
    """Over a feature map, an image's patches, or a text's real tokens."""
    if states.ndim == 4:
        return states.mean(dim=(2, 3))
    return masked_mean(states, mask) if states.shape[:2] == mask.shape else states.mean(dim=1)


def masked_mean(states: Tensor, mask: Tensor) -> Tensor:
    return (states * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True)


class _ReachedError(Exception):
    """Ends a forward pass at the last block."""


class NetworkEncoder(Encoder):
    """Gives embeddings of unit length, or once tuned, the features that were trained."""

    backbone: Backbone
    device: torch.device
    _tuned = False

    @abstractmethod
    def inputs(self, content: Content) -> Inputs:
        """The content as the network reads it."""

    @abstractmethod
    def sample(self) -> Inputs:
        """A few made-up items, to find out what the network does with them."""

    def as_network(self) -> Self:
        return self

    def load_tuned(self, weights: Mapping[str, Tensor]) -> None:
        if self.backbone.load_state_dict(weights, strict=False).unexpected_keys:
            raise EvenhandError(f"The model's weights do not fit {self.spec['name']}.")
        self._tuned = True

    def encode(self, content: Content) -> Vectors:
        return self._vectors(self.inputs(content))

    def batches(self, content: Content) -> Iterator[Batch]:
        positions = PASSES_AT_ONCE * torch.get_num_threads() * self.backbone.positions
        for rows, inputs in self.chunks(content):
            for part in inputs.by_length(positions):
                yield rows[part], self._vectors(inputs.subset(part))

    def embeddings(self, sides: Sequence[Tensor]) -> Tensor:
        """From the pooled features of each side."""
        return _joined(sides) if self._tuned or len(sides) > 1 else normalize(sides[0])

    def chunks(self, content: Content) -> Iterator[tuple[Rows, Inputs]]:
        for start in range(0, len(content), self.batch_size):
            rows = np.arange(start, min(start + self.batch_size, len(content)))
            yield rows, self.inputs(content.take(rows))

    @torch.inference_mode()
    def _measure(self) -> None:
        width = self.backbone(self.sample()[:]).shape[1]
        self.spec["dimensions"] = self.backbone.dimensions = width

    @cached_property
    def _quick(self) -> Backbone:
        """A copy with bfloat16 weights in its products, so that no batch need convert them."""
        quick = deepcopy(self.backbone)
        for module in quick.modules():
            if isinstance(module, nn.Linear | nn.Conv2d):
                module.bfloat16()
        return quick

    @torch.inference_mode()
    def _vectors(self, inputs: Inputs) -> Vectors:
        """No batch is padded. That spares work, and no item's rounding depends on the others."""
        mixed = (
            self.spec.get("precision") == MIXED and not self._tuned and has_bfloat16(self.device)
        )
        backbone, sequences = self._quick if mixed else self.backbone, inputs.one_sided()
        batches = list(sequences.of_equal_length(backbone.positions // 2 or 1))

        @torch.inference_mode()
        def passed(batch: Rows) -> Tensor:
            with torch.autocast(self.device.type, torch.bfloat16) if mixed else nullcontext():
                return backbone.pooled(sequences[batch][0])

        parts = side_by_side(passed, batches, self.device)
        pooled = torch.cat(parts).float()[np.concatenate(batches).argsort()]
        sides = pooled.view(len(inputs), -1, pooled.shape[1]).unbind(dim=1)
        return self.embeddings(sides).cpu().numpy()
