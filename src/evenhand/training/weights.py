"""Trained weights on disk, as safetensors."""

from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path

import numpy as np
import safetensors.torch
from numpy.typing import NDArray
from torch import Tensor

from evenhand.data.encoders.base import Spec
from evenhand.files import replacing
from evenhand.training.learner import Lesson

Weights = Mapping[str, Tensor]
_TUNED = "tuned."


def write_weights(path: Path, top: Weights, tuned: Weights) -> None:
    """Those of the classifier on top, and those that fine-tuning changed in the encoder."""
    named = {**top, **{_TUNED + name: values for name, values in tuned.items()}}
    path.write_bytes(safetensors.torch.save(named))


def read_weights(path: Path) -> tuple[Weights, Weights]:
    named = safetensors.torch.load(path.read_bytes())
    tuned = {n.removeprefix(_TUNED): named.pop(n) for n in list(named) if n.startswith(_TUNED)}
    return named, tuned


@dataclass(frozen=True)
class WeightStore:
    """Keeps the latest fine-tuned weights, under a name made of all that decided them."""

    folder: Path
    spec: Spec
    fingerprints: NDArray[np.int64]

    def load(self, lesson: Lesson) -> tuple[Weights, Weights] | None:
        try:
            return read_weights(self._path(lesson))
        except (FileNotFoundError, safetensors.SafetensorError):
            return None

    def save(self, lesson: Lesson, top: Weights, tuned: Weights) -> None:
        for stale in self.folder.glob("weights-*.safetensors"):
            stale.unlink(missing_ok=True)
        with replacing(self._path(lesson)) as draft:
            write_weights(draft, top, tuned)

    def _path(self, lesson: Lesson) -> Path:
        settings = (sorted(self.spec.items()), lesson.training, lesson.classes, lesson.seed)
        digest = sha256(repr((settings, version("evenhand"))).encode())
        for values in (self.fingerprints[lesson.rows], lesson.targets, lesson.weights):
            digest.update(values.tobytes())
        return self.folder / f"weights-{digest.hexdigest()[:16]}.safetensors"
