"""Finding and loading a pretrained model: safetensors weights only, and none of its own code."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from safetensors import SafetensorError

from evenhand.data.encoders.base import MIXED, Spec
from evenhand.errors import EvenhandError
from evenhand.progress import progress

_FILES = ["*.json", "*.txt", "*.model", "model*.safetensors"]
_UNUSED_LAYERS = re.compile("pooler|decoder|mask_token")
_OTHER_RUNTIMES = ["onnx/*", "openvino/*", "coreml/*"]


def pin(name: str) -> Spec:
    """The start of a spec: the model's name, and the revision that it has now."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        name, revision = str(folder.resolve()), _folder_revision(folder)
    else:
        revision = _snapshot(name, None).name
    return {"name": name, "revision": revision, "precision": MIXED}


def folder_of(spec: Spec) -> Path:
    folder = Path(spec["name"])
    if not folder.is_absolute():
        return _snapshot(spec["name"], spec["revision"])
    if not folder.is_dir() or _folder_revision(folder) != spec["revision"]:
        raise EvenhandError(
            f"The encoder in {folder} has changed or gone. Put it back, or choose one with "
            "`evenhand set PROJECT --encoder`."
        )
    return folder


def read_config(folder: Path, name: str) -> dict[str, Any]:
    """A JSON file of the model's, or nothing where it has none."""
    path = folder / name
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}


@contextmanager
def loading(spec: Spec, purpose: str) -> Iterator[Any]:
    """Yield the transformers package, quietened, and turn its failures into a clear error."""
    with progress(f"Loading {spec['name']}"):
        import transformers
        from transformers.utils import logging as transformers_logging

        log: Any = transformers_logging
        verbosity, bars = log.get_verbosity(), log.is_progress_bar_enabled()
        log.set_verbosity_error()
        log.disable_progress_bar()
        try:
            yield transformers
        except (
            OSError, ValueError, TypeError, LookupError, AttributeError, RuntimeError,
            ImportError, SafetensorError,
        ) as error:  # fmt: skip
            raise EvenhandError(
                f"{spec['name']} cannot be used to encode {purpose} ({_gist(error)}). "
                f"Give --encoder a Hugging Face model for {purpose} with safetensors weights."
            ) from error
        finally:
            log.set_verbosity(verbosity)
            if bars:
                log.enable_progress_bar()


def load_network(transformers: Any, folder: Path, device: torch.device) -> Any:
    # Layers that the weights lack, such as a pooler, would draw from the user's random stream.
    with torch.random.fork_rng(devices=[]):
        network, report = transformers.AutoModel.from_pretrained(
            folder, use_safetensors=True, trust_remote_code=False, dtype=torch.float32,
            output_loading_info=True,
        )  # fmt: skip
    if missing := [name for name in report["missing_keys"] if not _UNUSED_LAYERS.search(name)]:
        raise ValueError(f"its weights lack {min(missing)}")
    return network.to(device).eval().requires_grad_(False)


def _snapshot(name: str, revision: str | None) -> Path:
    """The model's folder in the Hugging Face cache. A model found there needs no network."""

    def fetch(*, offline: bool) -> Path:
        found = snapshot_download(
            name,
            revision=revision,
            allow_patterns=_FILES,
            ignore_patterns=_OTHER_RUNTIMES,
            local_files_only=offline,
        )
        return Path(found)

    with suppress(OSError, ValueError):
        if any((folder := fetch(offline=True)).glob("model*.safetensors")):
            return folder
    try:
        return fetch(offline=False)
    except Exception as error:  # The client's errors, and its transport's, share no base class.
        raise EvenhandError(
            f"Cannot fetch the encoder {name!r} ({_gist(error)}). Check its name and the "
            "connection to huggingface.co, or give --encoder a local folder."
        ) from error


def _folder_revision(folder: Path) -> str:
    digest = sha256()
    for path in sorted(path for pattern in _FILES for path in folder.glob(pattern)):
        with path.open("rb") as file:
            digest.update(file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _gist(error: Exception) -> str:
    """The first sentence: the rest advises programmers of other libraries."""
    return re.split(r"\.\s|\n", str(error).strip() or type(error).__name__)[0].rstrip(".: ")
