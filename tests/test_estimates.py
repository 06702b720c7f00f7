"""Accuracy without a test set."""

import json
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from test_shortcuts import planted, predictions, round_on

from evenhand import Project
from evenhand.evaluation.estimates import Estimator, draw_weights
from evenhand.training.heads import HeadLearner
from evenhand.training.pool import UNLABELLED


def test_the_weights_are_unbiased_however_the_other_labels_were_chosen():
    # Each of two rounds draws one item at random, and then takes the hardest that is left.
    values, random, rounds = (
        np.array([0, 1, 3, 7, 20, 50]),
        np.array([True, False] * 2),
        np.array([1, 1, 2, 2]),
    )
    weights, estimates = draw_weights(random, rounds, np.ones(4, bool), 6), []
    for first, second in permutations(range(6), 2):
        hardest = min(set(range(6)) - {first})
        if second != hardest:
            rows = [first, hardest, second, min(set(range(6)) - {first, hardest, second})]
            estimates.append(weights @ values[rows])
    assert np.mean(estimates) == pytest.approx(values.mean())


def test_hard_labels_do_not_drag_the_estimate_down():
    pool, test = planted(3000, 0.5), planted(8000, 0.5, seed=1)
    current, truth = round_on(pool, 200), (pool["truth"] == "c1").to_numpy()
    hard = (
        200 + np.abs(current.fit.of_rows(np.arange(200, 3000)).numpy()[:, 0] - 0.5).argsort()[:400]
    )
    current.labels[hard], current.given_in[hard] = truth[hard], 2
    current = replace(current)
    low, high = Estimator(current).overall().interval
    assert low < (predictions(current, test) == test["truth"]).mean() < high < low + 0.11
    assert (
        current.fit.of_rows(current.labelled).argmax(1).numpy() == truth[current.labelled]
    ).mean() < low


def test_no_item_is_scored_by_a_model_that_saw_it_or_its_copy():
    rng, pool = np.random.default_rng(0), planted(200)
    vectors, truth = rng.normal(size=(100, 300)).astype("f4"), rng.choice(["c0", "c1"], 100)
    current = round_on(pool.assign(vector=[*vectors] * 2, truth=[*truth] * 2), 200)
    current = replace(current, pool=replace(current.pool, fingerprints=np.arange(200) % 100))
    assert Estimator(current).overall().accuracy < 0.65


def test_advice_on_stopping():
    easy, hard = planted(agreement=1.0), planted(agreement=0.5, classes=20)
    assert Estimator(round_on(easy, 300)).progress().stopped_paying
    assert not Estimator(round_on(hard, 300)).progress().stopped_paying
    assert Estimator(round_on(easy, 100)).progress() is None


def test_a_class_with_one_label_stops_nothing():
    current = round_on(planted(classes=3), 60, groups=planted(classes=3)["site"])
    current.labels[np.flatnonzero(current.labels > 0)[1:]] = UNLABELLED
    estimator = Estimator(current)
    assert estimator.overall().accuracy > 0.7
    assert estimator.within(current.labels[current.labelled] > 0).interval is None
    assert all(current.labels[row] == 0 for row, *_ in estimator.doubtful())


@pytest.fixture
def labelled(make_project, blobs):
    truth = blobs["truth"].where(blobs.index < 90)
    truth[3] = "b"
    options = {"ignore": None, "label": "truth", "labels_are_random": True, "group": "site"}
    return make_project(blobs.assign(truth=truth), **options)


def test_status_gives_figures_and_the_label_that_is_wrong(labelled, run):
    estimate = json.loads(run("status", labelled.path, "--json").out)["estimate"]
    assert estimate["interval"][0] < 89 / 90 < estimate["interval"][1]
    assert [len(estimate[name]) for name in ("per_class", "per_group")] == [3, 6]
    assert [(d["id"], d["label"], d["likelier"]) for d in estimate["doubtful"]] == [
        ("003", "b", "a")
    ]
    shown = run("status", labelled.path).out
    assert all(text in shown for text in ("Estimated accuracy", "Worst group", "003 is b"))
    assert "003: more like a" in labelled.report().read_text()


def test_an_estimate_is_kept_until_the_project_changes(labelled, monkeypatch):
    assert labelled.status(estimate=False)["estimate"] is None
    first = labelled.status()["estimate"]
    labelled.next(5)
    with monkeypatch.context() as patch:
        patch.setattr(HeadLearner, "teach", pytest.fail)
        assert labelled.status()["estimate"] == first
    labelled.label({"003": "a"}, overwrite=True)
    assert labelled.status()["estimate"]["doubtful"] == []
    labelled.set(rectify=True)
    assert "status --estimate" in labelled.status()["no_estimate"]
    assert labelled.status(estimate=True)["estimate"]["accuracy"] > 0.9


def test_labels_that_were_not_drawn_at_random_give_no_estimate(blobs, tmp_path, run):
    project = Project.init(tmp_path / "p", blobs, embedding="vector", label="truth")
    assert "Too few labels to tell: 0 were drawn at random" in run("status", project.path).out
