"""Choose the small recipes' training length and rate, on validation items and other seeds."""

from dataclasses import replace
from itertools import product

from common import arguments, show

from evenhand.evaluation.curves import areas
from evenhand.experiments.benchmark_tasks import benchmark_task
from evenhand.experiments.comparison import finished
from evenhand.experiments.recipe import load_recipe
from evenhand.experiments.reproduction import arms_of
from evenhand.experiments.runs import Run

SEEDS = range(100, 104)
DIGITS = [*product([100, 300], [3e-4, 1e-3, 3e-3, 1e-2]), *product([800], [1e-3, 3e-3, 1e-2])]
CIFAR = list(product([200, 500, 1000], [1e-3, 3e-3, 1e-2]))


def validated(name, settings, seeds, options, **changes):
    recipe = replace(load_recipe(name, small=True), **changes)
    task = benchmark_task(recipe, name, options.data, options.work, "cpu")
    task = replace(task, test=task.validation, validation=None)
    varied = [{"steps": [steps], "learning_rate": [rate]} for steps, rate in settings]
    arms = [arm for vary in varied for arm in arms_of(replace(recipe, vary=vary))]
    arms = [replace(arm, rounds=arm.rounds if "initial" not in changes else 0) for arm in arms]
    return finished([Run(task, arm, seed, options.work) for arm in arms for seed in seeds])[0]


def main():
    options = arguments(__doc__)
    results = validated("coloured-mnist", DIGITS, SEEDS, options, strategies=["dial", "margin"])
    table = areas(results, ["worst_group_accuracy"]).set_axis(["worst-group area"], axis=1)
    table["minority labels"] = results.groupby(["strategy", "seed"])["minority_labels"].last()
    show(table.groupby("strategy", sort=False).mean())
    for name in ("corrupted-cifar10", "cifar10"):
        # One model on as many random labels as a run has half-way.
        results = validated(name, CIFAR, SEEDS[:2], options, strategies=["random"], initial=1000)
        print(name)
        show(100 * results.groupby("strategy", sort=False)[["accuracy"]].mean())


if __name__ == "__main__":
    main()
