"""Labelled data, split into a pool to label and a test set to score on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from evenhand.cluster import Cluster
from evenhand.data.cache import Embeddings
from evenhand.data.cells import check_unique, id_texts, label_texts
from evenhand.data.content import Content, Rows, read_items
from evenhand.data.encoders.base import Spec
from evenhand.data.encoders.registry import choose_encoder, embed
from evenhand.data.groups import group_names
from evenhand.data.images import FOLDER_PARENT
from evenhand.data.inputs import Inputs
from evenhand.data.names import class_spellings, match
from evenhand.data.reading import read_data
from evenhand.data.roles import Roles, assign_columns
from evenhand.devices import resolve_device
from evenhand.errors import EvenhandError, listed
from evenhand.experiments.splitting import TEST_SHARE, Split, split_rows
from evenhand.training.heads import HeadLearner
from evenhand.training.learner import Learner
from evenhand.training.pool import NO_ROW, UNLABELLED, Pool
from evenhand.training.settings import Training
from evenhand.training.tuning import Tuner
from evenhand.training.weights import MemoryStore


@dataclass(frozen=True)
class HeldOut:
    """Items to score on, in the form in which the learner holds the pool, with their answers."""

    inputs: Embeddings | Inputs
    labels: np.ndarray
    groups: np.ndarray | None

    def on(self, device: torch.device) -> "HeldOut":
        if isinstance(self.inputs, Embeddings):
            return self
        return replace(self, inputs=replace(self.inputs, device=device))


@dataclass(frozen=True, kw_only=True)
class Task:
    """The pool's class numbers and `groups` stand apart, where no round can reach them.

    The pool ends with any items that are never asked about, and then any counterfactual edits.
    `digest` changes with the items, their answers and the way in which they are split.
    """

    pool: Pool
    answers: Rows
    groups: np.ndarray | None
    classes: list[str]
    test: HeldOut
    validation: HeldOut | None
    other_tests: dict[str, HeldOut]
    description: dict[str, Any]
    digest: str

    def on(self, device: torch.device) -> "Task":
        return replace(
            self,
            pool=replace(self.pool, learner=self.pool.learner.on(device), store=MemoryStore()),
            test=self.test.on(device),
            validation=self.validation and self.validation.on(device),
            other_tests={name: items.on(device) for name, items in self.other_tests.items()},
        )


def divide(
    inputs: Embeddings | Inputs,
    learner: Callable[[Any], Learner],
    split: Split,
    *,
    labels: np.ndarray,
    groups: np.ndarray | None,
    classes: list[str],
    fingerprints: NDArray[np.int64],
    empty: NDArray[np.bool_],
    hide_groups: bool,
    description: dict[str, Any],
) -> Task:
    """A task from arrays whose rows are in the order of `split.rows`."""
    asked, unasked, edits = len(split.pool), len(split.never_asked), len(split.edits)
    sizes = [asked + unasked + edits, *map(len, split.held_out)]
    pool, validation, test, *others = np.split(np.arange(len(labels)), np.cumsum(sizes[:-1]))
    numbers = {name: number for number, name in enumerate(classes)}
    answers = np.array([numbers.get(label, UNLABELLED) for label in labels[pool]])
    answers[asked : asked + unasked] = UNLABELLED

    def held_out(rows: Rows) -> HeldOut:
        return HeldOut(inputs.subset(rows), labels[rows], None if groups is None else groups[rows])

    record = [sizes, asked, split.originals.tolist(), classes, labels.tolist(), hide_groups]
    record.append(None if groups is None else groups.tolist())
    return Task(
        pool=Pool(
            learner=learner(inputs.subset(pool)),
            fingerprints=fingerprints[pool],
            askable=~empty[pool] & (pool < asked),
            group_names=None if hide_groups or groups is None else groups[pool].copy,
            edit_of=np.append(np.full(asked + unasked, NO_ROW), split.originals) if edits else None,
        ),
        answers=answers,
        groups=None if groups is None else groups[pool],
        classes=classes,
        test=held_out(test),
        validation=held_out(validation) if len(validation) else None,
        other_tests=dict(zip(split.other_tests, map(held_out, others), strict=True)),
        description={
            "pool_items": asked,
            "never_asked_items": unasked or None,
            "edits": edits or None,
            "validation_items": len(validation),
            "test_items": len(test),
            "other_tests": list(split.other_tests),
            "classes": classes,
            **description,
        },
        digest=sha256(fingerprints.tobytes() + repr(record).encode()).hexdigest(),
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
    never_ask: Sequence[str],
    also_test: Sequence[str],
    encoder: str | None,
    training: Training,
    cache: Path,
    encoding: str | None,
    device: str | None,
    cluster: Cluster | None = None,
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
    cells, items = label_texts(table, roles.label[0]), read_items(dataset, columns)
    split = split_rows(
        items, np.array(cells, object), roles, never_ask=never_ask, also_test=also_test
    )
    for row in split.never_asked:
        cells[row] = ""
    labels, classes = _labels(cells, classes)
    # Fitted to the pool alone, so that nothing is learnt from the test set.
    chosen = choose_encoder(columns, items.content.take(split.pool), encoder, device)
    rows, target = split.rows, resolve_device(device)
    fingerprints = items.fingerprints[rows]

    def content(positions: Rows) -> Content:
        return items.content.take(rows[positions])

    inputs: Embeddings | Inputs
    learner: Callable[[Any], Learner]
    if tunable := training.tunable(chosen):
        inputs = tunable.cached_inputs(cache, fingerprints, content)
        learner = partial(Tuner, tunable.backbone)
    else:
        inputs = embed(cache, chosen.spec, fingerprints, content, lambda: chosen, cluster)
        learner = partial(HeadLearner, device=target, scaled_on=len(split.pool))
    return divide(
        inputs,
        learner,
        split,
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
