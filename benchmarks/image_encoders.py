"""Image encoders and input sizes: speed, and accuracy from 200 random labels.

Only CIFAR-10's training split is used, so the choice owes nothing to test data.
"""

import shutil
import time
from functools import partial

import pandas as pd
from common import arguments, resumed, show, split

import evenhand

IMAGES = 1200
ENCODERS = [f"microsoft/resnet-18:{size}" for size in (112, 224)] + [
    f"facebook/dinov2-small:{size}" for size in (112, 140, 168, 224)
]


def measure(table, folder, encoder):
    shutil.rmtree(folder, ignore_errors=True)
    evenhand.Project.init(folder / "warm-up", table[:8], image="image", encoder=encoder)
    started = time.perf_counter()
    project = evenhand.Project.init(folder / "project", table, image="image", encoder=encoder)
    seconds = time.perf_counter() - started
    results = evenhand.simulate(
        table, folder, image="image", encoder=encoder, cache=project.path / "cache",
        strategy="random", initial=200, rounds=0, seeds=10,
    )  # fmt: skip
    accuracy = 100 * results["accuracy"].mean()
    return [{"encoder": encoder, "images a second": len(table) / seconds, "accuracy": accuracy}]


if __name__ == "__main__":
    options = arguments(__doc__)
    table = split(options.data, "cifar10", "train").tail(IMAGES)[["image", "label"]]
    show(
        pd.concat(
            resumed(options.work / f"{n}.csv", partial(measure, table, options.work / "run", name))
            for n, name in enumerate(ENCODERS)
        ).set_index("encoder")
    )
