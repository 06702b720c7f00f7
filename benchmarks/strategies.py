"""Every strategy from a cold start, scored on a held-out quarter of each training split."""

from functools import partial

import pandas as pd
from common import arguments, resumed, show, split

import evenhand

ROWS, BATCH, ROUNDS, SEEDS = 4000, 40, 10, 5
SETS = {
    "agnews": {"text": "text"},
    "trec": {"text": "text"},
    "sst2": {"text": "text"},
    "sst5": {"text": "text"},
    "semeval2017": {"text": "text"},
    "cad_nli": {"text": ["text_a", "text_b"]},
    "adult": {},
}
RUNS = {
    "plain": "random,margin,entropy,least-confidence,ratio,dial,badge,coreset,typiclust,probcover,"
    "maxherding,dropquery,power-bald,batch-bald",
    "class-balanced": "random,margin",
    "pool-calibrated": "auto",
}


def measure(data, work, name):
    table = split(data, name, "train", ROWS)
    return pd.concat(
        evenhand.simulate(
            table, work / name / objective, id="id", **SETS[name], strategy=strategies,
            objective=objective, initial=0, k=BATCH, rounds=ROUNDS, seeds=SEEDS,
            cache=work / "cache",
        ).assign(data=name, objective=objective)
        for objective, strategies in RUNS.items()
    )  # fmt: skip


if __name__ == "__main__":
    options = arguments(__doc__)
    results = pd.concat(
        resumed(options.work / f"{name}.csv", partial(measure, options.data, options.work, name))
        for name in SETS
    )
    for metric in ("accuracy", "worst_group_accuracy"):
        means = 100 * results.pivot_table(metric, ["objective", "strategy"], "data", sort=False)
        print(f"{metric}, mean over rounds and seeds")
        show(means.assign(mean=means.mean(axis=1)))
