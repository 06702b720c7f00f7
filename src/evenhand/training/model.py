"""A trained model: using it on new data, and keeping it as a folder of JSON and safetensors."""

import json
import os
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import safetensors
import torch
from numpy.typing import NDArray

from evenhand.data.cache import Embeddings
from evenhand.data.cells import text_column
from evenhand.data.columns import Columns
from evenhand.data.content import Items, Rows, read_items
from evenhand.data.encoders.base import MIXED, Encoder, Spec, Vectors
from evenhand.data.encoders.registry import embed, open_encoder
from evenhand.data.names import unused
from evenhand.data.reading import Dataset, read_data
from evenhand.devices import resolve_device, seeded
from evenhand.errors import EvenhandError, notice
from evenhand.files import replacing
from evenhand.progress import progress
from evenhand.training.networks import Head, Network
from evenhand.training.settings import Rectifier
from evenhand.training.weights import Weights, read_weights, write_weights

if TYPE_CHECKING:
    import pandas as pd

# A model is written in the oldest format that can hold it: 2 is for fine-tuned encoders, and 3 for
# rectified heads.
FORMAT = 3
# Mixed precision could swap two classes if the second is over this share as likely as the first.
CLOSE_CALL = 0.8
DESCRIPTION, WEIGHTS = "evenhand-model.json", "evenhand-weights.safetensors"


@dataclass(frozen=True, kw_only=True)
class Model:
    """An encoder, with any weights that fine-tuning changed, and a trained head.

    DATA is anything that `evenhand predict` reads, a data frame, or a plain list of items:
    texts, pairs of texts, image paths or bytes, or embeddings.
    """

    classes: list[str]
    columns: Columns
    spec: Spec
    network: Network
    tuned: Weights = field(default_factory=dict, repr=False)
    device: str | None = None
    cache: Path | None = None

    def predict(self, data: Any, *, encoding: str | None = None) -> "pd.DataFrame":
        """DATA's rows in order, with `prediction`, `confidence` and `prob_CLASS` for each class."""
        frame: pd.DataFrame = self.predictions(self.read(data, encoding)).to_pandas()
        return frame

    def predict_proba(self, data: Any, *, encoding: str | None = None) -> NDArray[np.float32]:
        """(rows, classes) probabilities in the order of `classes`; NaN for an unreadable image."""
        return self.probs(self.items(self.read(data, encoding)))

    def save(self, folder: str | os.PathLike[str], *, onnx: bool = False) -> None:
        """With `onnx`, also write `model.onnx`, which holds the encoder and needs no PyTorch."""
        portable = self._onnx_files() if onnx else {}
        if not onnx and Path(folder, "model.onnx").exists():
            raise EvenhandError(
                f"{folder} has a model.onnx, which would be out of date. Add --onnx or delete it."
            )
        description = {
            "format": _format(self.network, self.tuned),
            "classes": self.classes,
            "columns": asdict(self.columns),
            "encoder": self.spec,
        }
        with (
            replacing(Path(folder, DESCRIPTION)) as description_draft,
            replacing(Path(folder, WEIGHTS)) as weights_draft,
        ):
            description_draft.write_text(json.dumps(description, indent=2), encoding="utf-8")
            write_weights(weights_draft, self.network.state_dict(), self.tuned)
            for name, content in portable.items():
                with replacing(Path(folder, name)) as draft:
                    draft.write_bytes(content)

    def read(self, data: Any, encoding: str | None) -> Dataset:
        return read_data(self._as_columns(data), encoding=encoding, expected=self.columns.features)

    def items(self, dataset: Dataset) -> Items:
        features = self.columns.features
        numeric = tuple(name for name in self.columns.numeric if name in features)
        return read_items(dataset, replace(self.columns, content=features, numeric=numeric))

    def probs(self, items: Items) -> NDArray[np.float32]:
        probs = np.full((len(items.content), len(self.classes)), np.nan, dtype=np.float32)
        rows = items.readable()
        probs[rows] = self.network.probs(self._embeddings(items, rows))
        if self.spec.get("precision") == MIXED and not self.tuned and len(self.classes) > 1:
            # Rounding must not decide a class, or another machine would predict another.
            second, first = np.sort(probs[rows])[:, -2:].T
            if len(close := rows[second > CLOSE_CALL * first]):
                probs[close] = self.network.probs(self._exact._embeddings(items, close))
        return probs

    def predictions(self, dataset: Dataset) -> pa.Table:
        probs = self.probs(self.items(dataset))
        unread = np.isnan(probs[:, 0])
        columns = {
            "prediction": text_column(self.classes).take(pa.array(probs.argmax(1), mask=unread)),
            "confidence": pa.array(probs.max(axis=1), mask=unread),
        }
        for name, values in zip(self.classes, probs.T, strict=True):
            columns[f"prob_{name}"] = pa.array(values, mask=unread)
        table = dataset.table
        for name, column in columns.items():
            ours = unused(name, table.column_names)
            if ours != name:
                notice(f"The data has its own column {name!r}, so ours is {ours!r}.")
            table = table.append_column(ours, column)
        return table

    @cached_property
    def _encoder(self) -> Encoder:
        encoder = open_encoder(self.spec, self.device)
        if self.tuned:
            encoder.as_network().load_tuned(self.tuned)
        return encoder

    @cached_property
    def _exact(self) -> "Model":
        return replace(self, spec=self.spec | {"precision": "float32"})

    def _onnx_files(self) -> dict[str, bytes]:
        try:
            from evenhand.training.portable import onnx_files
        except ImportError as error:
            raise EvenhandError(
                "--onnx needs the extra `onnx`: run `pip install onnx onnxruntime onnxscript`."
            ) from error
        encoder = replace(self, device="cpu")._encoder
        with progress("Writing ONNX"):
            return onnx_files(encoder, self.network, self.classes)

    def _embeddings(self, items: Items, rows: Rows) -> Embeddings | Vectors:
        content = items.content.take(rows) if len(rows) < len(items.content) else items.content
        # Only a pretrained encoder is slower than the cache, which holds its untuned work.
        if self.cache and "revision" in self.spec and not self.tuned:
            fingerprints = items.fingerprints[rows]
            return embed(self.cache, self.spec, fingerprints, content.take, lambda: self._encoder)
        vectors = np.empty((len(rows), self.spec["dimensions"]), dtype=np.float32)
        with progress("Encoding items", len(rows)) as advance:
            for positions, batch in self._encoder.batches(content):
                vectors[positions] = batch
                advance(len(positions))
        return vectors

    def _as_columns(self, data: Any) -> Any:
        """A plain list or array of items, under the names that the model knows."""
        if isinstance(data, torch.Tensor):
            data = data.detach().cpu().numpy()
        is_list = isinstance(data, list | tuple | np.ndarray) or getattr(data, "ndim", 0) == 1
        if not is_list or not len(data) or isinstance(next(iter(data)), dict):
            return data
        names = self.columns.features
        if len(names) == 1:
            return {names[0]: list(data)}
        if any(isinstance(row, str) or np.size(row) != len(names) for row in data):
            raise EvenhandError(f"Give each item as {len(names)} values: {', '.join(names)}.")
        return dict(zip(names, zip(*data, strict=True), strict=True))


def _format(network: Network, tuned: Weights) -> int:
    return (2 if tuned else 1) if isinstance(network.head, Head) else 3


def load_model(folder: str | os.PathLike[str], *, device: str | None = None) -> Model:
    """Open a model that `evenhand export --model` wrote."""
    remedy = "Write one with `evenhand export PROJECT --model DIR`."
    try:
        description = json.loads(Path(folder, DESCRIPTION).read_text(encoding="utf-8"))
        if description["format"] > FORMAT:
            raise EvenhandError(
                f"{folder} is in model format {description['format']}. Upgrade evenhand."
            )
        top, tuned = read_weights(Path(folder, WEIGHTS))
        prior = top.get("head.prior_mean")
        with seeded(0, torch.device("cpu")):
            network = Network.blank(
                description["encoder"]["dimensions"],
                len(description["classes"]),
                None if prior is None else Rectifier(latent=len(prior)),
            )
        network.load_state_dict(top)
        if _format(network, tuned) != description["format"]:
            raise KeyError(WEIGHTS)
    except (
        OSError,
        json.JSONDecodeError,
        KeyError,
        RuntimeError,
        safetensors.SafetensorError,
    ) as error:
        raise EvenhandError(f"{folder} holds no whole evenhand model. {remedy}") from error
    return Model(
        classes=description["classes"],
        columns=Columns.from_json(description["columns"]),
        spec=description["encoder"],
        network=network.to(resolve_device(device)).eval(),
        tuned=tuned,
        device=device,
    )
