"""Tasks with a shortcut, and clean controls: tables of `vector`, `label`, `group` and `split`."""

import io
from functools import partial

import numpy as np
import pandas as pd
from PIL import Image

from evenhand.data.benchmarks.catalogue import load_benchmark
from evenhand.data.benchmarks.text_catalogue import load_texts
from evenhand.data.content import read_items
from evenhand.data.encoders.registry import choose_encoder, embed, named_encoder
from evenhand.data.inputs import Inputs
from evenhand.data.reading import read_data
from evenhand.data.roles import Roles, assign_columns
from evenhand.training.tuned import features_of

SPLITS = np.array(["train", "val", "test"])


def cifar(options, name, rng):
    """The images of one class: its training set in random order, and its test set."""
    table = pd.read_parquet(options.data / "cifar10.parquet", filters=[("label", "==", name)])
    images = np.stack([Image.open(io.BytesIO(data)).convert("RGB") for data in table["image"]])
    return rng.permutation(images[table["split"] == "train"]), images[table["split"] == "test"]


def resized(images, size):
    return np.stack([Image.fromarray(i).resize((size, size), Image.BILINEAR) for i in images])


def two_classes(options, counts, rng):
    """So many training images of each class, and 1,000 each for validation and test."""
    parts = []
    for name, count in counts.items():
        train, test = cifar(options, name, rng)
        for split, images in zip(SPLITS, (train[:count], train[-1000:], test), strict=True):
            parts.append(pd.DataFrame({"image": list(images), "label": name, "split": split}))
    table = pd.concat(parts, ignore_index=True)
    return np.stack(table.pop("image")), table


def following(table, shares, rng):
    """True for exactly these shares of the two classes in the pool, and for half elsewhere."""
    second = np.empty(len(table), dtype=bool)
    first = table["label"].iloc[0]
    for (label, split), rows in table.groupby(["label", "split"]).indices.items():
        share = shares[int(label != first)] if split == "train" else 0.5
        second[rows] = rng.permutation(len(rows)) < round(share * len(rows))
    return second


def on_backdrops(options, images, ship, held_out, rng):
    result = np.empty((len(images), 80, 80, 3), np.uint8)
    for name, rows in (("frog", ~ship), ("ship", ship)):
        for photos, part in zip(cifar(options, name, rng), (~held_out, held_out), strict=True):
            result[rows & part] = resized(rng.choice(photos, (rows & part).sum()), 80)
    result[:, 12:68, 12:68] = resized(images, 56)
    return result


def with_noise(images, noisy, rng):
    noise = 255 * 0.05 * rng.standard_normal(images.shape, np.float32) * noisy[:, None, None, None]
    return (images + noise).clip(0, 255).round().astype(np.uint8)


def image_table(images, table):
    encoder = named_encoder("image", f"microsoft/resnet-18:{images.shape[1]}", {}, "cpu")
    features = features_of(encoder.backbone, Inputs.of(images, encoder.device)).numpy()
    return table.assign(vector=list(features / np.linalg.norm(features, axis=1, keepdims=True)))


def framed(options, rng, clean=False):
    images, table = two_classes(options, {"deer": 3682, "horse": 1113}, rng)
    ship = following(table, (0.5, 0.5) if clean else (184 / 3682, 1057 / 1113), rng)
    images = on_backdrops(options, images, ship, (table["split"] == "test").to_numpy(), rng)
    return image_table(images, table.assign(group=np.where(ship, "ship", "frog")))


def noisy(options, rng, clean=False):
    images, table = two_classes(options, {"automobile": 3000, "truck": 3000}, rng)
    noise = following(table, (0.5, 0.5) if clean else (0.02, 0.98), rng)
    images = resized(with_noise(images, noise, rng), 64)
    return image_table(images, table.assign(group=np.where(noise, "noisy", "clear")))


def two_shortcuts(options, rng):
    images, table = two_classes(options, {"automobile": 3000, "truck": 3000}, rng)
    ship, noise = (following(table, (0.1, 0.9), rng) for _ in range(2))
    test = (table["split"] == "test").to_numpy()
    images = on_backdrops(options, with_noise(images, noise, rng), ship, test, rng)
    groups = np.char.add(np.where(ship, "ship / ", "frog / "), np.where(noise, "noisy", "clear"))
    return image_table(images, table.assign(group=groups))


def ten_classes(name, options, rng):
    pictures = load_benchmark(name, options.data, 64, pool=6000, held_out=3000)
    table = pd.DataFrame({"label": np.array(pictures.classes)[pictures.labels]})
    table["split"], table["group"] = SPLITS[pictures.splits], "all"
    if pictures.attribute_names:
        table["group"] = np.array(pictures.attribute_names)[pictures.attributes]
    return image_table(pictures.images, table)


def encoded(options, table):
    """With the default encoder. A table's `group` is no feature."""
    dataset = read_data(table.reset_index(drop=True))
    text = "text" if "text" in table else None
    columns = assign_columns(
        dataset, Roles.of(text=text, label="label", split="split", group="group")
    )
    items = read_items(dataset, columns)
    pool = items.content.take(np.flatnonzero(table["split"] == "train"))
    encoder, cache = choose_encoder(columns, pool, None, "cpu"), options.work / "cache"
    vectors = embed(cache, encoder.spec, items.fingerprints, items.content.take, lambda: encoder)
    kept = ["label", "group", "split", *([text] if text else [])]
    return table[kept].assign(vector=list(vectors[:])).reset_index(drop=True)


def given(options, name, others, count, clean, rng):
    """A task's own file, with validation rows from the `others` that it does not hold.

    A clean version keeps as many pool items as it can with the group independent of the class.
    """
    table = pd.read_parquet(options.tasks / f"{name}.parquet").rename(columns={"sex": "group"})
    content = [column for column in table if column not in ("label", "group", "split")]
    seen = pd.util.hash_pandas_object(table[content].astype(str), index=False)
    others = others[
        ~pd.util.hash_pandas_object(others[content].astype(str), index=False).isin(seen)
    ]
    others = others.sample(frac=1, random_state=rng)[["label", "group", *content]]
    validation = others.groupby(["label", "group"]).head(count)
    if clean:
        pool = pd.concat([table[table["split"] == "train"], others.drop(validation.index)])
        sizes = pd.crosstab(pool["label"], pool["group"]).min(axis=1)
        sizes = (sizes * min(1, 3000 / sizes.sum())).astype(int)
        rank = pool.groupby(["label", "group"]).cumcount().to_numpy()
        pool = pool[rank < pool["label"].map(sizes).to_numpy()].assign(split="train")
        table = pd.concat([pool, table[table["split"] == "test"]])
    return encoded(options, pd.concat([table, validation.assign(split="val")]))


def sources(options, rng, clean=False):
    files = {"review": "sst2", "tweet": "semeval2017"}
    others = pd.concat(
        (pd.read_parquet(options.data / f"{n}.parquet").assign(group=g) for g, n in files.items()),
        ignore_index=True,
    )
    return given(options, "sources", others.query("label != 'neutral'"), 500, clean, rng)


def hate(options, rng, clean=False):
    others = pd.read_parquet(options.data / "hatexplain.parquet")
    named = (others["race"] != "No_race") | (others["religion"] != "Nonreligious")
    others["label"] = np.where(others["label"] == "normal", "normal", "toxic")
    others["group"] = np.where(named, "identity", "none")
    return given(options, "hate", others, 400, clean, rng)


def adult(options, rng, clean=False):
    others = pd.read_parquet(options.data / "adult.parquet").rename(columns={"sex": "group"})
    return given(options, "adult", others, 500, clean, rng)


def plain_text(name, options, rng):
    table = load_texts(name, options.data, pool=5000, held_out=2500)
    return encoded(options, table.drop(columns=["id", "edit_of"]).assign(group="all"))


FIVE = {"framed": framed, "noisy": noisy, "sources": sources, "hate": hate, "adult": adult}
MORE = {"corrupted": partial(ten_classes, "corrupted-cifar10"), "two shortcuts": two_shortcuts}
CONTROLS = {
    **{name: partial(plain_text, name) for name in ("trec", "agnews", "sst2")},
    "cifar10": partial(ten_classes, "cifar10"),
    **{f"clean {name}": partial(build, clean=True) for name, build in FIVE.items()},
}


def table_of(name, options):
    path = options.work / f"{name}.parquet"
    if not path.exists():
        build = (FIVE | MORE | CONTROLS).get(name, partial(plain_text, name))
        table = build(options, np.random.default_rng(0))
        table.sample(frac=1, random_state=0).to_parquet(path, index=False)
    return pd.read_parquet(path)
