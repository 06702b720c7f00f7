"""Why DIAL works: one round of training, watched closely and by subgroup."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from evenhand.data.inputs import Inputs
from evenhand.errors import EvenhandError
from evenhand.evaluation.curves import in_minority
from evenhand.experiments.arms import Arm
from evenhand.experiments.comparison import finished, write_outputs
from evenhand.experiments.landscape import Plane
from evenhand.experiments.runs import Run
from evenhand.experiments.task import Task
from evenhand.experiments.toy import DRAWS, minority_shares, toy_round
from evenhand.progress import as_one_step, progress
from evenhand.report import explanations
from evenhand.report.pages import page
from evenhand.selection import scores
from evenhand.training.fitting import trained
from evenhand.training.trainer import Checkpoints
from evenhand.training.tuned import TunedNetwork
from evenhand.training.tuning import Tuner

LEAST_PROBABILITY = 1e-7
MOST_SUBGROUPS = 6


def diagnose(
    task: Task, arm: Arm, options: dict[str, Any], folder: Path, settings: dict[str, Any]
) -> pd.DataFrame:
    """Draw the paper's explanatory figures, for a network trained on the arm's random start."""
    subgroups = _subgroups(task)
    if len(set(subgroups)) > MOST_SUBGROUPS or options["watched"] % arm.training.checkpoints:
        raise EvenhandError(
            f"Diagnostics need data with up to {MOST_SUBGROUPS} subgroups, and `watched` must be a "
            "multiple of the checkpoints. Mend the recipe."
        )
    run = Run(task, replace(arm, rounds=0), 0, folder / "runs")
    results, _ = finished([run])
    (current, _), tuner = next(run.rounds()), task.pool.learner
    assert isinstance(tuner, Tuner)
    watched = Checkpoints(options["watched"], deepcopy)
    trained(tuner, current.lessons()[-1], [watched])
    steps = np.arange(1, len(watched.networks) + 1) * settings["steps"] / len(watched.networks)
    with progress("Following the pool through training"), as_one_step():
        path = torch.stack([network.probs(tuner.inputs).cpu() for network in watched.networks])
    unlabelled = np.delete(np.arange(path.shape[1]), current.labelled)
    every = len(path) // arm.training.checkpoints
    trajectory, names = path[every - 1 :: every, unlabelled], subgroups[unlabelled]
    informativeness = pd.DataFrame(
        {
            "subgroup": names,
            "dial": scores.trajectory_disparity(trajectory),
            "margin": scores.margin(trajectory[-1]),
            "entropy": scores.entropy(trajectory[-1]),
        }
    )
    # Each subgroup is shown by its item of median score, so that no example is picked for effect.
    ranked = informativeness.sort_values("dial").groupby("subgroup")
    typical = {str(name): int(rows.index[len(rows) // 2]) for name, rows in ranked}
    examples = tuner.inputs.subset(unlabelled[list(typical.values())])
    plane = Plane.of(watched.networks)
    labelled, targets = tuner.inputs.subset(current.labelled), task.answers[current.labelled]
    loss, beliefs = _surfaces(plane, options["grid"], labelled, targets, examples)
    losses = _losses(path, task.answers, subgroups, current.labelled, steps)
    toy = options["toy"]
    toys = {intercept: toy_round(toy, 0, intercept=intercept) for intercept in (False, True)}
    shares = {intercept: minority_shares(toy, intercept=intercept) for intercept in toys}
    settings = settings | task.description | {"toy": toy}
    report = page(
        "diagnostics.html",
        settings=settings,
        explained=plane.explained,
        toy=explanations.toy_picks(toys, shares),
        draws=DRAWS,
        losses=explanations.losses_by_subgroup(losses),
        landscape=explanations.landscape(
            plane.ticks(options["grid"]),
            plane.path,
            loss,
            dict(zip(typical, beliefs, strict=True)),
            task.classes[-1],
        ),
        matrices=explanations.distance_matrices(
            {name: _distances(trajectory[:, np.flatnonzero(names == name)]) for name in typical}
        ),
        scores=explanations.score_distributions(informativeness),
    )
    tables = {"results": results, "losses": losses, "scores": informativeness}
    write_outputs(folder, tables, settings, report)
    return results


def _subgroups(task: Task) -> np.ndarray:
    groups = np.full(len(task.answers), "all") if task.groups is None else task.groups
    counts = pd.crosstab(task.answers, groups)
    minority = pd.DataFrame(in_minority(counts.to_numpy()), counts.index, counts.columns)
    return np.array(
        [
            f"{task.classes[label]}, {group}{' (minority)' if minority.at[label, group] else ''}"
            for label, group in zip(task.answers, groups, strict=True)
        ]
    )


def _loss(probs: Tensor, targets: np.ndarray) -> Tensor:
    return -probs[..., np.arange(len(targets)), targets].clamp(min=LEAST_PROBABILITY).log()


def _losses(
    path: Tensor,
    answers: np.ndarray,
    subgroups: np.ndarray,
    labelled: np.ndarray,
    steps: np.ndarray,
) -> pd.DataFrame:
    """By step and subgroup. A pseudo-loss takes the model's own prediction for the truth."""
    true, pseudo = _loss(path, answers), -path.amax(dim=2).log()
    seen = np.isin(np.arange(len(answers)), labelled)
    kinds = {
        "Loss on labelled items": (true, seen),
        "Loss on unlabelled items": (true, ~seen),
        "Pseudo-loss on unlabelled items": (pseudo, ~seen),
    }
    means = {
        kind: pd.DataFrame(values.numpy().T[rows], columns=steps).groupby(subgroups[rows]).mean()
        for kind, (values, rows) in kinds.items()
    }
    table = pd.concat(means, names=["kind", "subgroup"])
    return table.melt(var_name="step", value_name="loss", ignore_index=False).reset_index()


def _surfaces(
    plane: Plane, grid: int, labelled: Inputs, targets: np.ndarray, examples: Inputs
) -> tuple[np.ndarray, np.ndarray]:
    """Over the grid: the training loss, and each example's probability of the last class."""

    def measure(network: TunedNetwork) -> list[float]:
        advance(1)
        loss = _loss(network.probs(labelled), targets).mean()
        return [float(loss), *network.probs(examples)[:, -1].tolist()]

    with progress("Mapping the landscape", grid**2) as advance, as_one_step():
        values = np.array([measure(network) for network in plane.networks(grid, labelled)])
    surfaces = values.T.reshape(-1, grid, grid)
    return surfaces[0], surfaces[1:]


def _distances(trajectory: Tensor) -> np.ndarray:
    """The mean over items of the L2 distance between each pair of checkpoints."""
    return (trajectory[:, None] - trajectory).square().sum(dim=3).sqrt().mean(dim=2).numpy()
