"""The VaGeRy paper's baselines, each against a plain reference or a worked case."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import test_training
import test_tuning
import torch
from scipy.spatial.distance import cdist
from scipy.stats import entropy, spearmanr, t
from test_selection import random_evidence

from evenhand import select
from evenhand.evaluation.paired import differences, summarised
from evenhand.selection.clusters import cluster_centres
from evenhand.selection.graph import graph_features, propagation
from evenhand.training import sampling
from evenhand.training.predictors import DynamicsPredictor, LossPredictor, ranking_loss
from evenhand.training.trainer import Pass

DEFINITIONS = {
    "bald": lambda e: entropy(e["samples"].mean(0), axis=1) - entropy(e["samples"], axis=2).mean(0),
    "mean-std": lambda e: e["samples"].std(axis=0).mean(axis=1),
    "learning-loss": lambda e: e["predicted_loss"],
    "tidal": lambda e: entropy(e["trajectory"].mean(axis=0), axis=1),
}


@pytest.mark.parametrize("name", DEFINITIONS)
def test_scores_rank_as_their_definitions(name):
    evidence = random_evidence()
    expected = np.argsort(-DEFINITIONS[name](evidence))[:10]
    assert select(name, 10, **evidence).tolist() == expected.tolist()


def test_noise_stability_is_greedy_k_centre_from_the_origin_and_ignores_the_labelled():
    evidence = random_evidence()
    probs = evidence["probs"]
    points = np.hstack(
        [(s - probs) / np.linalg.norm(probs, axis=1)[:, None] for s in evidence["samples"]]
    )
    expected = []
    for _ in range(8):
        centres = np.vstack([np.zeros(points.shape[1]), points[expected]])
        expected.append(10 + int(cdist(points[10:], centres).min(axis=1).argmax()))
    assert select("noise-stability", 8, labelled=range(10), **evidence).tolist() == expected


def test_weight_noise_has_the_stated_norm_and_is_taken_back():
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(4, 9), torch.nn.Linear(9, 2)).double()
    network[0].weight.requires_grad = False
    before = deepcopy(network.state_dict())
    with sampling.weight_noise(network):
        shares = [
            (v - before[n]).norm() / before[n].norm() for n, v in network.state_dict().items()
        ]
    assert shares == pytest.approx([0, 0, 0.001, 0])
    torch.testing.assert_close(network.state_dict(), before, atol=0, rtol=0)


@pytest.mark.parametrize(("strategy", "draws"), [("bald", 20), ("noise-stability", 30)])
def test_samples_differ_by_draw_and_not_by_how_the_pool_is_read(strategy, draws):
    sources = test_training.make_round(strategy=strategy).fit.sources
    samples = sources["samples"](slice(None))
    assert samples.shape == (draws, 400, 3)
    assert len(samples[:, 0, 0].unique()) > draws / 2
    torch.testing.assert_close(sources["samples"](np.array([7, 3])), samples[:, [7, 3]])
    assert (samples.mean(dim=0) - sources["probs"](slice(None))).abs().mean() < 0.05


@pytest.mark.parametrize("signed", [False, True])
def test_the_graphs_product_is_that_with_the_dense_matrix(signed):
    rng = np.random.default_rng(0)
    points, values = rng.random((30, 5)) - signed / 2, rng.normal(size=(30, 2))
    cosines = 1 - cdist(points, points, "cosine")
    likeness = ((1 + cosines) / 2 if signed else cosines) - np.eye(30)
    expected = (likeness / likeness.sum(axis=0) + np.eye(30)) @ values
    np.testing.assert_allclose(propagation(torch.tensor(points))[1](torch.tensor(values)), expected)


def test_core_gcn_asks_about_what_is_unlike_the_labelled_items():
    rng = np.random.default_rng(0)
    points = np.repeat(np.eye(6)[:2], [150, 50], axis=0) + 0.1 * rng.normal(size=(200, 6))
    assert select("core-gcn", 1, embeddings=points, labelled=range(50))[0] >= 150
    hidden, labelled = graph_features(torch.tensor(points[50:]), torch.tensor(points[:50]), rng)
    distances = cdist(hidden, labelled).min(axis=1)
    assert distances[100:].min() > distances[:100].max()


def test_k_means_takes_the_point_nearest_each_clusters_mean():
    rng = np.random.default_rng(0)
    clusters = 50 * np.eye(4)[:, None] + rng.normal(size=(4, 25, 4))
    nearest = [25 * n + cdist(c, [c.mean(axis=0)]).argmin() for n, c in enumerate(clusters)]
    assert sorted(cluster_centres(torch.tensor(clusters.reshape(100, 4)), 4, rng)) == nearest


def test_counteral_picks_among_the_200_most_variable():
    evidence = random_evidence(1000)
    variable = np.argsort(-evidence["trajectory"].var(axis=0).max(axis=1))
    picks = set(select("counteral", 16, **evidence))
    assert picks <= set(variable[:200])
    assert not picks <= set(variable[:50])


def test_a_worked_ranking_loss():
    # The pairs are (0, 4), in order by 0.5, and (1, 3), out of order by 2. The middle has none.
    predicted, losses = torch.tensor([1, 2, 9, 0, 0.5]), torch.tensor([3.0, 1, 9, 2, 0])
    assert ranking_loss(predicted, losses) == pytest.approx((0.5 + 3) / 2)


@pytest.mark.parametrize(("done", "reaches"), [(0.5, True), (0.6, False)])
def test_learning_losss_gradient_stops_reaching_the_classifier(done, reaches):
    stage, losses = torch.randn(6, 4, requires_grad=True), torch.rand(6, requires_grad=True)
    LossPredictor([4]).loss(Pass(slice(None), [stage], None, losses, done)).backward()
    assert (stage.grad is not None, losses.grad) == (reaches, None)


def test_tidals_target_is_each_items_running_mean():
    torch.manual_seed(0)
    predictor, stage = DynamicsPredictor([4], 3, 2), torch.randn(2, 4, requires_grad=True)
    logits = torch.tensor([[[0.2, 0.8], [0.5, 0.5]], [[0.6, 0.4], [0.9, 0.1]]]).log()
    predictor.loss(Pass(np.array([0, 1]), [stage], logits[0], None, 0))
    loss = predictor.loss(Pass(np.array([0, 2]), [stage], logits[1], None, 0.99))
    expected = entropy([[0.4, 0.6], [0.9, 0.1]], predictor.predict([stage]).detach(), axis=1)
    assert loss.item() == pytest.approx(expected.mean(), rel=1e-4)
    assert torch.autograd.grad(loss, stage)[0].any()


def test_the_modules_learn_what_they_predict():
    current = test_training.make_round(strategy="learning-loss")
    sources, rows = current.fit.sources, current.labelled
    losses = -sources["probs"](rows)[np.arange(len(rows)), current.labels[rows]].log()
    assert spearmanr(sources["predicted_loss"](rows), losses).statistic > 0.7
    sources = test_training.make_round(strategy="tidal").fit.sources
    assert (sources["dynamics"](rows) - sources["probs"](rows)).abs().mean() < 0.05


@pytest.mark.parametrize(
    ("kind", "train", "widths"),
    [
        ("small-cnn:8", "all", [16, 32, 64, 64]),
        ("scratch-resnet-18:8", "all", [64, 128, 256, 512]),
        ("text", "all", [32, 32, 32]),
        ("text", "last-block", [32]),
    ],
)
def test_the_modules_read_the_encoders_stages(kind, train, widths, text_model, tmp_path):
    name = text_model if kind == "text" else kind
    current = test_tuning.make_round(tmp_path, name, train, "tidal", steps=2, checkpoints=2)[0]
    together, alone = current.fit.stages(np.arange(6)), current.fit.stages(np.array([3]))
    assert [stage.shape[1] for stage in together] == widths
    torch.testing.assert_close([s[3:4] for s in together], alone, atol=1e-3, rtol=1e-3)
    recalled = replace(current).fit.sources["dynamics"](slice(None))
    torch.testing.assert_close(recalled, current.fit.sources["dynamics"](slice(None)))


def test_paired_gains_and_their_intervals_in_a_worked_case():
    scores = {
        "a": [[9, 1, 2], [9, 5, 6], [9, 3, 3]],
        "a+rectify": [[0, 3, 2], [0, 9, 4], [0, 9, 3]],
    }
    results = pd.DataFrame(
        {"strategy": name, "seed": seed, "round": n, "labels": 10 * n, "accuracy": value}
        for name, runs in scores.items()
        for seed, run in enumerate(runs)
        for n, value in enumerate(run)
    )
    table = summarised(differences(results, "accuracy"), ["strategy", "against"])
    half = t.ppf(0.975, 2) * np.std([1, 1, 3], ddof=1) / 3**0.5
    assert table.to_dict("index") == {
        ("a+rectify", "a"): pytest.approx({"gain": 5 / 3, "interval": half, "improved": 0.5})
    }
