"""Finding image files and decoding them upright, in RGB."""

import base64
import io
import os
import re
from contextlib import suppress
from pathlib import Path, PurePosixPath

import numpy as np
import pyarrow as pa
from PIL import Image, ImageOps, UnidentifiedImageError

from evenhand.data.cells import text_column
from evenhand.errors import EvenhandError, counted, listed, notice

ImageSource = str | bytes  # An absolute path, or a file's bytes.

FOLDER_ID, FOLDER_IMAGE, FOLDER_PARENT = "id", "image", "folder"
SUFFIXES = {".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
_SPELT_BYTE = re.compile(r"\\x([89a-f][0-9a-f])")
# Each holds a whole picture in memory.
DECODING_THREADS = min(os.cpu_count() or 1, 8)
# Pillow would open more, but some of its formats hand the file to another program.
_FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF"]


def list_images(folder: Path) -> pa.Table:
    """A row for each image below `folder`: its relative path, and the subfolder it is in."""
    paths: list[str] = []
    others: list[str] = []
    visited = set()
    for parent, children, names in os.walk(folder, followlinks=True):
        visited.add(Path(parent).resolve())
        children[:] = [name for name in sorted(children) if _explore(Path(parent, name), visited)]
        prefix = PurePosixPath(Path(parent).relative_to(folder).as_posix())
        for name in names:
            if not name.startswith("."):
                # Bytes that are not UTF-8 are spelt out, as in \xe9, to make an id.
                path = os.fsencode(prefix / name).decode(errors="backslashreplace")
                (paths if Path(name).suffix.lower() in SUFFIXES else others).append(path)
    if not paths:
        raise EvenhandError(
            f"{folder} holds no images. Give a table, or a folder of files ending in "
            f"{listed(sorted(SUFFIXES), 10)}."
        )
    if others:
        notice(f"Passed over {counted(len(others), 'file')} of other types: {listed(others)}.")
    paths.sort()
    parents = text_column([path.rpartition("/")[0] for path in paths])
    relative = text_column(paths)
    return pa.table({FOLDER_ID: relative, FOLDER_IMAGE: relative, FOLDER_PARENT: parents})


def _explore(folder: Path, visited: set[Path]) -> bool:
    """Not hidden, not a link back up, and not a project, which keeps images of its own."""
    return not (
        folder.name.startswith((".", "__MACOSX"))
        or folder.resolve() in visited
        or (folder / "log.sqlite").exists()
    )


def image_source(cell: object, folder: Path) -> ImageSource:
    """What a table cell points to: a path, bytes, a data URI or a Hugging Face image record."""
    if isinstance(cell, dict):
        cell = cell.get("bytes") or cell.get("path")
    if isinstance(cell, bytes):
        return cell
    text = "" if cell is None else str(cell)
    if text.startswith("data:") and ";base64," in text:
        with suppress(ValueError):
            return base64.b64decode(text.partition(",")[2] + "==")
        return b""
    return str(folder / text) if text.strip() else b""


def image_bytes(source: ImageSource) -> bytes:
    if isinstance(source, bytes):
        return source
    raw = _SPELT_BYTE.sub(lambda spelt: chr(0xDC00 + int(spelt[1], 16)), source)
    for path in (Path(source), Path(raw)):
        if path.is_file():
            return path.read_bytes()
    raise EvenhandError("no such file")


def decode(data: bytes, size: int) -> Image.Image:
    """The image, upright and in RGB. A JPEG is decoded at the least scale that covers `size`."""
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as opened:
            opened.draft("RGB", (size, size))
            return _to_rgb(ImageOps.exif_transpose(opened))
    except UnidentifiedImageError as error:
        raise EvenhandError("not an image") from error
    except Exception as error:  # Each of Pillow's decoders fails in its own way.
        raise EvenhandError(str(error)) from error


def preview(data: bytes, size: int) -> bytes:
    """A JPEG of at most this size that shows what the encoder sees, in any browser."""
    image, buffer = decode(data, size), io.BytesIO()
    image.thumbnail((size, size))
    image.save(buffer, "JPEG", quality=92, subsampling=0)
    return buffer.getvalue()


def suffix_of(data: bytes) -> str:
    with Image.open(io.BytesIO(data), formats=_FORMATS) as opened:
        return f".{opened.format}".lower().replace("mpo", "jpeg")


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Pillow would clip deep images to white. Take the least usual range that holds them.
        values = np.nan_to_num(np.asarray(image, dtype=np.float32))
        values = values - min(values.min(), 0)
        white = next((top for top in (1, 255, 4095, 65535) if values.max() <= top), values.max())
        image = Image.fromarray((values * (255 / white)).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
