import json
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from evenhand import EvenhandError, Project, load_model
from evenhand.selection.strategies import STRATEGIES


def labels(project):
    return dict(project.export()[["id", "label"]].to_numpy())


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_id_is_asked_once_and_stays_beside_its_text(project, answer, blobs, strategy):
    asked = []
    for _ in range(10):
        batch = project.next(15, strategy=strategy)
        assert list(batch) == ["id", "text", "site", "label"]
        assert (batch["text"] == "item " + batch["id"]).all()
        asked += list(batch["id"])
        project.label(answer(batch["id"]))
    assert sorted(asked) == list(blobs["key"])
    export = project.export()
    assert (export["id"] == export["key"]).all()
    assert (export["label"] == export["truth"]).all()
    assert project.next(5).empty
    assert (project.predict(blobs)["prediction"] == blobs["truth"]).mean() > 0.97


def test_asked_again_it_gives_the_same_batch_even_from_a_moved_folder(project, answer, tmp_path):
    project.label(answer(project.next(12)["id"]))
    batch = project.next(10)
    assert project.next(10).equals(batch)
    assert not project.next(10, seed=1).equals(batch)
    shutil.rmtree(project.path / "cache")
    assert Project(project.path.rename(tmp_path / "moved")).next(10).equals(batch)


@pytest.mark.parametrize("strategy", ["auto", "random", "dial"])
def test_a_batch_has_no_empty_item_and_no_copy(tmp_path, text_model, caplog, strategy):
    texts = [
        "good day",
        " good  day\n",
        "bad day",
        "bad day",
        "fine",
        "fine",
        "",
        " ",
        None,
        "film",
    ]
    project = Project.init(
        tmp_path / "p", {"n": range(10), "t": texts}, id="n", text="t", encoder=text_model
    )
    assert project.status()["empty"] == 3
    assert sorted(project.next(10, strategy=strategy)["id"]) == ["0", "2", "4", "9"]
    assert "Only 4 distinct" in caplog.text
    project.label({"1": "yes", "3": "no"})
    assert sorted(project.next(10, strategy=strategy)["id"]) == ["4", "9"]


def test_the_log_says_who_when_which_round_and_how_drawn(make_project, blobs, answer):
    start = blobs.assign(given=blobs["truth"].where(blobs.index < 1))
    project = make_project(start, label="given", labels_are_random=True)
    project.label(answer(project.next(20)["id"]), by="first")
    project.next(8)
    second = project.next(20)
    spare = next(key for key in blobs["key"] if key not in {*labels(project), *project.log()["id"]})
    project.label(answer([*second["id"], spare]), by="second")
    project.undo()
    log = project.log()
    given = log[log["action"] == "label"]
    assert given.groupby(["round", "drawn", "undone"]).size().to_dict() == {
        (0, "random", False): 1,
        (1, "random", False): 5,
        (1, "representative", False): 15,
        (2, "random", True): 5,
        (2, "auto", True): 15,
        (2, "unasked", True): 1,
    }
    assert list(given["by"].unique()[1:]) == ["first", "second"]
    assert pd.to_datetime(log["time"]).is_monotonic_increasing
    assert json.loads(log[log["action"] == "ask"]["details"].iloc[0])["candidates"] == 149
    assert project.status()["drawn"] == {"representative": 15, "random": 6}


def test_the_log_is_append_only_and_a_newer_format_is_refused(project):
    with closing(sqlite3.connect(project.path / "log.sqlite")) as sql:
        with pytest.raises(sqlite3.IntegrityError, match="append-only"):
            sql.execute("DELETE FROM events")
        sql.rollback()
        sql.execute("PRAGMA user_version = 99")
    with pytest.raises(EvenhandError, match="format 99"):
        Project(project.path)


def test_an_undone_import_leaves_the_model_the_export_and_the_classes(project, answer, blobs):
    project.label(answer(blobs["key"][:9]))
    before = project.predict(blobs), labels(project), project.next(5)
    imported = project.label({"000": "typo", "020": "a"}, overwrite=True)
    assert (imported.changed, imported.new_classes) == (1, ["typo"])
    assert project.label({"020": "a"}).unchanged == 1
    assert project.undo() == 2
    assert project.predict(blobs).equals(before[0])
    assert labels(project) == before[1]
    assert project.next(5).equals(before[2])
    assert project.undo() == 9
    with pytest.raises(EvenhandError, match="no import"):
        project.undo()


def test_a_stale_file_cannot_undo_a_correction(project):
    stale = {"000": "a", "001": "a"}
    project.label(stale)
    project.label({"001": "b"}, overwrite=True)
    with pytest.raises(EvenhandError, match=r"'001'.*--overwrite"):
        project.label(stale | {"002": "c"})
    assert labels(project) == {"000": "a", "001": "b"}


def test_a_skip_is_no_class_is_not_asked_and_can_be_revisited(project):
    project.label({"id": ["000", "001", "002"], "label": ["", "b", ""], "skip": ["yes", "", "no"]})
    status = project.status()
    assert (status["labelled"], status["skipped"], status["classes"]) == (1, 1, ["b"])
    assert len(batch := project.next(150)) == 148
    assert "000" not in set(batch["id"])
    project.label({"000": "a"})
    assert project.status()["skipped"] == 0


def test_declared_classes_keep_their_columns_without_examples(make_project, answer, blobs):
    project = make_project(classes="c,b,a")
    assert len(project.next(5, strategy="dial")) == 5
    for ids in (["000", "003"], ["002", "005"]):
        project.label(answer(ids))
        assert len(project.next(5, strategy="margin")) == 5
        predicted = project.predict(blobs[["vector"]])
        assert list(predicted)[1:] == ["prediction", "confidence", "prob_c", "prob_b", "prob_a"]
    assert list(predicted["prediction"][[6, 8]]) == ["a", "c"]
    np.testing.assert_allclose(predicted.filter(like="prob_").sum(axis=1), 1, rtol=1e-5)


def test_labels_as_people_type_them(project):
    project.label({"000": "Spam", "001": " spam ", "002": "Spam", "003": 1})
    project.label(pd.DataFrame({" ID": ["004", "005 ", "006"], "Label": ["SPAM", "1.0", None]}))
    assert project.classes() == {"1": 2, "Spam": 4}


def test_classes_are_added_renamed_and_merged(make_project, answer, blobs):
    project = make_project(classes=["a", "b", "c"])
    project.label(answer(blobs["key"][:9]))
    assert project.classes(add="d", rename=("a", "z")) == {"z": 3, "b": 3, "c": 3, "d": 0}
    assert project.classes(merge=("z", "c")) == {"b": 3, "c": 6, "d": 0}
    assert project.label(answer(["000", "009"])).unchanged == 1
    assert labels(project)["009"] == "c"
    assert project.evaluate(blobs[20:], label="truth").accuracy > 0.95


def test_add_skips_what_it_knows_and_refuses_a_clash(make_project, blobs):
    project = make_project(blobs[:100])
    added = project.add(blobs[50:])
    assert (added.added, added.known) == (50, 50)
    other = blobs[:5].assign(vector=blobs["vector"] + 1)
    with pytest.raises(EvenhandError, match="--id-prefix"):
        project.add(other)
    project.add(other, id_prefix="new-", never_ask=True)
    assert (project.status()["items"], project.status()["never_ask"]) == (155, 5)
    batch = project.next(200)
    assert sorted(batch["id"]) == list(blobs["key"])
    assert (batch["text"] == "item " + batch["id"]).all()


def test_adding_the_source_again_keeps_corrections(make_project, blobs):
    project = make_project(blobs[:6], label="truth", ignore=None)
    project.label({"000": "b"}, overwrite=True)
    assert project.add(blobs[:7]).labelled == 1
    assert (labels(project)["000"], labels(project)["006"]) == ("b", "a")


def test_assigned_ids_belong_to_one_project_and_known_rows_are_skipped(make_project, blobs):
    first, second = (make_project(blobs[:20], name, id=None) for name in "12")
    with pytest.raises(EvenhandError, match="Unknown ids"):
        second.label(first.next(5).assign(label="a"))
    assert first.add(blobs[10:30]).added == 10
    assert first.add(blobs[:2].assign(site="east")).added == 2


def test_a_removed_item_leaves_and_can_come_back(project, blobs):
    project.label({"000": "a", "001": "b"})
    assert project.remove(["000", "002"]) == 2
    assert (project.status()["items"], labels(project)) == (148, {"001": "b"})
    assert len(project.next(150)) == 147
    assert project.add(blobs[:1]).restored == 1
    assert project.add(blobs[3:4].assign(key="002")).added == 1
    project.label({"002": "a"})
    assert labels(project) == {"000": "a", "001": "b", "002": "a"}


def test_users_columns_are_never_overwritten(make_project, blobs, caplog):
    data = blobs.assign(id="theirs", label="secret", skip=1, prediction="old")
    project = make_project(data)
    batch = project.next(6)
    assert "secret" not in batch.to_csv()
    project.label(batch.assign(label=list("ababab")))
    export = project.export()
    assert export[["source_id", "source_label"]].to_numpy().tolist() == [["theirs", "secret"]] * 6
    assert project.label(export).unchanged == 6
    predicted = project.predict(data)
    assert (set(predicted["prediction"]), set(predicted["prediction_2"])) == ({"old"}, {"a", "b"})


def test_labels_that_were_never_imported_are_not_written_over(project, make_project, tmp_path):
    path = tmp_path / "batch.csv"
    project.next(5, output=path).assign(label="a").to_csv(path, index=False)
    with pytest.raises(EvenhandError, match="holds 5 labels"):
        project.next(5, output=path)
    assert (
        len(make_project(name="other").next(5, output=shutil.copy(path, tmp_path / "old.csv"))) == 5
    )
    project.label(path)
    assert (
        project.next(5, output=path)["id"].tolist() == pd.read_csv(path, dtype=str)["id"].tolist()
    )


def test_an_id_that_a_spreadsheet_changed_is_refused(tmp_path, text_model):
    data = {"id": ["007", "7"], "t": ["good", "bad"]}
    project = Project.init(tmp_path / "p", data, id="id", text="t", encoder=text_model)
    with pytest.raises(EvenhandError, match="another item's content"):
        project.label({"id": [7], "t": ["good"], "label": ["yes"]})
    assert project.label({"id": [7], "t": ["bad (sic)"], "label": ["no"]}).labelled == 1


def test_simultaneous_imports_all_land(project, answer, blobs):
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda key: project.label(answer([key])), blobs["key"][:40]))
    assert labels(project) == answer(blobs["key"][:40])


def test_table_features_leave_out_what_would_leak(tmp_path, people, caplog):
    data = people.assign(
        label=people["truth"], split="train", serial=range(400), name=[f"n{n}" for n in range(400)],
        site="x", weight=np.linspace(50.5, 90, 400),
    )  # fmt: skip
    project = Project.init(tmp_path / "p", data, label="truth", group="site")
    assert project.status()["features"] == ["age", "job", "height", "weight"]
    assert all(f"'{name}' (" in caplog.text for name in ("label", "split", "serial", "name"))
    forced = Project.init(tmp_path / "q", data, label="truth", feature="serial")
    assert "serial" in forced.status()["features"]


def test_a_table_gives_the_same_model_in_any_format(tmp_path, people):
    people.to_parquet(tmp_path / "a.parquet")
    people.to_csv(tmp_path / "a.csv", index=False, sep=";", decimal=",", na_rep="")
    typed, text = (
        Project.init(tmp_path / f"p{name}", tmp_path / name, label="truth")
        for name in ("a.parquet", "a.csv")
    )
    expected = typed.model().predict_proba(people)
    np.testing.assert_array_equal(text.model().predict_proba(tmp_path / "a.csv"), expected)
    np.testing.assert_allclose(text.model().predict_proba(people[3:4]), expected[3:4], atol=1e-6)
    assert typed.evaluate(people).accuracy > 0.9


def test_added_rows_bring_their_categories(tmp_path, people):
    project = Project.init(tmp_path / "p", people[people["job"] == "cook"], label="truth")
    project.add(people)
    assert project.evaluate(people[people["job"] == "smith"]).accuracy > 0.9
    assert len(list(project.path.glob("cache/embeddings-*"))) == 1


def test_a_column_set_as_a_group_stops_being_a_feature(tmp_path, people):
    project = Project.init(tmp_path / "p", people, label="truth")
    project.set(group="job", objective="group-balanced", strategy="dial")
    assert len(project.predict(people[["age", "height"]])) == 400
    assert {cell.group for cell in project.evaluate(people).per_group} == {
        "cook", "nurse", "smith", "(missing)",
    }  # fmt: skip
    with pytest.raises(EvenhandError, match="needs groups"):
        project.set(group=[])
    project.set(group=[], objective="auto")
    assert project.status()["features"] == ["age", "job", "height"]


def test_an_image_folder_with_broken_files(tmp_path, image_folder, caplog):
    (image_folder / "blue/broken.jpg").write_bytes(b"no image")
    (image_folder / "blue/cut.png").write_bytes((image_folder / "blue/0.png").read_bytes()[:300])
    project = Project.init(tmp_path / "p", image_folder, encoder="pixels")
    assert "broken.jpg" in caplog.text
    assert "cut.png" in caplog.text
    batch = project.next(6)
    assert list(batch["image"]) == [str(image_folder / name) for name in batch["id"]]
    project.label(batch.assign(label=batch["id"].str.split("/").str[0]))
    predicted = project.predict(image_folder).set_index("id")
    assert list(predicted.index[predicted["prediction"].isna()]) == [
        "blue/broken.jpg",
        "blue/cut.png",
    ]
    scores = project.evaluate(image_folder)
    assert (scores.items, scores.accuracy) == (24, 1)


def test_an_image_edited_since_it_was_added_is_not_encoded(tmp_path, image_folder):
    project = Project.init(tmp_path / "p", image_folder, encoder="pixels")
    Image.new("RGB", (8, 8)).save(image_folder / "red/0.png")
    shutil.rmtree(project.path / "cache")
    with pytest.raises(EvenhandError, match=r"changed or gone.*0\.png"):
        project.next(3)
    project.remove("red/0.png")
    assert len(project.next(3)) == 3


def test_images_as_bytes_come_out_as_files_and_survive_csv(tmp_path, image_folder):
    data = {"i": [path.read_bytes() for path in sorted(image_folder.glob("*/*.png"))]}
    project = Project.init(tmp_path / "p", data, image="i", encoder="pixels")
    batch = project.next(4)
    colours = [
        "red" if Image.open(path).getpixel((0, 0))[0] > 150 else "blue" for path in batch["i"]
    ]
    project.label(batch.assign(label=colours))
    project.export(tmp_path / "labels.csv")
    assert project.evaluate(tmp_path / "labels.csv").accuracy == 1


@pytest.mark.parametrize("kind", ["embedding", "table", "text", "pair", "image"])
def test_an_exported_model_predicts_alike_without_its_project(
    tmp_path, kind, blobs, people, image_folder, text_model
):
    paths = [str(path) for path in image_folder.glob("*/*.png")]
    data, options = {
        "embedding": (blobs, {"embedding": "vector"}),
        "table": (people, {}),
        "text": (blobs, {"text": "text", "encoder": text_model}),
        "pair": (blobs, {"text": ["text", "key"], "encoder": text_model}),
        "image": (blobs[:24].assign(file=paths), {"image": "file", "encoder": "pixels"}),
    }[kind]
    project = Project.init(tmp_path / "p", data, label="truth", **options)
    expected, features = project.predict(data), project.status()["features"]
    project.export(model=tmp_path / "model")
    shutil.rmtree(project.path)
    model = load_model(tmp_path / "model")
    assert list(model.predict(data)["prediction"]) == list(expected["prediction"])
    plain_list = data[features].squeeze(axis=1).to_numpy().tolist()
    np.testing.assert_allclose(
        model.predict_proba(plain_list), expected.filter(like="prob_"), atol=1e-4
    )


def test_a_total_row_is_not_taken_for_an_item(tmp_path, people):
    total = pd.DataFrame({"job": ["Total"], "age": [people["age"].sum()]})
    with pytest.raises(EvenhandError, match="last row is a total"):
        Project.init(tmp_path / "p", pd.concat([people, total]), label="truth")


def test_categories_spelt_another_way_are_pointed_out(tmp_path, people, caplog):
    project = Project.init(tmp_path / "p", people, label="truth")
    project.predict(people)
    assert "new to the model" not in caplog.text
    project.predict(people.assign(job=people["job"].str[0]))
    assert "'job' are new to the model" in caplog.text


def test_an_odd_file_name_is_the_id_as_it_stands(tmp_path, image_folder):
    name = "red/=two  spaces, e\u0301.PNG"
    (image_folder / "red/0.png").rename(image_folder / name)
    project = Project.init(tmp_path / "p", image_folder, encoder="pixels")
    project.next(24).assign(label="x").to_csv(tmp_path / "a.csv")
    project.label(tmp_path / "a.csv")
    assert name in labels(project)
