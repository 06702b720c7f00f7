"""Labelled data, split into a pool to label and a test set to score on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from evenhand.data.cache import Embeddings
from evenhand.data.cells import check_unique, id_texts, label_texts, tidy_texts
from evenhand.data.content import Content, Items, Rows, read_items
from evenhand.data.encoders.base import Spec
from evenhand.data.encoders.registry import choose_encoder, embed
from evenhand.data.groups import group_names
from evenhand.data.images import FOLDER_PARENT
from evenhand.data.inputs import Inputs
from evenhand.data.names import class_spellings, loose, match
from evenhand.data.reading import read_data
from evenhand.data.roles import Roles, assign_columns
from evenhand.devices import resolve_device
from evenhand.errors import EvenhandError, counted, listed, notice
from evenhand.training.heads import HeadLearner
from evenhand.training.learner import Learner
from evenhand.training.round import Pool
from evenhand.training.settings import Training
from evenhand.training.tuning import Tuner

TEST_SHARE = 0.25
VALIDATION = ["val", "valid", "validation", "dev"]


@dataclass(frozen=True)
class HeldOut:
    """Items to score on, in the form in which the learner holds the pool, with their answers."""

    inputs: Embeddings | Inputs
    labels: np.ndarray
    groups: np.ndarray | None


@dataclass(frozen=True, kw_only=True)
class Task:
    """The pool's class numbers and `groups` stand apart, where no round can reach them.

    `digest` changes with the items, their answers and the way in which they are split.
    """

    pool: Pool
    answers: Rows
    groups: np.ndarray | None
    classes: list[str]
    test: HeldOut
    validation: HeldOut | None
    description: dict[str, Any]
    digest: str


def divide(
    inputs: Embeddings | Inputs,
    learner: Callable[[Any], Learner],
    *,
    sizes: tuple[int, int],
    labels: np.ndarray,
    groups: np.ndarray | None,
    classes: list[str],
    fingerprints: NDArray[np.int64],
    empty: NDArray[np.bool_],
    hide_groups: bool,
    description: dict[str, Any],
) -> Task:
    """A task from rows in the order of pool, validation, test. `sizes` counts the first two."""
    pool, validation, test = np.split(np.arange(len(labels)), np.cumsum(sizes))
    numbers = {name: number for number, name in enumerate(classes)}

    def held_out(rows: Rows) -> HeldOut:
        return HeldOut(inputs.subset(rows), labels[rows], None if groups is None else groups[rows])

    record = [sizes, classes, labels.tolist(), None if groups is None else groups.tolist()]
    return Task(
        pool=Pool(
            learner=learner(inputs.subset(pool)),
            fingerprints=fingerprints[pool],
            askable=~empty[pool],
            group_names=None if hide_groups or groups is None else groups[pool].copy,
        ),
        answers=np.array([numbers[label] for label in labels[pool]]),
        groups=None if groups is None else groups[pool],
        classes=classes,
        test=held_out(test),
        validation=held_out(validation) if len(validation) else None,
        description={
            "pool_items": len(pool),
            "validation_items": len(validation),
            "test_items": len(test),
            "classes": classes,
            **description,
        },
        digest=sha256(fingerprints.tobytes() + repr([record, hide_groups]).encode()).hexdigest(),
    )


def describe_encoder(spec: Spec, device: torch.device) -> dict[str, Any]:
    return {
        "encoder": spec["name"],
        "encoder_revision": spec.get("revision"),
        "image_size": spec.get("size"),
        "device": str(device),
    }


def load_task(
    data: Any,
    roles: Roles,
    *,
    classes: list[str],
    hide_groups: bool,
    encoder: str | None,
    training: Training,
    cache: Path,
    encoding: str | None,
    device: str | None,
) -> Task:
    dataset = read_data(data, encoding=encoding, expected=roles.names())
    table = dataset.table
    if not roles.label:
        label = FOLDER_PARENT if dataset.is_image_folder else match("label", table.column_names)
        if not label:
            raise EvenhandError(
                "A simulation needs the true labels. Name their column with --label."
            )
        roles = replace(roles, label=(label,))
    columns = assign_columns(dataset, roles)
    if columns.id:
        check_unique(id_texts(table, columns.id))
    labels, classes = _labels(label_texts(table, roles.label[0]), classes)
    items = read_items(dataset, columns)
    rows = items.readable()
    if unlabelled := int((labels[rows] == "").sum()):
        notice(f"Left out {counted(unlabelled, 'row')} with no label.")
    pool, validation, test = _split(items, rows[labels[rows] != ""], labels, roles.split)
    # Fitted to the pool alone, so that nothing is learnt from the test set.
    chosen = choose_encoder(columns, items.content.take(pool), encoder, device)
    rows, target = np.concatenate([pool, validation, test]), resolve_device(device)
    fingerprints = items.fingerprints[rows]

    def content(positions: Rows) -> Content:
        return items.content.take(rows[positions])

    inputs: Embeddings | Inputs
    learner: Callable[[Any], Learner]
    if tunable := training.tunable(chosen):
        inputs = tunable.cached_inputs(cache, fingerprints, content)
        learner = partial(Tuner, tunable.backbone)
    else:
        inputs = embed(cache, chosen.spec, fingerprints, content, lambda: chosen)
        learner = partial(HeadLearner, device=target)
    return divide(
        inputs,
        learner,
        sizes=(len(pool), len(validation)),
        labels=labels[rows],
        groups=group_names(table, columns.groups)[rows] if columns.groups else None,
        classes=classes,
        fingerprints=fingerprints,
        empty=items.empty[rows],
        hide_groups=hide_groups,
        description={
            "split": roles.split[0] if roles.split else f"{TEST_SHARE:.0%} of each class held out",
            "features": list(columns.features),
            "label": columns.label,
            "groups": list(columns.groups),
            **describe_encoder(chosen.spec, target),
        },
    )


def _labels(cells: list[str], declared: list[str]) -> tuple[np.ndarray, list[str]]:
    spellings = class_spellings(cells, declared)
    found = sorted(set(spellings.values()))
    if declared and (undeclared := [name for name in found if name not in declared]):
        raise EvenhandError(f"Undeclared classes: {listed(undeclared)}. Add them to --classes.")
    if len(found) < 2:
        raise EvenhandError("A simulation needs labels of two classes or more. Check --label.")
    return np.array([spellings.get(cell, "") for cell in cells], dtype=object), declared or found


def _split(
    items: Items, rows: Rows, labels: np.ndarray, split: tuple[str, ...]
) -> tuple[Rows, Rows, Rows]:
    table, fingerprints = items.dataset.table, items.fingerprints
    if not split:
        if name := match("split", table.column_names):
            notice(f"Holding out {TEST_SHARE:.0%} at random. To use {name!r}, pass --split {name}.")
        held = _held_out(fingerprints[rows], labels[rows])
        if not held.any():
            raise EvenhandError("There are too few labelled items to hold any out. Give more.")
        return rows[~held], rows[:0], rows[held]
    parts = np.array([loose(cell) for cell in tidy_texts(table, split[0])], dtype=object)[rows]
    pool, test = rows[parts == "train"], rows[parts == "test"]
    if not (len(pool) and len(test)):
        raise EvenhandError(
            f"Column {split[0]!r} must mark rows as 'train' (the pool) and 'test', but it holds "
            f"{listed(sorted(set(parts)))}."
        )
    if others := sorted(set(parts) - {"train", "test", *VALIDATION}):
        notice(f"Left out the rows whose {split[0]!r} is {listed(others)}.")
    if shared := int(np.isin(fingerprints[test], fingerprints[pool]).sum()):
        notice(
            f"The pool holds copies of {counted(shared, 'test item')}, which flatters every run."
        )
    return pool, rows[np.isin(parts, VALIDATION)], test


def _held_out(fingerprints: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The same share of each class, with all the copies of an item on one side."""
    rng = np.random.default_rng(0)
    firsts = np.sort(np.unique(fingerprints, return_index=True)[1])
    held = []
    for name in sorted(set(labels)):
        members = rng.permutation(firsts[labels[firsts] == name])
        held.append(members[: round(len(members) * TEST_SHARE)])
    return np.isin(fingerprints, fingerprints[np.concatenate(held)])
