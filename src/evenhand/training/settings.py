"""What is trained, and how. Whatever is left as `None` follows from the network and the labels."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Real
from typing import TYPE_CHECKING, Any

from evenhand.errors import EvenhandError, check_choice, check_count

if TYPE_CHECKING:
    from evenhand.data.encoders.base import Encoder
    from evenhand.data.encoders.tunable import Tunable

PARTS = ("head", "last-block", "all")
OPTIMISERS = ("adam", "sgd")
RATE_SHAPES = ("settling", "constant", "cosine")
CHECKPOINTS = 10
# The objective that balances the classes, and then corrects the head for any shortcut.
CALIBRATED = "pool-calibrated"


@dataclass(frozen=True, kw_only=True)
class Rectifier:
    """VaGeRy's settings, none of which its paper gives. With no `memory_steps`, it is the control.

    The weights are its lambda, delta and beta, and the slacks its two epsilons.
    """

    ucr_weight: float = 1.0
    fr_weight: float = 1.0
    kl_weight: float = 0.01
    ucr_slack: float = 0.2
    fr_slack: float = 0.1
    teacher_decay: float = 0.5
    memory_steps: int = 40
    memory_rate: float = 1e-3
    latent: int = 64

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            _check_amount(name, value)
        check_count("memory_steps", self.memory_steps, 0)
        check_count("latent", self.latent)
        if self.teacher_decay > 1:
            raise EvenhandError(f"teacher_decay must be from 0 to 1, not {self.teacher_decay}.")


@dataclass(frozen=True, kw_only=True)
class Training:
    """The first five are the user's options. The rest let a recipe follow a paper.

    `probe` starts a pretrained network from the head fitted to its frozen features, `screen` lets
    DIAL drop settled items, `augment` shifts and mirrors images, and `mask_threshold` is
    CounterAL's tau.
    """

    train: str = "head"
    steps: int | None = None
    learning_rate: float | None = None
    checkpoints: int = CHECKPOINTS
    rectifier: Rectifier | None = None
    batch_size: int | None = None
    optimiser: str = "adam"
    weight_decay: float = 0.0
    rate_shape: str = "settling"
    probe: bool = True
    screen: bool = True
    augment: bool = False
    mask_threshold: float = 0.1

    def __post_init__(self) -> None:
        check_choice("--train", self.train, PARTS)
        check_choice("optimiser", self.optimiser, OPTIMISERS)
        check_choice("rate shape", self.rate_shape, RATE_SHAPES)
        check_count("--checkpoints", self.checkpoints, 2)
        if self.batch_size is not None:
            check_count("batch_size", self.batch_size, 2)
        if self.steps is not None:
            check_count("--steps, no fewer than --checkpoints,", self.steps, self.checkpoints)
        _check_amount("weight_decay", self.weight_decay)
        _check_amount("mask_threshold", self.mask_threshold)
        rate = self.learning_rate
        if rate is not None and not (isinstance(rate, Real) and 0 < rate < math.inf):
            raise EvenhandError(f"--learning-rate must be a number above zero, not {rate!r}.")

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> "Training":
        """From those of the settings that concern training and are not `None`."""
        names = (field.name for field in fields(cls))
        given = {name: settings[name] for name in names if settings.get(name) is not None}
        return cls(**given, rectifier=Rectifier() if settings.get("rectify") else None)

    @property
    def tunes(self) -> bool:
        return self.train != "head"

    def tunable(self, encoder: "Encoder") -> "Tunable | None":
        """The part of the encoder to train, if any. Refuses an encoder that does not suit."""
        if encoder.untrained and self.train != "all":
            name = encoder.spec["name"]
            raise EvenhandError(f"{name} starts from random weights. Add --train all.")
        if not self.tunes:
            return None
        network = encoder.as_network()
        from evenhand.data.encoders.tunable import Tunable

        return Tunable(network, last_block=self.train == "last-block")


def _check_amount(name: str, value: Any) -> None:
    if not (isinstance(value, Real) and math.isfinite(value) and float(value) >= 0):
        raise EvenhandError(f"{name} must be a number from zero up, not {value!r}.")


def given_options(
    train: str | None,
    steps: int | None,
    learning_rate: float | None,
    checkpoints: int | None,
    rectify: bool | None,
) -> dict[str, Any]:
    """Those of the user's options that were given, with NumPy's numbers as plain ones."""
    options: dict[str, Any] = {"train": train, "steps": steps, "rectify": rectify}
    options |= {"learning_rate": learning_rate, "checkpoints": checkpoints}
    return {
        name: value.item() if hasattr(value, "item") else value
        for name, value in options.items()
        if value is not None
    }
