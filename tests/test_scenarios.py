"""Faults that users of other labelling tools have met, where no other file rules them out."""

import io
import json
import pickle
import shutil
import socket
import subprocess
import sys
import threading
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from test_encoders import encoded, hub_model, saved
from test_project import labels

from evenhand import EvenhandError, Project, load_model, select, simulate
from evenhand.data import delimited, reading
from evenhand.data.cells import texts
from evenhand.data.encoders.given import GivenEncoder
from evenhand.data.encoders.pixels import PixelEncoder
from evenhand.data.reading import read_data

WIDE = """
import re, sys, numpy as np, torch, evenhand
def peak(): return int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
x, probs = torch.randn(50_000, 768), torch.randn(50_000, 100).softmax(dim=1)
for name in sys.argv[1:]:
    assert len(set(evenhand.select(name, 20, probs=probs, embeddings=x, labelled=range(30)))) == 20
print(peak())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_gradients_that_would_take_15_gb_are_chosen_from_in_under_two():
    names = ["badge", "coreset", "auto", "maxherding", "probcover", "typiclust"]
    assert int(subprocess.check_output([sys.executable, "-c", WIDE, *names])) < 2_000_000


def test_images_are_decoded_a_batch_at_a_time(tmp_path, monkeypatch):
    sizes, encode, peaks = [], PixelEncoder.encode, []
    monkeypatch.setattr(PixelEncoder, "batch_size", 2)
    monkeypatch.setattr(PixelEncoder, "encode", lambda s, c: sizes.append(len(c)) or encode(s, c))
    for count in (40, 800):
        (folder := tmp_path / str(count)).mkdir()
        for number in range(count):
            Image.new("RGB", (128, 128), number).save(folder / f"{number}.bmp")
        tracemalloc.start()
        Project.init(tmp_path / f"p{count}", folder, encoder="pixels:2")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert (max(sizes), sum(sizes)) == (2, 840)
    assert peaks[1] - peaks[0] < 0.1 * 760 * 128 * 128 * 3


def test_a_rotated_photo_is_encoded_as_its_upright_twin():
    upright = Image.linear_gradient("L").resize((90, 60)).convert("RGB")
    (exif := Image.Exif())[0x0112] = 6
    turned = upright.transpose(Image.Transpose.ROTATE_90)
    files = [saved(upright, "JPEG"), saved(turned, "JPEG", exif=exif), saved(turned, "JPEG")]
    first, twin, other = encoded({"i": files}, "pixels", image="i")
    assert np.abs(first - twin).max() < 0.03 < 0.5 < np.abs(first - other).max()


def test_a_class_with_no_label_shifts_no_other(make_project, blobs):
    numbered = blobs.assign(truth=blobs["truth"].map({"a": "0", "b": "2", "c": "3"}))
    project = make_project(numbered, classes="0,1,2,3", label="truth", ignore=None)
    assert project.predict(numbered)["prediction"].tolist() == numbered["truth"].tolist()


@pytest.mark.parametrize("labelled", [range(30), range(0, 90, 3)])
def test_picks_are_rows_of_the_pool_and_not_of_its_unlabelled_part(labelled):
    points, planted = np.random.default_rng(0).normal(size=(200, 5)), [40, 77, 130, 199]
    points[planted] += 100 * np.eye(5)[:4]
    assert sorted(select("coreset", 4, embeddings=points, labelled=labelled)) == planted


@pytest.mark.parametrize("junk", [0, 0.1])
def test_the_default_is_compared_with_random_from_the_same_starts(tmp_path, junk):
    rng = np.random.default_rng(0)
    truth = rng.choice(4, 3000, p=[0.6, 0.25, 0.1, 0.05])
    vectors = 3 * np.eye(16)[truth] + rng.normal(size=(3000, 16))
    vectors[rng.random(3000) < junk] = 3 * rng.normal(size=16)
    vectors += 0.3 * rng.normal(size=vectors.shape)
    table = pd.DataFrame({"v": list(vectors), "label": truth})
    results = simulate(table, tmp_path, embedding="v", strategy="auto,random", rounds=6, seeds=5)
    last = results.query("round == 6").pivot_table("accuracy", "seed", "strategy")
    assert (last["auto"] - last["random"]).mean() > -0.01
    assert "over random" in (tmp_path / "report.html").read_text().lower()


def test_a_project_needs_no_pickle_and_reopens_elsewhere(
    make_project, answer, tmp_path, monkeypatch
):
    start = GivenEncoder.__init__

    def unpicklable(self, spec):
        start(self, spec)
        self.lock, self.hook = threading.Lock(), lambda: None

    monkeypatch.setattr(GivenEncoder, "__init__", unpicklable)
    for name in ("load", "loads"):
        monkeypatch.setattr(pickle, name, pytest.fail)
    project = make_project()
    project.label(given := answer(project.next(12)["id"]))
    moved = shutil.copytree(
        project.path, tmp_path / "moved", ignore=shutil.ignore_patterns("cache")
    )
    printed = subprocess.check_output([sys.executable, "-m", "evenhand", "next", moved], text=True)
    assert (
        pd.read_csv(io.StringIO(printed), dtype=str)["id"].tolist() == project.next()["id"].tolist()
    )
    assert labels(Project(moved)) == given


@pytest.mark.parametrize("local", [True, False])
def test_with_a_local_or_cached_encoder_nothing_needs_the_network(
    tmp_path, text_model, monkeypatch, local
):
    encoder, calls = text_model if local else hub_model("text") and None, []
    for owner, name in ((socket.socket, "connect"), (socket, "getaddrinfo")):
        monkeypatch.setattr(owner, name, lambda *given, **_: calls.append(given) or 1 / 0)
    table = {"t": [f"{word} day {n}" for word in ("good", "bad") for n in range(9)]}
    project = Project.init(tmp_path / "p", table, text="t", encoder=encoder)
    batch = project.next(12)
    project.label(batch.assign(label=batch["t"].str.split().str[0]))
    assert len(project.export(model=tmp_path / "m")) == 12
    assert load_model(tmp_path / "m").predict(["bad film"])["prediction"][0] in ("good", "bad")
    assert "http" not in project.report().read_text()
    assert not calls


def test_a_models_own_code_is_never_run(tmp_path, text_model):
    folder = shutil.copytree(text_model, tmp_path / "model")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = json.loads((folder / "config.json").read_text()) | {"model_type": "own"}
    config["auto_map"] = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(EvenhandError, match="cannot be used"):
        Project.init(tmp_path / "p", {"t": ["a"]}, text="t", encoder=str(folder))
    assert not (tmp_path / "ran").exists()


def test_an_edited_or_deleted_source_file_changes_no_label(tmp_path, people):
    people.drop(columns="truth").rename_axis("id").to_csv(source := tmp_path / "people.csv")
    project = Project.init(tmp_path / "p", source, id="id")
    project.label({"0": "yes", "1": "no"})
    before = project.export()
    people[::-1].drop(columns="truth").reset_index(drop=True).rename_axis("id").to_csv(source)
    with pytest.raises(EvenhandError, match="belong to other content"):
        project.add(source)
    source.unlink()
    pd.testing.assert_frame_equal(project.export(), before)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_a_cell_over_the_limit_is_refused_by_name(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(reading, "MAX_FIELD_CHARACTERS", 1000)
    table, path = (
        pd.DataFrame({"id": [1, 2], "t": ["é" * 1000, "x" * 1001]}),
        tmp_path / f"a.{suffix}",
    )
    write = {"csv": table.to_csv, "parquet": table.to_parquet}.get(suffix)
    write(path) if write else table.to_json(path, orient="records", lines=True)
    with pytest.raises(EvenhandError, match=f"row 2 .* 't' {delimited.TOO_LONG}"):
        read_data(path)


@pytest.mark.filterwarnings("ignore:Image size")
def test_too_many_pixels_or_classes_are_refused_by_name(tmp_path, image_folder, caplog):
    Image.new("1", (20_000, 10_000)).save(image_folder / "huge.png")
    Image.new("1", (10_000, 10_000)).save(image_folder / "large.png")
    project = Project.init(tmp_path / "p", image_folder, encoder="pixels")
    assert project.status()["items"] == 25
    assert "huge.png: Image size (200000000 pixels) exceeds limit" in caplog.text
    with pytest.raises(EvenhandError, match="more than 1,000 classes"):
        Project.init(tmp_path / "q", {"x": [1, 2] * 501, "c": range(1002)}, label="c")


CELLS = st.text("ab01 ,;\t|\"'\n=-+@.é€第", max_size=8)


@given(
    st.lists(CELLS, min_size=1, max_size=5),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["", "Batch 3{0}", "{0}{0}"]),
)
def test_any_dialect_reads_as_the_cells_that_were_saved(
    tmp_path_factory, cells, mark, encoding, end, title
):
    cells = [f"x{cell}" for cell in cells]
    lines = [
        f"ID{mark}Label",
        *(f'{n:03}{mark}"' + c.replace('"', '""') + '"' for n, c in enumerate(cells)),
    ]
    path = tmp_path_factory.getbasetemp() / "dialect.csv"
    path.write_bytes((title.format(end) + end.join(lines) + end * 2).encode(encoding))
    table = read_data(path, expected=("id", "label")).table
    assert (texts(table["ID"]), texts(table["Label"])) == (
        [f"{n:03}" for n in range(len(cells))],
        cells,
    )


@pytest.mark.parametrize("suffix", ["csv", "tsv", "json", "jsonl", "parquet", "xlsx"])
@given(st.binary(max_size=60) | st.text('{}[]":,;a1\n\\ud8', max_size=40).map(str.encode))
def test_any_bytes_give_a_table_or_a_message(tmp_path_factory, suffix, content):
    (path := tmp_path_factory.getbasetemp() / f"any.{suffix}").write_bytes(content)
    try:
        outcome = read_data(path).table.num_rows > 0
    except EvenhandError as error:
        outcome = path.name in str(error) or "column" in str(error).lower()
    assert outcome


@pytest.mark.parametrize(
    ("name", "retyped"),
    [("007", "7"), ("1.10", "1.1"), ("1e3", "1000"), ("9" * 17, "9" * 15 + "00")],
)
def test_an_id_that_a_spreadsheet_made_another_items_is_refused(tmp_path, name, retyped):
    project = Project.init(
        tmp_path / "p", {"id": [name, "a"], "v": [[1.0], [2.0]]}, id="id", embedding="v"
    )
    project.next(2)
    project.add({"id": [retyped], "v": [[3.0]]})
    with pytest.raises(EvenhandError, match="a spreadsheet may have changed it"):
        project.label({retyped: "x", "a": "y"})
    assert project.label({retyped: "x", name: None}).labelled == 1


def test_unicode_text_from_a_spreadsheet_with_invisible_characters(project, tmp_path):
    text = "ID\tLabel\u200b\r\n000\tspam\0\r\n001\t\ufeffSpam\r\n002\tspam\r\n"
    (tmp_path / "labels.txt").write_bytes(text.encode("utf-16"))
    project.label(tmp_path / "labels.txt")
    assert project.classes() == {"spam": 3}


def test_mixed_or_broken_values_are_not_retyped(project):
    project.label({"000": True, "001": 1.5})
    assert labels(project) == {"000": "True", "001": "1.5"}
    with pytest.raises(EvenhandError, match="half of a character"):
        project.label({"002": "a\ud83d"})


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such name")
def test_a_file_name_in_another_encoding(tmp_path, image_folder):
    Image.new("RGB", (9, 9)).save(image_folder / "caf\udce9.png")
    project = Project.init(tmp_path / "p", image_folder, encoder="pixels")
    project.label(project.next(25, output=tmp_path / "batch.csv").assign(label="a"))
    assert r"caf\xe9.png" in labels(project)
