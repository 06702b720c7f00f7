"""`simulate`: the real loop, with a labelled data set standing in for the labeller."""

import os
from pathlib import Path
from typing import Any

import pandas as pd

from evenhand.cluster import connected, own_device
from evenhand.data.names import Names, as_names, class_names
from evenhand.data.roles import Roles
from evenhand.errors import check_count
from evenhand.experiments.arms import named_arm
from evenhand.experiments.comparison import compare, output_folder
from evenhand.experiments.task import load_task
from evenhand.training.objectives import check_objective
from evenhand.training.settings import Rectifier, Training, given_options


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
    never_ask: Names = None,
    also_test: Names = None,
    edit_of: str | None = None,
    group: Names = None,
    hide_groups: bool = False,
    ignore: Names = None,
    feature: Names = None,
    classes: Names = None,
    encoder: str | None = None,
    train: str | None = None,
    steps: int | None = None,
    learning_rate: float | None = None,
    checkpoints: int | None = None,
    objective: str | None = None,
    strategy: Names = None,
    rectify: bool = False,
    initial: int | None = None,
    k: int = 20,
    rounds: int = 10,
    seeds: int = 3,
    all_labels: bool = False,
    cache: str | os.PathLike[str] | None = None,
    encoding: str | None = None,
    device: str | None = None,
    ray: str | None = None,
) -> pd.DataFrame:
    """Compare strategies on labelled data, and return a row for each strategy, seed and round.

    Writes tables, the settings and `report.html` in the folder `output`. With `all_labels`, a
    model is also trained on the whole pool, for reference. An interrupted call resumes.
    `rectify` wraps every strategy, and a name such as `entropy+rectify` only that one. `ray`
    is the address of a cluster to spread the encoding and the runs over.
    """
    typed = ",".join(as_names(strategy)) or "auto,random,margin,dial"
    names = list(dict.fromkeys(name.strip() for name in typed.split(",")))
    options = given_options(train, steps, learning_rate, checkpoints, rectify)
    training = Training.from_settings(options)
    initial = k if initial is None else initial
    for what, value, least in (("k", k, 1), ("initial", initial, 0), ("seeds", seeds, 1)):
        check_count(what, value, least)
    check_count("rounds", rounds, 0 if initial else 1)
    plan: dict[str, Any] = {"initial": int(initial), "k": int(k), "rounds": int(rounds)}
    arms = [named_arm(name, training, Rectifier(), objective=objective, **plan) for name in names]
    roles = Roles.of(
        text=text, image=image, embedding=embedding, id=id, label=label, split=split, group=group,
        ignore=ignore, feature=feature, edit_of=edit_of,
    )  # fmt: skip
    if objective:
        check_objective(objective, has_groups=bool(roles.group) and not hide_groups)
    folder = output_folder(output)
    settings = {
        "data": Path(data).name if isinstance(data, str | os.PathLike) else "a table in memory",
        "hide_groups": hide_groups,
        "metric": "worst_group_accuracy" if roles.group else "accuracy",
        **plan,
        "train": training.train,
        "steps": training.steps,
        "learning_rate": training.learning_rate,
        "checkpoints": training.checkpoints,
        "rectify": bool(rectify),
    }
    with connected(ray, device) as cluster:
        task = load_task(
            data, roles, classes=class_names(classes), hide_groups=hide_groups,
            never_ask=as_names(never_ask), also_test=as_names(also_test), encoder=encoder,
            training=training, cache=Path(cache or folder / "cache"), encoding=encoding,
            device=own_device(device, cluster), cluster=cluster,
        )  # fmt: skip
        return compare(
            task, arms, int(seeds), folder, settings, reference=training if all_labels else None,
            keep_runs=False, cluster=cluster,
        )  # fmt: skip
