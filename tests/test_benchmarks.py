"""The public data sets' loaders, on small files in their layouts, and the planted shortcuts."""

import gzip
import hashlib
import io
import pickle
import tarfile

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import ndimage
from scipy.io import savemat

from evenhand import EvenhandError
from evenhand.data.benchmarks import corruptions, official, planted
from evenhand.data.benchmarks.catalogue import load_benchmark
from evenhand.data.benchmarks.download import fetched

PIXELS = np.random.default_rng(0).integers(0, 256, (24, 32, 32, 3), np.uint8)
LABELS = np.arange(24) % 10


def md5(data):
    return hashlib.md5(data).hexdigest()


def load(name, folder, size=32, **limits):
    return load_benchmark(name, folder, size, **{"pool": None, "held_out": None} | limits)


def check_all_there(pictures):
    found = {
        (i.tobytes(), label) for i, label in zip(pictures.images, pictures.labels, strict=True)
    }
    assert found == {(image.tobytes(), label) for image, label in zip(PIXELS, LABELS, strict=True)}
    assert pictures.splits.tolist() == [0] * 20 + [1, 1, 2, 2]
    np.testing.assert_array_equal(pictures.images[:20], PIXELS[:20])


@pytest.mark.parametrize("layout", ["python", "download", "binary", "parquet"])
def test_cifar10(tmp_path, monkeypatch, layout):
    rows = PIXELS.transpose(0, 3, 1, 2).reshape(6, 4, -1)
    folder = tmp_path / ("cifar-10-batches-bin" if layout == "binary" else "cifar-10-batches-py")
    folder.mkdir()
    for name, data, labels in zip(official.CIFAR_BATCHES, rows, LABELS.reshape(6, 4), strict=True):
        if layout == "binary":
            np.column_stack([labels, data]).astype(np.uint8).tofile(folder / f"{name}.bin")
        elif layout != "parquet":
            (folder / name).write_bytes(pickle.dumps({"data": data, "labels": labels.tolist()}, 2))
            monkeypatch.setitem(official.CIFAR_BATCHES, name, md5((folder / name).read_bytes()))
    if layout == "download":
        with tarfile.open(archive := tmp_path / "cifar.tar.gz", "w:gz") as tar:
            tar.add(folder, folder.name)
        monkeypatch.setattr(official, "CIFAR_URL", archive.as_uri())
        monkeypatch.setattr(official, "CIFAR_MD5", md5(archive.read_bytes()))
        tmp_path = tmp_path / "empty"
    if layout == "parquet":
        files = [io.BytesIO() for _ in PIXELS]
        for image, file in zip(PIXELS, files, strict=True):
            Image.fromarray(image).save(file, "PNG")
        columns = {"image": [f.getvalue() for f in files], "split": ["train"] * 20 + ["test"] * 4}
        names = np.array(official.CIFAR_CLASSES)[LABELS]
        pd.DataFrame(columns | {"label": names}).to_parquet(tmp_path / "cifar10.parquet")
    check_all_there(load("cifar10", tmp_path))


def test_a_pickle_that_is_not_the_official_one_stays_shut(tmp_path, monkeypatch):
    for name in official.CIFAR_BATCHES:
        (tmp_path / name).write_bytes(pickle.dumps({"data": [], "labels": []}))
    monkeypatch.setattr(pickle, "loads", pytest.fail)
    with pytest.raises(EvenhandError, match="checksum"):
        load("cifar10", tmp_path)


@pytest.mark.parametrize(("name", "message"), [("there", "checksum"), ("gone", "Cannot download")])
def test_a_failed_download_leaves_nothing_and_says_where_to_get_it(tmp_path, name, message):
    (tmp_path / "there").write_bytes(b"tampered with")
    with pytest.raises(EvenhandError, match=f"{message}.*{name} another way"):
        fetched(tmp_path / "data", (tmp_path / name).as_uri(), md5(b"official"))
    assert not list((tmp_path / "data").iterdir())


def test_svhn(tmp_path):
    for name, rows in zip(official.SVHN_FILES, (slice(20), slice(20, 24)), strict=True):
        labels = np.where(LABELS[rows], LABELS[rows], 10).astype(np.uint8)
        savemat(tmp_path / name, {"X": PIXELS[rows].transpose(1, 2, 3, 0), "y": labels[:, None]})
    check_all_there(load("svhn", tmp_path))
    assert np.bincount(load("svhn", tmp_path, pool=7, held_out=1).splits).tolist() == [7, 1, 1]
    (tmp_path / name).write_bytes(b"")
    with pytest.raises(EvenhandError, match="damaged"):
        load("svhn", tmp_path)


def framed(path, size, border):
    """A white picture in a black frame, which the official crop should remove."""
    pixels = np.zeros((size[1], size[0], 3), np.uint8)
    pixels[border[1] : size[1] - border[1], border[0] : size[0] - border[0]] = 255
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, quality=100)


def test_waterbirds(tmp_path):
    with pytest.raises(EvenhandError, match=r"nlp\.stanford\.edu"):
        load("waterbirds", tmp_path)
    folder = tmp_path / "waterbird_complete95_forest2water2"
    lines = ["img_id,img_filename,y,split,place,place_filename"]
    for n, row in enumerate(["1,2,0", "0,0,1", "1,1,1", "0,0,0"]):
        framed(folder / f"001.Albatross/{n}.jpg", (320, 160), (14, 7))
        lines.append(f"{n},001.Albatross/{n}.jpg,{row},/o/ocean/1.jpg")
    (folder / "metadata.csv").write_text("\n".join(lines))
    for place in (tmp_path, folder):
        birds = load("waterbirds", place)
        assert (birds.labels.tolist(), birds.attributes.tolist()) == ([0, 0, 1, 1], [1, 0, 1, 0])
        assert birds.images.min() > 240
    (folder / "001.Albatross/2.jpg").unlink()
    with pytest.raises(EvenhandError, match=r"2\.jpg cannot be read"):
        load("waterbirds", tmp_path)


@pytest.mark.parametrize("suffix", ["txt", "csv"])
def test_celeba(tmp_path, suffix):
    with pytest.raises(EvenhandError, match="mmlab"):
        load("celeba", tmp_path)
    traits = ["1.jpg  1 -1 -1", "2.jpg -1  1  1", "3.jpg  1 -1  1"]
    files = {
        "attr_celeba": (
            "3\nBlack_Hair Blond_Hair Male ",
            "image_id,Black_Hair,Blond_Hair,Male",
            traits,
        ),
        "eval_partition": ("", "image_id,partition", ["3.jpg 2", "1.jpg 0", "2.jpg 1"]),
    }
    for n in (1, 2, 3):
        framed(tmp_path / f"celeba/img_align_celeba/{n}.jpg", (178, 218), (0, 14))
    for name, (text, csv, rows) in files.items():
        lines = [text, *rows] if suffix == "txt" else [csv, *(",".join(r.split()) for r in rows)]
        (tmp_path / f"celeba/list_{name}.{suffix}").write_text("\r\n".join(filter(None, lines)))
    faces = load("celeba", tmp_path)
    assert (faces.labels.tolist(), faces.attributes.tolist()) == ([1, 0, 1], [0, 1, 1])
    assert faces.images.min() > 240


def test_coloured_mnist_from_idx_files(tmp_path):
    digits = np.arange(2000, dtype=np.uint16) % 10
    images = np.broadcast_to((digits + 1).astype(np.uint8)[:, None, None], (2000, 28, 28))
    contents = [bytes(16) + images.tobytes(), bytes(8) + digits.astype(np.uint8).tobytes()] * 2
    for name, data in zip(official.MNIST_FILES, contents, strict=True):
        (tmp_path / name).write_bytes(gzip.compress(data))
    found = load("coloured-mnist", tmp_path, 28)
    red, green, blue = found.images[:, 0, 0].T
    assert not green.any()
    assert not (red * blue).any()
    np.testing.assert_array_equal([found.labels, found.attributes], [red + blue > 5, blue > 0])
    agreement = pd.Series(found.labels == found.attributes).groupby(found.splits).mean()
    assert agreement.tolist() == pytest.approx([0.95, 0.5, 0.5], abs=0.04)


def test_corruptions_are_dealt_by_quota():
    labels, splits = np.arange(4600) % 10, np.repeat([0, 2], [3600, 1000])
    images = np.broadcast_to(PIXELS[0, :8, :8], (4600, 8, 8, 3))
    clean = official.Pictures(images=images, labels=labels, splits=splits, classes=[])
    found = planted.corrupted(clean, np.random.default_rng(0))
    train, test = (pd.crosstab(labels[splits == s], found.attributes[splits == s]) for s in (0, 2))
    np.testing.assert_array_equal(train, 2 + 340 * np.eye(10))
    assert (test == 10).all(axis=None)
    changed = (found.images != images).any(axis=(1, 2, 3))
    assert not changed[found.attributes == 9].any()
    assert changed[found.attributes < 8].mean() > 0.99


def test_the_noises_have_their_stated_strength():
    grey, rng = np.full((40, 32, 32, 3), 0.4), np.random.default_rng(0)
    noises = [corruptions.gaussian_noise, corruptions.shot_noise, corruptions.speckle_noise]
    assert [n(grey, rng).std() for n in noises] == pytest.approx([0.06, 0.04, 0.04], rel=0.02)
    impulses = corruptions.impulse_noise(grey, rng)
    assert [(impulses == v).mean() for v in (0, 1)] == pytest.approx([0.01, 0.01], rel=0.1)


def smoothed(image, sigma, radius, mode):
    line = np.exp(-(np.arange(-radius, radius + 1) ** 2) / (2 * sigma**2))
    return ndimage.correlate(image, np.outer(line, line)[..., None] / line.sum() ** 2, mode=mode)


def glass(image, number):
    offsets = np.random.default_rng(0).integers(-1, 1, (2, 2, 30, 30))[:, number]
    image = np.floor(255 * smoothed(image, 0.25, 1, "nearest")) / 255
    for y in range(31, 1, -1):
        for x in range(31, 1, -1):
            image[y, x] = image[tuple((y, x) + offsets[:, y - 2, x - 2])]
    return smoothed(image, 0.25, 1, "nearest")


def motion(image, number):
    angle, kernel = (
        np.radians(np.random.default_rng(0).uniform(-45, 45, 2)[number]),
        np.zeros((25, 25)),
    )
    for step in range(13):
        place = 12 + round(step * np.sin(angle)), 12 + round(step * np.cos(angle))
        kernel[place] += np.exp(-(step**2) / 4.5)
    return ndimage.correlate(image, kernel[..., None] / kernel.sum(), mode="nearest")


def zoom(image, _):
    views = [image]
    for factor in np.linspace(1, 1.11, 12):
        side = int(np.ceil(32 / factor))
        middle = slice((32 - side) // 2, (32 - side) // 2 + side)
        large = ndimage.zoom(image[middle, middle], (factor, factor, 1), order=1)
        views.append(large[(len(large) - 32) // 2 :, (len(large) - 32) // 2 :][:32, :32])
    return np.mean(views, axis=0)


@pytest.mark.parametrize(
    ("blur", "one_at_a_time"),
    [
        (corruptions.gaussian_blur, lambda image, _: smoothed(image, 0.6, 2, "nearest")),
        (corruptions.defocus_blur, lambda image, _: smoothed(image, 0.5, 1, "mirror")),
        (corruptions.glass_blur, glass),
        (corruptions.motion_blur, motion),
        (corruptions.zoom_blur, zoom),
    ],
)
def test_vectorised_blurs_match_loops_over_one_image(blur, one_at_a_time):
    images = PIXELS[:2] / 255
    expected = [one_at_a_time(image, number) for number, image in enumerate(images)]
    np.testing.assert_allclose(blur(images, np.random.default_rng(0)), expected, atol=1e-9)


def test_the_toy():
    points, labels, attributes = planted.toy(5000, 0.95, np.random.default_rng(0))
    assert (labels == attributes).mean() == pytest.approx(0.95, abs=0.01)
    noise = points - (2 * np.column_stack([labels, attributes]) - 1)
    assert (noise.mean(), noise.std()) == pytest.approx((0, 0.3), abs=0.01)
