"""VaGeRy: its formulas, what each phase moves, and its state across rounds and processes."""

import json
import shutil
import subprocess
import sys
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import test_training
import test_tuning
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy
from torch.distributions import Normal, kl_divergence

from evenhand import EvenhandError, Project, load_model, simulate
from evenhand.selection.strategies import STRATEGIES
from evenhand.training import rectification
from evenhand.training.heads import HeadLearner
from evenhand.training.pool import UNLABELLED
from evenhand.training.rectification import fluctuation_restriction, uncertainty_consistency
from evenhand.training.settings import Rectifier, Training
from evenhand.training.variational import VariationalHead, aggregate, correction, divergence

SMALL = Rectifier(latent=8)


def in_rounds(current, size):
    return replace(current, given_in=np.arange(len(current.labels)) // size)


def parts_of(current):
    """What each round left, found by running them one after another."""
    found = []
    for number in range(current.given_in[current.labelled].max() + 1):
        early = replace(current, labels=np.where(current.given_in <= number, current.labels, -1))
        assert early.fit
        found.append(current.pool.store.load(early.lessons()[-1].key))
    return found


def moved(before, after):
    return {n.split(".")[0] for n, values in after.items() if not torch.equal(values, before[n])}


def test_the_divergence_is_pytorchs_and_the_aggregate_is_the_mixtures():
    torch.manual_seed(0)
    first, second = torch.randn(2, 5, 3) / 2, torch.randn(2, 3) / 2
    normals = [Normal(mean, log.exp()) for mean, log in (first, second)]
    torch.testing.assert_close(divergence(first, second), kl_divergence(*normals).sum(dim=1))
    draws, (mean, log) = normals[0].sample((100_000,)).flatten(0, 1), aggregate(first)
    torch.testing.assert_close(mean, draws.mean(dim=0), atol=0.01, rtol=0)
    torch.testing.assert_close(log.exp(), draws.std(dim=0), atol=0.01, rtol=0)


def test_worked_regularisers():
    teacher = torch.tensor([[0.5, 0.5], [0.9, 0.1], [0.9, 0.1]])
    student = torch.tensor([[0.9, 0.1], [0.5, 0.5], [0.91, 0.09]])
    ucr, fr = uncertainty_consistency(teacher, student, 0.05), fluctuation_restriction
    assert ucr.tolist() == pytest.approx([0.693147 / (0.325083 + 0.05), 1, 1])
    assert fr(teacher, student, 0.03).tolist() == pytest.approx([0.4, 0.4, 0.03])


@given(st.integers(0, 999), st.sampled_from([2, 3, 10]), st.sampled_from([0.01, 0.05, 0.2]))
def test_each_regulariser_has_a_gradient_exactly_where_the_prose_says(seed, classes, slack):
    rng = np.random.default_rng(seed)
    taught = rng.normal(size=(200, classes))
    learnt = taught + rng.normal(size=taught.shape) * rng.choice([0.01, 0.3, 2], (200, 1))
    logits = torch.tensor(learnt, requires_grad=True)
    teacher, student = torch.tensor(taught).softmax(dim=1), logits.softmax(dim=1)
    p, q = teacher.numpy(), student.detach().numpy()
    active = {
        uncertainty_consistency: entropy(q, axis=1) < entropy(p, axis=1) - slack,
        fluctuation_restriction: (p - q).std(axis=1) > slack,
    }
    for loss, expected in active.items():
        values = loss(teacher, student, slack)
        (gradient,) = torch.autograd.grad(values.sum(), logits, retain_graph=True)
        assert gradient.any(dim=1).tolist() == expected.tolist()
        after = loss(teacher, (logits - 1e-4 * gradient).softmax(dim=1), slack)
        assert (after < values)[expected].all()


def test_no_gradient_is_nan_when_predictions_are_certain_or_equal():
    logits = torch.tensor([[200.0, 0], [0, 0]], requires_grad=True)
    probs = logits.softmax(dim=1)
    total = uncertainty_consistency(probs, probs, 0) + fluctuation_restriction(probs, probs, 0)
    assert torch.autograd.grad(total.sum(), logits)[0].isfinite().all()


def test_the_prediction_is_equation_9():
    torch.manual_seed(0)
    head, features = VariationalHead(4, 3, SMALL), torch.randn(6, 4)
    for parameter in head.parameters():
        parameter.data.normal_()
    z = features @ head.mean.weight.T + head.mean.bias
    torch.testing.assert_close(head(features), head.decoder(z) + head.receptance(head.prior[0] - z))


@pytest.mark.parametrize(
    ("weights", "expected", "remembers"),
    [
        ({}, {"receptance", "prior_mean", "prior_log_deviation"}, True),
        ({"kl_weight": 0, "fr_weight": 0}, {"receptance", "prior_mean"}, True),
        ({"kl_weight": 0, "ucr_weight": 0}, {"receptance", "prior_mean"}, True),
        ({"ucr_weight": 0, "fr_weight": 0}, {"prior_mean", "prior_log_deviation"}, False),
    ],
)
def test_memorisation_moves_only_the_rectifier(weights, expected, remembers):
    torch.manual_seed(0)
    student, teacher = (VariationalHead(4, 3, SMALL) for _ in range(2))
    for parameter in (*student.mean.parameters(), *teacher.mean.parameters()):
        parameter.data.normal_(std=0.1)
    modules, features = (student, teacher, correction(8, 3)), 9 * torch.randn(50, 4)
    before = [deepcopy(module.state_dict()) for module in modules]
    settings, rng = replace(SMALL, **weights), np.random.default_rng(0)
    rectification.memorise((student, features), (teacher, features), modules[2], settings, rng)
    changes = [moved(old, new.state_dict()) for old, new in zip(before, modules, strict=True)]
    assert changes == [expected, set(), {"0", "2"} if remembers else set()]


@pytest.mark.parametrize("device", test_tuning.DEVICES)
@pytest.mark.parametrize("tuned", [False, True])
def test_the_phases_alternate_and_the_teacher_is_the_moving_average(
    tuned, device, tmp_path, monkeypatch
):
    settings = {"rectifier": replace(SMALL, teacher_decay=0.75), "device": device}
    if tuned:
        current = test_tuning.make_round(tmp_path, "small-cnn:8", "all", "margin", **settings)[0]
    else:
        current = test_training.make_round(labelled=12, **settings)
    phases, kind = [], type(current.pool.learner)
    memorise, teach = rectification.before_training, kind.teach

    def watch(name, phase):
        def watched(learner, network, *arguments):
            before = network.trained_weights()
            result = phase(learner, network, *arguments)
            after = network.trained_weights()
            changed = [n for n in after if not torch.equal(before[n], after[n])]
            parts = {n.split("head.")[1].split(".")[0] if "head." in n else "body" for n in changed}
            phases.append((name, parts))
            return result

        return watched

    monkeypatch.setattr(rectification, "before_training", watch("memorisation", memorise))
    monkeypatch.setattr(kind, "teach", watch("reception", teach))
    first, second = parts_of(in_rounds(current, 6))
    rectifier = {"receptance", "prior_mean", "prior_log_deviation"}
    student = rectifier | {"mean", "log_deviation", "decoder"} | ({"body"} if tuned else set())
    assert phases == [
        ("memorisation", set()),
        ("reception", student),
        ("memorisation", rectifier),
        ("reception", student),
    ]
    assert ("memory" in first, "memory" in second) == (False, True)
    torch.testing.assert_close(first["teacher"], first["student"])
    assert tuned == any("running_var" in name for name in second["teacher"])
    for name, values in second["teacher"].items():
        if values.is_floating_point():
            expected = 0.75 * first["student"][name] + 0.25 * second["student"][name]
            torch.testing.assert_close(values, expected)


def test_the_control_has_the_same_first_round_and_then_no_memory():
    rectified, control = (
        parts_of(in_rounds(test_training.make_round(rectifier=settings), 45))
        for settings in (SMALL, replace(SMALL, memory_steps=0))
    )
    assert not moved(rectified[0]["student"], control[0]["student"])
    assert moved(rectified[1]["student"], control[1]["student"])
    assert control[1].keys() == {"student", "posterior", "measures"}


def test_bias_and_shift_are_the_divergences_of_the_latent_distributions():
    current = in_rounds(test_training.make_round(rectifier=SMALL), 45)
    parts, fit = parts_of(current), current.fit

    def normal(rows):
        means, logs = fit.network.head.posterior(current.pool.learner.features(rows))
        return Normal(
            means.mean(0), (means.var(0, correction=0) + logs.exp().square().mean(0)).sqrt()
        )

    with torch.no_grad():
        labelled, pool = normal(current.labelled), normal(slice(None))
    mean, log = parts[0]["posterior"]["labelled"]
    others = {"bias": pool, "shift": Normal(mean, log.exp())}
    expected = {name: float(kl_divergence(labelled, q).sum()) for name, q in others.items()}
    assert fit.measures == pytest.approx(expected, rel=0.01)
    assert fit.sources["embeddings"](slice(5)).shape == (5, 8)


def test_lopsided_labels_show_more_bias_than_random_ones():
    whole = test_training.make_round(labelled=400, rectifier=SMALL)
    lopsided = np.append(np.flatnonzero(whole.labels == 1)[:95], np.arange(5))

    def bias(rows):
        labels = np.where(np.isin(np.arange(400), rows), whole.labels, UNLABELLED)
        return replace(whole, labels=labels).fit.measures["bias"]

    assert bias(lopsided) > 3 * bias(np.arange(100))


@pytest.mark.parametrize("tuned", [False, True])
@pytest.mark.parametrize("strategy", sorted(STRATEGIES.keys() - {"random"}))
def test_it_wraps_every_strategy_and_a_replay_gives_the_same_batch(strategy, tuned, tmp_path):
    def make():
        settings = {"strategy": strategy, "rectifier": replace(SMALL, memory_steps=3)}
        if tuned:
            return test_tuning.make_round(tmp_path, "small-cnn:8", "all", **settings)[0]
        return test_training.make_round(40, 12, steps=10, **settings)

    stepwise, replayed = in_rounds(make(), 6), in_rounds(make(), 6)
    parts_of(stepwise)
    first, again = (each.ask(9, np.arange(12, 40)).rows.tolist() for each in (stepwise, replayed))
    assert first == again
    assert len(set(first) - set(range(12))) == 9


@pytest.fixture
def taught(monkeypatch):
    """The number of labels in each lesson that a head is taught."""
    sizes, teach = [], HeadLearner.teach

    def counting(self, network, lesson, add_ons):
        sizes.append(len(lesson.rows))
        teach(self, network, lesson, add_ons)

    monkeypatch.setattr(HeadLearner, "teach", counting)
    return sizes


@pytest.fixture
def rectified(make_project, answer):
    project = make_project(rectify=True, strategy="entropy", classes="a,b,c")
    for _ in range(3):
        project.label(answer(project.next(10)["id"]))
    return project


def test_a_project_trains_each_round_once_and_can_rebuild_its_state(taught, rectified, blobs):
    predicted = rectified.predict(blobs)
    rectified.next(5, seed=3)
    assert taught == [10, 20, 30]
    assert (predicted["prediction"] == blobs["truth"]).mean() > 0.95
    assert len(list(rectified.path.glob("cache/weights-*"))) == 2
    shutil.rmtree(rectified.path / "cache")
    assert rectified.predict(blobs).equals(predicted)
    assert taught[3:] == [10, 20, 30]


def test_the_state_lasts_into_another_process(rectified, blobs, tmp_path):
    copy = Project(shutil.copytree(rectified.path, tmp_path / "copy"))
    command = [sys.executable, "-m", "evenhand", "next", copy.path, "-o", tmp_path / "b.csv"]
    subprocess.run(command, check=True, capture_output=True)
    assert list(pd.read_csv(tmp_path / "b.csv", dtype=str)["id"]) == list(rectified.next(20)["id"])


def test_an_undone_or_corrected_label_leaves_the_model(rectified, blobs, answer):
    before = rectified.predict(blobs)
    rectified.label(dict.fromkeys(rectified.next(10)["id"], "a"))
    assert not rectified.predict(blobs).equals(before)
    rectified.undo()
    assert rectified.predict(blobs).equals(before)
    name, label = rectified.export()[["id", "label"]].iloc[0]
    rectified.label({name: "b" if label == "a" else "a"}, overwrite=True)
    corrected = rectified.predict(blobs)
    shutil.rmtree(rectified.path / "cache")
    assert rectified.predict(blobs).equals(corrected)


def test_a_refit_in_the_middle_of_a_round_is_no_round(rectified, blobs, answer, tmp_path):
    ids = list(rectified.next(10)["id"])
    other = Project(shutil.copytree(rectified.path, tmp_path / "other"))
    other.label(answer(ids))
    for half in (ids[:5], ids[5:]):
        rectified.label(answer(half))
        predicted = rectified.predict(blobs)
    assert predicted.equals(other.predict(blobs))


def test_never_asked_items_train_the_rectifier(make_project, blobs, answer, monkeypatch):
    project = make_project(blobs[:30], rectify=True, strategy="entropy")
    project.add(blobs[30:], never_ask=True)
    sizes, memorise = [], rectification.memorise
    monkeypatch.setattr(
        rectification, "memorise", lambda *a: (sizes.append(len(a[0][1])), memorise(*a))
    )
    for _ in range(3):
        project.label(answer(project.next(10)["id"]))
    assert project.next(10).empty
    project.model()
    assert sizes == [130, 120]


def test_status_reports_the_bias_and_set_turns_it_off(rectified, run):
    rectified.next(10)
    bias = json.loads(run("status", rectified.path, "--json").out)["bias"]
    assert [(b["round"], b["labels"], "shift" in b) for b in bias] == [
        (2, 10, False),
        (3, 20, True),
        (4, 30, True),
    ]
    assert f"{bias[-1]['bias']:.2f}" in run("status", rectified.path).out
    assert "rectified" in run("set", rectified.path, "--checkpoints", 5).out
    assert "rectified" not in run("set", rectified.path, "--no-rectify").out
    assert not hasattr(rectified.model().network.head, "prior")


@pytest.mark.parametrize("train", ["head", "last-block"])
def test_an_exported_model_predicts_as_its_project(train, text_model, tmp_path):
    truth = np.array(["no", "yes"])[test_tuning.TRUTH]
    data = pd.DataFrame({"key": range(40), "text": test_tuning.TEXTS})
    options = {"text": "text", "id": "key", "encoder": text_model, "train": train, "steps": 20}
    project = Project.init(tmp_path / "p", data, rectify=True, **options)
    for _ in range(2):
        project.label({name: truth[int(name)] for name in project.next(8)["id"]})
    project.export(model=tmp_path / "m")
    assert json.loads((tmp_path / "m" / "evenhand-model.json").read_text())["format"] == 3
    predicted = load_model(tmp_path / "m").predict(data)
    pd.testing.assert_frame_equal(predicted, project.predict(data), atol=1e-4)
    assert (predicted["prediction"] == truth).mean() > 0.8


def test_a_simulation_pairs_the_forms_and_draws_the_bias_and_the_maps(blobs, tmp_path):
    parts = np.repeat(["train", "test", "extra", "far"], [80, 30, 20, 20])
    data = blobs.assign(part=parts, truth=blobs["truth"].where(parts != "extra", "no such class"))
    results = simulate(
        data, tmp_path, embedding="vector", label="truth", split="part", never_ask="extra",
        also_test="far", strategy="margin,margin+control,margin+rectify", k=10, rounds=2, seeds=2,
    )  # fmt: skip
    assert results["accuracy_on_far"].mean() > 0.9
    assert list(results["bias"].notna()) == [False] * 6 + [True] * 12
    assert list(results["shift"].notna()) == [False] * 6 + [False, True, True] * 4
    assert list(pd.read_csv(tmp_path / "gains.csv")["against"]) == ["margin"] * 2 + [
        "margin+control"
    ]
    settings = json.loads((tmp_path / "settings.json").read_text())
    assert (settings["classes"], settings["never_asked_items"]) == (["a", "b", "c"], 20)
    page = (tmp_path / "report.html").read_text()
    for text in ("Bias of the", "margin+rectify, round 1", "never asked", "Accuracy on far"):
        assert text in page


def test_a_rectified_simulation_picks_what_a_project_would(rectified, blobs, tmp_path):
    from test_simulation import Arm, Run, task_of

    data = pd.concat([blobs.assign(part="train"), blobs[:3].assign(part="test")])
    task = task_of(data, tmp_path, embedding="vector", split="part")
    plan = {"initial": 0, "k": 10, "rounds": 3, "objective": None}
    arm = Arm(name="", strategy="entropy", training=Training(rectifier=Rectifier()), **plan)
    *_, (last, _) = Run(task, arm, 0, None).rounds()
    assert list(rectified.export()["id"]) == list(blobs["key"][last.labelled])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strategy": "margin+rectfy"}, "Did you mean 'rectify'"),
        ({"never_ask": "north"}, "Add --split"),
        ({"split": "part", "also_test": "train"}, "'train' cannot serve"),
        ({"edit_of": "site"}, "Name the ids with --id"),
    ],
)
def test_mistakes_in_a_simulation_are_named(blobs, tmp_path, options, message):
    data = blobs.assign(part=np.where(blobs.index < 120, "train", "test"))
    with pytest.raises(EvenhandError, match=message):
        simulate(data, tmp_path, embedding="vector", label="truth", **options)


@pytest.mark.parametrize("strategy", ["entropy", "counteral", "tidal"])
def test_a_project_stores_networks_with_batch_normalisation(image_folder, tmp_path, strategy):
    options = {"encoder": "small-cnn:8", "train": "all", "steps": 30, "strategy": strategy}
    project = Project.init(tmp_path / "p", image_folder, rectify=True, **options)
    for _ in range(3):
        project.label({name: name.split("/")[0] for name in project.next(6)["id"]})
    predicted = project.predict(image_folder)
    assert (predicted["prediction"] == predicted["id"].str.split("/").str[0]).all()
    assert project.predict(image_folder).equals(predicted)
    shutil.rmtree(project.path / "cache")
    pd.testing.assert_frame_equal(project.predict(image_folder), predicted, atol=1e-4)
