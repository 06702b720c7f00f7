"""Labelled data, split into a pool to label and a test set to score on."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from evenhand.data.cache import Embeddings
from evenhand.data.cells import check_unique, id_texts, label_texts, tidy_texts
from evenhand.data.content import Items, Rows, read_items
from evenhand.data.encoders.registry import choose_encoder, embed
from evenhand.data.groups import group_names
from evenhand.data.images import FOLDER_PARENT
from evenhand.data.names import class_spellings, loose, match
from evenhand.data.reading import read_data
from evenhand.data.roles import Roles, assign_columns
from evenhand.devices import resolve_device
from evenhand.errors import EvenhandError, counted, listed, notice
from evenhand.training.round import Pool

TEST_SHARE = 0.25


@dataclass(frozen=True, kw_only=True)
class Task:
    """`answers` holds the pool's class numbers. It stands apart, where no round can reach it."""

    pool: Pool
    answers: Rows
    classes: list[str]
    test_embeddings: Embeddings
    test_labels: np.ndarray
    test_groups: np.ndarray | None
    description: dict[str, Any]


def load_task(
    data: Any,
    roles: Roles,
    *,
    classes: list[str],
    hide_groups: bool,
    encoder: str | None,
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
    pool, test = _split(items, rows[labels[rows] != ""], labels, roles.split)
    # Fitted to the pool alone, so that nothing is learnt from the test set.
    chosen = choose_encoder(columns, items.content.take(pool), encoder, device)
    rows = np.concatenate([pool, test])
    target = resolve_device(device)
    embeddings = embed(
        cache,
        chosen.spec,
        items.fingerprints[rows],
        lambda positions: items.content.take(rows[positions]),
        lambda: chosen,
    )
    groups = group_names(table, columns.groups) if columns.groups else None
    numbers = {name: number for number, name in enumerate(classes)}
    return Task(
        pool=Pool(
            embeddings=embeddings.subset(np.arange(len(pool))),
            fingerprints=items.fingerprints[pool],
            askable=~items.empty[pool],
            group_names=None if hide_groups or groups is None else groups[pool].copy,
            device=target,
        ),
        answers=np.array([numbers[label] for label in labels[pool]]),
        classes=classes,
        test_embeddings=embeddings.subset(np.arange(len(pool), len(rows))),
        test_labels=labels[test],
        test_groups=None if groups is None else groups[test],
        description={
            "pool_items": len(pool),
            "test_items": len(test),
            "split": roles.split[0] if roles.split else f"{TEST_SHARE:.0%} of each class held out",
            "features": list(columns.features),
            "label": columns.label,
            "classes": classes,
            "groups": list(columns.groups),
            "encoder": chosen.spec["name"],
            "encoder_revision": chosen.spec.get("revision"),
            "image_size": chosen.spec.get("size"),
            "device": str(target),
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
) -> tuple[Rows, Rows]:
    table, fingerprints = items.dataset.table, items.fingerprints
    if not split:
        if name := match("split", table.column_names):
            notice(f"Holding out {TEST_SHARE:.0%} at random. To use {name!r}, pass --split {name}.")
        held = _held_out(fingerprints[rows], labels[rows])
        if not held.any():
            raise EvenhandError("There are too few labelled items to hold any out. Give more.")
        return rows[~held], rows[held]
    parts = np.array([loose(cell) for cell in tidy_texts(table, split[0])], dtype=object)[rows]
    pool, test = rows[parts == "train"], rows[parts == "test"]
    if not (len(pool) and len(test)):
        raise EvenhandError(
            f"Column {split[0]!r} must mark rows as 'train' (the pool) and 'test', but it holds "
            f"{listed(sorted(set(parts)))}."
        )
    if others := sorted(set(parts) - {"train", "test"}):
        notice(f"Left out the rows whose {split[0]!r} is {listed(others)}.")
    if shared := int(np.isin(fingerprints[test], fingerprints[pool]).sum()):
        notice(
            f"The pool holds copies of {counted(shared, 'test item')}, which flatters every run."
        )
    return pool, test


def _held_out(fingerprints: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The same share of each class, with all the copies of an item on one side."""
    rng = np.random.default_rng(0)
    firsts = np.sort(np.unique(fingerprints, return_index=True)[1])
    held = []
    for name in sorted(set(labels)):
        members = rng.permutation(firsts[labels[firsts] == name])
        held.append(members[: round(len(members) * TEST_SHARE)])
    return np.isin(fingerprints, fingerprints[np.concatenate(held)])
