"""The things that an experiment compares: a strategy, perhaps under a form of the rectifier."""

from dataclasses import dataclass, replace
from typing import Any

from evenhand.errors import check_choice
from evenhand.selection.strategies import find_strategy
from evenhand.training.settings import Rectifier, Training

# What may follow a strategy's name after a plus sign, and the rectifier's settings that it changes.
FORMS: dict[str, dict[str, Any]] = {
    "rectify": {},
    "control": {"memory_steps": 0},
    "no-ucr": {"ucr_weight": 0.0},
    "no-fr": {"fr_weight": 0.0},
    "no-kl": {"kl_weight": 0.0},
}


@dataclass(frozen=True, kw_only=True)
class Arm:
    """`initial` random labels, then `rounds` batches of `k` by a strategy.

    The first seed of a `mapped` arm also draws some of its rounds in the plane.
    """

    name: str
    strategy: str
    initial: int
    k: int
    rounds: int
    objective: str | None
    training: Training
    mapped: bool = False


def named_arm(name: str, training: Training, rectifier: Rectifier, **plan: Any) -> Arm:
    """From a name such as `entropy` or `entropy+rectify`."""
    strategy, plus, form = name.partition("+")
    if plus:
        check_choice("form of the rectifier", form, FORMS)
        training = replace(training, rectifier=replace(rectifier, **FORMS[form]))
    return Arm(name=name, strategy=find_strategy(strategy).name, training=training, **plan)


def with_maps(arms: list[Arm]) -> list[Arm]:
    """Map the first three arms of the first strategy that is rectified."""
    strategy = next((arm.strategy for arm in arms if arm.training.rectifier), None)
    chosen = [arm for arm in arms if arm.strategy == strategy][:3]
    return [replace(arm, mapped=arm in chosen) for arm in arms]
