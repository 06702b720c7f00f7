"""The pools on which selection is timed, and the environment in which the peers are installed."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

DIMENSIONS, CLASSES, LABELLED, DRAWS, DROPOUT = 384, 10, 500, 20, 0.2
PEERS = [
    "scikit-activeml==1.0.1", "small-text==1.4.1", "modAL-python==0.4.2.1", "structlog",
    "sentence-transformers==6.3.0", "torch", "torchmetrics", "pillow",
]  # fmt: skip
TEXTS = ["agnews", "20newsgroups", "sst2", "hatexplain", "semeval2017", "trec", "sst5"]


def peer_python(work):
    """The interpreter of an environment that has the peers and not evenhand."""
    python, done = work / "peers" / "bin" / "python", work / "peers" / "installed"
    if not done.exists():
        subprocess.run([sys.executable, "-m", "venv", work / "peers"], check=True)
        pins = Path(__file__).parent.parent / "constraints.txt"
        install = [python, "-m", "pip", "install", "--quiet", "--constraint", pins]
        subprocess.run([*install, *PEERS], check=True)
        subprocess.run([*install, "--no-deps", "baal==2.1.0"], check=True)  # It asks for Jupyter.
        done.touch()
    return python


def synthetic(size):
    """Overlapping Gaussian classes, of about unit length."""
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((size, DIMENSIONS), dtype=np.float32)
    truth = rng.integers(CLASSES, size=size)
    for number, centre in enumerate(0.25 * rng.standard_normal((CLASSES, DIMENSIONS))):
        vectors[truth == number] += centre.astype(np.float32)
    vectors /= DIMENSIONS**0.5
    return vectors, truth


def real_texts(data, size):
    """Distinct texts from several sets. The class is AG News's topic, or else the set."""
    tables = []
    for name in TEXTS:
        table = pd.read_parquet(data / f"{name}.parquet")
        tables.append(table[["text"]].assign(kind=table["label"] if name == "agnews" else name))
    every = pd.concat(tables).drop_duplicates("text").sample(frac=1, random_state=0)
    return every[every["text"].str.strip() != ""].astype(str)[:size].reset_index(drop=True)


def real(data, work, size):
    """The default encoder's embeddings of `real_texts`."""
    from evenhand.data.content import Content, Items
    from evenhand.data.encoders.registry import DEFAULTS, embed, named_encoder

    table = real_texts(data, size)
    content = Content({"text": table["text"].to_numpy(object)})
    encoder = named_encoder("text", DEFAULTS["text"], {"texts": 1}, None)
    keys = Items(None, content).fingerprints
    vectors = embed(work / "cache", encoder.spec, keys, content.take, lambda: encoder)
    return np.array(vectors[:]), table["kind"].factorize()[0]


def stored(folder, make):
    """Write a pool, with a logistic regression's predictions, plain and under dropout."""
    if not (folder / "labels.npy").exists():
        vectors, truth = make()
        model = LogisticRegression(C=10).fit(vectors[:LABELLED], truth[:LABELLED])
        masks = np.random.default_rng(0).random((DRAWS, 1, DIMENSIONS)) >= DROPOUT

        def probs(weights):
            logits = vectors @ weights.T.astype(np.float32) + model.intercept_.astype(np.float32)
            return softmax(logits, axis=1)

        samples = np.stack([probs(model.coef_ * mask / (1 - DROPOUT)) for mask in masks])
        arrays = {"embeddings": vectors, "probs": probs(model.coef_), "samples": samples}
        arrays |= {"dynamics": samples[0], "predicted_loss": 1 - samples[0].max(axis=1)}
        folder.mkdir(exist_ok=True)
        for name, values in (arrays | {"labels": truth[:LABELLED]}).items():
            np.save(folder / f"{name}.npy", values)
    return folder
