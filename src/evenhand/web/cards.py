"""Items as the page shows them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from evenhand.data.cells import texts
from evenhand.data.content import fingerprint
from evenhand.data.images import ImageSource, image_bytes, preview
from evenhand.errors import EvenhandError
from evenhand.project.log import Item, Log
from evenhand.project.sources import Sources
from evenhand.project.state import State

MOST_CHARACTERS = 50_000
Card = dict[str, Any]


def cards(folder: Path, log: Log, state: State, rows: Sequence[int]) -> list[Card]:
    """For each row: its `id`, its `fields` or its `image`, and the answer that stands, if any."""
    items = {item.row: item for item in log.items("row", rows)}
    names = () if state.columns.kind == "image" else state.columns.shown
    table = Sources(folder, state).table(rows, names) if names and len(rows) else None
    columns = {name: texts(table[name]) for name in names} if table else {}
    found = []
    for position, row in enumerate(rows):
        item, answer = items[row], state.answers.get(row)
        fields = [[name, _shortened(values[position])] for name, values in columns.items()]
        card: Card = {"id": item.id, "fields": fields}
        if state.columns.kind == "image":
            # The content is in the address, so that a browser may keep the picture.
            card["image"] = "api/image?" + urlencode({"id": item.id, "v": item.fingerprint})
        found.append(card | ({"label": answer.label} if answer else {}))
    return found


def _shortened(text: str) -> str:
    rest = len(text) - MOST_CHARACTERS
    return f"{text[:MOST_CHARACTERS]}\n[and {rest:,} more characters]" if rest > 0 else text


def picture(item: Item, source: ImageSource, size: int) -> bytes:
    """Drawn anew, and only from the very file that was added."""
    if fingerprint(data := image_bytes(source)) != item.fingerprint:
        raise EvenhandError(f"The image {item.id!r} has changed since it was added. Put it back.")
    return preview(data, size)
