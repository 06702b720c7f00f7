import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, balanced_accuracy_score
from test_selection import equation_4

from evenhand.data.cache import Embeddings
from evenhand.evaluation.metrics import evaluate, wilson_interval
from evenhand.selection.strategies import STRATEGIES
from evenhand.training.networks import SCALING_SAMPLE, Head
from evenhand.training.objectives import sample_weights
from evenhand.training.round import UNLABELLED, Pool, Round, head_schedule
from evenhand.training.trainer import Checkpoints, Schedule, train


def make_round(size=400, labelled=90, strategy="margin", objective=None, scale=1.0, device="cpu"):
    rng = np.random.default_rng(0)
    truth = rng.choice(3, size, p=[0.6, 0.3, 0.1])
    vectors = (scale * (5 + np.eye(12)[truth] + rng.normal(size=(size, 12)))).astype(np.float32)
    rows = np.arange(size)
    pool = Pool(Embeddings(vectors, rows), rows, rows >= 0, None, torch.device(device))
    labels = np.where(rows < labelled, truth, UNLABELLED)
    return Round(
        pool=pool,
        labels=labels,
        classes=3,
        strategy=STRATEGIES[strategy],
        objective=objective,
        seed=0,
    )


@pytest.mark.parametrize(
    ("objective", "size", "labelled"),
    [("plain", 400, 90), ("class-balanced", 400, 90), ("plain", 9000, 8000)],
)
def test_the_head_reaches_scikit_learns_optimum(objective, size, labelled):
    current = make_round(size, labelled, objective=objective)
    features = current.pool.features(slice(None)).numpy()
    sampling_error = 0.02 if size > SCALING_SAMPLE else 1e-4
    assert (features**2).sum(axis=1).mean() == pytest.approx(1, abs=sampling_error)
    reference = LogisticRegression(
        C=1 / head_schedule(labelled, 3).penalty,
        class_weight=None if objective == "plain" else "balanced",
        tol=1e-8,
    ).fit(features[:labelled], current.labels[:labelled])
    ours = current.network.probs(current.pool.embeddings)
    assert np.abs(ours - reference.predict_proba(features)).mean() < 0.01


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_the_scale_of_embeddings_does_not_matter(scale):
    plain, scaled = make_round(), make_round(scale=scale)
    np.testing.assert_allclose(
        plain.network.probs(plain.pool.embeddings),
        scaled.network.probs(scaled.pool.embeddings),
        atol=1e-3,
    )


def test_checkpoints_are_even_and_leave_out_the_start():
    class EveryStep(list):
        def after_step(self, network, step, steps):
            self.append(network.weight.detach().clone())

    weights, checkpoints = EveryStep(), Checkpoints(4)
    train(
        Head(2, 2), torch.eye(2), torch.arange(2), torch.ones(2),
        schedule=Schedule(steps=20, batch_size=2, learning_rate=0.1, penalty=0),
        rng=np.random.default_rng(0), add_ons=[weights, checkpoints],
    )  # fmt: skip
    for kept, step in zip(checkpoints.networks, (5, 10, 15, 20), strict=True):
        assert torch.equal(kept.weight, weights[step - 1])


def test_a_rounds_dial_batch_is_equation_4_on_its_own_trajectory():
    current = make_round(strategy="dial")
    sources = current.evidence().sources
    trajectory = sources["trajectory"](slice(None))
    assert trajectory.shape == (10, 400, 3)
    torch.testing.assert_close(trajectory[-1], sources["probs"](slice(None)))
    expected = 90 + np.argsort(-equation_4(trajectory.double().numpy())[90:])[:20]
    assert current.ask(20, np.arange(90, 400)).rows.tolist() == expected.tolist()


def test_a_round_leaves_global_state_alone():
    stream, threads = torch.get_rng_state(), torch.get_num_threads()
    with torch.no_grad():
        make_round(strategy="auto").ask(10, np.arange(90, 400))
    assert torch.equal(torch.get_rng_state(), stream)
    assert torch.get_num_threads() == threads


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_cpu_and_gpu_agree(strategy):
    cpu, gpu = (
        set(make_round(strategy=strategy, device=device).ask(20, np.arange(90, 400)).rows)
        for device in ("cpu", "cuda")
    )
    assert len(cpu & gpu) >= 18


def test_worked_weights():
    targets, groups = np.array([0, 0, 0, 1]), np.array([0, 0, 1, 1])
    assert sample_weights("plain", targets, groups).tolist() == [1, 1, 1, 1]
    assert sample_weights("class-balanced", targets, None) == pytest.approx([2 / 3] * 3 + [2])
    assert sample_weights("group-balanced", targets, groups) == pytest.approx(
        [2 / 3, 2 / 3, 4 / 3, 4 / 3]
    )


def test_metrics_match_scikit_learn_and_brute_force():
    rng = np.random.default_rng(0)
    truth, predicted, groups = (rng.choice(list(names), 300) for names in ("abc", "abc", "xy"))
    scores = evaluate(truth, predicted, groups)
    cells = [(predicted == c)[(truth == c) & (groups == g)].mean() for c in "abc" for g in "xy"]
    assert scores.accuracy == pytest.approx(accuracy_score(truth, predicted))
    assert scores.balanced_accuracy == pytest.approx(balanced_accuracy_score(truth, predicted))
    assert scores.worst_group_accuracy == pytest.approx(min(cells))
    assert scores.adjusted_accuracy == pytest.approx(np.mean(cells))


@pytest.mark.parametrize(("right", "items"), [(0, 10), (81, 263), (5, 5)])
def test_wilson_interval_matches_scipy(right, items):
    from scipy.stats import binomtest

    expected = binomtest(right, items).proportion_ci(method="wilson")
    assert wilson_interval(right, items) == pytest.approx(tuple(expected))
