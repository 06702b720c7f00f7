"""The routes for looking back: progress, the audit, the team's agreement, and downloads."""

import tempfile
from collections import Counter
from pathlib import Path
from typing import Any, Literal

from fastapi import APIRouter, Response
from pydantic import BaseModel

from evenhand.data.writing import write_table
from evenhand.errors import EvenhandError
from evenhand.evaluation.agreement import agreement
from evenhand.project import outputs
from evenhand.project.project import Project
from evenhand.project.state import labels_by
from evenhand.project.verdicts import listed_keys
from evenhand.web import jobs
from evenhand.web.cards import Card, cards
from evenhand.web.desk import Desk
from evenhand.web.labelling import PAGE_ITEMS, Name


class Verdict(BaseModel):
    """Findings go by their keys."""

    confirm: list[str] = []
    dismiss: list[str] = []
    keyword: list[Name] = []
    tags: dict[str, Name] = {}


def reviewing_routes(desk: Desk) -> APIRouter:
    routes = APIRouter()

    def as_cards(entries: list[dict[str, Any]]) -> list[Card]:
        """Each entry's card, for those whose item is still there, with what the entry adds."""
        with desk.reading() as (log, state):
            found = log.items("id", (entry["id"] for entry in entries))
            rows = {item.id: item.row for item in found if item.row not in state.removed}
            entries = [entry for entry in entries if entry["id"] in rows]
            shown = cards(desk.folder, log, state, [rows[entry["id"]] for entry in entries])
        return [entry | card for entry, card in zip(entries, shown, strict=True)]

    @routes.get("/progress")
    def progress(estimate: bool | None = None) -> dict[str, Any]:
        found = desk.reviewer.run(jobs.progress, desk.folder, desk.device, estimate)
        return found | {
            "doubtful": as_cards((found["status"]["estimate"] or {}).get("doubtful", []))
        }

    @routes.get("/audit")
    def audit() -> dict[str, Any]:
        findings = desk.reviewer.run(jobs.audit, desk.folder, desk.device)
        for side in (side for finding in findings for side in finding["sides"]):
            side |= {part: as_cards(side[part]) for part in ("examples", "exceptions")}
        with desk.reading() as (_, state):
            return {"findings": findings, "corrects": state.calibrates}

    @routes.get("/tagging")
    def tagging() -> dict[str, Any]:
        ids = desk.reviewer.run(jobs.to_tag, desk.folder, desk.device)
        with desk.reading() as (_, state):
            given = state.shortcuts.get("tags", {})
            tags = Counter(given["sides"] if given.get("verdict") == "confirmed" else ())
        return {"items": as_cards([{"id": name} for name in ids]), "tags": list(tags.items())}

    @routes.post("/verdict")
    def judge(verdict: Verdict) -> None:
        numbers = {key: n for n, key in enumerate(listed_keys(desk.folder), start=1)}
        if {*verdict.confirm, *verdict.dismiss} - numbers.keys():
            raise EvenhandError("The findings have changed since you looked. Open the audit again.")
        Project(desk.folder).judge(
            confirm=[numbers[key] for key in verdict.confirm],
            dismiss=[numbers[key] for key in verdict.dismiss],
            keyword=verdict.keyword,
            tags=[{"id": name, "tag": tag} for name, tag in verdict.tags.items()] or None,
        )
        desk.trainer.wake()

    @routes.get("/team")
    def team() -> dict[str, Any]:
        with desk.reading() as (log, state):
            opinions, conflicts = [*map(labels_by, state.opinions.values())], state.conflicts
            shown = cards(desk.folder, log, state, rows := list(conflicts)[:PAGE_ITEMS])
        return {
            "labellers": Counter(name for labels in opinions for name in labels).most_common(),
            "agreement": agreement(opinions),
            "total": len(conflicts),
            "items": [
                card | {"voices": list(conflicts[row].items())}
                for card, row in zip(shown, rows, strict=True)
            ],
        }

    @routes.get("/labels.{suffix}")
    def labels(suffix: Literal["csv", "xlsx", "jsonl", "parquet"]) -> Response:
        with tempfile.TemporaryDirectory() as scratch:
            write_table(
                outputs.labelled_items(desk.folder), path := Path(scratch, f"labels.{suffix}")
            )
            return _download(path.name, path.read_bytes())

    @routes.get("/model.zip")
    def model() -> Response:
        return _download(
            "model.zip", desk.reviewer.run(jobs.model_archive, desk.folder, desk.device)
        )

    return routes


def _download(name: str, content: bytes) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(content, media_type="application/octet-stream", headers=headers)
