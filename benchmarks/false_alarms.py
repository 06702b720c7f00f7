"""How often `auto` corrects, unasked, a clean task whose two classes are each several topics."""

import numpy as np
import pandas as pd
from common import resumed, show
from shortcut_tasks import table_of
from shortcuts import Task, rounds, task_arguments

from evenhand.progress import as_one_step

SETS, TASKS, LEAST_POOL = ["20newsgroups", "trec", "agnews", "cifar10"], 25, 1000


@as_one_step()
def measure(table):
    rng, names, found = np.random.default_rng(1), sorted(set(table["label"])), []
    while len(found) < TASKS:
        first, second = rng.integers(1, len(names) // 2 + 1, size=2)
        classes = dict(zip(rng.permutation(names), [0] * first + [1] * second, strict=False))
        own = table.assign(label=table["label"].map(classes)).dropna()
        if len(own) >= LEAST_POOL:
            alarms = [each.suspect is not None for each in rounds(Task(own, "train"), len(found))]
            found.append({"tasks": 1, "in any round": any(alarms), "in the last": alarms[-1]})
    return found


if __name__ == "__main__":
    options, tables = task_arguments(__doc__), {}
    for name in SETS:
        pool = table_of(name, options).query("split == 'train'")
        tables[name] = resumed(options.work / f"alarms-{name}.csv", lambda t=pool: measure(t)).sum()
    show(pd.DataFrame(tables).T)
