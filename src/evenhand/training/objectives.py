"""How much each labelled item counts in training. Chosen apart from the strategy."""

import numpy as np
from numpy.typing import NDArray

from evenhand.errors import EvenhandError, check_choice
from evenhand.training.settings import CALIBRATED

OBJECTIVES = ("plain", "class-balanced", "group-balanced", CALIBRATED)
# Class-balanced while labels are so few that their counts are mostly chance. From four times as
# many it goes half-way, since all the way would cost over a point on uneven classes.
LEANING, FEW_PER_CLASS = "leaning", 30


def check_objective(objective: str, *, has_groups: bool) -> None:
    check_choice("objective", objective, OBJECTIVES)
    if objective == "group-balanced" and not has_groups:
        raise EvenhandError("The objective 'group-balanced' needs groups to train on. Add --group.")


def sample_weights(
    objective: str, targets: NDArray[np.int64], groups: NDArray[np.int64] | None
) -> NDArray[np.float32]:
    """Weights of mean one that give each class, or each class within each group, an equal say."""
    if objective == LEANING:
        power = np.clip((FEW_PER_CLASS * len(np.unique(targets)) / len(targets)) ** 0.5, 0.5, 1)
        weights = sample_weights("class-balanced", targets, None) ** power
        return np.asarray(weights / weights.mean(), dtype=np.float32)
    check_objective(objective, has_groups=groups is not None)
    cells = np.zeros_like(targets) if objective == "plain" else targets
    if objective == "group-balanced" and groups is not None:
        cells = targets * (groups.max() + 1) + groups
    _, cell, sizes = np.unique(cells, return_inverse=True, return_counts=True)
    return (len(targets) / len(sizes) / sizes[cell]).astype(np.float32)
