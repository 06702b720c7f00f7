"""One run: the real loop, with a task's hidden answers standing in for the labeller."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from evenhand.data.content import Rows
from evenhand.evaluation.curves import OTHER_TEST, balancedness, in_minority
from evenhand.evaluation.metrics import METRICS, Evaluation, evaluate
from evenhand.experiments.arms import Arm
from evenhand.experiments.maps import latent_map, mapped_rounds
from evenhand.experiments.task import HeldOut, Task
from evenhand.files import replacing
from evenhand.progress import as_one_step
from evenhand.selection.strategies import find_strategy
from evenhand.selection.strategy import RANDOM, Batch
from evenhand.training.pool import UNLABELLED
from evenhand.training.round import Round

# A finished round: its `scores`, those of its `subgroups`, the `picks` that it went on to and how
# each was `drawn`, and perhaps its `map`.
Entry = dict[str, Any]


@dataclass(frozen=True)
class Run:
    """An arm and a seed. Its journal in `folder` is named by all that decides the result."""

    task: Task
    arm: Arm
    seed: int
    folder: Path

    @property
    def path(self) -> Path:
        task = self.task
        decisive = (task.digest, task.description, self.arm, self.seed, version("evenhand"))
        return self.folder / f"run-{sha256(repr(decisive).encode()).hexdigest()[:16]}.json"

    def journal(self) -> list[Entry]:
        return json.loads(self.path.read_bytes()) if self.path.exists() else []

    def finish(self, advance: Callable[[int], object] = int) -> None:
        """Do the rounds that the journal lacks, saving each."""
        for entries in self.journals(self.journal()):
            self.save(entries)
            advance(1)

    def save(self, entries: list[Entry]) -> None:
        with replacing(self.path) as draft:
            draft.write_text(json.dumps(entries), encoding="utf-8")

    def journals(self, entries: list[Entry]) -> Iterator[list[Entry]]:
        """The journal as it stands after each round that these entries lack."""
        census = _Census(self.task)
        arm, first = self.arm, 0 if self.arm.initial else 1
        mapped = mapped_rounds(first, arm.rounds - 1) if arm.mapped and not self.seed else set()
        with as_one_step():
            earlier = [Batch(np.array(entry["picks"], int), entry["drawn"]) for entry in entries]
            for current, batch in self.rounds(earlier):
                picks = batch.rows
                scores = census.score(current) if len(current.labelled) else {}
                if scores and len(picks) and len(entries) in mapped:
                    scores["map"] = latent_map(current, picks)
                entries = [*entries, scores | {"picks": picks.tolist(), "drawn": batch.drawn}]
                yield entries

    def rounds(self, earlier: Sequence[Batch] = ()) -> Iterator[tuple[Round, Batch]]:
        """Each round after those whose batches are given, with its own: empty if it is the last.

        Round 0 has the initial labels, which are the same for every arm. An item that has edits
        brings them along, as if its labeller wrote them.
        """
        task, arm = self.task, self.arm
        labels, given_in = np.full(len(task.answers), UNLABELLED), np.zeros_like(task.answers)
        candidates = task.pool.candidates(labels != UNLABELLED)
        picks = np.random.default_rng(self.seed).choice(candidates, arm.initial, replace=False)
        batch, at_random = Batch(picks, [RANDOM.name] * len(picks)), np.zeros(len(labels), bool)
        for number in range(arm.rounds + 1):
            picks = batch.rows
            at_random[picks] = [how == RANDOM.name for how in batch.drawn]
            if task.pool.edit_of is not None:
                picks = np.append(picks, np.flatnonzero(np.isin(task.pool.edit_of, picks)))
            labels[picks], given_in[picks] = task.answers[picks], number
            candidates = candidates[labels[candidates] == UNLABELLED]
            k = min(arm.k, len(candidates)) if number < arm.rounds else 0
            if number < len(earlier):
                batch = earlier[number]
            else:
                current = Round(
                    pool=task.pool,
                    labels=labels.copy(),
                    classes=len(task.classes),
                    strategy=find_strategy(arm.strategy),
                    objective=arm.objective,
                    training=arm.training,
                    seed=self.seed,
                    given_in=given_in.copy(),
                    at_random=at_random.copy(),
                )
                batch = current.ask(k, candidates) if k else Batch(candidates[:0], [])
                yield current, batch
            if not k:
                return


class _Census:
    """Scores rounds, knowing which subgroup each of the pool's items is in."""

    def __init__(self, task: Task) -> None:
        self._task = task
        groups = np.full(len(task.answers), "") if task.groups is None else task.groups
        names, numbers = np.unique(groups, return_inverse=True)
        self._cells = task.answers * len(names) + numbers
        self._keys = [(label, name or None) for label in task.classes for name in names.tolist()]
        answered = np.flatnonzero(task.pool.usable & (task.answers != UNLABELLED))
        self._minority = in_minority(self._count(answered).reshape(-1, len(names))).ravel()

    def score(self, current: Round) -> Entry:
        task, rows = self._task, current.labelled
        asked = rows[task.pool.usable[rows]]
        counts, test = self._count(asked), self._evaluate(current, task.test)
        scores = {"labels": len(asked)} | {name: getattr(test, name) for name in METRICS}
        if task.pool.edit_of is not None:
            scores["edits"] = len(rows) - len(asked)
        for name, items in task.other_tests.items():
            scores[OTHER_TEST + name] = self._evaluate(current, items).accuracy
        scores |= current.fit.measures
        scores["balancedness"] = balancedness(counts)
        if task.groups is not None:
            scores["minority_labels"] = int(counts[self._minority].sum())
        if task.validation:
            validation = self._evaluate(current, task.validation)
            scores["validation_accuracy"] = validation.accuracy
            scores["validation_worst_group_accuracy"] = validation.worst_group_accuracy
        labelled = dict(zip(self._keys, counts.tolist(), strict=True))
        subgroups = [
            {"class": cell.label, "group": cell.group, "items": cell.items}
            | {"accuracy": cell.accuracy, "labelled": labelled.get((cell.label, cell.group), 0)}
            for cell in test.per_group
        ]
        return {"scores": scores, "subgroups": subgroups}

    def _count(self, rows: Rows) -> np.ndarray:
        return np.bincount(self._cells[rows], minlength=len(self._keys))

    def _evaluate(self, current: Round, items: HeldOut) -> Evaluation:
        probs = current.fit.probs(items.inputs)
        return evaluate(items.labels, probs, self._task.classes, items.groups)
