"""How much each labelled item counts in training. Chosen apart from the strategy."""

import numpy as np
from numpy.typing import NDArray

from evenhand.errors import EvenhandError, check_choice
from evenhand.training.settings import CALIBRATED

OBJECTIVES = ("plain", "class-balanced", "group-balanced", CALIBRATED)
# Half-way to class-balanced. All the way would cost over a point on uneven classes.
LEANING, LEANING_POWER = "leaning", 0.5


def check_objective(objective: str, *, has_groups: bool) -> None:
    check_choice("objective", objective, OBJECTIVES)
    if objective == "group-balanced" and not has_groups:
        raise EvenhandError("The objective 'group-balanced' needs groups to train on. Add --group.")


def sample_weights(
    objective: str, targets: NDArray[np.int64], groups: NDArray[np.int64] | None
) -> NDArray[np.float32]:
    """Weights of mean one that give each class, or each class within each group, an equal say."""
    if objective == LEANING:
        weights = sample_weights("class-balanced", targets, None) ** LEANING_POWER
        return np.asarray(weights / weights.mean(), dtype=np.float32)
    check_objective(objective, has_groups=groups is not None)
    cells = np.zeros_like(targets) if objective == "plain" else targets
    if objective == "group-balanced" and groups is not None:
        cells = targets * (groups.max() + 1) + groups
    _, cell, sizes = np.unique(cells, return_inverse=True, return_counts=True)
    return (len(targets) / len(sizes) / sizes[cell]).astype(np.float32)
