import hashlib
import io
import shutil
import struct

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from evenhand import EvenhandError, Project
from evenhand.data import cache
from evenhand.data.content import read_items
from evenhand.data.encoders import pretrained
from evenhand.data.encoders.pixels import PixelEncoder
from evenhand.data.encoders.registry import DEFAULTS, choose_encoder, open_encoder
from evenhand.data.images import decode
from evenhand.data.reading import read_data
from evenhand.data.roles import Roles, assign_columns


def prepare(data, encoder=None, **roles):
    dataset = read_data(data)
    columns = assign_columns(dataset, Roles.of(**roles))
    content = read_items(dataset, columns).content
    return choose_encoder(columns, content, encoder, "cpu"), content


def encoded(data, encoder=None, **roles):
    chosen, content = prepare(data, encoder, **roles)
    rows, vectors = map(np.concatenate, zip(*chosen.batches(content), strict=True))
    assert vectors.shape == (len(content), chosen.spec["dimensions"])
    return vectors[np.argsort(rows)]


def saved(image, form="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, form, **options)
    return buffer.getvalue()


def hub_model(kind):
    try:
        return pretrained.folder_of(pretrained.pin(DEFAULTS[kind]))
    except EvenhandError as error:
        pytest.skip(str(error))


def plain_mean_pooling(folder, *sides):
    from transformers import AutoModel, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder)
    with torch.no_grad():
        states = [
            model(**tokenizer(*texts, truncation=True, return_tensors="pt")).last_hidden_state
            for texts in zip(*sides, strict=True)
        ]
    return torch.nn.functional.normalize(torch.cat([s.mean(dim=1) for s in states])).numpy()


def test_batched_texts_and_pairs_equal_one_at_a_time(text_model):
    a, b = ["good film", "", "very " * 40, "bad day 7"], ["bad", "fine day", "good", "film"]
    exact = f"{text_model}:float32"
    single, pair = (encoded({"a": a, "b": b}, exact, text=text) for text in ("a", ["a", "b"]))
    np.testing.assert_allclose(single, plain_mean_pooling(text_model, a), atol=1e-5)
    np.testing.assert_allclose(pair, plain_mean_pooling(text_model, a, b), atol=1e-5)


def test_init_counts_the_texts_cut_short(run, text_model):
    pd.DataFrame({"t": ["day " * n for n in (1, 14, 15, 900)]}).to_csv("a.csv", index=False)
    assert (
        "cuts short 2 of 4 texts"
        in run("init", "p", "a.csv", "--text", "t", "--encoder", text_model).out
    )


def test_the_default_text_encoder_is_minilm_and_reads_a_pair_apart():
    folder = hub_model("text")
    a, b = ["The cat sleeps.", "Shares fell sharply."], ["A kitten naps.", "A kitten naps."]
    u, v = plain_mean_pooling(folder, a), plain_mean_pooling(folder, b)
    np.testing.assert_allclose(encoded({"a": a}, text="a"), u, atol=2e-3)
    pairs = encoded({"a": a, "b": b}, text=["a", "b"])
    np.testing.assert_allclose(pairs[:, :-1], np.hstack([u, v, abs(u - v)]), atol=3e-3)
    assert pairs[0, -1] > pairs[1, -1] + 1


def test_a_texts_embedding_does_not_depend_on_the_texts_around_it():
    hub_model("text")
    texts = [f"Item {n} is {'very ' * (n % 5)}late." for n in range(60)]
    together, alone = (encoded({"t": some}, text="t") for some in (texts, texts[7:8]))
    np.testing.assert_allclose(together[7], alone[0], atol=1e-5)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_cpu_and_gpu_encode_alike(text_model, image_models, image_folder):
    texts = {"t": ["good film", "bad day 7", "very " * 40]}
    cases = [(texts, text_model, {"text": "t"})]
    cases += [(image_folder, name, {}) for name in image_models.values()]
    for data, name, roles in cases:
        on_cpu, content = prepare(data, name, **roles)
        on_gpu = open_encoder(on_cpu.spec, "cuda")
        assert (on_cpu.encode(content) * on_gpu.encode(content)).sum(axis=1).min() > 0.999


def test_the_default_image_encoder_sees_what_is_in_a_photo():
    from sklearn.datasets import load_sample_images

    hub_model("image")
    temple, flower = map(Image.fromarray, load_sample_images().images)
    mirrored = temple.transpose(Image.Transpose.FLIP_LEFT_RIGHT).convert("L")
    vectors = encoded({"i": [saved(i, "JPEG") for i in (temple, mirrored, flower)]}, image="i")
    assert vectors[0] @ vectors[1] > 0.7 > 0.3 > vectors[0] @ vectors[2]


@pytest.mark.parametrize("family", ["ResNet", "ViT"])
def test_local_image_models_at_another_size(tmp_path, image_folder, family):
    import transformers

    shape = {
        "ResNet": {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]},
        "ViT": {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2},
    }[family]
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(**shape)
    getattr(transformers, f"{family}ForImageClassification")(config).save_pretrained(tmp_path / "m")
    vectors = encoded(image_folder, f"{tmp_path / 'm'}:32")
    np.testing.assert_array_equal(vectors, encoded(image_folder, f"{tmp_path / 'm'}:32"))
    assert vectors[0] @ vectors[1] > vectors[0] @ vectors[-1]


def test_an_unsuitable_encoder_is_refused_and_leaves_nothing(tmp_path, image_folder, text_model):
    with pytest.raises(EvenhandError, match="cannot be used to encode images"):
        Project.init(tmp_path / "p", image_folder, encoder=text_model)
    assert not (tmp_path / "p").exists()


def test_pickled_weights_are_never_loaded(tmp_path, text_model):
    from safetensors.torch import load_file

    folder = shutil.copytree(text_model, tmp_path / "m")
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    with pytest.raises(EvenhandError, match="safetensors"):
        prepare({"t": ["good"]}, str(folder), text="t")


def test_an_encoder_that_changed_is_refused(tmp_path, text_model):
    folder = shutil.copytree(text_model, tmp_path / "m")
    project = Project.init(tmp_path / "p", {"t": ["good"]}, text="t", encoder=str(folder))
    (folder / "config.json").write_text((folder / "config.json").read_text() + " ")
    with pytest.raises(EvenhandError, match="has changed"):
        project.add({"t": ["bad"]})


def test_worked_table():
    table = {"n": [1, 3, None, 1, 3], "c": ["x", " X", None, "y", "x"], "same": [7] * 5}
    # Columns: n, n is missing, same, then the categories x, missing and y.
    expected = [[-1, 0, 0, 1, 0, 0], [1, 0, 0, 1, 0, 0], [0, 1, 0, 0, 1, 0], [-1, 0, 0, 0, 0, 1]]
    assert encoded(table)[:4].tolist() == expected


def test_a_slip_of_the_keyboard_does_not_flatten_a_column():
    assert encoded({"age": [*range(20, 70)] * 10 + [1e9]})[:500].std() > 0.9


def test_a_rotated_photo_decodes_as_its_upright_twin():
    upright = Image.linear_gradient("L").resize((40, 60)).convert("RGB")
    exif = Image.Exif()
    exif[0x0112] = 6
    turned = decode(saved(upright.rotate(90, expand=True), "JPEG", exif=exif), 60)
    assert np.abs(np.asarray(turned, float) - np.asarray(upright)).mean() < 2


@pytest.mark.parametrize("mode", ["L", "P", "LA", "RGBA", "CMYK", "I;16", "F"])
def test_any_colour_mode(mode):
    grey = Image.linear_gradient("L")
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    image = decode(saved(deep if mode == "I;16" else grey.convert(mode), "TIFF"), 256)
    assert np.abs(np.asarray(image, float) - np.asarray(grey.convert("RGB"))).max() <= 1


@pytest.fixture
def encodings(monkeypatch):
    """Counts the images that are encoded, four at a time, and fails once `limit` is reached."""

    class Count:
        done, limit = 0, np.inf

    encode = PixelEncoder.encode

    def counting(self, content):
        if Count.done >= Count.limit:
            raise KeyboardInterrupt
        Count.done += len(content)
        return encode(self, content)

    monkeypatch.setattr(PixelEncoder, "encode", counting)
    monkeypatch.setattr(PixelEncoder, "batch_size", 4)
    monkeypatch.setattr(cache, "SYNC_SECONDS", -1)
    return Count


@pytest.mark.parametrize("resume_with", ["init", "next"])
def test_each_item_is_encoded_once_across_an_interruption(
    tmp_path, image_folder, encodings, resume_with
):
    shutil.copy(image_folder / "red/0.png", image_folder / "red/copy.png")
    encodings.limit = 12
    with pytest.raises(KeyboardInterrupt):
        Project.init(tmp_path / "p", image_folder, encoder="pixels")
    for file in (tmp_path / "p").glob("cache/*/*.*"):
        with file.open("ab") as half_written:
            half_written.write(b"\xff" * 5)
    encodings.limit = np.inf
    if resume_with == "init":
        Project.init(tmp_path / "p", image_folder, encoder="pixels")
    batch = Project(tmp_path / "p").next(6)
    assert encodings.done == 24
    assert Project(tmp_path / "p").status()["items"] == 25
    assert batch.equals(Project.init(tmp_path / "whole", image_folder, encoder="pixels").next(6))
    with pytest.raises(EvenhandError, match="already exists"):
        Project.init(tmp_path / "p", image_folder, encoder="pixels")


def test_an_interrupted_init_is_not_resumed_with_other_data(tmp_path, image_folder, encodings):
    encodings.limit = 4
    with pytest.raises(KeyboardInterrupt):
        Project.init(tmp_path / "p", image_folder, encoder="pixels")
    with pytest.raises(EvenhandError, match="already exists"):
        Project.init(tmp_path / "p", image_folder / "red", encoder="pixels")
    assert Project(tmp_path / "p").status()["items"] == 24
    assert len(list((tmp_path / "p/items").iterdir())) == 1


def test_another_encoder_has_its_own_cache(tmp_path, image_folder, encodings):
    project = Project.init(tmp_path / "p", image_folder, encoder="pixels")
    project.set(encoder="pixels:4")
    project.set(encoder="pixels")
    project.next(3)
    assert encodings.done == 48


def test_fingerprints_are_as_stored_projects_have_them():
    def fingerprint(data, **roles):
        dataset = read_data(data)
        return read_items(dataset, assign_columns(dataset, Roles.of(**roles))).fingerprints[0]

    def digest(data):
        return int.from_bytes(hashlib.sha256(data).digest()[:8], "little", signed=True)

    image = saved(Image.new("RGB", (2, 2)))
    assert fingerprint({"a": [" Cafe\u0301\n!"], "b": ["B"]}, text=["a", "b"]) == digest(
        "Café !\x1fB".encode()
    )
    assert fingerprint({"c": ["Red."], "n": ["1,5"]}) == digest(struct.pack("<d", 1.5) + b"red")
    assert fingerprint({"v": [[1, 2]]}, embedding="v") == digest(struct.pack("<ff", 1, 2))
    assert fingerprint({"i": [image]}, image="i") == digest(image)
