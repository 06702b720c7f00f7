"""How often the 95% intervals of `status` cover the true accuracy, over 200 simulated projects."""

import numpy as np
import pandas as pd
from common import resumed, show
from joblib import Parallel, delayed
from shortcut_tasks import table_of
from shortcuts import Task, rounds, task_arguments

from evenhand.evaluation.estimates import Estimator
from evenhand.evaluation.metrics import wilson_interval
from evenhand.progress import as_one_step

# Each task, and whether its groups are given. Projects start from one batch, at each of the sizes.
TASKS = {"trec": False, "agnews": False, "sst2": False, "cifar10": False, "adult": True}
SIZES, BATCH, PROJECTS = (120, 240, 420, 660), 60, 10


@as_one_step()
def project(task, groups, seed, size):
    run = rounds(task, 100 * size + seed, groups=groups, start=BATCH)
    current = next(each for each in run if len(each.labelled) == size)
    (vectors, truth, _), (_, pool, _) = task.held_out, task.pool
    right, estimator = current.fit.probs(vectors).argmax(axis=1) == truth, Estimator(current)
    figures = [("overall", estimator.overall(), right.mean())]
    for number in np.unique(truth):
        own = estimator.within(pool[current.labelled] == number)
        figures.append(("class", own, right[truth == number].mean()))
    return [
        {
            "labels": size,
            "figure": name,
            "covered": found.interval[0] <= true <= found.interval[1],
            "error": found.accuracy - true,
            "width": np.ptp(found.interval),
            "test set of as many random labels": np.ptp(
                wilson_interval(true * found.random_labels, found.random_labels)
            ),
            "test set of all the labels": np.ptp(wilson_interval(true * size, size))
            if name == "overall"
            else None,
        }
        for name, found, true in figures
        if found.interval
    ]


def measured(name, options):
    def measure():
        table = table_of(name, options).query("split == 'train'").reset_index(drop=True)
        # A test split may differ from the pool, so the truth comes from other training items.
        task = Task(table.assign(split=np.where(table.index < 3000, "train", "test")), "test")
        runs = (project(task, TASKS[name], s, size) for size in SIZES for s in range(PROJECTS))
        return [row for run in runs for row in run]

    return resumed(options.work / f"estimates-{name}.csv", measure).assign(task=name)


def main():
    options = task_arguments(__doc__)
    results = pd.concat(Parallel(-1)(delayed(measured)(name, options) for name in TASKS))
    columns = results.columns.drop(["labels", "figure", "task"])
    for keys in (["figure"], ["figure", "labels"], ["figure", "task"]):
        show(100 * results.groupby(keys)[columns].mean())


if __name__ == "__main__":
    main()
