"""A model as one ONNX graph, from tokens, pixels, columns or embeddings to `probs`."""

import json
import logging
import warnings
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from evenhand.data.encoders.backbone import NetworkEncoder
from evenhand.data.encoders.base import Encoder
from evenhand.data.encoders.table_graph import with_columns
from evenhand.data.encoders.text import TextEncoder
from evenhand.data.inputs import Padded
from evenhand.errors import EvenhandError
from evenhand.training.networks import Network

GRAPH, TOKENIZER, OPSET, TOLERANCE = "model.onnx", "tokenizer.json", 20, 1e-3
MOST_BYTES = 2_000_000_000
Feed = dict[str, Tensor]


class _Whole(nn.Module):
    def __init__(self, features: Callable[[Feed], Tensor], parts: list[nn.Module]) -> None:
        super().__init__()
        self.features, self.parts = features, nn.ModuleList(parts)

    def forward(self, feed: Feed) -> Tensor:
        logits: Tensor = self.parts[0](self.features(feed))
        return logits.softmax(dim=1)


def onnx_files(encoder: Encoder, network: Network, classes: list[str]) -> dict[str, bytes]:
    """The files by name. Takes an encoder on the CPU, and checks the graph against it."""
    features, examples = _front(encoder)
    parts: list[nn.Module] = [deepcopy(network).cpu()]
    parts += [encoder.backbone] if isinstance(encoder, NetworkEncoder) else []
    whole = _Whole(features, parts)
    if sum(parameter.nbytes for parameter in whole.parameters()) > MOST_BYTES:
        raise EvenhandError("An ONNX file holds up to 2 GB of weights. Leave out --onnx.")
    try:
        graph = _traced(whole.eval(), examples(2), sequences=isinstance(encoder, TextEncoder))
        _check(graph, whole, examples(3))
    except Exception as error:  # Tracing runs a stranger's architecture, which may fail in any way.
        raise EvenhandError(
            f"{encoder.spec['name']} cannot be written as ONNX ({type(error).__name__}). "
            "Leave out --onnx, or choose another encoder."
        ) from error
    if encoder.spec["type"] == "table":
        graph = with_columns(graph, encoder.spec)
    onnx.helper.set_model_props(graph, {"classes": json.dumps(classes)})
    files = {GRAPH: graph.SerializeToString()}
    return files | (
        {TOKENIZER: encoder.tokenizer_json()} if isinstance(encoder, TextEncoder) else {}
    )


def _front(encoder: Encoder) -> tuple[Callable[[Feed], Tensor], Callable[[int], Feed]]:
    """What turns the graph's inputs into the head's, and what makes up inputs for so many items."""
    spec, rng = encoder.spec, np.random.default_rng(0)

    def finished(sides: list[Padded]) -> Tensor:
        network = encoder.as_network()
        return network.embeddings([network.backbone.pooled(side) for side in sides])

    def pixels(count: int) -> Feed:
        shape = (count, spec["size"], spec["size"], 3)
        return {"pixels": torch.from_numpy(rng.integers(256, size=shape, dtype=np.uint8))}

    if isinstance(encoder, TextEncoder):
        return _text_front(encoder, finished)
    if spec["type"] == "image":
        return lambda feed: finished([Padded(feed["pixels"][:, None], feed["pixels"])]), pixels
    if spec["type"] == "pixels":
        return lambda feed: feed["pixels"].flatten(1) / 255, pixels
    return lambda feed: feed["embeddings"], lambda count: {
        "embeddings": torch.from_numpy(rng.random((count, spec["dimensions"]), dtype=np.float32))
    }


def _text_front(
    encoder: TextEncoder, finished: Callable[[list[Padded]], Tensor]
) -> tuple[Callable[[Feed], Tensor], Callable[[int], Feed]]:
    """The inputs have the tokeniser's names. Those of a second text, read apart, end in `_2`."""
    fields, suffixes = encoder.backbone.fields, ("", "_2")[: len(encoder.sample()[:])]

    def features(feed: Feed) -> Tensor:
        return finished(
            [
                Padded(
                    torch.stack([feed[name + suffix] for name in fields], dim=2),
                    feed[f"attention_mask{suffix}"] > 0,
                )
                for suffix in suffixes
            ]
        )

    def examples(count: int) -> Feed:
        feed = Feed()
        for suffix, (values, mask) in zip(
            suffixes, encoder.sample()[np.arange(count) % 2], strict=True
        ):
            columns = dict(zip(fields, values.unbind(dim=2), strict=True)) | {
                "attention_mask": mask
            }
            length = mask.shape[1] - count + 2 - len(suffix)
            feed |= {name + suffix: v[:, :length].long().clone() for name, v in columns.items()}
        return feed

    return features, examples


def _traced(whole: nn.Module, feed: Feed, *, sequences: bool) -> onnx.ModelProto:
    free = dict.fromkeys(range(1 + sequences), torch.export.Dim.DYNAMIC)
    log = logging.getLogger("torch.onnx")
    level = log.level
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        log.setLevel(logging.ERROR)
        try:
            program: Any = torch.onnx.export(
                whole, kwargs={"feed": feed}, input_names=list(feed), output_names=["probs"],
                dynamic_shapes={"feed": dict.fromkeys(feed, free)}, opset_version=OPSET,
                verbose=False,
            )  # fmt: skip
        finally:
            log.setLevel(level)
    graph: onnx.ModelProto = program.model_proto
    # The exporter notes each node's source line, which would give away this machine's paths.
    for part in (graph.graph, *graph.graph.node, *graph.graph.value_info, *graph.graph.initializer):
        part.ClearField("metadata_props")
    return graph


@torch.no_grad()
def _check(graph: onnx.ModelProto, whole: nn.Module, feed: Feed) -> None:
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    (found,) = session.run(None, {name: values.numpy() for name, values in feed.items()})
    np.testing.assert_allclose(found, whole(feed).numpy(), atol=TOLERANCE)
