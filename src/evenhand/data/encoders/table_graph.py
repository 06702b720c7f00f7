"""A table's preprocessing as ONNX nodes, so that a served model takes the columns as they are."""

import re
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from evenhand.data.encoders.base import Spec
from evenhand.data.encoders.table import MAX_DEVIATIONS
from evenhand.data.names import unused


def with_columns(model: onnx.ModelProto, spec: Spec) -> onnx.ModelProto:
    """The model with an input for each column, in place of that for the encoded rows."""
    nodes: list[onnx.NodeProto] = []
    kinds = dict.fromkeys(spec["numbers"], TensorProto.DOUBLE)
    kinds |= dict.fromkeys(spec["categories"], TensorProto.STRING)
    # Only the output keeps its name, so that no column's name clashes with one within the graph.
    model = onnx.compose.add_prefix(model, "evenhand/", rename_outputs=False)
    names = {name: unused(name, ["probs"]) for name in kinds}

    def node(operation: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        named = [
            given
            if isinstance(given, str)
            else node("Constant", value=numpy_helper.from_array(given))
            for given in inputs
        ]
        nodes.append(helper.make_node(operation, named, [f"evenhand/{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    features, limit = [], np.array(MAX_DEVIATIONS)
    for name, fit in spec["numbers"].items():
        centred, missing = (
            node("Sub", names[name], np.array(fit["mean"])),
            node("IsNaN", names[name]),
        )
        scores = node(
            "Where", missing, np.array(0.0), node("Div", centred, np.array(fit["deviation"]))
        )
        features += [node("Clip", scores, np.array(-limit), limit), *[missing] * fit["has_gaps"]]
    for name, known in spec["categories"].items():
        features += [node("RegexFullMatch", names[name], pattern=_spellings(c)) for c in known]
    columns = [
        node("Unsqueeze", node("Cast", f, to=TensorProto.FLOAT), np.array([1])) for f in features
    ]
    graph = model.graph
    nodes += [helper.make_node("Concat", columns, [graph.input.pop().name], axis=1), *graph.node]
    graph.ClearField("node")
    graph.node.extend(nodes)
    graph.input.extend(
        helper.make_tensor_value_info(names[n], t, ["rows"]) for n, t in kinds.items()
    )
    return model


def _spellings(category: str) -> str:
    """Any case, spacing or ending, as `loose` has it. Rarer forms of a letter are not matched."""
    words = ["".join(rf"\x{{{ord(letter):x}}}" for letter in word) for word in category.split()]
    text = r"[\s\pZ]+".join(words).replace(r"\x{73}\x{73}", "(ss|ß)")
    ending = r"(\.0*)?" if re.fullmatch(r"-?\d+", category) else r"\.?" if category else ""
    return rf"(?i)[\s\pZ]*{text}{ending}[\s\pZ]*"
