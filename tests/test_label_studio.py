"""The round trip with Label Studio. Version 1.23 wrote the fixture, from scripted answers."""

import base64
import io
import json
from pathlib import Path
from xml.etree.ElementTree import parse

import pandas as pd
import pytest
from PIL import Image
from test_project import labels

from evenhand import EvenhandError, Project
from evenhand.evaluation.agreement import agreement

EXPORT = Path(__file__).with_name("fixtures") / "label_studio_export.json"
REFUND = '$ refund & "more"'


def task(name, *annotations):
    def result(label):
        ends = {"from_name": "label", "to_name": "text", "type": "choices"}
        return [ends | {"value": {"choices": label.split("+")}}]

    given = [
        {"completed_by": by, "result": result(label), **more} for by, label, more in annotations
    ]
    return {"data": {"item_id": name}, "annotations": given}


def test_a_real_export_with_skips_and_several_annotations(project, run):
    done = run("label", project.path, EXPORT)
    assert "disagree on 1 item" in done.err
    assert labels(project) == {
        "004": "praise",
        "005": "complaint",
        "007": "complaint",
        "008": REFUND,
    }
    status = project.status()
    assert (status["skipped"], status["conflicts"], status["agreement"]["share"]) == (1, 1, 0.5)
    kept = project.log().query("id == '007' and action == 'label'")
    assert set(zip(kept["by"], kept["label"], strict=True)) == {
        ("Label Studio user 1", "complaint"),
        ("Label Studio user 2", "praise"),
    }
    assert project.label(EXPORT).labelled == 0
    project.undo()
    assert project.status()["unlabelled"] == 150
    assert project.log().query("action == 'label'")["undone"].all()


def test_a_settled_conflict_stays_settled_when_the_export_comes_again(project):
    project.label(EXPORT)
    for verdict in ("complaint", "praise"):
        project.label({"007": verdict}, overwrite=True)
        assert project.label(EXPORT).conflicts == 0
        assert labels(project)["007"] == verdict


def test_the_majority_stands_and_ground_truth_beats_it(project):
    three = [(1, "a", {}), (2, "b", {}), (3, "b", {})]
    truth = task("001", *three, (4, "c", {"ground_truth": True}))
    imported = project.label([task("000", *three), truth, task("002", (1, "a", {}), (1, "c", {}))])
    assert labels(project) == {"000": "b", "001": "c", "002": "a"}
    assert imported.conflicts == 2


def test_a_changed_annotation_needs_overwrite_and_a_skip_takes_nothing_back(project):
    project.label([task("000", (1, "a", {}))])
    with pytest.raises(EvenhandError, match="--overwrite"):
        project.label([task("001", (1, "a", {})), task("000", (1, "b", {}))])
    project.label([task("000", (1, "b", {"was_cancelled": True}))])
    assert labels(project) == {"000": "a"}
    assert project.label([task("000", (1, "b", {}))], overwrite=True).changed == 1


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        ([task("000", (1, "a+b", {}))], "several choices"),
        ([task("999", (1, "a", {}))], "Unknown ids"),
        ([{"data": {"text": "?"}, "annotations": []}], "no 'item_id'"),
        ([{"data": {"item_id": "000"}, "annotations": [7]}], "not as Label Studio writes it"),
    ],
)
def test_a_bad_export_is_refused_whole(project, tasks, message):
    with pytest.raises(EvenhandError, match=message):
        project.label([task("100", (1, "a", {})), *tasks])
    assert not labels(project)


def test_tasks_carry_the_ids_and_predictions_that_their_config_names(tmp_path, text_model, run):
    table = pd.DataFrame({"a": [f"good <b>{n}" for n in range(9)], "b": "day"})
    options = {"text": ["a", "b"], "encoder": text_model, "classes": ["<yes>", REFUND]}
    project = Project.init(tmp_path / "p", table, **options)
    project.label(dict(zip(project.next(2)["id"], options["classes"], strict=True)))
    run("next", "p", "-k", 3, "--label-studio", "-o", "tasks.json")
    tasks, config = json.loads(Path("tasks.json").read_bytes()), parse("tasks.xml")
    batch, choices = project.next(3), config.find("Choices")
    assert [list(each["data"].values()) for each in tasks] == batch[
        ["id", "a", "b"]
    ].to_numpy().tolist()
    assert [tag.get("value") for tag in config.iter("Text")] == ["$text", "$text2"]
    assert [tag.get("alias", tag.get("value")) for tag in choices] == options["classes"]
    for each, predicted in zip(tasks, project.predict(batch)["prediction"], strict=True):
        (result,) = each["predictions"][0]["result"]
        assert (result["from_name"], result["to_name"]) == (
            choices.get("name"),
            choices.get("toName"),
        )
        assert result["value"]["choices"] == [predicted]
        each["annotations"] = [{"result": [result]}]
    Path("tasks.json").write_text(json.dumps(tasks))
    assert (
        "does not have yet"
        in run("next", "p", "--label-studio", "-o", "tasks.json", fails=True).err
    )
    assert "Imported 3 labels" in run("label", "p", "tasks.json").out


def test_images_travel_inside_their_tasks(tmp_path, image_folder):
    project = Project.init(tmp_path / "p", image_folder, encoder="pixels")
    with pytest.raises(EvenhandError, match="needs the classes"):
        project.next(2, output=tmp_path / "t.json", label_studio=True)
    project.classes(add=["red", "blue"])
    project.next(2, output=tmp_path / "t.json", label_studio=True)
    uri = json.loads((tmp_path / "t.json").read_bytes())[0]["data"]["image"]
    assert Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2]))).size == (32, 24)


def test_alpha_on_krippendorffs_own_example():
    coders = ["123321412   ", "1233224125 3", " 3332342251 ", "12332441251 "]
    items = [
        {str(n): c for n, c in enumerate(unit) if c != " "} for unit in zip(*coders, strict=True)
    ]
    found = agreement(items)
    assert (found["items"], round(found["alpha"], 3)) == (11, 0.743)
    assert agreement([{"a": "x", "b": "x"}])["alpha"] is None
