"""The routes for labelling: items, answers, classes, history and search."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field, StringConstraints

from evenhand.errors import EvenhandError, StorageError
from evenhand.project import search
from evenhand.project.sources import Sources
from evenhand.web.cards import cards, picture
from evenhand.web.desk import Desk
from evenhand.web.dispenser import Offer

PAGE_ITEMS, MOST_HELD, IMAGE_SIZE = 50, 100, 1200
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
Text = Annotated[str, StringConstraints(min_length=1)]  # Constrained, it must be valid Unicode.
Drawn = Annotated[str, StringConstraints(pattern=r"^[a-z-]{1,30}$")]
Offset = Annotated[int, Query(ge=0)]


class Hand(BaseModel):
    """`holding` says how each item that the page has was drawn, which outlasts a restart."""

    tab: Name
    name: Name
    count: int = Field(ge=0, le=MOST_HELD)
    holding: list[tuple[str, Drawn]] = Field([], max_length=2 * MOST_HELD)


class Change(BaseModel):
    """`project` keeps a page that was left open from writing to the next one on its port."""

    project: str
    request: Name
    name: Name


class Answers(Change):
    labels: dict[Text, Text | None] = Field(min_length=1)
    drawn: dict[str, Drawn] = {}
    settle: bool = False
    suggested: bool = False


class Classes(BaseModel):
    project: str
    add: list[Name] = []
    rename: tuple[str, Name] | None = None
    merge: tuple[str, str] | None = None


def labelling_routes(desk: Desk) -> APIRouter:
    routes = APIRouter()

    @routes.get("/summary")
    def summary() -> dict[str, Any]:
        with desk.reading() as (_, state):
            return desk.summary(state)

    @routes.post("/hand")
    def hand(wanted: Hand) -> dict[str, Any]:
        with desk.reading() as (log, state):
            rows = {item.id: item.row for item in log.items("id", dict(wanted.holding))}
            claimed = [Offer(rows[name], how) for name, how in wanted.holding if name in rows]
            offers = desk.dispenser.deal(state, wanted.tab, wanted.name, claimed, wanted.count)
            shown = cards(desk.folder, log, state, [offer.row for offer in offers])
            for card, offer in zip(shown, offers, strict=True):
                card.pop("label", None)  # A second opinion is given blind.
                name, chance = offer.guess or ("", 0)
                guess = [state.renamed.get(name, name), chance] if name else None
                card |= {"drawn": offer.drawn, "guess": guess}
            return {"items": shown, "summary": desk.summary(state)}

    def check_project(change: Change | Classes) -> None:
        if change.project != desk.project:
            raise StorageError("This address now serves another project.")

    @routes.post("/answers")
    def answer(given: Answers) -> None:
        check_project(given)
        desk.ledger.answer(
            given.request, given.name, given.labels, given.drawn, settle=given.settle,
            suggested=given.suggested,
        )  # fmt: skip
        desk.trainer.wake()

    @routes.post("/undo")
    def undo(given: Change) -> None:
        check_project(given)
        desk.ledger.undo(given.request, given.name)
        desk.trainer.wake()

    @routes.post("/classes")
    def classes(change: Classes) -> dict[str, Any]:
        check_project(change)
        desk.ledger.edit_classes(change.add, change.rename, change.merge)
        return summary()

    @routes.get("/history")
    def history(
        name: str, show: Literal["mine", "skipped", "all"] = "mine", offset: Offset = 0
    ) -> dict[str, Any]:
        """From the latest on. `own` marks those that a change would not take from someone else."""
        with desk.reading() as (log, state):
            rows = [
                row
                for row, answer in reversed(state.answers.items())
                if row not in state.removed
                and (show != "mine" or name in state.opinions.get(row, ()))
                and (show != "skipped" or answer.label is None)
            ]
            shown = cards(desk.folder, log, state, page := rows[offset : offset + PAGE_ITEMS])
            for card, row in zip(shown, page, strict=True):
                if show == "mine" and (own := state.voices.get(row, {}).get(name)):
                    card |= {"label": own.label, "own": True}
            return {"items": shown, "total": len(rows)}

    @routes.get("/search")
    def find(
        query: Annotated[str, Query(min_length=1, max_length=2000)],
        by: Literal["keyword", "meaning", "item"] = "keyword",
        offset: Offset = 0,
    ) -> dict[str, Any]:
        with desk.reading() as (log, state):
            wanted = state.find(log, [query])[0].row if by == "item" else query
        if by == "keyword":
            found = search.holding(desk.folder, query)
        else:
            found = desk.reviewer.run(
                search.resembling, desk.folder, desk.device, wanted, 4 * PAGE_ITEMS
            )
        with desk.reading() as (log, state):
            rows = found[offset : offset + PAGE_ITEMS].tolist()
            return {"items": cards(desk.folder, log, state, rows), "total": len(found)}

    @routes.get("/image")
    def image(id: str, size: Annotated[int, Query(ge=16, le=IMAGE_SIZE)] = IMAGE_SIZE) -> Response:
        with desk.reading() as (log, state):
            if state.columns.kind != "image":
                raise EvenhandError("This project has no images.")
            (item,) = state.find(log, [id])
            source = Sources(desk.folder, state).content([item.row]).only()[0]
        keep = {"Cache-Control": "private, max-age=86400"}
        return Response(picture(item, source, size), media_type="image/jpeg", headers=keep)

    return routes
