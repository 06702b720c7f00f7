"""The DIAL paper's example in the plane: where a linear classifier's picks fall."""

from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd
import torch

from evenhand.data.benchmarks.planted import AGREEMENT, toy
from evenhand.selection.arrays import select
from evenhand.training.networks import Network
from evenhand.training.trainer import AddOn, Checkpoints, Schedule, train

STRATEGIES = ("random", "margin", "dial")
DRAWS = 10


class SimplicityBias(AddOn):
    """Makes the class's axis the harder to learn, by an L1 penalty on its weight."""

    def __init__(self, shrinkage: float, *, intercept: bool) -> None:
        self._shrinkage, self._intercept = shrinkage, intercept

    @torch.no_grad()
    def after_step(self, network: Any, step: int, steps: int) -> None:
        head = network.head
        head.weight[:, 0] = torch.nn.functional.softshrink(head.weight[:, 0], self._shrinkage)
        if not self._intercept:
            head.bias.zero_()


def minority_shares(settings: dict[str, Any], *, intercept: bool) -> dict[str, float]:
    """Of each strategy's picks, over several draws of the points: DIAL's varies widely."""
    points = pd.concat(toy_round(settings, seed, intercept=intercept)[0] for seed in range(DRAWS))
    minority = points["class"] != points["attribute"]
    return {name: float(minority[points[name]].mean()) for name in ("labelled", *STRATEGIES)}


def toy_round(
    settings: dict[str, Any], seed: int, *, intercept: bool
) -> tuple[pd.DataFrame, np.ndarray]:
    """The points, marked by who picks them, and the boundary (a, b, c) with a x + b y + c = 0."""
    labelled, rate = settings["labels"], settings["learning_rate"]
    points, labels, attributes = toy(settings["pool"], AGREEMENT, np.random.default_rng(seed))
    inputs, network = torch.from_numpy(points), Network.blank(2, 2)
    checkpoints = Checkpoints(settings["checkpoints"], deepcopy)
    # The two classes' weights mirror each other, so the boundary's move twice as fast as either.
    schedule = Schedule(
        steps=settings["steps"], batch_size=labelled, learning_rate=rate / 2, weight_decay=0,
        optimiser="sgd", momentum=0, rate_shape="constant",
    )  # fmt: skip
    bias = SimplicityBias(rate / 2 * settings["penalty"], intercept=intercept)
    train(
        network, lambda batch: [inputs[:labelled][batch]], torch.from_numpy(labels[:labelled]),
        torch.ones(labelled), schedule=schedule, rng=np.random.default_rng(0),
        add_ons=[bias, checkpoints],
    )  # fmt: skip
    path = torch.stack([each(inputs).softmax(dim=1) for each in checkpoints.networks])
    table = pd.DataFrame({"x": points[:, 0], "y": points[:, 1], "class": labels})
    table["attribute"], table["labelled"] = attributes, table.index < labelled
    for name in STRATEGIES:
        rows = select(
            name, settings["k"], probs=path[-1], trajectory=path, labelled=range(labelled)
        )
        table[name] = table.index.isin(rows)
    return table, torch.column_stack([*network.parameters()]).diff(dim=0)[0].detach().numpy()
