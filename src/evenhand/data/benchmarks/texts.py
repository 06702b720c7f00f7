"""Text classification sets, in their makers' layouts: tables of `text`, `label` and `split`."""

import re
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path

import pandas as pd

from evenhand.data.benchmarks.download import MissingDataError, find

Loader = Callable[[Path], pd.DataFrame]

SPLITS = {"train": "train", "dev": "val", "test": "test"}
SST_CLASSES = ["very negative", "negative", "neutral", "positive", "very positive"]
AG_CLASSES = {"1": "World", "2": "Sports", "3": "Business", "4": "Sci/Tech"}
TREC_CLASSES = {
    "ABBR": "abbreviation", "DESC": "description", "ENTY": "entity", "HUM": "human",
    "LOC": "location", "NUM": "numeric",
}  # fmt: skip
TWEET_CLASSES = ["negative", "neutral", "positive"]
SST_URL = "https://nlp.stanford.edu/sentiment/ (trainDevTestTrees_PTB.zip)"


def published(
    name: str, marker: str, places: Sequence[str], source: str
) -> Callable[[Loader], Loader]:
    """Look for `NAME.parquet`, or else give the loader the folder that holds the path `marker`."""

    def decorate(load: Loader) -> Loader:
        @wraps(load)
        def located(folder: Path) -> pd.DataFrame:
            if path := find(folder, f"{name}.parquet", ()):
                return pd.read_parquet(path)
            if path := find(folder, marker, places):
                return load(path.parents[marker.count("/")])
            raise MissingDataError(
                f"{name} is not in {folder}, which holds no {marker} or {name}.parquet. Get it "
                f"from {source}, unpack it, and give its folder as --data."
            )

        return located

    return decorate


@published("sst5", "trees/train.txt", ["trainDevTestTrees_PTB", "sst"], SST_URL)
def sst5(folder: Path) -> pd.DataFrame:
    """Whole sentences, with the label of each tree's root."""
    return _table(
        [
            (_leaves(tree), SST_CLASSES[int(tree.removeprefix("(")[0])], split)
            for name, split in SPLITS.items()
            for tree in _lines(folder / "trees" / f"{name}.txt")
        ]
    )


@published("sst2", "trees/train.txt", ["trainDevTestTrees_PTB", "sst"], SST_URL)
def sst2(folder: Path) -> pd.DataFrame:
    table = sst5(folder).query("label != 'neutral'")
    return table.assign(label=table["label"].str.removeprefix("very "))


@published("agnews", "ag_news_csv/train.csv", ["data"], "github.com/mhjabreel/CharCnn_Keras")
def agnews(folder: Path) -> pd.DataFrame:
    files = {s: cells(folder / "ag_news_csv" / f"{s}.csv", ",", False) for s in ("train", "test")}
    return _table(
        [
            (f"{title} {description}", AG_CLASSES[number.strip()], split)
            for split, rows in files.items()
            for number, title, description in rows.itertuples(index=False)
        ]
    )


@published(
    "pubmed",
    "PubMed_20k_RCT/train.txt",
    ["pubmed-rct", "pubmed-rct-master"],
    "github.com/Franck-Dernoncourt/pubmed-rct",
)
def pubmed(folder: Path) -> pd.DataFrame:
    """Each sentence of each abstract, with its role."""
    rows = []
    for name, split in SPLITS.items():
        for line in _lines(folder / "PubMed_20k_RCT" / f"{name}.txt"):
            if not line.startswith("###"):
                label, sentence = line.split("\t", 1)
                rows.append((sentence, label.lower(), split))
    return _table(rows)


@published("trec", "train_5500.label", ["trec"], "https://cogcomp.seas.upenn.edu/Data/QA/QC/")
def trec(folder: Path) -> pd.DataFrame:
    """With the six coarse classes."""
    return _table(
        [
            (line.partition(" ")[2], TREC_CLASSES[line.partition(":")[0]], split)
            for name, split in {"train_5500": "train", "TREC_10": "test"}.items()
            for line in _lines(folder / f"{name}.label", "latin-1")
        ]
    )


@published(
    "20newsgroups",
    "20news-bydate-train",
    ["20news-bydate"],
    "http://qwone.com/~jason/20Newsgroups/ (20news-bydate.tar.gz)",
)
def newsgroups(folder: Path) -> pd.DataFrame:
    """The posts without their headers, which give the group away."""
    return _table(
        [
            (path.read_text("latin-1").partition("\n\n")[2], path.parent.name, split)
            for split in ("train", "test")
            for path in sorted(folder.glob(f"20news-bydate-{split}/*/[0-9]*"))
        ]
    )


@published(
    "semeval2017",
    "sentiment/train_text.txt",
    ["datasets", "tweeteval/datasets", "tweeteval-main/datasets"],
    "github.com/cardiffnlp/tweeteval",
)
def semeval(folder: Path) -> pd.DataFrame:
    """SemEval's Twitter sentiment, as TweetEval arranges it."""
    rows = []
    for split in SPLITS.values():
        texts, labels = (folder / "sentiment" / f"{split}_{n}.txt" for n in ("text", "labels"))
        pairs = zip(_lines(texts), _lines(labels), strict=True)
        rows += [(text, TWEET_CLASSES[int(label)], split) for text, label in pairs]
    return _table(rows)


def cells(path: Path, separator: str = "\t", header: bool = True) -> pd.DataFrame:
    """A delimited file's cells, all as text."""
    return pd.read_csv(
        path, sep=separator, header=0 if header else None, dtype=str, na_filter=False
    )


def _lines(path: Path, encoding: str = "utf-8-sig") -> list[str]:
    # Not `splitlines`, which would also break a tweet at a form feed or a line separator.
    return [line.strip() for line in path.read_text(encoding).split("\n") if line.strip()]


def _leaves(tree: str) -> str:
    words = " ".join(re.findall(r"\(\d ([^()]+)\)", tree))
    return words.replace("-LRB-", "(").replace("-RRB-", ")")


def _table(rows: list[tuple[str, str, str]]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=["text", "label", "split"])
