"""Vary the rectifier's settings one at a time, on validation items and with other seeds."""

from dataclasses import replace

import pandas as pd
from common import arguments, show

from evenhand.evaluation.paired import after_the_start
from evenhand.experiments.benchmark_tasks import benchmark_task
from evenhand.experiments.comparison import finished
from evenhand.experiments.recipe import load_recipe
from evenhand.experiments.reproduction import arms_of
from evenhand.experiments.runs import Run

SETS, SEEDS = ["sst2", "agnews", "sst5", "trec", "20newsgroups"], range(100, 103)
CHANGES = {
    "fr_weight": [10.0],
    "kl_weight": [1e-4, 0.1],
    "ucr_slack": [0.05],
    "fr_slack": [0.03],
    "memory_rate": [1e-2],
    "teacher_decay": [0.9],
}


def main():
    options = arguments(__doc__)
    forms = ["entropy", "entropy+control", "entropy+rectify"]
    recipe = replace(load_recipe("table1", small=True), strategies=forms)
    arms = arms_of(recipe)
    for name, values in CHANGES.items():
        arms += arms_of(replace(recipe, strategies=forms[-1:], vary={name: values}))
    means = {}
    for name in SETS:
        task = benchmark_task(recipe, name, options.data, options.work / "cache", "cpu")
        task = replace(task, test=task.validation, validation=None)
        results, _ = finished(
            [Run(task, arm, seed, options.work) for arm in arms for seed in SEEDS]
        )
        means[name] = after_the_start(results).groupby("strategy", sort=False)["accuracy"].mean()
    table = 100 * pd.DataFrame(means)
    show(table.assign(mean=table.mean(axis=1)))


if __name__ == "__main__":
    main()
