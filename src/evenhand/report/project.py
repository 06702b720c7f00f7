"""The report on a project: how good its model is, and what it may be leaning on."""

import base64
from pathlib import Path
from typing import Any

from evenhand.data.images import image_bytes, preview
from evenhand.errors import EvenhandError
from evenhand.files import replacing
from evenhand.report import wording
from evenhand.report.pages import page

THUMBNAIL = 128
SETTINGS = ("features", "groups", "encoder", "train", "strategy", "objective", "rectify")


def write_report(
    path: Path, name: str, status: dict[str, Any], findings: list[dict[str, Any]]
) -> None:
    text = page(
        "project.html",
        name=name,
        status=status,
        estimate=status["estimate"],
        findings=findings,
        wording=wording,
        thumbnail=_thumbnail if status["kind"] == "image" else lambda _: None,
        settings={key: status[key] for key in SETTINGS},
    )
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def _thumbnail(path: str) -> str | None:
    try:
        picture = preview(image_bytes(path), THUMBNAIL)
    except EvenhandError:  # The page gives its path instead.
        return None
    return f"data:image/jpeg;base64,{base64.b64encode(picture).decode()}"
