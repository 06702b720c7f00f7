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


@dataclass(frozen=True, kw_only=True)
class Training:
    """The first four are the user's options. The rest let a recipe follow a paper.

    `probe` starts a pretrained network from the head fitted to its frozen features, `screen` lets
    DIAL drop settled items, and `augment` shifts and mirrors images.
    """

    train: str = "head"
    steps: int | None = None
    learning_rate: float | None = None
    checkpoints: int = CHECKPOINTS
    batch_size: int | None = None
    optimiser: str = "adam"
    weight_decay: float = 0.0
    rate_shape: str = "settling"
    probe: bool = True
    screen: bool = True
    augment: bool = False

    def __post_init__(self) -> None:
        check_choice("--train", self.train, PARTS)
        check_choice("optimiser", self.optimiser, OPTIMISERS)
        check_choice("rate shape", self.rate_shape, RATE_SHAPES)
        check_count("--checkpoints", self.checkpoints, 2)
        if self.batch_size is not None:
            check_count("batch_size", self.batch_size, 2)
        if self.steps is not None:
            check_count("--steps, no fewer than --checkpoints,", self.steps, self.checkpoints)
        rate, decay = self.learning_rate, self.weight_decay
        if not (isinstance(decay, Real) and 0 <= decay < math.inf):
            raise EvenhandError(f"weight_decay must be a number from zero up, not {decay!r}.")
        if rate is not None and not (isinstance(rate, Real) and 0 < rate < math.inf):
            raise EvenhandError(f"--learning-rate must be a number above zero, not {rate!r}.")

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> "Training":
        """From those of the settings that concern training and are not `None`."""
        names = (field.name for field in fields(cls))
        return cls(**{name: settings[name] for name in names if settings.get(name) is not None})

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


def given_options(
    train: str | None, steps: int | None, learning_rate: float | None, checkpoints: int | None
) -> dict[str, Any]:
    """Those of the user's options that were given, with NumPy's numbers as plain ones."""
    options: dict[str, Any] = {"train": train, "steps": steps}
    options |= {"learning_rate": learning_rate, "checkpoints": checkpoints}
    return {
        name: value.item() if hasattr(value, "item") else value
        for name, value in options.items()
        if value is not None
    }
