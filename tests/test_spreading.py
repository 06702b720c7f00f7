"""The strategies that spread a batch, each against a plain reference or a worked case."""

from collections import Counter
from itertools import product

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.stats import entropy
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize
from test_selection import random_evidence

from evenhand import select
from evenhand.selection import clusters, farthest, geometry, joint, spreading
from evenhand.selection.coverage import cover_with_balls, pure_radius
from evenhand.selection.evidence import Evidence
from evenhand.selection.strategies import STRATEGIES
from evenhand.selection.strategy import Request


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """So that pools of a test's size take the paths of large ones."""
    monkeypatch.setitem(geometry.BLOCK_ROWS, "cpu", 37)
    for name, value in {"LEADERS": 20, "CONTENDERS": 5, "MET_BY_ALL": 3, "PROPOSALS": 4}.items():
        monkeypatch.setattr(farthest, name, value)


def blobs(sizes, spread=0.3, seed=0):
    owner = np.repeat(np.arange(len(sizes)), sizes)
    noise = np.random.default_rng(seed).normal(size=(len(owner), len(sizes)))
    return 10 * np.eye(len(sizes))[owner] + spread * noise, owner


def greedy(value, candidates, k):
    picks = []
    for _ in range(k):
        picks.append(
            max((n for n in candidates if n not in picks), key=lambda n: value([*picks, n]))
        )
    return picks


@pytest.mark.parametrize(("dimensions", "labelled"), [(2, 0), (2, 40), (30, 1), (30, 90)])
def test_coreset_with_stale_bounds_picks_as_the_plain_greedy(dimensions, labelled):
    points = np.random.default_rng(0).normal(size=(700, dimensions))
    picks = select("coreset", 120, embeddings=points, labelled=range(labelled)).tolist()
    chosen = list(range(labelled)) or picks[:1]
    while len(chosen) < labelled + 120:
        chosen.append(cdist(points, points[chosen]).min(axis=1).argmax())
    assert picks == chosen[labelled:]


def test_each_step_of_k_means_plus_plus_has_the_brute_force_weights():
    centres = np.repeat([[0.1, 0], [4, 0], [0, 6]], 4, axis=0)
    points = centres + np.random.default_rng(0).normal(size=(12, 2))
    distances, rng = cdist(points, points, "sqeuclidean"), np.random.default_rng(1)
    held, loose = farthest.Points.of(torch.tensor(points)), 3 * distances[0] + 5
    draws = np.array([farthest.seeds(held, 0, loose, 3, rng) for _ in range(2000)])
    second = distances[0] / distances[0].sum()
    after = np.minimum(distances[0], distances)
    third = second @ (after / after.sum(axis=1, keepdims=True))
    for step, expected in ((1, second), (2, third)):
        np.testing.assert_allclose(np.bincount(draws[:, step]) / 2000, expected, atol=0.025)


def test_k_means_on_a_sample_first_is_about_as_good_as_scikit_learns(monkeypatch):
    monkeypatch.setattr(clusters, "SAMPLE", 800)
    points = np.random.default_rng(0).normal(size=(3000, 16))
    centres, _ = clusters.k_means(torch.tensor(points), 15, np.random.default_rng(0))
    ours = cdist(points, centres, "sqeuclidean").min(axis=1).sum()
    assert ours < 1.02 * KMeans(15, random_state=0).fit(points).inertia_


def test_typiclust_goes_round_the_clusters_by_labels_and_size(monkeypatch):
    monkeypatch.setattr(clusters, "MOST_CLUSTERS", 4)
    points, owner = blobs([90, 30, 60, 5], spread=0.01)
    left, expected = set(range(1, len(points))), []
    for cluster in [2, 1, 0, 2, 1, 0, 2]:
        members = [n for n in sorted(left) if owner[n] == cluster]
        distances = np.sort(cdist(points[members], points[members], "sqeuclidean"))
        expected.append(members[distances[:, 1 : 1 + min(20, len(members) // 2)].mean(1).argmin()])
        left.remove(expected[-1])
    assert select("typiclust", 7, embeddings=points, labelled=[0]).tolist() == expected


def test_probcovers_radius_is_the_largest_with_pure_balls():
    points, owner = blobs([70, 50, 80], spread=1)
    radius = pure_radius(torch.tensor(points), 3, np.random.default_rng(0))
    to_others = np.where(owner[:, None] == owner, np.inf, cdist(points, points, "sqeuclidean"))
    assert (to_others.min(axis=1) >= radius - 1e-9).mean() >= 0.95
    assert (to_others.min(axis=1) >= radius + 1e-9).mean() < 0.95


def test_probcover_is_the_greedy_cover_and_goes_on_once_all_is_covered():
    points = normalize(np.random.default_rng(0).normal(size=(150, 3)))
    within = cdist(points, points, "sqeuclidean") < 0.3
    picks = 4 + cover_with_balls(torch.tensor(points[4:]), torch.tensor(points[:4]), 60, 0.3)
    expected = greedy(lambda rows: within[4:, [0, 1, 2, 3, *rows]].any(1).sum(), range(4, 150), 10)
    assert picks[:10].tolist() == expected
    gaps = cdist(points, points[[0, 1, 2, 3, *picks]], "sqeuclidean").min(axis=1)
    assert len(set(picks)) == 60
    assert gaps.max() < 0.15


@pytest.mark.parametrize("labelled", [0, 9])
def test_maxherding_equals_brute_force_greedy(labelled):
    points = np.random.default_rng(0).normal(size=(90, 5))
    kernel = np.exp(-cdist(normalize(points), normalize(points), "sqeuclidean"))[labelled:]
    value = lambda rows: kernel[:, [*range(labelled), *rows]].max(axis=1).sum()  # noqa: E731
    picks = select("maxherding", 8, embeddings=points, labelled=range(labelled))
    assert picks.tolist() == greedy(value, range(labelled, 90), 8)


@pytest.mark.parametrize("scale", [100, 2.0**-80, 2.0**80])
@pytest.mark.parametrize("name", ["probcover", "maxherding", "typiclust", "badge", "dropquery"])
def test_the_embeddings_scale_changes_nothing(name, scale):
    evidence = random_evidence(200)
    scaled = evidence | {"embeddings": np.float32(scale * evidence["embeddings"])}
    assert set(select(name, 6, **scaled)) == set(select(name, 6, **evidence))


@pytest.mark.parametrize(
    "name", ["probcover", "maxherding", "typiclust", "batch-bald", "dropquery"]
)
def test_a_batch_may_be_larger_than_the_part_of_the_pool_that_is_compared(name, monkeypatch):
    monkeypatch.setattr(spreading, "MOST_COMPARED", 40)
    monkeypatch.setattr(spreading, "MOST_CLUSTERED", 40)
    picks = select(name, 130, labelled=range(10), **random_evidence(150))
    assert len(set(picks) - set(range(10))) == 130


@pytest.mark.parametrize("name", ["badge", "coreset"])
def test_the_pools_embeddings_are_never_copied_whole(name):
    evidence, lengths = random_evidence(3000), []

    def embeddings(rows):
        lengths.append(len(rows))
        return torch.tensor(evidence["embeddings"][rows])

    sources = {"embeddings": embeddings, "probs": torch.tensor(evidence["probs"]).__getitem__}
    rows, rng = np.arange(3000), np.random.default_rng(0)
    STRATEGIES[name].draw(Request(Evidence(3000, sources), rows[50:], rows[:50], 30, rng))
    assert max(lengths) <= farthest.FRAME_SAMPLE


def information(samples, rows):
    chances = [
        np.prod(samples[:, rows, labels], axis=1).mean()
        for labels in product(range(samples.shape[2]), repeat=len(rows))
    ]
    return entropy(chances) - entropy(samples[:, rows], axis=2).mean(axis=0).sum()


def test_batch_bald_equals_brute_force_greedy():
    samples = random_evidence(25, classes=3, checkpoints=12)["samples"]
    expected = greedy(lambda rows: information(samples, rows), range(25), 5)
    assert select("batch-bald", 5, samples=samples).tolist() == expected


def test_batch_bald_loses_little_by_sampling_outcomes_and_shortlisting(monkeypatch):
    samples = random_evidence(200, classes=3, checkpoints=30)["samples"]
    exact = information(samples, select("batch-bald", 6, samples=samples))
    monkeypatch.setattr(joint, "OUTCOMES", 20)
    monkeypatch.setattr(joint, "EXACT_VALUES", 1)
    assert information(samples, select("batch-bald", 6, samples=samples)) > 0.97 * exact


def test_batch_bald_passes_over_the_copies_that_bald_takes():
    halves, alternating = np.eye(2)[[0, 0, 1, 1]], 0.05 + 0.9 * np.eye(2)[[0, 1, 0, 1]]
    samples = np.stack([halves, halves, halves, alternating], axis=1)
    assert 3 not in select("bald", 2, samples=samples)
    assert 3 in select("batch-bald", 2, samples=samples)


def test_power_bald_draws_in_proportion_to_the_score():
    samples = random_evidence(4)["samples"]
    scores = entropy(samples.mean(axis=0), axis=1) - entropy(samples, axis=2).mean(axis=0)
    draws = Counter(tuple(select("power-bald", 2, samples=samples, seed=n)) for n in range(1500))
    for first, second in product(range(4), repeat=2):
        chance = scores[first] / scores.sum() * scores[second] / (scores.sum() - scores[first])
        assert draws[first, second] / 1500 == pytest.approx(chance * (first != second), abs=0.03)


@pytest.mark.parametrize(("twice", "among"), [(50, 2), (49, 1)])
def test_dropquery_clusters_what_dropout_changes_and_relaxes_if_that_is_too_little(twice, among):
    points, owner = blobs([100, 100], spread=0.5)
    order = np.random.default_rng(0).permutation(200)
    changes = np.zeros(200, dtype=int)
    changes[order[:twice]], changes[order[twice:120]] = 2, 1
    samples = np.eye(2)[(np.arange(3)[:, None] < changes).astype(int)]
    expected = []
    for cluster in (0, 1):
        members = np.flatnonzero((owner == cluster) & (changes >= among))
        expected.append(members[cdist(points[members], [points[members].mean(axis=0)]).argmin()])
    probs = np.tile([1.0, 0], (200, 1))
    assert (
        sorted(select("dropquery", 2, probs=probs, samples=samples, embeddings=points)) == expected
    )


@pytest.mark.parametrize("name", ["dropquery", "typiclust", "probcover", "maxherding"])
def test_a_first_batch_needs_no_model_and_finds_every_class(name, project, answer):
    assert set(answer(project.next(4, strategy=name)["id"]).values()) == {"a", "b", "c"}
