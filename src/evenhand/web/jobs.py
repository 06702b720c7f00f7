"""What the workers do. Each job imports what it needs, so that the server never loads PyTorch."""

import io
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from evenhand.project.project import Project
from evenhand.report import wording
from evenhand.web.dispenser import Offer

ENCODING_SECONDS = 4.0


def draw_queue(folder: Path, device: str | None, k: int, held: list[int]) -> list[Offer]:
    """Fit the model to today's labels, and pick up to k items that nobody holds."""
    from evenhand.project.learning import Session

    session = Session.open(folder, device, k=k + len(held))
    rows, current = session.rows, session.round
    candidates = current.pool.candidates(np.isin(rows, [*session.state.answers, *held]))
    if not len(candidates):
        return []
    # Another seed after each change, or a skip would bring the same random draws again.
    batch = current.ask(min(k, len(candidates)), candidates, session.state.version)
    picks = rows[batch.rows].tolist()
    guesses = dict(zip(picks, session.guesses(picks), strict=False))
    return [Offer(row, how, guesses.get(row)) for row, how in zip(picks, batch.drawn, strict=True)]


def encode_further(folder: Path, device: str | None) -> bool:
    """Go on with a large pool for a moment, and say whether any of it is left."""
    from evenhand.project.coverage import covered_rows, encode_more
    from evenhand.project.embeddings import Stock, live_rows

    encode_more(stock := Stock.read(folder, device), ENCODING_SECONDS)
    return len(covered_rows(stock)) < len(live_rows(stock.state))


def progress(folder: Path, device: str | None, wanted: bool | None) -> dict[str, Any]:
    from evenhand.project.estimates import estimates_over_time

    status = Project(folder, device=device).status(estimate=wanted)
    if not (estimate := status["estimate"]):
        return {"status": status}
    curve = estimates_over_time(folder, device, estimate)
    return {"status": status, "headlines": wording.headlines(estimate), "curve": curve}


def audit(folder: Path, device: str | None) -> list[dict[str, Any]]:
    from evenhand.project.verdicts import listed_keys

    findings = Project(folder, device=device).audit()
    for finding, key in zip(findings, listed_keys(folder), strict=True):
        finding |= {"key": key, "title": wording.title(finding)}
        for side in finding["sides"]:
            side["title"] = wording.side(side)
    return findings


def to_tag(folder: Path, device: str | None) -> list[str]:
    return list(Project(folder, device=device).to_tag()["id"])


def model_archive(folder: Path, device: str | None) -> bytes:
    with tempfile.TemporaryDirectory() as saved, io.BytesIO() as buffer:
        Project(folder, device=device).model().save(saved)
        with zipfile.ZipFile(buffer, "w") as archive:
            for path in Path(saved).iterdir():
                archive.write(path, f"model/{path.name}")
        return buffer.getvalue()
