"""Each command in a new process, on cached pools of two sizes, beside `import torch`."""

import shutil
from collections import defaultdict

import numpy as np
import pandas as pd
from common import arguments, evenhand, show, timed

SIZES, DIMENSIONS, CLASSES, LABELLED, BATCH, REPEATS = (20_000, 200_000), 384, 10, 500, 100, 5


def make_pool(folder, size):
    rng = np.random.default_rng(0)
    truth = rng.integers(CLASSES, size=size)
    centres = 0.15 * rng.standard_normal((CLASSES, DIMENSIONS), dtype=np.float32)
    vectors = centres[truth] + rng.standard_normal((size, DIMENSIONS), dtype=np.float32)
    pool = pd.DataFrame({"id": range(size), "text": "an item", "vector": list(vectors)})
    labels = pool[["id"]].assign(label=truth)
    pool.assign(label=labels["label"].astype(str)[:LABELLED]).to_parquet(folder / "pool.parquet")
    labels[LABELLED : LABELLED + BATCH].to_csv(folder / "more.csv", index=False)


def measure(folder, size):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    make_pool(folder, size)
    project, pool, seconds = folder / "project", folder / "pool.parquet", defaultdict(list)
    roles = ["--embedding", "vector", "--id", "id", "--label", "label", "--labels-are-random"]
    seconds["init"] = [evenhand("init", project, pool, *roles)[0]]
    for seed in range(REPEATS):
        # A new seed each time, so that no batch comes ready-made from the log.
        ask = ["next", project, "-k", BATCH, "--seed", seed, "--strategy"]
        commands = {
            "--help": ["--help"],
            "status --no-estimate": ["status", project, "--no-estimate"],
            "label": ["label", project, folder / "more.csv"],
            "undo": ["undo", project],
            "status, with a new estimate": ["status", project],
            "audit": ["audit", project],
            "export": ["export", project, "-o", folder / "labels.parquet"],
            **{f"next, {name}": [*ask, name] for name in ("margin", "dial", "auto")},
            "next, asked again": [*ask, "auto"],
            "predict the pool": ["predict", project, pool, "-o", folder / "predicted.parquet"],
        }
        seconds["import torch"].append(timed("-c", "import torch")[0])
        for name, command in commands.items():
            seconds[name].append(evenhand(*command)[0])
    return {name: np.median(values) for name, values in seconds.items()}


if __name__ == "__main__":
    work = arguments(__doc__, data=False).work
    table = pd.DataFrame({size: measure(work / str(size), size) for size in SIZES})
    print(f"Seconds, median of {REPEATS}, by pool size")
    show(table)
    beyond = table.loc["next, auto", SIZES[0]] - table.loc["import torch", SIZES[0]]
    print(f"`next` on {SIZES[0]:,} items takes {beyond:.2f} s more than importing torch.")
