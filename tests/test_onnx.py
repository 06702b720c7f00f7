"""An ONNX export, fed as the docs say, predicts what the model does."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from PIL import Image, ImageOps
from tokenizers import Tokenizer

from evenhand import EvenhandError, Project, load_model


def agrees(project, folder, data, feed, tolerance=1e-4):
    project.export(model=folder, onnx=True)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    given = feed() if callable(feed) else feed
    (probs,) = session.run(None, {each.name: given[each.name] for each in session.get_inputs()})
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    np.testing.assert_allclose(probs, load_model(folder).predict_proba(data), atol=tolerance)
    assert (
        np.take(classes, probs.argmax(axis=1)).tolist()
        == project.predict(data)["prediction"].tolist()
    )
    assert str(Path(__file__).parent.parent).encode() not in (folder / "model.onnx").read_bytes()
    return probs


@pytest.mark.parametrize("rectify", [False, True])
def test_embeddings(make_project, blobs, tmp_path, rectify):
    project = make_project(label="truth", ignore=None, rectify=rectify)
    agrees(project, tmp_path / "m", blobs, {"embeddings": np.stack(blobs["vector"]).astype("f4")})
    with pytest.raises(EvenhandError, match="out of date"):
        project.export(model=tmp_path / "m")


def test_a_table_takes_its_columns_as_people_type_them(people, tmp_path):
    people = people.assign(probs=["Große  Straße", "a.b*", "7", "x"] * 100, day=pd.Timestamp(0))
    people["day"] += pd.to_timedelta(people["age"] % 9, "D")
    project = Project.init(tmp_path / "p", people, label="truth")
    people.loc[:3, "job"], people.loc[4, "age"] = [" SMITH ", "Cook.", "pilot", None], 9999
    people.loc[:2, "probs"] = ["GROSSE STRASSE", "aXb", "7.0"]
    feed = {name: people[name].to_numpy(float) for name in ("age", "height")}
    feed |= {
        "job": people["job"].fillna("").to_numpy(object),
        "probs_2": people["probs"].to_numpy(object),
    }
    feed["day"] = (people["day"] - pd.Timestamp(0)).dt.days.to_numpy(float)
    assert agrees(project, tmp_path / "m", people, feed).std() > 0.2


@pytest.mark.parametrize(
    ("model", "columns", "train"), [("tiny", ["a", "b"], "all"), (None, ["a", "b"], None)]
)
def test_texts_and_pairs(tmp_path, text_model, model, columns, train):
    a = [f"{'good' if n % 2 else 'bad'} {'very ' * n}film" for n in range(20)]
    table = pd.DataFrame({"a": a, "b": a[::-1], "label": ["no", "yes"] * 10})
    options = {"encoder": model and text_model, "train": train, "steps": train and 10}
    project = Project.init(tmp_path / "p", table, text=columns, label="label", **options)

    def feed():
        tokenizer, found = Tokenizer.from_file(str(tmp_path / "m" / "tokenizer.json")), {}
        sides = [list(zip(a, a[::-1], strict=True))] if model else [a, a[::-1]]
        for suffix, texts in zip(("", "_2"), sides, strict=False):
            tokens = tokenizer.encode_batch(texts)
            names = {
                "input_ids": "ids",
                "attention_mask": "attention_mask",
                "token_type_ids": "type_ids",
            }
            found |= {
                n + suffix: np.array([getattr(t, f) for t in tokens]) for n, f in names.items()
            }
        return found

    agrees(project, tmp_path / "m", table, feed, 1e-4 if model else 0.02)


@pytest.mark.parametrize(("name", "train"), [("pixels", None), ("vit", None), ("resnet", "all")])
def test_images(tmp_path, image_folder, image_models, name, train):
    options = {"encoder": f"{image_models.get(name, name)}:float32", "train": train}
    project = Project.init(tmp_path / "p", image_folder, label="folder", steps=10, **options)
    images = (ImageOps.exif_transpose(Image.open(p)) for p in sorted(image_folder.glob("*/*")))
    pixels = np.stack([i.resize((16, 16), Image.BICUBIC, reducing_gap=3) for i in images])
    agrees(project, tmp_path / "m", image_folder, {"pixels": pixels})
