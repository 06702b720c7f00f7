"""Where a project stands: from its log, and by an estimate that is kept until that changes."""

import json
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any, TypedDict

from evenhand.errors import EvenhandError
from evenhand.evaluation.agreement import agreement
from evenhand.files import replacing
from evenhand.progress import progress
from evenhand.project.log import transaction
from evenhand.project.state import State, labels_by, replay

ESTIMATE = Path("cache", "estimate.json")
LEAST_RANDOM_LABELS = 20


class Status(TypedDict):
    items: int
    covered: int
    labelled: int
    unlabelled: int
    skipped: int
    conflicts: int
    agreement: dict[str, Any] | None
    empty: int
    never_ask: int
    edits: int
    removed: int
    classes: list[str]
    class_counts: dict[str, int]
    round: int
    drawn: dict[str, int]
    kind: str
    features: list[str]
    numeric_features: list[str]
    groups: list[str]
    encoder: str
    train: str
    steps: int | None
    learning_rate: float | None
    checkpoints: int
    strategy: str
    objective: str
    rectify: bool
    bias: list[dict[str, float]]
    shortcuts: int
    tags: int
    estimate: dict[str, Any] | None
    no_estimate: str | None


def status(folder: Path, device: str | None, *, estimate: bool | None) -> Status:
    """By default the accuracy is estimated unless that takes training a costly network."""
    with transaction(folder) as log:
        state, empty = replay(log), log.empty_rows()
    columns, labels, classes, removed = state.columns, state.labels, state.classes, state.removed
    items, training = state.size - len(removed), state.training
    skipped = len(state.answers.keys() - removed) - len(labels)
    unasked = [range(s.start, s.start + s.count) for s in state.sources if s.never_ask]
    found, reason = _estimate(folder, state, device, estimate)
    confirmed = [d for d in state.shortcuts.values() if d["verdict"] == "confirmed"]
    return Status(
        items=items,
        covered=_covered(folder) if state.encodes_gradually else items,
        labelled=len(labels),
        unlabelled=items - len(labels) - skipped,
        skipped=skipped,
        conflicts=len(state.conflicts),
        agreement=agreement(map(labels_by, state.opinions.values())),
        empty=len(set(empty) - removed),
        never_ask=sum(len(rows) - sum(row in rows for row in removed) for rows in unasked),
        edits=len(state.edit_of.keys() - removed),
        removed=len(removed),
        classes=list(classes),
        class_counts=classes,
        round=state.round,
        drawn=dict(Counter(state.answers[row].drawn for row in labels).most_common()),
        kind=columns.kind,
        features=list(columns.features),
        numeric_features=[name for name in columns.features if name in columns.numeric],
        groups=list(columns.groups),
        encoder=state.settings["encoder"]["name"],
        train=training.train,
        steps=training.steps,
        learning_rate=training.learning_rate,
        checkpoints=training.checkpoints,
        strategy=state.settings["strategy"],
        objective=state.settings["objective"] or "auto",
        rectify=training.rectifier is not None,
        bias=[{"round": number, **values} for number, values in state.measures.items()],
        shortcuts=len(confirmed),
        tags=sum(len(d["rows"]) for d in confirmed if d["kind"] == "tags"),
        estimate=found,
        no_estimate=reason,
    )


def _covered(folder: Path) -> int:
    from evenhand.project.coverage import covered_rows
    from evenhand.project.embeddings import Stock

    return len(covered_rows(Stock.read(folder, None)))


def _estimate(
    folder: Path, state: State, device: str | None, wanted: bool | None
) -> tuple[dict[str, Any] | None, str | None]:
    """The estimate, or why there is none."""
    labels = state.labels
    random = sum(state.answers[row].drawn == "random" for row in labels)
    if random < LEAST_RANDOM_LABELS:
        return None, (
            f"Too few labels to tell: {random} were drawn at random, and it takes "
            f"{LEAST_RANDOM_LABELS}. `next --strategy random` draws more."
        )
    if len(set(labels.values())) < 2:
        return None, "Too few labels to tell: all are of one class."
    with suppress(OSError, ValueError):
        version, kept = json.loads((folder / ESTIMATE).read_bytes())
        if version == state.version:
            return kept, None
    if wanted is False or (state.costly and not wanted):
        return None, "Not estimated for these labels yet. `status --estimate` or `report` does it."
    with progress("Loading PyTorch"):
        from evenhand.project.estimates import estimate
    try:
        text = json.dumps([state.version, estimate(folder, device)])
    except EvenhandError as error:  # The counts are still worth having.
        return None, f"The accuracy cannot be estimated. {error}"
    with suppress(OSError), replacing(folder / ESTIMATE) as draft:
        draft.write_text(text, encoding="utf-8")
    return json.loads(text)[1], None
