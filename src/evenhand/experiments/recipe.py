"""Recipes: experiments held as TOML files, of which one may extend another."""

import tomllib
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from evenhand.errors import EvenhandError, check_choice, check_count
from evenhand.training.settings import Rectifier, Training

FOLDER = Path(__file__).with_name("recipes")
MOST_ANCESTORS = 10
_MERGED = (
    "training",
    "rectifier",
    "diagnostics",
)  # Any other setting replaces the one that it inherits.
Table = dict[str, Any]
TRAINING_SETTINGS = [setting.name for setting in fields(Training) if setting.name != "rectifier"]
RECTIFIER_SETTINGS = [setting.name for setting in fields(Rectifier)]


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Every strategy runs with each value in `vary`, which lists `k`, or a setting of
    `training` or `rectifier`. With a list as `data`, all of it runs on each set.

    Where `k` varies, the rounds add `added` labels between them. `paper` holds the published areas
    of `metric` by arm, as `first_ten` and `whole`, and `paper_data` says what they are from.
    `paper_gains` holds the rectifier's published gain, in points, on each set.
    """

    title: str
    data: str | list[str]
    encoder: str
    metric: str
    strategies: list[str]
    initial: int
    k: int
    rounds: int
    seeds: int
    training: Table
    rectifier: Table = field(default_factory=dict)
    all_labels_steps: int = 0
    pool: int | None = None
    held_out: int | None = None
    vary: Table = field(default_factory=dict)
    added: int | None = None
    paper: Table = field(default_factory=dict)
    paper_data: str | None = None
    paper_gains: Table = field(default_factory=dict)
    diagnostics: Table = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in ("initial", "k", "rounds", "seeds", "pool", "held_out", "added"):
            if (value := getattr(self, name)) is not None:
                check_count(name, value)
        check_count("all_labels_steps", self.all_labels_steps, 0)
        for name in self.training:
            check_choice("training setting", name, TRAINING_SETTINGS)
        for name in self.rectifier:
            check_choice("rectifier setting", name, RECTIFIER_SETTINGS)
        for name, values in self.vary.items():
            check_choice("setting to vary", name, ["k", *TRAINING_SETTINGS, *RECTIFIER_SETTINGS])
            _check_list(f"vary.{name}", values)
        _check_list("strategies", self.strategies)
        _check_list("data", self.sets)

    @property
    def sets(self) -> list[str]:
        return [self.data] if isinstance(self.data, str) else self.data


def recipe_names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("[!_]*.toml"))


def load_recipe(name: str, *, small: bool) -> Recipe:
    """A recipe by name or path. With `small`, every `[small]` table overrides the rest."""
    lineage = _lineage(name, Path(), small, MOST_ANCESTORS)
    merged: Table = {}
    for table in [*lineage, *(table.get("small", {}) for table in lineage if small)]:
        merged |= table | {key: merged.get(key, {}) | table.get(key, {}) for key in _MERGED}
    known = [setting.name for setting in fields(Recipe)]
    for key in merged.keys() - {"extends", "small"}:
        check_choice("recipe setting", key, known)
    try:
        return Recipe(**{key: merged[key] for key in known if key in merged})
    except TypeError as error:
        raise EvenhandError(
            f"The recipe {name} is incomplete ({error}). Extend another."
        ) from error


def _lineage(name: str, folder: Path, small: bool, depth: int) -> list[Table]:
    """The recipe's table, after those that it extends."""
    if not depth:
        raise EvenhandError(f"The recipe {name} extends itself. Break the circle.")
    is_file = name.lower().endswith(".toml")
    path = folder / name if is_file else FOLDER / f"{name}.toml"
    if not (is_file or path.is_file()):
        check_choice("recipe", name, recipe_names())
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise EvenhandError(f"{path} is not TOML in UTF-8 ({error}). Mend it.") from error
    for key in ("small", "training", "rectifier", "vary", "paper", "paper_gains", "diagnostics"):
        if not isinstance(table.get(key, {}), dict):
            raise EvenhandError(f"In {path}, {key} must be a table. Write it as [{key}].")
    parent = (small and table.get("small", {}).get("extends")) or table.get("extends")
    return [*(_lineage(str(parent), path.parent, small, depth - 1) if parent else []), table]


def _check_list(name: str, values: object) -> None:
    if not (isinstance(values, list) and values):
        raise EvenhandError(f"A recipe's {name} must be a list that is not empty, not {values!r}.")
