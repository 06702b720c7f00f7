"""`reproduce`: running a recipe on its benchmarks."""

import os
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from evenhand.cluster import Cluster, connected, own_device
from evenhand.data.benchmarks.download import MissingDataError
from evenhand.errors import check_choice, check_count, notice
from evenhand.evaluation.metrics import METRICS
from evenhand.experiments.arms import Arm, named_arm
from evenhand.experiments.benchmark_tasks import BENCHMARK_NAMES, benchmark_task
from evenhand.experiments.comparison import compare, output_folder, write_outputs
from evenhand.experiments.diagnostics import diagnose
from evenhand.experiments.recipe import RECTIFIER_SETTINGS, Recipe, load_recipe
from evenhand.experiments.task import Task
from evenhand.report import overview
from evenhand.training.settings import Rectifier, Training


def reproduce(
    recipe: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    data: str | os.PathLike[str] | None = None,
    small: bool = False,
    seeds: int | None = None,
    device: str | None = None,
    ray: str | None = None,
) -> pd.DataFrame:
    """Run a recipe, by name or from a TOML file, and write what `simulate` does in `output`.

    `data` is the folder that holds the data set, or is to. Finished rounds are never run again.
    A recipe for several sets writes a folder for each, and its results have a column `data`.
    """
    chosen = load_recipe(os.fspath(recipe), small=small)
    chosen = chosen if seeds is None else replace(chosen, seeds=seeds)
    check_choice("metric", chosen.metric, METRICS)
    for name in chosen.sets:
        check_choice("benchmark", name, BENCHMARK_NAMES)
    arms, folder = arms_of(chosen), output_folder(output)
    source = Path(data).expanduser() if data else folder / "data"
    rectified = any(arm.training.rectifier for arm in arms)
    settings = {
        "data": chosen.title,
        "recipe": Path(recipe).name,
        "small": small,
        "benchmark": chosen.data,
        **{name: getattr(chosen, name) for name in ("metric", "initial", "k", "rounds", "added")},
        **asdict(Training(**chosen.training)),
        **(asdict(Rectifier(**chosen.rectifier)) if rectified else {}),
        **chosen.vary,
        "all_labels_steps": chosen.all_labels_steps or None,
        "paper": chosen.paper,
        "paper_data": chosen.paper_data,
    }
    # The diagnostics are one run, which a cluster could not speed.
    with connected(None if chosen.diagnostics else ray, device) as cluster:
        load = partial(
            benchmark_task, chosen, data=source, cache=folder / "cache",
            device=own_device(device, cluster), cluster=cluster,
        )  # fmt: skip
        run = partial(_run, chosen, arms, cluster)
        if isinstance(chosen.data, str):
            return run(load(chosen.data), folder, settings)
        return _on_each_set(chosen, load, run, folder, settings)


def _on_each_set(
    chosen: Recipe,
    load: Callable[[str], Task],
    run: Callable[[Task, Path, dict[str, Any]], pd.DataFrame],
    folder: Path,
    settings: dict[str, Any],
) -> pd.DataFrame:
    tables, missing = {}, {}
    for name in chosen.sets:
        try:
            task = load(name)
        except MissingDataError as error:
            missing[name] = error
            if len(missing) == len(set(chosen.sets)):
                raise
            notice(f"Going on without {name}. {error}")
            continue
        own = settings | {"data": name, "benchmark": name}
        tables[name] = run(task, folder / name, own)
    results = pd.concat(tables, names=["data"]).reset_index("data").reset_index(drop=True)
    settings |= {"encoder": chosen.encoder, "seeds": chosen.seeds, "missing": list(missing)}
    page = overview.render(results, settings, chosen.paper_gains)
    write_outputs(folder, {"results": results}, settings, page)
    return results


def arms_of(recipe: Recipe) -> list[Arm]:
    arms = []
    for name, *values in product(recipe.strategies, *recipe.vary.values()):
        varied: dict[str, Any] = dict(zip(recipe.vary, values, strict=True))
        title = " ".join([str(name), *(f"{n}={v}" for n, v in varied.items())])
        check_count("k", k := varied.pop("k", recipe.k))
        rectifying = {n: varied.pop(n) for n in RECTIFIER_SETTINGS if n in varied}
        arm = named_arm(
            str(name),
            Training(**recipe.training | varied),
            Rectifier(**recipe.rectifier | rectifying),
            initial=recipe.initial,
            k=k,
            rounds=recipe.added // k if recipe.added else recipe.rounds,
            objective=None,
        )
        arms.append(replace(arm, name=title))
    return arms


def _run(
    recipe: Recipe,
    arms: list[Arm],
    cluster: Cluster | None,
    task: Task,
    folder: Path,
    settings: dict[str, Any],
) -> pd.DataFrame:
    if recipe.diagnostics:
        return diagnose(task, arms[0], recipe.diagnostics, folder, settings)
    steps = recipe.all_labels_steps
    reference = replace(Training(**recipe.training), steps=steps) if steps else None
    return compare(
        task, arms, int(recipe.seeds), folder, settings, reference=reference, keep_runs=True,
        cluster=cluster,
    )  # fmt: skip
