"""Trained weights: on disk as safetensors, and in stores that spare training twice."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path
from typing import Protocol

import safetensors.torch
from torch import Tensor

from evenhand.data.encoders.base import Spec
from evenhand.files import replacing

Weights = Mapping[str, Tensor]
# What a round of training leaves, by name: the `student`, and perhaps its `teacher` and more.
Parts = dict[str, Weights]
_TUNED = "tuned."


def write_weights(path: Path, top: Weights, tuned: Weights) -> None:
    """Those of the classifier on top, and those that fine-tuning changed in the encoder."""
    named = {**top, **{_TUNED + name: values for name, values in tuned.items()}}
    path.write_bytes(safetensors.torch.save(named))


def read_weights(path: Path) -> tuple[Weights, Weights]:
    named = safetensors.torch.load(path.read_bytes())
    tuned = {n.removeprefix(_TUNED): named.pop(n) for n in list(named) if n.startswith(_TUNED)}
    return named, tuned


class Store(Protocol):
    def load(self, key: str) -> Parts | None: ...

    def save(self, key: str, parts: Parts, *, spare: str) -> None:
        """Forget all else but `spare`, the round before, from which a changed round starts."""


@dataclass
class MemoryStore:
    _kept: dict[str, Parts] = field(default_factory=dict)

    def load(self, key: str) -> Parts | None:
        return self._kept.get(key)

    def save(self, key: str, parts: Parts, *, spare: str) -> None:
        self._kept = {name: kept for name, kept in self._kept.items() if name == spare}
        self._kept[key] = parts


@dataclass(frozen=True)
class FolderStore:
    """For the networks on one encoder."""

    folder: Path
    spec: Spec

    def load(self, key: str) -> Parts | None:
        try:
            named = safetensors.torch.load(self._path(key).read_bytes())
        except (FileNotFoundError, safetensors.SafetensorError):
            return None
        parts: dict[str, dict[str, Tensor]] = {}
        for name, values in named.items():
            part, _, rest = name.partition(".")
            parts.setdefault(part, {})[rest] = values
        return dict(parts)

    def save(self, key: str, parts: Parts, *, spare: str) -> None:
        for stale in set(self.folder.glob("weights-*.safetensors")) - {self._path(spare)}:
            stale.unlink(missing_ok=True)
        named = {f"{p}.{n}": values for p, part in parts.items() for n, values in part.items()}
        with replacing(self._path(key)) as draft:
            draft.write_bytes(safetensors.torch.save(named))

    def _path(self, key: str) -> Path:
        decisive = json.dumps([self.spec, key, version("evenhand")], sort_keys=True)
        return self.folder / f"weights-{sha256(decisive.encode()).hexdigest()[:16]}.safetensors"
