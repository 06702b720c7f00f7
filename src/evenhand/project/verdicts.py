"""Logging what a person says of shortcuts: yes or no to a finding, a keyword, or tags."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evenhand.data.cells import check_unique, id_texts, label_texts
from evenhand.data.names import class_spellings, tidy
from evenhand.data.reading import read_data
from evenhand.errors import EvenhandError, check_count, counted, notice
from evenhand.evaluation.clues import containing
from evenhand.files import replacing
from evenhand.progress import progress
from evenhand.project.embeddings import CACHE, live_rows
from evenhand.project.log import transaction
from evenhand.project.sources import Sources
from evenhand.project.state import replay

LISTING = CACHE / "audit.json"
TAGS, MOST_TAG_VALUES = "tags", 20
Findings = list[dict[str, Any]]


def audit(folder: Path, device: str | None) -> Findings:
    """Look afresh. The list is kept, so that a number means what the person last saw."""
    with progress("Loading PyTorch"):
        from evenhand.project.audit import findings
        from evenhand.project.learning import Session

    with progress("Looking for shortcuts"):
        found = findings(Session.open(folder, device))
    with replacing(folder / LISTING) as draft:
        draft.write_text(json.dumps(found), encoding="utf-8")
    return [{key: value for key, value in f.items() if key != "definition"} for f in found]


def judge(
    folder: Path,
    *,
    confirm: Sequence[int],
    dismiss: Sequence[int],
    keywords: Sequence[str],
    tags: Any,
    encoding: str | None,
    device: str | None,
) -> None:
    """Check everything, and then log all of it or none."""
    if both := sorted(set(confirm) & set(dismiss)):
        raise EvenhandError(f"Finding {both[0]} is both confirmed and dismissed. Choose one.")
    events = [_finding(folder, n, device) | {"verdict": "confirmed"} for n in confirm]
    events += [_finding(folder, n, device) | {"verdict": "dismissed"} for n in dismiss]
    events += [_keyword(folder, word) for word in keywords]
    given = {} if tags is None else _read_tags(tags, encoding)
    with transaction(folder, write=True) as log:
        known = replay(log).shortcuts
        for details in events:
            # Tags may have come in since the list was made, and are not to be lost.
            kept = known.get(details["key"], details)
            log.record("shortcut", kept | {"verdict": details["verdict"]})
        state = replay(log)
        if given:
            rows = [item.row for item in state.find(log, given)]
            log.record("shortcut", _with_tags(state.shortcuts.get(TAGS), rows, [*given.values()]))
    if not state.calibrates and (confirm or keywords or given):
        notice(
            "Only the objective pool-calibrated corrects for a shortcut, and not under --rectify. "
            f"Run `evenhand set {folder} --objective pool-calibrated --no-rectify`."
        )


def listed_keys(folder: Path) -> list[str]:
    """What identifies each finding of the last audit, whose numbers the next one may change."""
    found = json.loads((folder / LISTING).read_bytes()) if (folder / LISTING).exists() else []
    return [finding["definition"]["key"] for finding in found]


def _finding(folder: Path, number: int, device: str | None) -> dict[str, Any]:
    check_count("A finding's number", number)
    if not (folder / LISTING).exists():
        audit(folder, device)
    found = json.loads((folder / LISTING).read_bytes())
    if number > len(found):
        raise EvenhandError(
            f"There is no finding {number}: the last audit had {counted(len(found), 'finding')}. "
            f"Run `evenhand audit {folder}` to see them."
        )
    return dict(found[number - 1]["definition"])


def _keyword(folder: Path, typed: str) -> dict[str, Any]:
    with transaction(folder) as log:
        state, word = replay(log), tidy(typed).lower()
    if state.columns.kind != "text":
        raise EvenhandError("--keyword looks in texts. Use --tags, or `evenhand set --group COL`.")
    found = containing(Sources(folder, state).content(live_rows(state)), word)
    if not word or found.all() or not found.any():
        which = "Every" if found.all() else "No"
        raise EvenhandError(f"{which} item holds {typed!r}, so it is no shortcut. Check the word.")
    notice(f"{found.sum():,} of {counted(len(found), 'item')} hold {word!r}.")
    return {"key": f"word:{word}", "kind": "word", "name": word, "verdict": "confirmed"}


def _read_tags(data: Any, encoding: str | None) -> dict[str, str]:
    if isinstance(data, dict) and "tag" not in data:
        data = [{"id": name, "tag": tag} for name, tag in data.items()]
    table = read_data(data, encoding=encoding, expected=("id", "tag")).table
    pairs = [p for p in zip(id_texts(table, "id"), label_texts(table, "tag"), strict=True) if p[1]]
    if not pairs:
        raise EvenhandError("No row has a tag. Fill in the 'tag' column, save, and try again.")
    check_unique(name for name, _ in pairs)
    return dict(pairs)


def _with_tags(earlier: dict[str, Any] | None, rows: list[int], tags: list[str]) -> dict[str, Any]:
    """The definition with these tags added. A new tag replaces an item's old one."""
    known: dict[int, str] = {}
    if earlier and earlier["verdict"] == "confirmed":
        known = dict(zip(earlier["rows"], earlier["sides"], strict=True))
    spellings = class_spellings(tags, set(known.values()))
    known |= {row: spellings[tag] for row, tag in zip(rows, tags, strict=True)}
    if (count := len(set(known.values()))) > MOST_TAG_VALUES:
        raise EvenhandError(
            f"That makes {count} different tags, and the limit is {MOST_TAG_VALUES}. A tag names a "
            "side of one shortcut, such as indoors or outdoors."
        )
    return {
        "key": TAGS,
        "kind": TAGS,
        "rows": [*known],
        "sides": [*known.values()],
        "verdict": "confirmed",
    }
