"""`reproduce`: running a recipe on its benchmark."""

import os
from dataclasses import asdict, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from evenhand.data.benchmarks.catalogue import BENCHMARKS, load_benchmark
from evenhand.data.benchmarks.official import TRAIN, VALIDATION
from evenhand.data.content import fingerprint
from evenhand.data.encoders.registry import named_encoder
from evenhand.data.encoders.tunable import Tunable
from evenhand.data.inputs import Inputs
from evenhand.devices import resolve_device
from evenhand.errors import EvenhandError, check_choice, check_count
from evenhand.evaluation.metrics import METRICS
from evenhand.experiments.comparison import compare, output_folder
from evenhand.experiments.diagnostics import diagnose
from evenhand.experiments.recipe import Recipe, load_recipe
from evenhand.experiments.runs import Arm
from evenhand.experiments.task import Task, describe_encoder, divide
from evenhand.selection.strategies import find_strategy
from evenhand.training.settings import Training
from evenhand.training.tuning import Tuner


def reproduce(
    recipe: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    data: str | os.PathLike[str] | None = None,
    small: bool = False,
    seeds: int | None = None,
    device: str | None = None,
) -> pd.DataFrame:
    """Run a recipe, by name or from a TOML file, and write what `simulate` does in `output`.

    `data` is the folder that holds the data set, or is to. Finished rounds are never run again.
    """
    chosen = load_recipe(os.fspath(recipe), small=small)
    chosen = chosen if seeds is None else replace(chosen, seeds=seeds)
    check_choice("metric", chosen.metric, METRICS)
    arms, training, folder = arms_of(chosen), Training(**chosen.training), output_folder(output)
    task = benchmark_task(chosen, Path(data).expanduser() if data else folder / "data", device)
    settings = {
        "data": chosen.title,
        "recipe": Path(recipe).name,
        "small": small,
        "benchmark": chosen.data,
        **{name: getattr(chosen, name) for name in ("metric", "initial", "k", "rounds", "added")},
        **asdict(training),
        **chosen.vary,
        "all_labels_steps": chosen.all_labels_steps or None,
        "paper": chosen.paper,
        "paper_data": chosen.paper_data,
    }
    if chosen.diagnostics:
        return diagnose(task, arms[0], chosen.diagnostics, folder, settings)
    reference = (
        replace(training, steps=chosen.all_labels_steps) if chosen.all_labels_steps else None
    )
    return compare(
        task, arms, int(chosen.seeds), folder, settings, reference=reference, keep_runs=True
    )


def arms_of(recipe: Recipe) -> list[Arm]:
    arms = []
    for strategy, *values in product(recipe.strategies, *recipe.vary.values()):
        varied: dict[str, Any] = dict(zip(recipe.vary, values, strict=True))
        name = " ".join([find_strategy(strategy).name, *(f"{n}={v}" for n, v in varied.items())])
        check_count("k", k := varied.pop("k", recipe.k))
        arms.append(
            Arm(
                name=name,
                strategy=strategy,
                initial=recipe.initial,
                k=k,
                rounds=recipe.added // k if recipe.added else recipe.rounds,
                objective=None,
                training=Training(**recipe.training | varied),
            )
        )
    return arms


def benchmark_task(recipe: Recipe, data: Path, device: str | None) -> Task:
    check_choice("benchmark", recipe.data, BENCHMARKS)
    if recipe.training.get("train") != "all" or "train" in recipe.vary:
        raise EvenhandError("A recipe trains the whole network. Use `simulate` for the rest.")
    target = resolve_device(device)
    scaling = BENCHMARKS[recipe.data].scaling or {}
    encoder = named_encoder("image", recipe.encoder, scaling, device).as_network()
    pictures = load_benchmark(
        recipe.data, data, encoder.spec["size"], pool=recipe.pool, held_out=recipe.held_out
    )
    names = np.array(pictures.attribute_names or [], dtype=object)
    return divide(
        Inputs.of(pictures.images, target),
        partial(Tuner, Tunable(encoder, last_block=False).backbone),
        sizes=(int(sum(pictures.splits == TRAIN)), int(sum(pictures.splits == VALIDATION))),
        labels=np.array(pictures.classes, dtype=object)[pictures.labels],
        groups=None if pictures.attributes is None else names[pictures.attributes],
        classes=pictures.classes,
        fingerprints=np.array([fingerprint(image.tobytes()) for image in pictures.images]),
        empty=np.zeros(len(pictures.labels), dtype=bool),
        hide_groups=True,
        description={
            "groups": ["the spurious attribute"] if len(names) else [],
            **describe_encoder(encoder.spec, target),
        },
    )
