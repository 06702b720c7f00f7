"""Where a project stands, from its log alone."""

from collections import Counter
from pathlib import Path
from typing import TypedDict

from evenhand.project.log import transaction
from evenhand.project.state import replay


class Status(TypedDict):
    items: int
    labelled: int
    unlabelled: int
    skipped: int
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


def status(folder: Path) -> Status:
    with transaction(folder) as log:
        state, empty = replay(log), log.empty_rows()
    columns, labels, classes, removed = state.columns, state.labels, state.classes, state.removed
    items, training = state.size - len(removed), state.training
    skipped = len(state.answers.keys() - removed) - len(labels)
    unasked = [range(s.start, s.start + s.count) for s in state.sources if s.never_ask]
    return Status(
        items=items,
        labelled=len(labels),
        unlabelled=items - len(labels) - skipped,
        skipped=skipped,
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
    )
