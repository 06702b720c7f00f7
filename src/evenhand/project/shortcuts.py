"""The shortcuts that a person has judged, from the log's definitions to what training reads.

A definition has a `kind`: a `word` or a `column` by `name`, or `clusters` or `tags` by the `sides`
of some `rows`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from evenhand.data.content import Content, Rows
from evenhand.evaluation.clues import column_sides, containing
from evenhand.project.state import State
from evenhand.training.slices import Known, Shortcut, Shown

Definition = dict[str, Any]
# Tags take effect once two values have so many each.
LEAST_TAGS = 3


@dataclass(frozen=True)
class Shortcuts:
    """`tags` are all that were given, whether or not they are enough to be among `confirmed`."""

    confirmed: list[tuple[Definition, Shortcut]]
    dismissed: list[Shown]
    tags: Shown | None


def judged_shortcuts(state: State, rows: Rows, content: Callable[[], Content]) -> Shortcuts:
    """Over the pool's `rows`, whose `content` is read only if a word or a column needs it."""
    confirmed: list[tuple[Definition, Shortcut]] = []
    dismissed, tags = [], None
    for definition in state.shortcuts.values():
        kind, wanted = definition["kind"], definition["verdict"] == "confirmed"
        if kind in ("word", "column"):
            if wanted:
                confirmed.append((definition, Known(known_sides(definition, content()))))
            continue
        given, names = np.array(definition["rows"]), side_names(definition, content)
        sides, live = (
            np.array([names.index(str(s)) for s in definition["sides"]]),
            np.isin(given, rows),
        )
        shown = Shown(rows.searchsorted(given[live]), sides[live], tagged=kind == "tags")
        tags = shown if wanted and shown.tagged else tags
        if (np.bincount(shown.sides) >= LEAST_TAGS).sum() < 2:
            continue
        if wanted:
            confirmed.append((definition, shown))
        elif not shown.tagged:
            dismissed.append(shown)
    return Shortcuts(confirmed, dismissed, tags)


def known_sides(definition: Definition, content: Content) -> Rows:
    if definition["kind"] == "word":
        return containing(content, definition["name"])
    return column_sides(content.columns[definition["name"]])[0]


def side_names(definition: Definition, content: Callable[[], Content]) -> list[str]:
    name = definition.get("name")
    if definition["kind"] == "word":
        return [f"without {name!r}", f"with {name!r}"]
    if definition["kind"] == "column":
        return [f"{name}: {side}" for side in column_sides(content().columns[str(name)])[1]]
    return sorted(set(definition["sides"]))
