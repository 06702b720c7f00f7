"""Image data sets in the layouts in which their makers publish them."""

import gzip
import hashlib
import pickle
import tarfile
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.io import loadmat

from evenhand.data.benchmarks.download import MissingDataError, fetched, find
from evenhand.data.content import Rows
from evenhand.data.images import image_source
from evenhand.errors import EvenhandError

TRAIN, VALIDATION, TEST = 0, 1, 2
DIGITS = [str(digit) for digit in range(10)]

CIFAR_URL = "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz"
CIFAR_MD5 = "c58f30108f718f92721af3b95e74349a"
CIFAR_BATCHES = {
    "data_batch_1": "c99cafc152244af753f735de768cd75f",
    "data_batch_2": "d4bba439e000b95fd0a9bffe97cbabec",
    "data_batch_3": "54ebc095f3ab1f0389bbae665268c751",
    "data_batch_4": "634d18415352ddfa80567beed471001a",
    "data_batch_5": "482c414d41f54cd18b22e5b47cb7c3cb",
    "test_batch": "40351d587109b95175f43aff81a1287e",
}
CIFAR_CLASSES = [
    "airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck",
]  # fmt: skip
CIFAR100_URL = "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz"
CIFAR100_MD5 = "eb9058c3a382ffc7106e4002c42a8d85"
CIFAR100_FILES = {
    "train": "16019d7e3df5f24257cddd939b257f8d",
    "test": "f0ef6b0ae62326f3e7ffdfab6717acfc",
    "meta": "7973b15100ade9c7d40fb424638fde48",
}
MNIST_URL = "https://ossci-datasets.s3.amazonaws.com/mnist/"
MNIST_FILES = {
    "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
    "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
    "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
}
SVHN_URL = "http://ufldl.stanford.edu/housenumbers/"
SVHN_FILES = {
    "train_32x32.mat": "e26dedcc434d2e4c54c9b2d4a06d8373",
    "test_32x32.mat": "eb5a983be6a315427106f1b164d9cef3",
}
WATERBIRDS_URL = "https://nlp.stanford.edu/data/dro/waterbird_complete95_forest2water2.tar.gz"
CELEBA_URL = "https://mmlab.ie.cuhk.edu.hk/projects/CelebA.html"


@dataclass(frozen=True, kw_only=True)
class Pictures:
    """Labelled images: an array of pixels, or of paths or bytes that are decoded when chosen.

    `attributes` numbers the spurious attribute, where there is one.
    """

    images: np.ndarray
    labels: Rows
    splits: Rows
    classes: list[str]
    attributes: Rows | None = None
    attribute_names: list[str] | None = None

    def take(self, rows: Rows) -> "Pictures":
        return replace(
            self,
            images=self.images[rows],
            labels=self.labels[rows],
            splits=self.splits[rows],
            attributes=None if self.attributes is None else self.attributes[rows],
        )


def waterbirds(folder: Path) -> Pictures:
    official = "waterbird_complete95_forest2water2"
    places = (official, "waterbirds", f"waterbirds/{official}", "waterbirds_v1.0")
    if not (path := find(folder, "metadata.csv", places)):
        raise MissingDataError(
            f"Waterbirds is not in {folder}. It is for non-commercial research: get it from "
            f"{WATERBIRDS_URL}, unpack it, and give its folder as --data."
        )
    table = pd.read_csv(path)
    return Pictures(
        images=_sources(table["img_filename"], path.parent),
        labels=table["y"].to_numpy(),
        splits=table["split"].to_numpy(),
        classes=["landbird", "waterbird"],
        attributes=table["place"].to_numpy(),
        attribute_names=["land", "water"],
    )


def celeba(folder: Path) -> Pictures:
    """With DIAL's target, which is black hair and not the usual blond."""
    places = ("celeba", "celebA_v1.0", "Anno", "Eval", "Img")

    def located(*names: str) -> Path:
        if path := next(filter(None, (find(folder, name, places) for name in names)), None):
            return path
        raise MissingDataError(
            f"CelebA's {names[0]} is not in {folder}. Its terms allow no download by a program: "
            f"agree to them at {CELEBA_URL}, unpack it, and give its folder as --data."
        )

    traits = located("list_attr_celeba.txt", "list_attr_celeba.csv")
    parts = located("list_eval_partition.txt", "list_eval_partition.csv")
    if traits.suffix == ".txt":
        table = pd.read_csv(traits, sep=r"\s+", skiprows=1)
    else:
        table = pd.read_csv(traits, index_col=0)
    if parts.suffix == ".txt":
        splits = pd.read_csv(parts, sep=r"\s+", header=None, index_col=0)
    else:
        splits = pd.read_csv(parts, index_col=0)
    return Pictures(
        images=_sources(table.index, located("img_align_celeba")),
        labels=(table["Black_Hair"].to_numpy() > 0).astype(np.int64),
        splits=splits.loc[table.index].to_numpy()[:, 0],
        classes=["other hair", "black hair"],
        attributes=(table["Male"].to_numpy() > 0).astype(np.int64),
        attribute_names=["female", "male"],
    )


def cifar10(folder: Path) -> Pictures:
    """The binary or Python version, unpacked or not, or a Parquet table of image files."""
    if path := find(folder, "test_batch.bin", ("cifar-10-batches-bin",)):
        files = (path.with_name(f"{name}.bin") for name in CIFAR_BATCHES)
        records = [np.fromfile(file, np.uint8).reshape(-1, 3073) for file in files]
        return _from_planes([(values[:, 1:], values[:, 0]) for values in records], CIFAR_CLASSES)
    places = ("cifar10", "cifar-10-batches-py", "cifar10/cifar-10-batches-py")
    unpacked = find(folder, "test_batch", places)
    if not unpacked and (path := find(folder, "cifar10.parquet", ())):
        return _from_table(path, CIFAR_CLASSES)
    source = unpacked or fetched(folder, CIFAR_URL, CIFAR_MD5, places)
    batches = _pickles(source, "cifar-10-batches-py", CIFAR_BATCHES, CIFAR_URL)
    return _from_planes([(batch["data"], batch["labels"]) for batch in batches], CIFAR_CLASSES)


def cifar100(folder: Path) -> Pictures:
    """In the same forms as CIFAR-10, with the fine labels."""
    if path := find(folder, "fine_label_names.txt", ("cifar-100-binary",)):
        files = (path.with_name(f"{name}.bin") for name in ("train", "test"))
        records = [np.fromfile(file, np.uint8).reshape(-1, 3074) for file in files]
        parts = [(values[:, 2:], values[:, 1]) for values in records]
        return _from_planes(parts, path.read_text("utf-8").split())
    places = ("cifar100", "cifar-100-python", "cifar100/cifar-100-python")
    unpacked = find(folder, "meta", places)
    if not unpacked and (path := find(folder, "cifar100.parquet", ())):
        return _from_table(path, None)
    source = unpacked or fetched(folder, CIFAR100_URL, CIFAR100_MD5, places)
    *batches, meta = _pickles(source, "cifar-100-python", CIFAR100_FILES, CIFAR100_URL)
    return _from_planes([(b["data"], b["fine_labels"]) for b in batches], meta["fine_label_names"])


def svhn(folder: Path) -> Pictures:
    files = [
        loadmat(fetched(folder, SVHN_URL + n, md5, ("svhn",))) for n, md5 in SVHN_FILES.items()
    ]
    # The digit 0 has the label 10.
    return _joined([(np.moveaxis(f["X"], 3, 0), f["y"][:, 0] % 10) for f in files], DIGITS)


def mnist(folder: Path) -> Pictures:
    """The four IDX files, or an archive of `images`, `labels` and `split`. Pixels are grey."""
    if path := find(folder, "mnist.npz", ()):
        with np.load(path) as arrays:
            images, labels, train = arrays["images"], arrays["labels"], arrays["split"] == "train"
        return _joined([(images[part], labels[part]) for part in (train, ~train)], DIGITS)
    paths = [fetched(folder, MNIST_URL + n, md5, ("MNIST/raw",)) for n, md5 in MNIST_FILES.items()]
    files = [np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8) for path in paths]
    return _joined([(files[n][16:].reshape(-1, 28, 28), files[n + 1][8:]) for n in (0, 2)], DIGITS)


def _pickles(source: Path, within: str, checksums: dict[str, str], url: str) -> list[Any]:
    """The named files: from the archive `source`, or from beside it if it is one of them.

    A pickle can run code, so only the official bytes are ever opened.
    """
    if source.name in checksums:
        contents = [source.with_name(name).read_bytes() for name in checksums]
    else:
        with tarfile.open(source) as archive:
            files = (archive.extractfile(f"{within}/{name}") for name in checksums)
            contents = [file.read() if file else b"" for file in files]
    for (name, checksum), data in zip(checksums.items(), contents, strict=True):
        if hashlib.md5(data, usedforsecurity=False).hexdigest() != checksum:
            raise EvenhandError(
                f"CIFAR's {name} does not match its checksum, and is a pickle, so it stays shut. "
                f"Get it again from {url}."
            )
    return [pickle.loads(data, encoding="latin1") for data in contents]


def _from_planes(parts: list[tuple[np.ndarray, np.ndarray]], classes: list[str]) -> Pictures:
    """CIFAR keeps each image as a red, a green and a blue plane."""
    images = [(rows.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), y) for rows, y in parts]
    return _joined(images, classes)


def _from_table(path: Path, classes: list[str] | None) -> Pictures:
    table = pd.read_parquet(path)
    classes = classes or sorted(set(table["label"]))
    return Pictures(
        images=_sources(table["image"], path.parent),
        labels=np.array([classes.index(name) for name in table["label"]]),
        splits=np.where(table["split"] == "train", TRAIN, TEST),
        classes=classes,
    )


def _joined(parts: list[tuple[np.ndarray, np.ndarray]], classes: list[str]) -> Pictures:
    """From parts of (images, labels), of which the last is the test set."""
    images, labels = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    splits = np.where(np.arange(len(labels)) < len(labels) - len(parts[-1][1]), TRAIN, TEST)
    return Pictures(images=images, labels=labels.astype(np.int64), splits=splits, classes=classes)


def _sources(cells: Iterable[object], folder: Path) -> np.ndarray:
    return np.fromiter((image_source(cell, folder) for cell in cells), dtype=object)
