"""DIAL's variants, its screening, BADGE and CoreSet, each against a plain reference."""

from collections import Counter
from itertools import product

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist, jensenshannon
from scipy.stats import entropy
from test_selection import random_evidence

from evenhand import select
from evenhand.selection import scores
from evenhand.selection.screening import screened_disparity


def pairs(distance):
    return lambda path: sum(distance(p, q) for p, q in product(path, repeat=2))


VARIANTS = {
    "dial-kl": (scores.trajectory_kl, pairs(entropy)),
    "dial-js": (scores.trajectory_jensen_shannon, pairs(lambda p, q: jensenshannon(p, q) ** 2)),
    "dial-entropy": (scores.ensemble_entropy, lambda path: entropy(path.mean(axis=0))),
    "dial-bald": (
        scores.mutual_information,
        lambda path: entropy(path.mean(axis=0)) - entropy(path, axis=1).mean(),
    ),
}


@pytest.mark.parametrize(("classes", "checkpoints"), [(2, 2), (5, 4)])
@pytest.mark.parametrize("name", VARIANTS)
def test_variants_equal_their_definitions(name, classes, checkpoints):
    score, definition = VARIANTS[name]
    trajectory = random_evidence(30, classes, checkpoints)["trajectory"]
    expected = np.array([definition(path) for path in trajectory.transpose(1, 0, 2)])
    np.testing.assert_allclose(score(torch.tensor(trajectory)), expected, atol=1e-9)
    assert select(name, 5, trajectory=trajectory).tolist() == np.argsort(-expected)[:5].tolist()


@pytest.mark.parametrize("name", VARIANTS)
def test_variants_are_finite_on_certain_predictions(name):
    trajectory = torch.eye(2)[torch.tensor([[0, 0], [0, 1]])]
    assert VARIANTS[name][0](trajectory).isfinite().all()
    assert select(name, 1, trajectory=trajectory).tolist() == [1]


@pytest.mark.parametrize("scale", [1e-25, 1, 1e25])
def test_coreset_is_greedy_k_centre(scale):
    points, chosen = random_evidence(200)["embeddings"] + 50, list(range(70))
    for _ in range(15):
        chosen.append(cdist(points, points[chosen]).min(axis=1).argmax())
    rows = select("coreset", 15, embeddings=np.float32(scale * points), labelled=range(70))
    assert rows.tolist() == chosen[70:]


def test_badge_draws_as_k_means_plus_plus_on_the_full_gradients():
    evidence = random_evidence(5, classes=3)
    probs, features = evidence["probs"], evidence["embeddings"]
    gradients = []
    for p, h in zip(torch.tensor(probs), torch.tensor(features), strict=True):
        weight = torch.zeros(3, 6, dtype=h.dtype, requires_grad=True)
        torch.nn.functional.cross_entropy(weight @ h + p.log(), p.argmax()).backward()
        gradients.append(weight.grad.flatten().numpy())
    distances = cdist(gradients, gradients, "sqeuclidean")
    first = np.linalg.norm(gradients, axis=1).argmax()
    draws = Counter(
        tuple(select("badge", 3, probs=probs, embeddings=features, seed=n)) for n in range(1500)
    )
    for second, third in product(range(5), repeat=2):
        nearest = distances[[first, second]].min(axis=0)
        chance = distances[first, second] / distances[first].sum() * nearest[third] / nearest.sum()
        assert draws[first, second, third] / 1500 == pytest.approx(chance, abs=0.03)


def drifting(noise, checkpoints):
    """Logits that move from one random belief to another, with jitter at each checkpoint."""
    rng = np.random.default_rng(0)
    start, change = rng.normal(size=(2, 2000, 4)) * [[[3]], [[2]]]
    progress = np.linspace(0, 1, checkpoints)[:, None, None] ** 0.5
    logits = start + progress * change + noise * rng.normal(size=(checkpoints, 2000, 4))
    return torch.tensor(logits).float().softmax(dim=2)


@pytest.mark.parametrize(
    ("noise", "checkpoints", "most_work"), [(0.1, 10, 0.65), (0.3, 25, 0.55), (5, 10, 1), (0, 3, 1)]
)
def test_screening_keeps_the_best_and_scores_them_exactly(noise, checkpoints, most_work):
    trajectory, work = drifting(noise, checkpoints), []

    def source(probs):
        return lambda rows: work.append(len(rows)) or probs[rows]

    rows, values = screened_disparity([source(p) for p in trajectory], np.arange(100, 2000), 100)
    exact = scores.trajectory_disparity(trajectory).numpy()
    np.testing.assert_allclose(values, exact[rows], rtol=1e-5)
    assert np.isin(100 + np.argsort(-exact[100:])[:100], rows).mean() >= 0.98
    assert sum(work) <= most_work * 1900 * checkpoints + 1
