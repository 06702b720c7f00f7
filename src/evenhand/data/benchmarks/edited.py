"""Sets with counterfactual edits, and the tasks that test them out of distribution.

In a set's table, an original and its edits share a `pair_id`, and `version` tells which is which.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from evenhand.data.benchmarks.texts import SPLITS, cells, published, semeval

ORIGINAL, NEVER_ASKED = "original", "unlabelled"
CAD = ["counterfactually-augmented-data", "counterfactually-augmented-data-master"]
CAD_URL = "github.com/acmi-lab/counterfactually-augmented-data"
COUNTERAL = ["dataset", "CounterAL/dataset", "CounterAL-main/dataset"]
COUNTERAL_URL = "github.com/xiangtanshi/CounterAL"
ANLI_CLASSES = {"e": "entailment", "n": "neutral", "c": "contradiction"}
STRESS_TESTS = ("AT", "LN", "NG", "NR", "SE", "WO")
# Copies of a tweet differ in their mentions, links and endings.
MATCHED_CHARACTERS = 40


@published("cad_sa", "sentiment/combined/paired/dev_paired.tsv", CAD, CAD_URL)
def sentiment(folder: Path) -> pd.DataFrame:
    """In each file, an original is followed by its revision."""
    tables = []
    for name, split in SPLITS.items():
        rows = _reviews(folder / "sentiment/combined/paired" / f"{name}_paired.tsv")
        tables.append(_paired(rows[::2], {"revised": rows[1::2]}, split))
    return pd.concat(tables)


@published("cad_nli", "NLI/revised_premise/train.tsv", CAD, CAD_URL)
def inference(folder: Path) -> pd.DataFrame:
    tables = []
    for name, split in SPLITS.items():
        versions = (ORIGINAL, "revised_premise", "revised_hypothesis")
        files = {version: _pairs(folder / "NLI" / version / f"{name}.tsv") for version in versions}
        tables.append(_paired(files.pop(ORIGINAL), files, split))
    return pd.concat(tables)


@published("anli_counteral", "ANLI/train_counter.tsv", COUNTERAL, COUNTERAL_URL)
def anli_with_edits(folder: Path) -> pd.DataFrame:
    """CounterAL's part of ANLI's training set."""
    train, edits, test = (
        _pairs(folder / "ANLI" / f"{name}.tsv") for name in ("train", "train_counter", "iid_test")
    )
    return pd.concat(
        [_paired(train, {"counterfactual": edits}, "train"), _paired(test, {}, "test")]
    )


@published("anli", "R1/test.jsonl", ["anli_v1.0"], "github.com/facebookresearch/anli")
def anli(folder: Path) -> pd.DataFrame:
    """All three rounds. A copy may lack the training files."""
    table = pd.concat(
        pd.read_json(path, lines=True, dtype=False).assign(split=SPLITS[path.stem])
        for path in sorted(folder.glob("R[123]/*.jsonl"))
        if path.stem in SPLITS
    ).rename(columns={"context": "text_a", "hypothesis": "text_b"})
    labels = [ANLI_CLASSES[letter] for letter in table["label"]]
    return table[["text_a", "text_b", "split"]].assign(label=labels)


@published("cad_sa_ood", "sa_ood/twitter_sa_test.tsv", COUNTERAL, COUNTERAL_URL)
def sentiment_tests(folder: Path) -> pd.DataFrame:
    files = {
        "imdb_test": "sentiment/orig/eighty_percent/iid_sa_test",
        "twitter": "sa_ood/twitter_sa_test",
        "yelp": "sa_ood/yelp_test",
    }
    return pd.concat(_reviews(folder / f"{f}.tsv").assign(split=s) for s, f in files.items())


@published("cad_nli_ood", "nli_stress_test/AT.tsv", COUNTERAL, COUNTERAL_URL)
def inference_tests(folder: Path) -> pd.DataFrame:
    files = {"snli_test": "NLI/original/large_test"}
    files |= {f"stress_{name}": f"nli_stress_test/{name}" for name in STRESS_TESTS}
    return pd.concat(_pairs(folder / f"{f}.tsv").assign(split=s) for s, f in files.items())


def sentiment_task(folder: Path) -> pd.DataFrame:
    tests = sentiment_tests(folder).replace({"split": {"imdb_test": "test"}})
    return _task(sentiment(folder), tests, semeval(folder))


def inference_task(folder: Path) -> pd.DataFrame:
    tests = _inference_tests(folder).replace({"split": {"snli": "test"}})
    return _task(inference(folder), tests, anli_with_edits(folder))


def anli_task(folder: Path) -> pd.DataFrame:
    own, others = anli_with_edits(folder), _inference_tests(folder)
    tests = pd.concat([own[own["split"] == "test"], others[others["split"] != "anli"]])
    return _task(own, tests, inference(folder))


def _inference_tests(folder: Path) -> pd.DataFrame:
    """ANLI's official test set stands in for CounterAL's, which overlaps its ANLI training set."""
    tests, official = inference_tests(folder), anli(folder)
    return pd.concat(
        [
            tests[tests["split"] == "snli_test"].assign(split="snli"),
            tests[tests["split"].str.startswith("stress")].assign(split="stress"),
            official[official["split"] == "test"].assign(split="anli"),
        ]
    )


def _task(own: pd.DataFrame, tests: pd.DataFrame, other: pd.DataFrame) -> pd.DataFrame:
    """The set to label, the tests, and another set's training items that no test holds."""
    other = other[(other["split"] == "train") & (other.get("version", ORIGINAL) == ORIGINAL)]
    unseen = other[~_likeness(other).isin(_likeness(tests))].assign(split=NEVER_ASKED, label="")
    rest = pd.concat([tests, unseen]).drop(columns=["pair_id", "version"], errors="ignore")
    return pd.concat([own[own["split"] != "test"], rest])


def _likeness(table: pd.DataFrame) -> "pd.Series[str]":
    """What copies of a text, or pairs with one premise, have in common."""
    texts = table["text" if "text" in table else "text_a"].str.lower()
    return texts.str.replace(r"@\w+|https?://\S+|[^a-z0-9]", "", regex=True).str[
        :MATCHED_CHARACTERS
    ]


def _reviews(path: Path) -> pd.DataFrame:
    rows = cells(path)
    return pd.DataFrame({"text": rows["Text"], "label": rows["Sentiment"].str.lower()})


def _pairs(path: Path) -> pd.DataFrame:
    names = {"sentence1": "text_a", "sentence2": "text_b", "gold_label": "label"}
    return cells(path)[list(names)].rename(columns=names)


def _paired(originals: pd.DataFrame, edits: dict[str, pd.DataFrame], split: str) -> pd.DataFrame:
    """Each version lists as many edits for every original, in the originals' order."""
    ids = np.array([f"{split}-{number}" for number in range(len(originals))])
    return pd.concat(
        rows.assign(pair_id=ids.repeat(len(rows) // max(1, len(ids))), version=name, split=split)
        for name, rows in ({ORIGINAL: originals} | edits).items()
    )
