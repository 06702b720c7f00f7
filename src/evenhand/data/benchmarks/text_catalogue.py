"""The text benchmarks by name: each is loaded, sampled, and given a validation split."""

from pathlib import Path

import numpy as np
import pandas as pd

from evenhand.data.benchmarks import edited, texts
from evenhand.data.benchmarks.download import reading
from evenhand.data.benchmarks.edited import NEVER_ASKED, ORIGINAL

VALIDATION_SHARE = 0.1
TEXT_BENCHMARKS = {
    "sst2": texts.sst2,
    "sst5": texts.sst5,
    "agnews": texts.agnews,
    "pubmed": texts.pubmed,
    "trec": texts.trec,
    "20newsgroups": texts.newsgroups,
    "semeval2017": texts.semeval,
    "anli": edited.anli,
    "edited-sentiment": edited.sentiment_task,
    "edited-nli": edited.inference_task,
    "edited-anli": edited.anli_task,
}


def load_texts(name: str, folder: Path, *, pool: int | None, held_out: int | None) -> pd.DataFrame:
    """`id`, `edit_of`, `label`, `split`, and `text` or `text_a` and `text_b`.

    Of the training and never-asked items there are at most `pool` each, not counting edits, and
    `held_out` of any other split. The sample is always the same. A set with no validation split
    gives a tenth of its training items.
    """
    with reading(name, folder):
        table = TEXT_BENCHMARKS[name](folder).reset_index(drop=True)
        content = ["text"] if "text" in table else ["text_a", "text_b"]
        table = table.assign(id=table.index.astype(str), edit_of="")
        if "version" in table:
            originals = table[table["version"] == ORIGINAL].set_index("pair_id")["id"]
            is_edit = table["version"].notna() & (table["version"] != ORIGINAL)
            table.loc[is_edit, "edit_of"] = originals[table["pair_id"][is_edit]].to_numpy()
        table = table[["id", "edit_of", "label", "split", *content]]
    items = table[table["edit_of"] == ""].sample(frac=1, random_state=np.random.default_rng(0))
    if not (items["split"] == "val").any():
        train = items.index[items["split"] == "train"]
        items.loc[train[: int(VALIDATION_SHARE * len(train))], "split"] = "val"
    limits = {"train": pool, NEVER_ASKED: pool}
    kept = pd.concat(rows[: limits.get(str(s), held_out)] for s, rows in items.groupby("split"))
    edits = table[table["edit_of"].isin(kept["id"][kept["split"] == "train"])]
    return pd.concat([kept, edits]).sort_index().reset_index(drop=True)
