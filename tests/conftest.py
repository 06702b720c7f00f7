import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import settings
from PIL import Image

from evenhand import Project
from evenhand.cli import main

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")

WORDS = ["good", "bad", "fine", "film", "day", "item", "very", *"0123456789"]


@pytest.fixture
def blobs():
    """150 embeddings in three clear classes. Each row's text states its id."""
    rng = np.random.default_rng(0)
    classes = np.arange(150) % 3
    return pd.DataFrame(
        {
            "key": [f"{n:03}" for n in range(150)],
            "text": [f"item {n:03}" for n in range(150)],
            "vector": list(3 * np.eye(8)[classes] + rng.normal(scale=0.5, size=(150, 8))),
            "site": rng.choice(["north", "south"], 150),
            "truth": np.array(["a", "b", "c"])[classes],
        }
    )


@pytest.fixture
def make_project(tmp_path, blobs):
    def make(data=None, name="project", **options):
        defaults = {"embedding": "vector", "id": "key", "ignore": "truth"}
        return Project.init(tmp_path / name, blobs if data is None else data, **defaults | options)

    return make


@pytest.fixture
def project(make_project):
    return make_project()


@pytest.fixture
def answer(blobs):
    """The true labels of some ids, ready for `label`."""
    truth = dict(zip(blobs["key"], blobs["truth"], strict=True))
    return lambda ids: {name: truth[name] for name in ids}


@pytest.fixture
def people():
    """A mixed table with gaps, whose class follows from age and job."""
    rng = np.random.default_rng(0)
    age, job = rng.integers(18, 80, 400), rng.choice(["nurse", "smith", "cook"], 400)
    table = pd.DataFrame({"age": age, "job": job, "height": rng.normal(170, 9, 400).round(1)})
    table.loc[::17, "height"], table.loc[5::41, "job"] = np.nan, None
    return table.assign(truth=np.where(age + 25 * (job == "smith") > 55, "yes", "no"))


@pytest.fixture
def image_folder(tmp_path):
    """Noisy reddish and bluish images, with the same file names in both subfolders."""
    rng = np.random.default_rng(0)
    for name, colour in (("red", [180, 30, 30]), ("blue", [30, 30, 180])):
        (tmp_path / "images" / name).mkdir(parents=True)
        for number in range(12):
            pixels = (colour + rng.integers(0, 60, (24, 32, 3))).astype(np.uint8)
            Image.fromarray(pixels).save(tmp_path / "images" / name / f"{number}.png")
    return tmp_path / "images"


@pytest.fixture(scope="session")
def text_model(tmp_path_factory):
    """A tiny untrained BERT that reads 16 tokens."""
    from transformers import BertConfig, BertModel, BertTokenizer

    folder = tmp_path_factory.mktemp("bert")
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *(f"##{n}" for n in range(10))]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    BertTokenizer(vocab=vocabulary, model_max_length=16).save_pretrained(folder)
    torch.manual_seed(0)
    shape = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    BertModel(BertConfig(vocab_size=len(tokens), num_hidden_layers=2, **shape)).save_pretrained(
        folder
    )
    return str(folder)


@pytest.fixture(scope="session")
def image_models(tmp_path_factory):
    """Folders of a tiny untrained ResNet and vision transformer, each with two blocks."""
    from transformers import Dinov2Config, Dinov2Model, ResNetConfig, ResNetModel

    torch.manual_seed(0)
    stages = {"hidden_sizes": [8, 16], "depths": [1, 1], "layer_type": "basic"}
    layers = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8}
    models = {
        "resnet": ResNetModel(ResNetConfig(embedding_size=8, **stages)),
        "vit": Dinov2Model(Dinov2Config(image_size=16, **layers)),
    }
    folder = tmp_path_factory.mktemp("vision")
    for name, model in models.items():
        model.save_pretrained(folder / name)
    return {name: f"{folder / name}:16" for name in models}


@pytest.fixture
def run(monkeypatch, capsys, caplog, tmp_path):
    """Run a command in this process, from the test's own folder."""
    monkeypatch.chdir(tmp_path)

    def command(*arguments, fails=False):
        capsys.readouterr()
        caplog.clear()
        monkeypatch.setattr(sys, "argv", ["evenhand", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_:
            main()
        out, err = capsys.readouterr()
        assert bool(exit_.value.code) == fails, err
        return SimpleNamespace(out=out, err=err + caplog.text)

    return command
