from copy import deepcopy

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from test_selection import equation_4

from evenhand import EvenhandError
from evenhand.data.cache import Embeddings
from evenhand.selection.strategies import STRATEGIES
from evenhand.training.heads import HeadLearner, penalty
from evenhand.training.networks import SCALING_SAMPLE, Head, Network
from evenhand.training.objectives import LEANING, sample_weights
from evenhand.training.pool import UNLABELLED, Pool
from evenhand.training.round import Round
from evenhand.training.settings import Training
from evenhand.training.trainer import AddOn, Checkpoints, Schedule, train


def make_round(
    size=400, labelled=90, strategy="margin", objective=None, scale=1.0, device="cpu", **training
):
    rng = np.random.default_rng(0)
    truth = rng.choice(3, size, p=[0.6, 0.3, 0.1])
    vectors = (scale * (5 + np.eye(12)[truth] + rng.normal(size=(size, 12)))).astype(np.float32)
    rows = np.arange(size)
    pool = Pool(HeadLearner(Embeddings(vectors, rows), torch.device(device)), rows, rows >= 0, None)
    labels = np.where(rows < labelled, truth, UNLABELLED)
    return Round(
        pool=pool,
        labels=labels,
        classes=3,
        strategy=STRATEGIES[strategy],
        objective=objective,
        training=Training(**training),
        seed=0,
    )


def pool_probs(current):
    return current.fit.probs(current.pool.learner.embeddings)


@pytest.mark.parametrize(
    ("objective", "size", "labelled"),
    [("plain", 400, 90), ("class-balanced", 400, 90), ("plain", 9000, 8000)],
)
def test_the_head_reaches_scikit_learns_optimum(objective, size, labelled):
    current = make_round(size, labelled, objective=objective)
    features = current.pool.learner.features(slice(None)).numpy()
    sampling_error = 0.02 if size > SCALING_SAMPLE else 1e-4
    assert (features**2).sum(axis=1).mean() == pytest.approx(1, abs=sampling_error)
    reference = LogisticRegression(
        C=1 / penalty(labelled, 3),
        class_weight=None if objective == "plain" else "balanced",
        tol=1e-8,
    ).fit(features[:labelled], current.labels[:labelled])
    ours = pool_probs(current)
    assert np.abs(ours - reference.predict_proba(features)).mean() < 0.01


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_the_scale_of_embeddings_does_not_matter(scale):
    plain, scaled = make_round(), make_round(scale=scale)
    np.testing.assert_allclose(
        pool_probs(plain),
        pool_probs(scaled),
        atol=1e-3,
    )


def test_checkpoints_are_even_and_leave_out_the_start():
    class EveryStep(list, AddOn):
        def after_step(self, network, step, steps):
            self.append(network.head.weight.detach().clone())

    weights, checkpoints = EveryStep(), Checkpoints(4, deepcopy)
    train(
        Network.blank(2, 2), lambda rows: [torch.eye(2)[rows]], torch.arange(2), torch.ones(2),
        schedule=Schedule(steps=20, batch_size=2, learning_rate=0.1, weight_decay=0),
        rng=np.random.default_rng(0), add_ons=[weights, checkpoints],
    )  # fmt: skip
    for kept, step in zip(checkpoints.networks, (5, 10, 15, 20), strict=True):
        assert torch.equal(kept.head.weight, weights[step - 1])


@pytest.mark.parametrize("checkpoints", [2, 7, 10, 30])
def test_a_rounds_dial_batch_is_equation_4_on_its_own_trajectory(checkpoints):
    current = make_round(160, strategy="dial", checkpoints=checkpoints)
    sources = current.evidence().sources
    trajectory = sources["trajectory"](slice(None))
    assert trajectory.shape == (checkpoints, 160, 3)
    torch.testing.assert_close(trajectory[-1], sources["probs"](slice(None)))
    expected = 90 + np.argsort(-equation_4(trajectory[:, 90:].double().numpy()))[:20]
    assert current.ask(20, np.arange(90, 160)).rows.tolist() == expected.tolist()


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


def test_leaning_balances_few_labels_fully_and_many_half_way():
    for repeats, ratio in ((1, 4), (12, 4), (48, 2), (999, 2)):
        weights = sample_weights(LEANING, np.tile([0, 0, 0, 0, 1], repeats), None)
        assert (weights.mean(), weights[4] / weights[0]) == pytest.approx((1, ratio), rel=1e-5)


def test_worked_weights():
    targets, groups = np.array([0, 0, 0, 1]), np.array([0, 0, 1, 1])
    assert sample_weights("plain", targets, groups).tolist() == [1, 1, 1, 1]
    assert sample_weights("class-balanced", targets, None) == pytest.approx([2 / 3] * 3 + [2])
    assert sample_weights("group-balanced", targets, groups) == pytest.approx(
        [2 / 3, 2 / 3, 4 / 3, 4 / 3]
    )


@pytest.mark.parametrize("shape", ["constant", "cosine"])
@pytest.mark.parametrize("optimiser", ["adam", "sgd"])
def test_the_trainer_matches_pytorchs_optimisers_and_cosine_schedule(optimiser, shape):
    torch.manual_seed(0)
    layers = [torch.nn.Conv2d(3, 4, 3), torch.nn.Tanh(), torch.nn.Flatten()]
    ours = Network(torch.nn.Sequential(*layers), Head(16, 3)).to(memory_format=torch.channels_last)
    theirs, images, targets = deepcopy(ours), torch.randn(9, 3, 4, 4), torch.arange(9) % 3
    schedule = Schedule(
        steps=12, batch_size=9, learning_rate=0.05, weight_decay=0.1, optimiser=optimiser,
        rate_shape=shape, checkpoints=4,
    )  # fmt: skip
    train(
        ours,
        lambda rows: [ours.encoder(images[rows])],
        targets,
        torch.ones(9),
        schedule=schedule,
        rng=None,
    )
    groups = [{"params": [p], "weight_decay": 0.1 * (p.ndim > 1)} for p in theirs.parameters()]
    adam = optimiser == "adam"
    reference = torch.optim.Adam(groups, 0.05) if adam else torch.optim.SGD(groups, 0.05, 0.9)
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(reference, T_max=3)
    for _ in range(12):
        reference.zero_grad()
        torch.nn.functional.cross_entropy(theirs(images), targets).backward()
        reference.step()
        if shape == "cosine":
            cosine.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-4, rtol=0)


def test_snapshot_is_dial_under_a_cosine_rate():
    dial, snapshot = (make_round(strategy=name) for name in ("dial", "snapshot"))
    cosine = make_round(strategy="dial", rate_shape="cosine")
    dial, snapshot, cosine = (r.ask(20, np.arange(90, 400)).rows for r in (dial, snapshot, cosine))
    assert snapshot.tolist() == cosine.tolist() != dial.tolist()


def test_divergence_is_an_error_and_not_a_batch():
    with pytest.raises(EvenhandError, match="diverged"):
        make_round(learning_rate=1e38).ask(5, np.arange(90, 400))
