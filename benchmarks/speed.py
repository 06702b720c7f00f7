"""Each command in a new process, on two kinds of pool at two sizes, beside `import torch`."""

import shutil
import subprocess
import sys
import time
from collections import defaultdict

import numpy as np
import pandas as pd
import pools
from common import arguments, evenhand, show, timed

SIZES, BATCH, REPEATS = (20_000, 200_000), 100, 3


def embeddings(size):
    vectors, truth = pools.synthetic(size)
    return (
        pd.DataFrame({"text": "an item", "vector": list(vectors)}),
        truth,
        ["--embedding", "vector"],
    )


def table(size):
    """Seven numbers and seven categories, one of them a group."""
    rng = np.random.default_rng(0)
    columns = {f"number {n}": rng.normal(50, 10, size).round(2) for n in range(7)}
    columns |= {f"kind {n}": rng.choice([f"kind {c}" for c in "abcdefgh"], size) for n in range(7)}
    truth = (columns["number 0"] + rng.normal(0, 5, size) > 55).astype(int)
    return pd.DataFrame(columns), truth, ["--group", "kind 0"]


def first_page(project):
    started = time.perf_counter()
    command = [sys.executable, "-m", "evenhand", "serve", project, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        server.stdout.readline()
        seconds = time.perf_counter() - started
        server.kill()
    return seconds


def measure(folder, make, suffix, size):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    items, truth, roles = make(size + REPEATS * BATCH)
    items = items.assign(id=items.index, label=truth.astype(str))

    def saved(rows, name):
        getattr(rows, f"to_{suffix}")(path := folder / f"{name}.{suffix}", index=False)
        return path

    pool = saved(items[:size].assign(label=items["label"][: pools.LABELLED]), "pool")
    test, project, seconds = saved(items[:size], "test"), folder / "project", defaultdict(list)
    more = saved(items[["id", "label"]][pools.LABELLED :][:BATCH], "more")
    roles += ["--id", "id", "--label", "label", "--labels-are-random"]
    seconds["init"] = [evenhand("init", project, pool, *roles)[0]]
    for seed in range(REPEATS):
        # A new seed each time, so that no batch comes ready-made from the log.
        ask = ["next", project, "-k", BATCH, "--seed", seed, "--strategy"]
        new = items[size + seed * BATCH :][:BATCH].drop(columns="label")
        commands = {
            **{f"next, {name}": [*ask, name] for name in ("margin", "dial", "auto")},
            "next, asked again": [*ask, "auto"],
            "label": ["label", project, more],
            "status, with a new estimate": ["status", project],
            "status, again": ["status", project],
            "audit": ["audit", project],
            "report": ["report", project],
            "predict the pool": ["predict", project, pool, "-o", folder / f"predicted.{suffix}"],
            "evaluate on as many": ["evaluate", project, test],
            "export": ["export", project, "-o", folder / "labels.parquet"],
            "export --model": ["export", project, "--model", folder / "model"],
            "add 100": ["add", project, saved(new, "new")],
            "remove": ["remove", project, size - 1 - seed],
            "undo": ["undo", project],
            "classes": ["classes", project],
            "set": ["set", project, "--checkpoints", 10],
            "--help": ["--help"],
        }
        seconds["import torch"].append(timed("-c", "import torch")[0])
        for name, command in commands.items():
            seconds[name].append(evenhand(*command)[0])
        seconds["serve, to its link"].append(first_page(project))
    return {name: np.median(values) for name, values in seconds.items()}


if __name__ == "__main__":
    work = arguments(__doc__, data=False).work
    columns = {
        (make.__name__, size): measure(work / f"{suffix}-{size}", make, suffix, size)
        for make, suffix in ((embeddings, "parquet"), (table, "csv"))
        for size in SIZES
    }
    print(f"Seconds, median of {REPEATS}, by kind of pool and its size")
    show(pd.DataFrame(columns))
