"""`simulate`: the real loop, with a labelled data set standing in for the labeller."""

import json
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from evenhand.data.names import Names, as_names, class_names
from evenhand.data.reading import read_data
from evenhand.data.roles import Roles
from evenhand.data.writing import write_table
from evenhand.errors import EvenhandError, check_count, notice
from evenhand.evaluation.metrics import Evaluation, evaluate
from evenhand.experiments.task import Task, load_task
from evenhand.files import replacing
from evenhand.progress import progress
from evenhand.report.comparison import render
from evenhand.selection.strategies import Strategy, find_strategy
from evenhand.training.objectives import check_objective
from evenhand.training.round import UNLABELLED, Round

METRICS = ("accuracy", "worst_group_accuracy", "balanced_accuracy", "adjusted_accuracy")


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """`initial` random labels, the same for every strategy, then `rounds` batches of `k`."""

    initial: int
    k: int
    rounds: int
    objective: str | None


def simulate(
    data: Any,
    output: str | os.PathLike[str],
    *,
    text: Names = None,
    image: str | None = None,
    embedding: str | None = None,
    id: str | None = None,
    label: str | None = None,
    split: str | None = None,
    group: Names = None,
    hide_groups: bool = False,
    ignore: Names = None,
    feature: Names = None,
    classes: Names = None,
    encoder: str | None = None,
    objective: str | None = None,
    strategy: Names = None,
    initial: int | None = None,
    k: int = 20,
    rounds: int = 10,
    seeds: int = 3,
    cache: str | os.PathLike[str] | None = None,
    encoding: str | None = None,
    device: str | None = None,
) -> pd.DataFrame:
    """Compare strategies on labelled data, and return a row for each strategy, seed and round.

    Writes `results.csv`, `groups.csv`, `settings.json` and `report.html` in the folder `output`.
    """
    typed = ",".join(as_names(strategy)) or "auto,random,margin,dial"
    names = list(dict.fromkeys(name.strip() for name in typed.split(",")))
    strategies = [find_strategy(name) for name in names]
    initial = k if initial is None else initial
    for what, value, least in (("k", k, 1), ("initial", initial, 0), ("seeds", seeds, 1)):
        check_count(what, value, least)
    check_count("rounds", rounds, 0 if initial else 1)
    roles = Roles.of(
        text=text, image=image, embedding=embedding, id=id, label=label, split=split, group=group,
        ignore=ignore, feature=feature,
    )  # fmt: skip
    if objective:
        check_objective(objective, has_groups=bool(roles.group) and not hide_groups)
    folder = Path(output).expanduser()
    if folder.is_file():
        raise EvenhandError(f"{folder} is a file. Give a folder for the results.")
    task = load_task(
        data, roles, classes=class_names(classes), hide_groups=hide_groups, encoder=encoder,
        cache=Path(cache or folder / "cache"), encoding=encoding, device=device,
    )  # fmt: skip
    protocol = Protocol(initial=int(initial), k=int(k), rounds=int(rounds), objective=objective)
    results, groups = compare(task, strategies, protocol, seeds)
    settings = {
        "data": Path(data).name if isinstance(data, str | os.PathLike) else "a table in memory",
        **task.description,
        "hide_groups": hide_groups,
        "strategies": names,
        **asdict(protocol),
        "objective": {s.name: objective or s.objective for s in strategies},
        "seeds": int(seeds),
        "evenhand": version("evenhand"),
    }
    _write(folder, results, groups, settings)
    return results


def compare(
    task: Task, strategies: list[Strategy], protocol: Protocol, seeds: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The results of every round, overall and by subgroup."""
    distinct = len(task.pool.candidates(np.zeros(len(task.answers), dtype=bool)))
    if protocol.initial > distinct or not distinct:
        raise EvenhandError(
            f"The pool has {distinct:,} distinct items, too few for --initial {protocol.initial}."
        )
    if protocol.initial + protocol.k * protocol.rounds > distinct:
        notice(f"The pool has {distinct:,} distinct items, so the runs end when all are labelled.")
    results, groups = [], []
    total = len(strategies) * seeds * (protocol.rounds + bool(protocol.initial))
    with progress("Simulating", total) as advance:
        for strategy, seed in product(strategies, range(seeds)):
            for number, current in rounds_of(task, strategy, protocol, seed):
                scores = _score(task, current)
                key = {"strategy": strategy.name, "seed": seed, "round": number}
                key["labels"] = len(current.labelled)
                results.append(key | {name: getattr(scores, name) for name in METRICS})
                groups += [
                    key
                    | {"class": c.label, "group": c.group, "items": c.items, "accuracy": c.accuracy}
                    for c in scores.per_group
                ]
                advance(1)
    return pd.DataFrame(results), pd.DataFrame(groups)


def rounds_of(
    task: Task, strategy: Strategy, protocol: Protocol, seed: int
) -> Iterator[tuple[int, Round]]:
    """Each round that has labels. Round 0 has the initial ones, and each later one a batch more."""
    labels = np.full(len(task.answers), UNLABELLED)
    candidates = task.pool.candidates(labels != UNLABELLED)
    picks = np.random.default_rng(seed).choice(candidates, protocol.initial, replace=False)
    for number in range(protocol.rounds + 1):
        labels[picks] = task.answers[picks]
        candidates = candidates[labels[candidates] == UNLABELLED]
        current = Round(
            pool=task.pool,
            labels=labels.copy(),
            classes=len(task.classes),
            strategy=strategy,
            objective=protocol.objective,
            seed=seed,
        )
        if len(current.labelled):
            yield number, current
        if number == protocol.rounds or not len(candidates):
            return
        picks = current.ask(min(protocol.k, len(candidates)), candidates).rows


def _score(task: Task, current: Round) -> Evaluation:
    predicted = current.network.probs(task.test_embeddings).argmax(axis=1)
    names = np.array(task.classes, dtype=object)
    return evaluate(task.test_labels, names[predicted], task.test_groups)


def _write(
    folder: Path, results: pd.DataFrame, groups: pd.DataFrame, settings: dict[str, Any]
) -> None:
    write_table(read_data(results).table, folder / "results.csv")
    write_table(read_data(groups).table, folder / "groups.csv")
    with progress("Drawing the report"):
        page = render(results, groups, settings)
    described = json.dumps(settings, indent=2, ensure_ascii=False) + "\n"
    for name, text in (("settings.json", described), ("report.html", page)):
        with replacing(folder / name) as draft:
            draft.write_text(text, encoding="utf-8")
