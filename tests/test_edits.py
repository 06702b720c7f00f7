"""Counterfactual edits in projects and simulations, and CounterAL's training on them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import test_training
import torch
from test_simulation import picks, task_of

from evenhand import EvenhandError, simulate
from evenhand.project.learning import Session
from evenhand.training import counterfactuals
from evenhand.training.counterfactuals import InvariantMasking, masked


@pytest.fixture
def pairs():
    """The class is in the first coordinate and, in the originals, louder in the second."""
    rng = np.random.default_rng(0)
    signs = np.tile([1, -1], 60)
    vectors = np.column_stack([0.3 * signs, 2 * signs, rng.normal(size=(120, 4))])
    vectors += 0.05 * rng.normal(size=vectors.shape)
    ids = [f"n{number:03}" for number in range(120)]
    originals = {
        "key": ids,
        "of": "",
        "vector": list(vectors),
        "truth": np.where(signs > 0, "y", "n"),
    }
    edits = {
        "key": [f"{name}e" for name in ids],
        "of": ids,
        "vector": list(vectors * [-1, 1, 1, 1, 1, 1]),
        "truth": np.where(signs > 0, "n", "y"),
    }
    return pd.DataFrame(originals), pd.DataFrame(edits)


@pytest.fixture
def edited(make_project, pairs):
    """A project with eight labels, and a file of their edits such as a labeller would write."""
    originals, edits = pairs
    project = make_project(originals.drop(columns="of"), strategy="counteral")
    ids = project.next(8)["id"]
    project.label(originals.set_index("key")["truth"][ids].to_dict())
    own = edits[edits["of"].isin(ids)]
    return project, pd.DataFrame({"id": own["of"], "vector": own["vector"], "label": own["truth"]})


def test_a_worked_mask():
    features = torch.tensor([[1.0, 2, 3], [1, 9, 7], [5, 2.01, 0], [4, 4, 4]])
    result = masked(features, torch.tensor([0, 0, 0, 3]), 0.1)
    assert result.tolist() == [[0, 0, 3], [0, 0, 7], [0, 0, 0], [4, 4, 4]]


def test_batches_hold_whole_families_and_the_first_epoch_is_plain():
    masking = InvariantMasking(np.array([0, 1, 2, 3, 0, 1, 2, 3]), 0.1)
    features = torch.tensor([[1.0, 1], [2, 2], [1, 5], [2, 7]])
    seen = []
    for step in range(3):
        assert masking.batch(np.array([5, 3, 0, 2])).tolist() == [1, 3, 5, 7]
        seen.append(masking.features(features, step)[:, 0].tolist())
    assert seen == [[1, 2, 1, 2], [1, 2, 1, 2], [0, 0, 0, 0]]


def test_counteral_records_three_predictions_and_then_one_a_round(monkeypatch):
    def trajectory(size):
        current = test_training.make_round(strategy="counteral")
        fit = replace(current, given_in=np.arange(400) // size).fit
        found = fit.sources["trajectory"](slice(None))
        torch.testing.assert_close(found[-1], fit.sources["probs"](slice(None)))
        assert found.diff(dim=0).flatten(1).any(dim=1).all()
        return found

    whole = trajectory(30)
    assert (len(trajectory(90)), len(whole)) == (3, 5)
    monkeypatch.setattr(counterfactuals, "MOST_RECORDS", 4)
    torch.testing.assert_close(trajectory(30), whole[1:])


def test_imported_edits_remove_the_shortcut_and_are_never_asked_about(edited, pairs):
    project, file = edited

    def accuracy():
        return (project.predict(pairs[1])["prediction"] == pairs[1]["truth"]).mean()

    assert accuracy() < 0.1
    assert project.add(file, edit_of="id").labelled == 8
    assert accuracy() > 0.9
    status = project.status()
    assert (status["edits"], status["labelled"], status["drawn"]["edit"]) == (8, 16, 8)
    (lesson,) = Session.open(project.path, "cpu").round.lessons()
    assert lesson.originals.tolist() == [*range(8), *range(8)]
    assert project.add(file, edit_of="id").known == 8
    project.undo()
    assert accuracy() < 0.1
    assert len(project.next(200)) == 112
    assert project.add(file, edit_of="id").labelled == 8
    project.remove(file["id"].iloc[0])
    assert accuracy() > 0.9


def test_edits_come_in_from_the_command_line(run, text_model, tmp_path):
    (tmp_path / "pool.csv").write_text("text\ngood film\nbad film\ngood day\nbad day\nvery good\n")
    run("init", "p", "pool.csv", "--text", "text", "--encoder", text_model, "--rectify")
    run("next", "p", "-k", 2, "-o", "batch.csv")
    batch = pd.read_csv("batch.csv").assign(label="yes")
    batch.to_csv("batch.csv", index=False)
    batch.assign(text=batch["text"] + " 0", label="no").to_csv("edits.csv", index=False)
    run("label", "p", "batch.csv")
    assert "Added 2 items, with 2 labels" in run("add", "p", "edits.csv", "--edit-of", "id").out
    assert len(run("next", "p", "--strategy", "counteral").out.splitlines()) == 4
    assert run("export", "p").out.count("-edit-") == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file, _: file.assign(id=file["id"] + "x"), "Unknown ids"),
        (lambda file, _: file.assign(label=""), "Row 1 has no label"),
        (lambda file, _: file.assign(id=""), "Row 1 has no id"),
        (lambda file, _: file.drop(columns="label"), "label"),
        (lambda file, _: pd.concat([file, file]), "is there twice"),
        (
            lambda file, pool: file.assign(vector=pool["vector"][file.index]),
            "same as the originals",
        ),
    ],
)
def test_a_bad_file_of_edits_changes_nothing(edited, pairs, change, message):
    project, file = edited
    before = project.status()
    with pytest.raises(EvenhandError, match=message):
        project.add(change(file, pairs[0]), edit_of="id")
    assert project.status() == before


def test_a_simulation_looks_up_the_edits_of_what_it_asks_and_hides_the_rest(pairs, tmp_path):
    data = pd.concat(pairs, ignore_index=True)
    roles = {"embedding": "vector", "id": "key", "edit_of": "of"}
    task = task_of(data, tmp_path, **roles)
    assert (task.description["pool_items"], task.description["edits"]) == (90, 90)
    last = picks(task, "counteral")
    assert last.labelled[24:].tolist() == (last.labelled[:24] + 90).tolist()
    hidden = np.setdiff1d(np.arange(120, 240), 120 + np.flatnonzero(_asked(data, task, last)))
    data.loc[hidden, "vector"] = data["vector"][hidden] * 9
    again = picks(task_of(data, tmp_path, **roles), "counteral")
    assert again.labelled.tolist() == last.labelled.tolist()
    results = simulate(
        data, tmp_path, label="truth", strategy="counteral", k=5, rounds=1, seeds=1, **roles
    )
    assert list(results["labels"]) == list(results["edits"]) == [5, 10]


def _asked(data, task, current):
    labelled = task.pool.learner.embeddings[current.labelled]
    return np.isin(np.stack(data["vector"][:120])[:, 2].astype(np.float32), labelled[:, 2])
