"""Scoring a project's model on labelled test data."""

from pathlib import Path
from typing import Any

import numpy as np

from evenhand.data.cells import label_texts
from evenhand.data.groups import group_names
from evenhand.data.images import FOLDER_PARENT
from evenhand.data.names import match
from evenhand.errors import EvenhandError, counted, listed, notice
from evenhand.evaluation.metrics import Evaluation, evaluate
from evenhand.project.answers import classes_of
from evenhand.project.log import transaction
from evenhand.project.state import replay
from evenhand.training.model import Model


def score(
    folder: Path, model: Model, data: Any, label: str | None, encoding: str | None
) -> Evaluation:
    dataset = model.read(data, encoding)
    table, columns = dataset.table, model.columns
    usual = FOLDER_PARENT if dataset.is_image_folder else columns.label
    label = label or (usual and match(usual, table.column_names)) or "label"
    if not match(label, table.column_names) or not any(labels := label_texts(table, label)):
        raise EvenhandError(
            f"The data has no labels in a column {label!r}. Name their column with --label: "
            f"there are {listed(table.column_names, 20)}."
        )
    with transaction(folder) as log:
        state = replay(log)
        trained_on = [item.fingerprint for item in log.items("row", state.labels)]
    classes = classes_of(state, labels, strict=False)
    if unknown := sorted(set(classes.values()) - set(model.classes)):
        if len(unknown) == len(set(classes.values())):
            raise EvenhandError(
                f"None of the data's labels, {listed(unknown)}, is a class of the project: "
                f"{listed(model.classes, 20)}. Name the right column with --label."
            )
        notice(f"The model does not know the classes {listed(unknown)}, so it gets them wrong.")
    truth = np.array([classes.get(name, "") for name in labels], dtype=object)
    items = model.items(dataset)
    probs = model.probs(items)
    rows = np.flatnonzero((truth != "") & ~np.isnan(probs[:, 0]))
    if not len(rows):
        raise EvenhandError("None of the labelled images can be read. Check their paths.")
    if len(rows) < len(truth):
        notice(f"Left out {counted(len(truth) - len(rows), 'row')} with no label or no image.")
    if seen := int(np.isin(items.fingerprints[rows], trained_on).sum()):
        notice(f"The model was trained on copies of {seen:,} of these rows, which flatters it.")
    groups = [name for name in columns.groups if match(name, table.column_names)]
    if absent := [name for name in columns.groups if name not in groups]:
        notice(f"The data has no column {listed(absent)}, so those groups are not scored.")
    names = group_names(table, groups)[rows] if groups else None
    return evaluate(truth[rows], probs[rows], model.classes, names)
