"""`auto` against `random` from the same starts, on clean pools and with a tenth of junk rows."""

import string
from functools import partial

import numpy as np
import pandas as pd
from common import arguments, resumed, show, split
from strategies import BATCH, ROUNDS, ROWS, SEEDS

import evenhand

SETS, TEST_ROWS = ["agnews", "trec", "sst2"], 1000


def measure(options, name, share):
    """Junk is nonsense words with labels drawn at random. The test rows are clean."""
    table, rng = split(options.data, name, "train", ROWS), np.random.default_rng(0)
    table["split"] = np.where(table.index < TEST_ROWS, "test", "train")
    letters = [*string.ascii_lowercase, *" " * 5]
    for row in table.index[TEST_ROWS:][: int(share * (ROWS - TEST_ROWS))]:
        table.loc[row, "text"] = "".join(rng.choice(letters, rng.integers(10, 80)))
        table.loc[row, "label"] = rng.choice(table["label"].unique())
    results = evenhand.simulate(
        table, options.work / "junk", text="text", split="split", strategy="auto,random", k=BATCH,
        rounds=ROUNDS - 1, seeds=SEEDS, cache=options.work / "cache",
    )  # fmt: skip
    means = 100 * results.query("round > 0").pivot_table("accuracy", "seed", "strategy")
    gains = (means["auto"] - means["random"]).agg(["mean", "min", "max"])
    return [{"data": name, "junk": share, "random": means["random"].mean(), **gains}]


if __name__ == "__main__":
    options = arguments(__doc__)
    rows = [
        resumed(options.work / f"junk-{name}-{share}.csv", partial(measure, options, name, share))
        for name in SETS
        for share in (0, 0.1)
    ]
    show(pd.concat(rows, ignore_index=True))
