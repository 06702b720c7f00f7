"""What fine-tuning adds to a head, with its defaults, from 300 random labels."""

import time

import pandas as pd
from common import arguments, resumed, show, split

from evenhand import simulate

LABELS, SCORED = 300, 500
MINILM, DISTILBERT = "sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilbert-base-uncased"
CASES = [
    ("trec", MINILM),
    ("trec", DISTILBERT),
    ("cifar10", "microsoft/resnet-18:64"),
    ("cifar10", "microsoft/resnet-50:64"),
]


def measure(name, encoder, options):
    parts = {"train": LABELS, "test": SCORED}
    table = pd.concat(split(options.data, name, p, n).assign(split=p) for p, n in parts.items())
    content = "image" if "image" in table else "text"
    table = table.drop_duplicates(content)
    row = {"data": name, "encoder": encoder}
    for train in ("head", "last-block", "all"):
        started = time.perf_counter()
        results = simulate(
            table, options.work / "run", **{content: content}, split="split", encoder=encoder,
            train=train, strategy="random", initial=sum(table["split"] == "train"), rounds=0,
            seeds=1,
        )  # fmt: skip
        row[train] = 100 * results["accuracy"].mean()
        row[f"{train}, seconds"] = time.perf_counter() - started
    return [row]


def main():
    options = arguments(__doc__)
    tables = [
        resumed(options.work / f"tuning-{number}.csv", lambda case=case: measure(*case, options))
        for number, case in enumerate(CASES)
    ]
    show(pd.concat(tables))


if __name__ == "__main__":
    main()
