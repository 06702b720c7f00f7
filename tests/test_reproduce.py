import json

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_digits

from evenhand import EvenhandError, reproduce
from evenhand.experiments import dispatch
from evenhand.experiments.benchmark_tasks import BENCHMARK_NAMES
from evenhand.experiments.landscape import Plane
from evenhand.experiments.recipe import load_recipe, recipe_names
from evenhand.experiments.reproduction import arms_of
from evenhand.experiments.toy import minority_shares, toy_round
from evenhand.training.tuning import Tuner

TINY = """
[small]
encoder = "small-cnn:8"
pool = 400
held_out = 100
initial = 100
rounds = 2
seeds = 2
all_labels_steps = 10
training = { steps = 10 }
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, digits = tmp_path_factory.mktemp("data"), load_digits()
    images = np.pad(15 * digits.images, ((0, 0), (10, 10), (10, 10))).astype(np.uint8)
    split = np.where(np.arange(len(images)) < 1400, "train", "test")
    np.savez(folder / "mnist.npz", images=images, labels=digits.target, split=split)
    return folder


@pytest.fixture
def write(tmp_path):
    def recipe(text):
        (tmp_path / "mine.toml").write_text(text)
        return tmp_path / "mine.toml"

    return recipe


@pytest.mark.parametrize("small", [False, True])
@pytest.mark.parametrize("name", recipe_names())
def test_every_recipe_is_whole_and_names_the_papers_figures_by_its_arms(name, small):
    recipe = load_recipe(name, small=small)
    arms = arms_of(recipe)
    assert set(recipe.sets) <= set(BENCHMARK_NAMES)
    assert set(recipe.paper_gains) <= set(recipe.sets)
    if any(arm.training.rectifier for arm in arms):
        assert {f"{arms[-1].strategy}+control", "entropy+control"} & {arm.name for arm in arms}
        return
    assert not any(arm.training.screen or arm.training.probe for arm in arms)
    if recipe.vary and recipe.paper:
        assert set(recipe.paper["whole"]) == {arm.name for arm in arms}
    if recipe.added:
        assert {arm.k * arm.rounds for arm in arms} == {recipe.added}
    if small:
        assert recipe.encoder in ("small-cnn:28", "small-cnn:32")
        assert recipe.pool == 5000


@pytest.mark.parametrize(
    ("name", "protocol", "training"),
    [
        ("waterbirds", (239, 29, 64), ("sgd", 108, 1e-4, 10)),
        ("celeba", (500, 25, 40), ("sgd", 108, 1e-4, 5)),
        ("corrupted-cifar10", (500, 200, 50), ("adam", 128, 1e-4, 50)),
        ("cifar10", (500, 500, 50), ("sgd", 128, 5e-4, 10)),
        ("svhn", (500, 500, 50), ("sgd", 128, 1e-4, 10)),
    ],
)
def test_the_benchmarks_have_the_papers_settings(name, protocol, training):
    arms = arms_of(load_recipe(name, small=False))
    arm, t = arms[0], arms[0].training
    assert (len(arms), t.learning_rate, t.rate_shape) == (7, 1e-3, "constant")
    assert (arm.initial, arm.k, arm.rounds) == protocol
    assert (t.optimiser, t.batch_size, t.weight_decay, t.checkpoints) == training


def test_a_recipe_runs_reports_and_is_not_run_twice(run, data, write, tmp_path, monkeypatch):
    paper = 'paper_data = "a paper"\npaper.whole = { "dial k=20" = "43.10 ± 0.6" }'
    varied = 'strategies = ["dial"]\nvary = { k = [20, 40] }\nadded = 40'
    recipe = write(f'extends = "coloured-mnist"\n{varied}\n{paper}\n{TINY}')
    command = ["reproduce", recipe, "--small", "--data", data, "-o", "out"]
    assert "dial k=40" in run(*command).out
    results = pd.read_csv("out/results.csv")
    assert results["labels"].tolist() == [100, 120, 140] * 2 + [100, 140] * 2
    starts = results[results["round"] == 0].groupby("seed")["auroc"]
    assert starts.nunique().tolist() == [1, 1]
    assert json.loads((tmp_path / "out/settings.json").read_text())["steps"] == 10
    page = (tmp_path / "out/report.html").read_text()
    assert all(text in page for text in ("43.10 ± 0.6", "all labels", "Balancedness"))
    with monkeypatch.context() as patch:
        patch.setattr(Tuner, "teach", pytest.fail)
        assert "Carrying on from 12 finished rounds" in run(*command).err
    pd.testing.assert_frame_equal(pd.read_csv("out/results.csv"), results)
    recipe.write_text(recipe.read_text().replace("{ steps = 10 }", "{ steps = 12 }"))
    run(*command, "--seeds", 1)
    assert pd.read_csv("out/results.csv")["auroc"][0] != results["auroc"][0]


def test_runs_in_several_processes_give_the_same_results(data, write, tmp_path, monkeypatch):
    recipe = write(f'extends = "coloured-mnist"\nstrategies = ["margin"]\n{TINY}')
    alone = reproduce(recipe, tmp_path / "alone", data=data, small=True)
    monkeypatch.setattr(dispatch, "STEPS_WORTH_PROCESSES", 0)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(Tuner, "teach", pytest.fail)
    pd.testing.assert_frame_equal(
        reproduce(recipe, tmp_path / "many", data=data, small=True), alone
    )


def test_diagnostics_draw_every_figure(data, write, tmp_path):
    toy = "pool = 300, labels = 100, k = 9, steps = 20, learning_rate = 0.1, penalty = 0.05"
    options = f"diagnostics = {{ watched = 10, grid = 3, toy = {{ {toy}, checkpoints = 5 }} }}"
    reproduce(write(f'extends = "diagnostics"\n{options}\n{TINY}'), tmp_path, data=data, small=True)
    assert (tmp_path / "report.html").read_text().count("<svg") == 5
    losses = pd.read_csv(tmp_path / "losses.csv").pivot_table("loss", ["subgroup", "step"], "kind")
    assert len(losses) == 4 * 10
    assert (losses["Pseudo-loss on unlabelled items"] <= losses["Loss on unlabelled items"]).all()


def test_the_toys_penalty_tilts_its_boundary_and_draws_picks_to_the_minority():
    settings = load_recipe("diagnostics", small=False).diagnostics["toy"]
    _, free = toy_round(settings | {"penalty": 0}, 0, intercept=False)
    _, tilted = toy_round(settings, 0, intercept=False)
    assert tilted[2] == 0
    assert tilted[1] / tilted[0] > 1.5 * free[1] / free[0]
    shares = minority_shares(settings, intercept=False)
    assert min(shares["dial"], shares["margin"]) > 5 * shares["random"]


def test_a_flat_path_lies_in_its_plane():
    networks = [torch.nn.Linear(3, 1, bias=False) for _ in range(3)]
    for network, weights in zip(networks, ([3, 1, 7], [0, 5, 7], [0, 1, 7]), strict=True):
        network.weight.data = torch.tensor([weights]).float()
    plane = Plane.of(networks)
    assert plane.explained == pytest.approx(1)
    assert np.linalg.norm(plane.path, axis=1) == pytest.approx([3, 4, 0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('extends = "waterbird"', "Did you mean 'waterbirds'"),
        ('extends = "mine.toml"', "extends itself"),
        ("k = ", "not TOML"),
        ("k = 5", "incomplete"),
        ('extends = "svhn"\nround = 3', "Did you mean 'rounds'"),
        ('extends = "svhn"\nk = 0', "whole number"),
        ('extends = "svhn"\nstrategies = "dial"', "must be a list"),
        ('extends = "svhn"\ntraining.step = 5', "Did you mean 'steps'"),
        ('extends = "svhn"\ntraining.weight_decay = "much"', "weight_decay"),
        ('extends = "svhn"\nstrategies = ["dail"]', "no strategy"),
        ('extends = "waterbirds"', "get it from"),
    ],
)
def test_mistakes_in_a_recipe_are_named(write, tmp_path, text, message):
    with pytest.raises(EvenhandError, match=message):
        reproduce(write(text + '\nencoder = "small-cnn"'), tmp_path / "out")
