"""The main job through the command line: no labels, five rounds of 40, then `predict`."""

import shutil
from functools import partial

import pandas as pd
from common import arguments, evenhand, resumed, show, split

ROUNDS, BATCH, SEEDS = 5, 40, 5


def table_job(data, folder, name, pool_rows, options):
    pool, test = split(data, name, "train", pool_rows), split(data, name, "test")
    pool.drop(columns="label").to_csv(folder / "pool.csv", index=False)
    test.drop(columns="label").to_csv(folder / "test.csv", index=False)
    return pool, test, folder / "pool.csv", folder / "test.csv", ["--id", "id", *options]


def image_job(data, folder):
    parts = []
    for name, part in (("pool", "train"), ("test", "test")):
        table = split(data, "cifar10", part, 2000)
        table["id"] += ".jpg"
        (folder / name).mkdir(exist_ok=True)
        for file, image in zip(table["id"], table.pop("image"), strict=True):
            (folder / name / file).write_bytes(image)
        parts.append(table.drop(columns="path"))
    return *parts, folder / "pool", folder / "test", []


JOBS = {
    "AG News": partial(table_job, name="agnews", pool_rows=3000, options=["--text", "text"]),
    "CIFAR-10": image_job,
    "Adult": partial(table_job, name="adult", pool_rows=None, options=[]),
}


def run(data, folder, job):
    folder.mkdir(exist_ok=True)
    pool, test, pool_path, test_path, options = job(data, folder)
    fresh, project, batch = folder / "fresh", folder / "project", folder / "batch.csv"
    for old in (fresh, project):
        shutil.rmtree(old, ignore_errors=True)
    init_seconds, _ = evenhand("init", fresh, pool_path, *options)
    for seed in range(SEEDS):
        shutil.rmtree(project, ignore_errors=True)
        shutil.copytree(fresh, project)
        for _ in range(ROUNDS):
            evenhand("next", project, "-k", BATCH, "--seed", seed, "-o", batch)
            pd.read_csv(batch)[["id"]].merge(pool[["id", "label"]]).to_csv(batch, index=False)
            evenhand("label", project, batch)
        evenhand("predict", project, test_path, "-o", folder / "predicted.csv")
        evenhand("export", project, "-o", folder / "export.csv")
        # The test set's embeddings serve the next seed too.
        shutil.copytree(project / "cache", fresh / "cache", dirs_exist_ok=True)
        predicted = pd.read_csv(folder / "predicted.csv").merge(test[["id", "label"]])
        right = predicted["prediction"] == predicted["label"]
        yield {
            "pool": len(pool),
            "test": len(predicted),
            "accuracy": 100 * right.mean(),
            "worst class": 100 * right.groupby(predicted["label"]).mean().min(),
            "exported rows that join": len(pd.read_csv(folder / "export.csv").merge(pool)),
            "init seconds": init_seconds,
        }


if __name__ == "__main__":
    options = arguments(__doc__)
    for name, job in JOBS.items():
        measure = partial(run, options.data, options.work / name, job)
        print(name)
        show(resumed(options.work / f"{name}.csv", measure).agg(["mean", "min", "max"]))
