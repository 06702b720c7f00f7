"""Encoding beside sentence-transformers and a plain transformers loop, and the first batch."""

import json
import shutil
import subprocess
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pools
from common import arguments, evenhand, resumed, show, split
from PIL import Image
from sklearn.datasets import load_sample_images
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import normalize

from evenhand.data.columns import Columns
from evenhand.data.content import Content, read_items
from evenhand.data.encoders.registry import DEFAULTS, named_encoder
from evenhand.data.reading import read_data

TEXTS = {"agnews": 3000, "sst2": 3000, "20newsgroups": 1000}
PHOTOS, PHOTO_SIZES, REPEATS, LARGE_POOL = 64, [(1600, 1200), (4000, 3000)], 2, 100_000


def ours(kind, items):
    """Seconds and vectors. For images the time includes the check that each can be read."""
    settings = {"texts": 1} if kind == "text" else {}
    encoder = named_encoder(kind, DEFAULTS[kind], settings, options.device)
    encoder.encode(Content({kind: np.array(items[:16], dtype=object)}))
    started = time.perf_counter()
    content = read_items(
        read_data({kind: items}), Columns(kind=kind, content=(kind,), shown=())
    ).content
    rows, vectors = map(np.concatenate, zip(*encoder.batches(content), strict=True))
    return time.perf_counter() - started, vectors[rows.argsort()]


def theirs(kind, items):
    listing, output = options.work / "items.json", options.work / "vectors.npy"
    listing.write_text(json.dumps(items), encoding="utf-8")
    python = options.peers or pools.peer_python(options.work)
    script = Path(__file__).with_name("plain_encoders.py")
    command = [python, script, kind, DEFAULTS[kind], options.device, listing, output]
    return float(subprocess.check_output(command).split()[-1]), normalize(np.load(output))


def contest(name, kind, items, labels=None):
    turns = [(ours(kind, items), theirs(kind, items)) for _ in range(REPEATS)]
    own, peer = (min(results, key=lambda result: result[0]) for results in zip(*turns, strict=True))
    row = {"items": name, "a second": len(items) / own[0], "peer": len(items) / peer[0]}
    row["ratio"] = peer[0] / own[0]
    if labels is not None:
        row["least cosine"] = (own[1] * peer[1]).sum(axis=1).min()
        for title, (_, vectors) in (("accuracy", own), ("peer accuracy", peer)):
            row[title] = 100 * cross_val_score(LogisticRegression(C=10), vectors, labels).mean()
    return [row]


def text_contest(name):
    table = split(options.data, name, "train", options.scale * TEXTS[name])
    return contest(name, "text", table["text"].tolist(), table["label"])


def photo_contest(size):
    """Parts of scikit-learn's two photographs, enlarged, with a sensor's noise."""
    rng, paths = np.random.default_rng(0), []
    noise = rng.normal(scale=3, size=(size[1], size[0], 3)).astype(np.float32)
    for number, photo in enumerate(load_sample_images().images * (PHOTOS // 2)):
        left, top = rng.integers(100, size=2)
        pixels = Image.fromarray(photo).resize(size, box=(left, top, left + 420, top + 315)) + noise
        paths.append(str(options.work.resolve() / f"photo-{number}.jpg"))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(paths[-1], quality=90)
    return contest("JPEGs of {} by {}".format(*size), "image", paths * options.scale)


def first_batch():
    project, pool = options.work / "project", options.work / "pool.csv"
    shutil.rmtree(project, ignore_errors=True)
    pools.real_texts(options.data, LARGE_POOL)[["text"]].to_csv(pool, index=False)
    device = ["--device", options.device]
    row = {"init": evenhand("init", project, pool, "--text", "text", *device)[0]}
    row["next"] = evenhand("next", project, *device)[0]
    return [row | {"covered": json.loads(evenhand("status", project, "--json")[1])["covered"]}]


def more(parser):
    parser.add_argument("--device", default="cpu", help="for evenhand and the peers alike")
    parser.add_argument("--peers", type=Path, help="an interpreter that has the peers already")
    parser.add_argument("--scale", type=int, default=1, help="so many times the items, for a GPU")
    parser.add_argument("--parts", nargs="+", default=[*TEXTS, "photos", "first-batch"])


if __name__ == "__main__":
    options = arguments(__doc__, more=more)
    parts = {name: partial(text_contest, name) for name in TEXTS if name in options.parts}
    if "photos" in options.parts:
        parts |= {f"photos-{size[0]}": partial(photo_contest, size) for size in PHOTO_SIZES}
    if parts:
        paths = {name: options.work / f"{options.device}-encoding-{name}.csv" for name in parts}
        show(pd.concat([resumed(paths[name], part) for name, part in parts.items()]), "{:.5g}")
    if "first-batch" in options.parts:
        print(f"Seconds to the first batch of {LARGE_POOL:,} raw texts, and the items covered")
        show(resumed(options.work / f"{options.device}-first-batch.csv", first_batch))
