"""Running several arms over several seeds, and writing what came of it."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from evenhand.cluster import Cluster
from evenhand.data.reading import read_data
from evenhand.data.writing import write_table
from evenhand.errors import EvenhandError, notice
from evenhand.evaluation.curves import EARLY_ROUNDS, areas
from evenhand.evaluation.metrics import METRICS
from evenhand.evaluation.paired import differences, summarised
from evenhand.experiments.arms import Arm, with_maps
from evenhand.experiments.dispatch import finish
from evenhand.experiments.runs import Run
from evenhand.experiments.task import Task
from evenhand.files import replacing
from evenhand.progress import progress
from evenhand.report.comparison import render
from evenhand.selection.strategies import find_strategy
from evenhand.training.settings import Training

REFERENCE = "all labels"


def output_folder(output: str | os.PathLike[str]) -> Path:
    folder = Path(output).expanduser()
    if folder.is_file():
        raise EvenhandError(f"{folder} is a file. Give a folder for the results.")
    return folder


def compare(
    task: Task,
    arms: Sequence[Arm],
    seeds: int,
    folder: Path,
    settings: dict[str, Any],
    *,
    reference: Training | None,
    keep_runs: bool,
    cluster: Cluster | None = None,
) -> pd.DataFrame:
    """Finish every run, write the tables and the report, and return the results by round.

    With a `reference`, a model is also trained in that way on every label of the pool.
    """
    distinct = len(task.pool.candidates(np.zeros(len(task.answers), dtype=bool)))
    if (initial := arms[0].initial) > distinct or not distinct:
        raise EvenhandError(
            f"The pool has {distinct:,} distinct items, too few for --initial {initial}."
        )
    if any(initial + arm.k * arm.rounds > distinct for arm in arms):
        notice(f"The pool has {distinct:,} distinct items, so the runs end when all are labelled.")
    if cluster:
        task = replace(task, description=task.description | {"device": cluster.device})
    every = with_maps(list(arms))
    if reference:
        whole = replace(arms[0], strategy="random", initial=distinct, rounds=0, training=reference)
        every.append(replace(whole, name=REFERENCE))
    runs = [Run(task, arm, seed, folder / "runs") for arm in every for seed in range(seeds)]
    results, groups = finished(runs, cluster)
    ceiling = results[results["strategy"] == REFERENCE]
    results, groups = (t[t["strategy"] != REFERENCE] for t in (results, groups))
    early, whole_run = (areas(results, METRICS, rounds) for rounds in (EARLY_ROUNDS, None))
    both = pd.concat({"first ten": early, "all": whole_run}, names=["rounds"]).reset_index()
    tables = {"results": results, "groups": groups, "areas": both}
    gains = differences(results, settings["metric"])
    if len(gains):
        tables["gains"] = summarised(gains, ["strategy", "against"]).reset_index()
    for stale in ("all_labels.csv", "gains.csv"):
        (folder / stale).unlink(missing_ok=True)
    settings = {
        **settings,
        **task.description,
        "strategies": [arm.name for arm in arms],
        "objective": {a.name: a.objective or find_strategy(a.strategy).objective for a in arms},
        "seeds": seeds,
        "evenhand": version("evenhand"),
    }
    with progress("Drawing the report"):
        page = render(results, groups, ceiling, _maps(runs), settings)
    write_outputs(folder, tables | ({"all_labels": ceiling} if reference else {}), settings, page)
    if not keep_runs:
        for run in runs:
            run.path.unlink(missing_ok=True)
        with suppress(OSError):
            runs[0].folder.rmdir()
    return results


def write_outputs(
    folder: Path, tables: dict[str, pd.DataFrame], settings: dict[str, Any], page: str
) -> None:
    for name, table in tables.items():
        write_table(read_data(table.reset_index(drop=True)).table, folder / f"{name}.csv")
    described = json.dumps(settings, indent=2, ensure_ascii=False) + "\n"
    for name, text in (("settings.json", described), ("report.html", page)):
        with replacing(folder / name) as draft:
            draft.write_text(text, encoding="utf-8")


def finished(
    runs: Sequence[Run], cluster: Cluster | None = None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Finish the runs, and give the results of every round, overall and by subgroup."""
    finish(runs, cluster)
    results, groups = [], []
    for run in runs:
        for number, entry in enumerate(run.journal()):
            if "scores" in entry:
                key = {"strategy": run.arm.name, "seed": run.seed, "round": number}
                key["labels"] = entry["scores"]["labels"]
                results.append(key | entry["scores"])
                groups += [key | subgroup for subgroup in entry["subgroups"]]
    return pd.DataFrame(results).astype({"auroc": float}), pd.DataFrame(groups)


def _maps(runs: Sequence[Run]) -> pd.DataFrame:
    points = [
        (run.arm.name, number, *point)
        for run in runs
        if run.arm.mapped
        for number, entry in enumerate(run.journal())
        for point in entry.get("map", ())
    ]
    return pd.DataFrame(points, columns=["strategy", "round", "kind", "x", "y"])
