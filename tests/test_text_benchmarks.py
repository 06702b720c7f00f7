"""The text sets and CIFAR-100, from small files in their official layouts."""

import hashlib
import json
import pickle

import numpy as np
import pandas as pd
import pytest

from evenhand import EvenhandError, reproduce
from evenhand.data.benchmarks import edited, official, texts
from evenhand.data.benchmarks.text_catalogue import TEXT_BENCHMARKS, load_texts

PAIRS = "sentence1\tsentence2\tgold_label\n"
REVIEWS = "Sentiment\tText\tbatch_id\n"
TREES = "(4 (2 (2 -LRB-) (2 A)) (4 (3 good) (2 café)))\n(2 (2 So) (2 so))\n(0 (1 Bad) (2 !))\n"


def pairs(*names):
    return PAIRS + "".join(f"{name} premise\t{name} hypothesis\tneutral\n" for name in names)


def anli(premise):
    return json.dumps({"uid": "1", "context": premise, "hypothesis": "12", "label": "c"}) + "\n"


FILES = {
    **{f"trees/{name}.txt": TREES for name in texts.SPLITS},
    **{f"ag_news_csv/{n}.csv": '"3","NA","Up, ""a"" lot"\n' for n in ("train", "test")},
    **{
        f"PubMed_20k_RCT/{name}.txt": "###1\nMETHODS\tWe did .\nRESULTS\tIt did .\n\n"
        for name in texts.SPLITS
    },
    "train_5500.label": "LOC:city Where is Orléans : here ?\n".encode("latin-1"),
    "TREC_10.label": "NUM:date When ?\n",
    "20news-bydate-train/sci.med/101": "Subject: med\n\nCafé.\n\nMore.".encode("latin-1"),
    "20news-bydate-train/sci.med/.DS_Store": "",
    "20news-bydate-test/rec.autos/7": "Subject: cars\n\nCars.",
    **{f"datasets/sentiment/{n}_labels.txt": "2\n0\n" for n in ("train", "val", "test")},
    **{
        f"datasets/sentiment/{n}_text.txt": f"@user Seen it! http://t.co/1 \n{n}\u2028tweet \n"
        for n in ("train", "val", "test")
    },
    **{
        f"sentiment/combined/paired/{n}_paired.tsv": REVIEWS
        + f'Negative\t"A ""bad"" {n}"\t4\nPositive\tA good {n}\t4\n'
        for n in texts.SPLITS
    },
    **{f"NLI/original/{n}.tsv": pairs(f"{n} a", f"{n} b") for n in texts.SPLITS},
    **{
        f"NLI/revised_{side}/{n}.tsv": pairs(*(f"{n} {item} {side}" for item in "aabb"))
        for side in ("premise", "hypothesis")
        for n in texts.SPLITS
    },
    "dataset/ANLI/train.tsv": pairs("x", "leaked"),
    "dataset/ANLI/train_counter.tsv": pairs("x", "x", "leaked", "leaked"),
    "dataset/ANLI/iid_test.tsv": pairs("z"),
    "dataset/sentiment/orig/eighty_percent/iid_sa_test.tsv": "Sentiment\tText\nPositive\tFine\n",
    "dataset/sa_ood/twitter_sa_test.tsv": "Sentiment\tText\nPositive\tseen it\n",
    "dataset/sa_ood/yelp_test.tsv": "Sentiment\tText\nNegative\tCold soup\n",
    "dataset/NLI/original/large_test.tsv": "gold_label\tsentence2\tsentence1\nneutral\th\tp\n",
    **{f"dataset/nli_stress_test/{name}.tsv": pairs(name) for name in edited.STRESS_TESTS},
    **{f"anli_v1.0/R{n}/test.jsonl": anli("Leaked premise") for n in (1, 2, 3)},
    "anli_v1.0/R1/train.jsonl": anli("Other"),
}


@pytest.fixture
def folder(tmp_path):
    for name, content in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return tmp_path


def rows(table, split):
    own = table[table["split"] == split]
    return list(zip(own["text" if "text" in own else "text_a"], own["label"], strict=True))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "sst5",
            [("( A good café", "very positive"), ("So so", "neutral"), ("Bad !", "very negative")],
        ),
        ("sst2", [("( A good café", "positive"), ("Bad !", "negative")]),
        ("agnews", [('NA Up, "a" lot', "Business")]),
        ("pubmed", [("We did .", "methods"), ("It did .", "results")]),
        ("trec", [("Where is Orléans : here ?", "location")]),
        ("20newsgroups", [("Café.\n\nMore.", "sci.med")]),
        (
            "semeval2017",
            [("@user Seen it! http://t.co/1", "positive"), ("train\u2028tweet", "negative")],
        ),
        ("anli", [("Other", "contradiction")]),
        ("edited-sentiment", [('A "bad" train', "negative"), ("A good train", "positive")]),
    ],
)
def test_official_layouts(folder, name, expected):
    table = load_texts(name, folder, pool=None, held_out=None)
    assert rows(table, "train") == expected
    assert rows(table, "test")


@pytest.mark.parametrize(("name", "edits"), [("edited-nli", 4), ("edited-anli", 2)])
def test_a_sampled_original_keeps_its_own_edits(folder, name, edits):
    table = load_texts(name, folder, pool=1, held_out=None).query("split == 'train'")
    (original,) = table[table["edit_of"] == ""].itertuples()
    own = table[table["edit_of"] == original.id]
    assert len(own) == len(table) - 1 == edits
    assert own["text_a"].str.startswith(original.text_a.removesuffix("premise")).all()


@pytest.mark.parametrize(
    ("name", "unlabelled", "tests"),
    [
        ("edited-sentiment", ["train\u2028tweet"], {"twitter", "yelp"}),
        ("edited-nli", ["x premise"], {"anli", "stress"}),
        ("edited-anli", ["train a premise", "train b premise"], {"snli", "stress"}),
    ],
)
def test_the_rectifiers_data_is_unlabelled_and_in_no_test_set(folder, name, unlabelled, tests):
    table = load_texts(name, folder, pool=None, held_out=None)
    assert rows(table, "unlabelled") == [(text, "") for text in unlabelled]
    assert set(table["split"]) - {"train", "val", "test", "unlabelled"} == tests


@pytest.mark.parametrize("name", TEXT_BENCHMARKS)
def test_a_missing_set_says_where_to_get_it(name, tmp_path):
    with pytest.raises(EvenhandError, match=r"Get it from \S+\.(com|edu)"):
        load_texts(name, tmp_path, pool=None, held_out=None)


@pytest.mark.parametrize(
    ("name", "file", "content"),
    [
        ("sst2", "trees/dev.txt", "<html>"),
        ("trec", "TREC_10.label", "When ?"),
        ("semeval2017", "datasets/sentiment/val_labels.txt", "1\n"),
        ("edited-nli", "NLI/revised_premise/train.tsv", pairs("a", "b", "c")),
    ],
)
def test_a_damaged_set_is_named(folder, name, file, content):
    (folder / file).write_text(content)
    with pytest.raises(EvenhandError, match="damaged or not in its layout"):
        load_texts(name, folder, pool=None, held_out=None)


def test_cifar100_in_both_versions(tmp_path, monkeypatch):
    images = np.random.default_rng(0).integers(0, 256, (2, 32, 32, 3), np.uint8)
    planes, names = images.transpose(0, 3, 1, 2).reshape(2, -1), ["apple", "bee"]
    batch = {"data": planes, "fine_labels": [1, 0]}
    files = {"train": batch, "test": batch, "meta": {"fine_label_names": names}}
    python, binary = tmp_path / "a" / "cifar-100-python", tmp_path / "b" / "cifar-100-binary"
    for path in (python, binary):
        path.mkdir(parents=True)
    for name, content in files.items():
        (python / name).write_bytes(pickle.dumps(content))
        np.column_stack([[7, 7], [1, 0], planes]).astype(np.uint8).tofile(binary / f"{name}.bin")
    (binary / "fine_label_names.txt").write_text("apple\nbee\n")
    with pytest.raises(EvenhandError, match="stays shut"):
        official.cifar100(python.parent)
    sums = {name: hashlib.md5((python / name).read_bytes()).hexdigest() for name in files}
    monkeypatch.setattr(official, "CIFAR100_FILES", sums)
    for path in (python, binary):
        pictures = official.cifar100(path.parent)
        assert np.array_equal(pictures.images[2:], images)
        assert (list(pictures.labels), pictures.classes) == ([1, 0, 1, 0], names)


def test_a_recipe_runs_on_the_sets_that_are_there(text_model, tmp_path, run):
    numbers = np.arange(90)
    table = pd.DataFrame({"label": np.array(["bad", "good"])[numbers % 2]})
    table["text"] = table["label"] + " " + numbers.astype(str)
    table["split"] = np.where(numbers < 70, "train", "test")
    for name in ("sst2", "trec"):
        table.to_parquet(tmp_path / f"{name}.parquet")
    (tmp_path / "mine.toml").write_text(
        f'extends = "table1"\nstrategies = ["margin", "margin+rectify"]\n[small]\n'
        f"encoder = '{text_model}'\ninitial = 10\nk = 10\nrounds = 1\nseeds = 2\n"
    )
    done = run("reproduce", "mine.toml", "--small", "--data", ".", "-o", "out")
    assert "Going on without pubmed" in done.err
    assert "all sets" in done.out
    results = reproduce("mine.toml", "out", data=".", small=True)
    assert results.groupby("data").size().to_dict() == {"sst2": 8, "trec": 8}
    page = (tmp_path / "out" / "report.html").read_text()
    assert all(text in page for text in ("+1.23", 'href="trec/report.html"', "pubmed"))
    assert json.loads((tmp_path / "out/trec/settings.json").read_text())["validation_items"] == 7
    with pytest.raises(EvenhandError, match="is not in"):
        reproduce("mine.toml", "other", small=True)
