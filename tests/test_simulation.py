import json
import re

import numpy as np
import pandas as pd
import pytest

from evenhand import EvenhandError, Project, simulate
from evenhand.data.roles import Roles
from evenhand.experiments.arms import Arm
from evenhand.experiments.runs import Run
from evenhand.experiments.task import load_task
from evenhand.selection.strategies import STRATEGIES
from evenhand.training.pool import UNLABELLED
from evenhand.training.round import Round
from evenhand.training.settings import Training


@pytest.fixture
def data(blobs):
    return blobs.assign(part=np.where(blobs.index < 120, "train", "test"))


def task_of(data, folder, **roles):
    return load_task(
        data, Roles.of(label="truth", **roles), classes=[], hide_groups=True, encoder=None,
        training=Training(), cache=folder / "cache", encoding=None, device="cpu",
        never_ask=[], also_test=[],
    )  # fmt: skip


def picks(task, strategy, rounds=3):
    plan = {"initial": 0, "k": 8, "rounds": rounds, "objective": None, "training": Training()}
    *_, (last, _) = Run(task, Arm(name=strategy, strategy=strategy, **plan), 0, None).rounds()
    return last


def test_results_settings_and_a_self_contained_report(data, tmp_path):
    data["site"] = data["site"].replace("north", "<script>alert(1)</script>")
    results = simulate(
        data, tmp_path, embedding="vector", label="truth", split="part", group="site",
        strategy="auto,random,dial", initial=6, k=5, rounds=2, seeds=2,
    )  # fmt: skip
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "results.csv"), results, check_dtype=False)
    assert list(results)[:6] == [
        "strategy",
        "seed",
        "round",
        "labels",
        "accuracy",
        "worst_group_accuracy",
    ]
    assert list(results["labels"]) == [6, 11, 16] * 6
    worst = pd.read_csv(tmp_path / "groups.csv").groupby(["strategy", "seed", "round"], sort=False)
    assert list(worst["accuracy"].min()) == pytest.approx(list(results["worst_group_accuracy"]))
    settings = json.loads((tmp_path / "settings.json").read_text())
    assert settings["objective"] == {"auto": "pool-calibrated", "random": "plain", "dial": "plain"}
    page = (tmp_path / "report.html").read_text()
    assert page.count("<svg") == 5
    assert "&lt;script&gt;" in page
    assert not re.search(r"<script|src=|href=\"(?!#|data:)", page)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_simulation_picks_what_a_project_would(data, tmp_path, answer, strategy):
    project = Project.init(
        tmp_path / "p", data[:120], embedding="vector", id="key", classes="a,b,c"
    )
    for _ in range(3):
        project.label(answer(project.next(8, strategy=strategy)["id"]))
    simulated = picks(task_of(data, tmp_path, embedding="vector", split="part"), strategy)
    assert list(project.export()["id"]) == list(data["key"][simulated.labelled])


@pytest.mark.parametrize("strategy", ["auto", "dial"])
def test_hidden_labels_groups_and_test_rows_cannot_reach_a_round(people, tmp_path, strategy):
    data = people.assign(part=np.where(people.index < 300, "train", "test"), site="x")
    task = task_of(data, tmp_path, split="part", group="site")
    assert task.pool.groups is None
    last = picks(task, strategy)
    hidden = np.flatnonzero(last.labels == UNLABELLED)
    data.loc[hidden, "truth"] = data["truth"][hidden].map({"yes": "no", "no": "yes"})
    data.loc[300:, "age"] *= 100
    again = picks(task_of(data, tmp_path, split="part", group="site"), strategy)
    np.testing.assert_array_equal(again.labels, last.labels)


def test_copies_never_straddle_the_held_out_split(blobs, tmp_path):
    task = task_of(pd.concat([blobs] * 2), tmp_path, embedding="vector")
    pool, test = (
        {row.tobytes() for row in e[:]} for e in (task.pool.learner.embeddings, task.test.inputs)
    )
    assert (len(test), len(pool), len(pool & test)) == (36, 114, 0)


def test_runs_end_when_the_pool_is_labelled(data, tmp_path):
    results = simulate(
        data,
        tmp_path,
        embedding="vector",
        label="truth",
        split="part",
        strategy="margin",
        k=50,
        seeds=1,
    )
    assert list(results["labels"]) == [50, 100, 120]


def test_an_interrupted_simulation_resumes_to_the_same_results(data, tmp_path, monkeypatch):
    options = {
        "embedding": "vector",
        "label": "truth",
        "strategy": "badge",
        "rounds": 3,
        "seeds": 2,
    }
    expected, ask, asked = simulate(data, tmp_path / "whole", **options), Round.ask, []

    def interrupted_once(*arguments):
        asked.append(1)
        if len(asked) == 5:
            raise KeyboardInterrupt
        return ask(*arguments)

    monkeypatch.setattr(Round, "ask", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        simulate(data, tmp_path / "cut", **options)
    pd.testing.assert_frame_equal(simulate(data, tmp_path / "cut", **options), expected)
    assert len(asked) == 6 + 1
    assert not (tmp_path / "cut" / "runs").exists()


def test_validation_rows_choose_rounds_and_all_labels_give_a_reference(data, tmp_path):
    data.loc[90:119, "part"] = "val"
    data.loc[90:119, "truth"] = data["truth"][90:120].map({"a": "b", "b": "c", "c": "a"})
    results = simulate(
        data, tmp_path, embedding="vector", label="truth", split="part", group="site",
        strategy="margin", rounds=2, seeds=1, all_labels=True,
    )  # fmt: skip
    assert set(results["strategy"]) == {"margin"}
    assert results["accuracy"].min() > 0.9 > 0.1 > results["validation_accuracy"].max()
    assert pd.read_csv(tmp_path / "all_labels.csv")["labels"].tolist() == [90]
    labelled = pd.read_csv(tmp_path / "groups.csv").groupby("round")["labelled"].sum()
    assert labelled.tolist() == [20, 40, 60]
    assert (tmp_path / "report.html").read_text().count("Chosen by") == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": None}, "--label"),
        ({"strategy": "random,best"}, "no strategy 'best'"),
        ({"split": "site"}, "must mark rows as 'train'"),
        ({"initial": 500}, "too few"),
        ({"classes": "a,b"}, "Undeclared classes: 'c'"),
        ({"objective": "group-balanced", "group": "site", "hide_groups": True}, "needs groups"),
    ],
)
def test_bad_settings_are_named(data, tmp_path, options, message):
    with pytest.raises(EvenhandError, match=message):
        simulate(data, tmp_path, **{"embedding": "vector", "label": "truth"} | options)
    assert not (tmp_path / "results.csv").exists()
