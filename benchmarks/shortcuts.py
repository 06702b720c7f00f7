"""How much of a shortcut's harm `auto` undoes, by what the user gives, and at what cost."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from common import arguments, resumed, show
from joblib import Parallel, delayed
from shortcut_tasks import CONTROLS, FIVE, MORE, table_of
from sklearn.linear_model import LogisticRegression

from evenhand.data.cache import Embeddings
from evenhand.evaluation.findings import clusterings, to_tag
from evenhand.progress import as_one_step
from evenhand.selection.strategies import STRATEGIES
from evenhand.training.heads import HeadLearner
from evenhand.training.pool import UNLABELLED, Pool
from evenhand.training.round import Round
from evenhand.training.settings import Training
from evenhand.training.slices import Shown, association, examples_of

START, BATCH, LABELS, TAGS, SEEDS = 240, 60, 660, 40, 5
# The person audits, or tags, once so many labels are in.
REVIEW = 420
LEAST_RESEMBLANCE = 0.3


@dataclass
class Task:
    table: pd.DataFrame
    scored: str

    def part(self, split):
        """Vectors, class numbers and group numbers."""
        rows = (self.table["split"] == split).to_numpy()
        numbers = (np.unique(self.table[n], return_inverse=True)[1] for n in ("label", "group"))
        return np.stack(self.table["vector"][rows]), *(values[rows] for values in numbers)

    @cached_property
    def pool(self):
        return self.part("train")

    @cached_property
    def held_out(self):
        return self.part(self.scored)

    def score(self, predicted):
        """`accuracy` weighs the subgroups as the pool does."""
        (_, *own), (_, *pool) = self.held_out, self.pool
        cells = pd.Series(100.0 * (predicted == own[0])).groupby(own).mean()
        sizes = pd.Series(pool[0]).groupby(pool).size().reindex(cells.index, fill_value=0)
        accuracy = np.average(cells, weights=sizes)
        return {"worst": cells.min(), "over groups": cells.mean(), "accuracy": accuracy}

    def scaled(self):
        centre = self.pool[0].mean(axis=0)
        scale = np.sqrt(np.square(self.pool[0] - centre).sum(axis=1).mean())
        return [(part[0] - centre) / scale for part in (self.pool, self.held_out)]


def rounds(task, seed, strategy="auto", *, groups=False, start=START, batch=BATCH, review=None):
    """The product's own rounds, up to all the labels. `review` may change the pool once."""
    vectors, truth, names = task.pool
    rows, rng = np.arange(len(truth)), np.random.default_rng(seed)
    learner = HeadLearner(Embeddings(vectors, rows), torch.device("cpu"))
    current = Round(
        pool=Pool(learner, rows, rows >= 0, names.copy if groups else None),
        labels=np.full(len(rows), UNLABELLED), classes=truth.max() + 1,
        strategy=STRATEGIES[strategy], objective=None, training=Training(), seed=seed,
        given_in=np.zeros_like(rows), at_random=rows < 0,
    )  # fmt: skip
    picks, drawn = rng.choice(rows, start, replace=False), ["random"] * start
    while True:
        labels, given_in, random = (
            a.copy() for a in (current.labels, current.given_in, current.at_random)
        )
        labels[picks], given_in[picks] = truth[picks], given_in.max() + 1
        random[picks] = np.equal(drawn, "random")
        current = replace(current, labels=labels, given_in=given_in, at_random=random)
        if review and len(current.labelled) == REVIEW:
            current = review(current, task)
        yield current
        if len(current.labelled) >= LABELS:
            return
        asked = current.ask(batch, np.flatnonzero(labels == UNLABELLED))
        picks, drawn = asked.rows, asked.drawn


def tagging(current, task):
    rows = np.empty(0, dtype=np.int64)
    while len(rows) < TAGS:
        rows = np.append(rows, to_tag(current))[:TAGS]
        tags = Shown(rows, np.unique(task.pool[2][rows], return_inverse=True)[1], tagged=True)
        current = replace(current, pool=replace(current.pool, tags=tags))
    return replace(current, pool=replace(current.pool, shortcuts=[tags]))


def answering(current, task):
    """Yes to a finding that resembles the hidden group, and does so more than it does the class."""
    survey, verdicts = current.survey, {"shortcuts": [], "dismissed": []}
    truth, groups = (torch.tensor(values[survey.rows]) for values in task.pool[1:])
    for sides in clusterings(current):
        yes = association(sides, groups) >= max(LEAST_RESEMBLANCE, association(sides, truth))
        verdicts["shortcuts" if yes else "dismissed"].append(examples_of(survey, sides))
    return replace(current, pool=replace(current.pool, **verdicts))


def scored(task, current):
    return task.score(current.fit.probs(task.held_out[0]).argmax(axis=1))


def ours(task, seed, **options):
    *_, last = rounds(task, seed, **options)
    return scored(task, last) | {"corrected unasked": last.suspect is not None}


def early(task, seed):
    """With a group column and a third of the labels, from a random start of 40."""
    run = rounds(task, seed, groups=True, start=40, batch=30)
    return scored(task, next(each for each in run if len(each.labelled) == LABELS // 3))


def balancing(*columns):
    cells = np.unique(np.column_stack(columns), axis=0, return_inverse=True)[1]
    return len(cells) / (cells.max() + 1) / np.bincount(cells)[cells]


def baseline(task, seed, balanced=False):
    """Margin sampling with scikit-learn."""
    (pool, held_out), (_, truth, groups) = task.scaled(), task.pool
    rows = np.random.default_rng(seed).choice(len(pool), START, replace=False)
    while True:
        weights = balancing(truth[rows], groups[rows]) if balanced else None
        model = LogisticRegression(C=10, max_iter=500).fit(pool[rows], truth[rows], weights)
        if len(rows) >= LABELS:
            return task.score(model.predict(held_out))
        margins = np.diff(np.sort(model.predict_proba(pool), axis=1)[:, -2:])[:, 0]
        margins[rows] = np.inf
        rows = np.append(rows, margins.argsort()[:BATCH])


def ceiling(task, seed):
    (pool, held_out), (_, truth, groups) = task.scaled(), task.pool
    models = (LogisticRegression(C=c, max_iter=500) for c in (0.03, 0.3, 3))
    fitted = (model.fit(pool, truth, balancing(truth, groups)) for model in models)
    return max((task.score(m.predict(held_out)) for m in fitted), key=lambda s: s["worst"])


GIVEN = {
    "a group column": lambda task, seed: ours(task, seed, groups=True),
    "40 tags": lambda task, seed: ours(task, seed, review=tagging),
    "yes or no": lambda task, seed: ours(task, seed, review=answering),
    "nothing": ours,
}
METHODS = GIVEN | {
    "baseline": baseline,
    "ceiling": ceiling,
    "group-balanced margin": lambda task, seed: baseline(task, seed, balanced=True),
    "a column at 220": early,
}


@as_one_step()
def with_shortcut(task, seeds):
    return [
        {"method": name, "seed": seed, **method(task, seed)}
        for name, method in METHODS.items()
        for seed in (seeds[:1] if name == "ceiling" else seeds)
    ]


@as_one_step()
def control(task, seeds):
    """With the protocol above, and from a start of 30 to see when random's accuracy is matched."""
    found = []
    for seed in seeds:
        found += [
            {"method": n, "seed": seed, **ours(task, seed, strategy=n)}
            for n in ("auto", "margin", "random")
        ]
        for each in rounds(task, seed, start=30, batch=30):
            found.append(
                {
                    "method": "curve",
                    "seed": seed,
                    "labels": len(each.labelled),
                    **scored(task, each),
                }
            )
    return found


def measured(name, options):
    first = 100 if options.validation else 0
    split, seeds = "val" if options.validation else "test", range(first, first + options.seeds)
    measure = control if name in CONTROLS else with_shortcut
    path = options.work / f"{name}-{split}-{options.seeds}.csv"
    return resumed(path, lambda: measure(Task(table_of(name, options), split), seeds)).assign(
        task=name
    )


def show_shortcuts(results):
    def table(column):
        return results.pivot_table(column, "method", "task", sort=False)

    worst, five = table("worst"), list(FIVE)
    gaps = (worst - worst.loc["baseline"]) / (worst.loc["ceiling"] - worst.loc["baseline"])
    runs = results[results["task"].isin(five)].set_index(["method", "task", "seed"])["worst"]
    below = {name: int((runs[name] < runs["baseline"]).sum()) for name in GIVEN}
    print("Worst-group accuracy")
    show(worst.assign(gap=100 * gaps[five].clip(upper=1).mean(axis=1), below=pd.Series(below)))
    print("Accuracy averaged over the groups")
    show(table("over groups").assign(mean=table("over groups")[five].mean(axis=1)))
    print("Runs corrected unasked")
    show(
        results[results["method"] == "nothing"]
        .groupby("task", sort=False)[["corrected unasked"]]
        .sum()
    )


def show_controls(results):
    rows = []
    for name, own in results.groupby("task", sort=False):
        final = own[own["method"] != "curve"].pivot(
            index="seed", columns="method", values="accuracy"
        )
        gains, curve = final["auto"] - final["margin"], own.groupby("labels")["accuracy"].mean()
        matched = curve.index[curve >= final["random"].mean()].min()
        row = {"over margin": gains.mean(), "worst run": gains.min(), "matches random at": matched}
        unasked = own["corrected unasked"].eq(True).sum()
        rows.append({"control": name, **final.mean(), **row, "corrected unasked": unasked})
    show(pd.DataFrame(rows))


def task_arguments(description):
    def more(parser):
        parser.add_argument("tasks", type=Path, help="folder of sources, hate and adult.parquet")
        parser.add_argument("--validation", action="store_true", help="other rows and seeds")
        parser.add_argument("--seeds", type=int, default=SEEDS)

    return arguments(description, more=more)


def main():
    options, names = task_arguments(__doc__), [*FIVE, *MORE, *CONTROLS]
    for name in names:
        table_of(name, options)
    results = pd.concat(Parallel(-1)(delayed(measured)(name, options) for name in names))
    show_shortcuts(results[~results["task"].isin(CONTROLS)])
    show_controls(results[results["task"].isin(CONTROLS)])


if __name__ == "__main__":
    main()
