import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from evenhand import EvenhandError, select
from evenhand.selection import evidence as evidence_module
from evenhand.selection import scores
from evenhand.selection.coverage import cover
from evenhand.selection.evidence import Evidence
from evenhand.selection.strategies import AUTO, STRATEGIES
from evenhand.selection.strategy import Request

every_strategy = pytest.mark.parametrize("name", STRATEGIES)


def random_evidence(size=60, classes=4, checkpoints=5, seed=0):
    rng = np.random.default_rng(seed)
    trajectory = rng.dirichlet(np.ones(classes), (checkpoints, size))
    return {
        "trajectory": trajectory,
        "probs": trajectory[-1],
        "embeddings": rng.normal(size=(size, 6)),
        "samples": trajectory[::-1].copy(),
        "predicted_loss": rng.normal(size=size),
    }


def equation_4(trajectory):
    return np.array(
        [
            sum(np.linalg.norm(p - q) for p, q in itertools.product(path, repeat=2))
            for path in trajectory.transpose(1, 0, 2)
        ]
    )


@pytest.mark.parametrize(("classes", "checkpoints"), [(2, 2), (2, 9), (3, 5), (20, 10)])
def test_dial_equals_brute_force_equation_4(classes, checkpoints, monkeypatch):
    monkeypatch.setattr(evidence_module, "CHUNK_ROWS", 37)
    trajectory = random_evidence(300, classes, checkpoints)["trajectory"]
    expected = equation_4(trajectory)
    np.testing.assert_allclose(scores.trajectory_disparity(torch.tensor(trajectory)), expected)
    ranked = [row for row in np.argsort(-expected) if row >= 30]
    assert select("dial", k=25, trajectory=trajectory, labelled=range(30)).tolist() == ranked[:25]


def test_dial_uses_unsquared_distances():
    # One big jump wins on squared distances; many middling ones win on Eq. 4.
    first = np.array([[0, 0, 0, 0, 0, 0.9], [0, 0, 0, 0.6, 0.6, 0.6]]).T
    assert select("dial", k=1, trajectory=np.stack([first, 1 - first], axis=2)).tolist() == [1]


def test_evidence_is_read_in_chunks():
    lengths = []

    def source(rows):
        lengths.append(len(range(50_000)[rows]))
        return torch.full((10, lengths[-1], 100), 0.01)

    evidence = Evidence(50_000, {"trajectory": source})
    result = evidence.scores("trajectory", lambda t: t[0, :, 0], np.arange(50_000))
    assert len(result) == 50_000
    assert max(lengths) * 1000 <= evidence_module.CHUNK_VALUES


@pytest.mark.parametrize(
    ("score", "expected"),
    [
        (scores.margin, [-0.2, -1, 0]),
        (scores.ratio, [0.6, 0, 1]),
        (scores.least_confidence, [0.5, 0, 0.6]),
        (scores.entropy, [1.029653, 0, 1.054920]),
    ],
)
def test_worked_scores(score, expected):
    probs = torch.tensor([[0.2, 0.5, 0.3], [0, 0, 1], [0.4, 0.2, 0.4]])
    np.testing.assert_allclose(score(probs), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "row"), [("margin", 0), ("ratio", 1), ("entropy", 2), ("least-confidence", 3)]
)
def test_each_uncertainty_strategy_has_its_own_favourite(name, row):
    probs = np.array(
        [
            [0.280, 0.260, 0.23, 0.23, 0, 0],
            [0.511, 0.489, 0, 0, 0, 0],
            [0.35, 0.13, 0.13, 0.13, 0.13, 0.13],
            [0.27, 0.24, 0.24, 0.24, 0.01, 0],
        ]
    )
    assert select(name, k=1, probs=probs).tolist() == [row]


def test_cover_equals_brute_force_greedy():
    rng = np.random.default_rng(0)
    points, weights, covered = rng.normal(size=(40, 3)), rng.random(40), rng.normal(size=(3, 3))
    width = 2 * ((points - points.mean(0)) ** 2).sum(1).mean()

    def value(rows):
        chosen = np.concatenate([covered, points[rows]])
        return weights @ np.exp(-((points[:, None] - chosen) ** 2).sum(2) / width).max(1)

    expected = []
    for _ in range(10):
        expected.append(max(set(range(40)) - set(expected), key=lambda n: value([*expected, n])))
    assert cover(*map(torch.tensor, (points, weights, covered)), 10).tolist() == expected


def test_auto_starts_with_every_cluster_whatever_the_scale():
    cluster = np.repeat(np.arange(6), [200, 100, 40, 20, 20, 20])
    points = 10 * np.eye(6)[cluster] + np.random.default_rng(0).normal(size=(400, 6))
    rows = select("auto", k=8, embeddings=points)
    assert set(cluster[rows]) == set(range(6))
    assert select("auto", k=8, embeddings=points * 1024).tolist() == rows.tolist()


@pytest.mark.parametrize("k", [1, 2, 8])
def test_autos_random_share_is_uniform_and_a_quarter(k):
    sources = {kind: torch.tensor(v).__getitem__ for kind, v in random_evidence(12).items()}
    rng, counts = np.random.default_rng(0), np.zeros(12)
    for _ in range(600):
        batch = AUTO.draw(Request(Evidence(12, sources), np.arange(12), np.arange(0), k, rng))
        counts[batch.rows[np.array(batch.drawn) == "random"]] += 1
    assert counts.sum() / 600 == pytest.approx({1: 0.25, 2: 1, 8: 2}[k], abs=0.05)
    assert np.abs(counts - counts.mean()).max() < 4 * counts.mean() ** 0.5


def test_auto_fills_a_batch_larger_than_its_shortlist():
    assert len(set(select("auto", k=2900, **random_evidence(3000)))) == 2900


@every_strategy
@settings(max_examples=12)
@given(st.integers(1, 30), st.sets(st.integers(0, 59), max_size=30), st.integers(0, 99))
def test_k_distinct_unlabelled_rows_repeatably(name, k, labelled, seed):
    evidence = random_evidence(seed=seed)
    rows = select(name, k=k, labelled=labelled, seed=seed, **evidence)
    assert rows.dtype == np.int64
    assert len(set(rows) - labelled) == len(rows) == k
    mask = np.isin(np.arange(60), list(labelled))
    assert select(name, k=k, labelled=mask, seed=seed, **evidence).tolist() == rows.tolist()


@every_strategy
def test_identical_rows_give_distinct_picks_that_follow_the_seed(name):
    probs = np.tile([1.0, 0, 0], (200, 1))
    evidence = {"probs": probs, "embeddings": np.ones((200, 4)), "trajectory": [probs, probs]}
    evidence |= {"samples": [probs, probs], "predicted_loss": np.ones(200)}
    first, second = (set(select(name, k=10, seed=seed, **evidence)) for seed in (0, 1))
    assert len(first) == len(second) == 10
    assert first != second


@every_strategy
def test_an_oversized_batch_is_refused(name):
    with pytest.raises(EvenhandError, match="only 10 are unlabelled"):
        select(name, k=11, labelled=range(50), **random_evidence())


def test_arrays_tensors_and_frames_agree_and_are_left_unchanged():
    probs = random_evidence()["probs"]
    before, expected = probs.copy(), select("margin", k=5, probs=probs).tolist()
    frame = pd.DataFrame(probs, index=range(100, 160))
    for form in (torch.tensor(probs, requires_grad=True), frame, probs.tolist(), probs[:, ::-1]):
        assert select("margin", k=5, probs=form, embeddings="not needed").tolist() == expected
    np.testing.assert_array_equal(probs, before)


PROBS = random_evidence()["probs"]


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("dial", {"probs": PROBS}, "needs trajectory"),
        ("dail", {"probs": PROBS}, "Did you mean 'dial'"),
        ("dial", {"trajectory": PROBS[None]}, "2 or more checkpoints"),
        ("dial", {"trajectory": PROBS}, "must have shape"),
        ("margin", {"probs": np.log(PROBS)}, "logits"),
        ("margin", {"probs": PROBS * [np.nan, 1, 1, 1]}, "NaN"),
        ("auto", {"embeddings": PROBS * np.inf}, "infinite"),
        ("auto", {"probs": PROBS, "embeddings": PROBS[1:]}, "rows differ"),
        ("margin", {"probs": PROBS, "labelled": [60]}, "outside the pool"),
        ("margin", {"probs": PROBS, "labelled": [-1]}, "outside the pool"),
        ("margin", {"probs": PROBS, "labelled": [True, False]}, "mask has 2 rows"),
        ("margin", {"probs": PROBS, "labelled": [0, 1] * 30}, "dtype bool"),
        ("margin", {"probs": PROBS, "k": 0}, "at least 1"),
        ("random", {}, "size is unknown"),
    ],
)
def test_bad_evidence_is_named(name, arguments, message):
    with pytest.raises(EvenhandError, match=message):
        select(name, **{"k": 3} | arguments)
