"""The demo: handwritten digits whose colour gives the class away, until the test set."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.datasets import load_digits

from evenhand.errors import EvenhandError
from evenhand.evaluation.metrics import Evaluation
from evenhand.experiments.simulation import simulate
from evenhand.progress import progress
from evenhand.project.project import Project

CLASSES = np.array(["low", "high"])  # The digits 0 to 4, and 5 to 9.
COLOURS = {"orange": (255, 200, 150), "blue": (150, 200, 255)}
AGREEMENT = 0.9
TEST_ITEMS = 500
ENCODER = "pixels:8"
BATCH, PROJECT_ROUNDS, SIMULATED_ROUNDS, SEEDS = 20, 5, 14, 5


@dataclass(frozen=True)
class Demo:
    results: pd.DataFrame
    project: Project
    evaluation: Evaluation


def run_demo(folder: str | os.PathLike[str], device: str | None = None) -> Demo:
    """Compare strategies, then label a few batches in a real project that is left to carry on."""
    folder = Path(folder)
    if folder.is_file() or any(folder.glob("*")):
        raise EvenhandError(f"{folder} already exists. Give the demo a new folder.")
    digits = _write_digits(folder)
    pool, test = (
        digits[digits["split"] == name].drop(columns="split") for name in ("train", "test")
    )
    digits.to_csv(folder / "digits.csv", index=False)
    pool.drop(columns="label").to_csv(folder / "pool.csv", index=False)
    test.to_csv(folder / "test.csv", index=False)
    results = simulate(
        folder / "digits.csv", folder, image="image", id="id", label="label", split="split",
        group="colour", hide_groups=True, encoder=ENCODER, k=BATCH, rounds=SIMULATED_ROUNDS,
        seeds=SEEDS, device=device,
    )  # fmt: skip
    project = Project.init(
        folder / "project", folder / "pool.csv", image="image", id="id", group="colour",
        classes=CLASSES.tolist(), encoder=ENCODER, device=device,
    )  # fmt: skip
    for _ in range(PROJECT_ROUNDS):
        project.label(pool.merge(project.next(BATCH)[["id"]])[["id", "label"]], by="demo")
    return Demo(results, project, project.evaluate(folder / "test.csv"))


def _write_digits(folder: Path) -> pd.DataFrame:
    """Save the digits as PNG files. Colour follows the class in the pool, and not in the test."""
    digits, rng = load_digits(), np.random.default_rng(0)
    count = len(digits.target)
    is_test = rng.permutation(count) < TEST_ITEMS
    high = (digits.target >= 5).astype(int)
    agrees = rng.random(count) < np.where(is_test, 0.5, AGREEMENT)
    table = pd.DataFrame(
        {
            "id": [f"digit-{n:04}" for n in range(count)],
            "image": [f"images/digit-{n:04}.png" for n in range(count)],
            "colour": np.array(list(COLOURS))[np.where(agrees, high, 1 - high)],
            "label": CLASSES[high],
            "split": np.where(is_test, "test", "train"),
        }
    )
    (folder / "images").mkdir(parents=True)
    with progress("Drawing digits", count) as advance:
        for ink, path, colour in zip(digits.images, table["image"], table["colour"], strict=True):
            image = Image.fromarray((ink[..., None] / 16 * COLOURS[colour]).astype(np.uint8))
            image.resize((64, 64), Image.Resampling.NEAREST).save(folder / path)
            advance(1)
    return table
