"""Seconds for a round of entropy sampling: plain, with the control's network, and rectified."""

import time
from dataclasses import replace

import pandas as pd
from common import arguments, resumed, show

from evenhand.experiments.benchmark_tasks import benchmark_task
from evenhand.experiments.recipe import load_recipe
from evenhand.experiments.reproduction import arms_of
from evenhand.experiments.runs import Run
from evenhand.training.weights import MemoryStore

FORMS = ["entropy", "entropy+control", "entropy+rectify"]
# The recipe, its data set, and how many rounds to time after the first, which has no memorisation.
CASES = {
    "head on embeddings": ("table1", "trec", 8),
    "fine-tuned MiniLM": ("table1-tuned", "trec", 2),
    "small CNN": ("cifar10-baselines", "cifar10", 2),
}


def measure(case, options):
    name, data, rounds = CASES[case]
    recipe = replace(
        load_recipe(name, small=True), strategies=FORMS, rounds=rounds + 1, held_out=10
    )
    task = benchmark_task(recipe, data, options.data, options.work / "cache", "cpu")
    runs = {
        arm.name: Run(replace(task, pool=replace(task.pool, store=MemoryStore())), arm, 0, None)
        for arm in arms_of(recipe)
    }
    loops, seconds = {n: run.rounds() for n, run in runs.items()}, dict.fromkeys(runs, 0.0)
    # The forms take turns, so that a change in the machine's speed falls on all.
    for number in range(rounds + 1):
        for form, loop in loops.items():
            started = time.perf_counter()
            next(loop)
            seconds[form] += (time.perf_counter() - started) / rounds if number else 0
    plain, control, rectified = seconds.values()
    ratios = {"over the control": rectified / control, "over plain": rectified / plain}
    return [{"network": case, **seconds, **ratios}]


def main():
    options = arguments(__doc__)
    tables = [
        resumed(options.work / f"cost-{number}.csv", lambda case=case: measure(case, options))
        for number, case in enumerate(CASES)
    ]
    show(pd.concat(tables))


if __name__ == "__main__":
    main()
