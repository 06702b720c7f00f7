"""How good a batch is by its strategy's own objective, in plain NumPy and SciPy."""

import numpy as np
from scipy.special import logsumexp, softmax
from scipy.stats import entropy
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances_argmin_min
from sklearn.preprocessing import normalize


def nearest(points, chosen):
    return pairwise_distances_argmin_min(points, points[chosen])[1]


def largest_gap(pool, picks):
    return nearest(pool.load("embeddings"), np.append(pool.labelled, picks)).max()


def gradient_potential(pool, picks):
    """The mean squared distance from a gradient to the nearest pick's."""
    x, probs = pool.load("embeddings"), pool.load("probs")
    errors = np.eye(pool.classes)[probs.argmax(axis=1)] - probs
    norms = (x * x).sum(axis=1) * (errors * errors).sum(axis=1)
    products = (x @ x[picks].T) * (errors @ errors[picks].T)
    return (norms[:, None] + norms[picks] - 2 * products).min(axis=1)[pool.unlabelled].mean()


def quantisation(pool, picks):
    return np.mean(nearest(pool.load("embeddings"), np.append(pool.labelled, picks)) ** 2)


def kernel_gain(pool, picks):
    """What the batch adds to the pool's mean likeness to a labelled item, in thousandths."""
    points = normalize(pool.load("embeddings"))
    before, after = (nearest(points, np.append(pool.labelled, p)) for p in (picks[:0], picks))
    return 1000 * np.mean(np.exp(-(after**2)) - np.exp(-(before**2)))


def ball_coverage(pool, picks):
    """The percentage of the pool within the paper's radius of a labelled or picked item."""
    points = normalize(pool.load("embeddings"))
    clusters = KMeans(pool.classes, random_state=1).fit_predict(points)
    apart = [nearest(points, clusters != n)[clusters == n] for n in range(pool.classes)]
    radius = np.quantile(np.concatenate(apart), 0.05)
    return 100 * np.mean(nearest(points, np.append(pool.labelled, picks)) < radius)


def joint_information(pool, picks, outcomes=200_000):
    """In nats, of the first ten picks: a whole batch comes near the limit, log(draws), anyhow."""
    samples, rng = pool.load("samples")[:, picks[:10]].astype(float), np.random.default_rng(0)
    drawn, logs = rng.integers(len(samples), size=outcomes), np.zeros((len(samples), outcomes))
    for probs in samples.transpose(1, 0, 2):
        labels = (rng.random((outcomes, 1)) > probs.cumsum(axis=1)[drawn, :-1]).sum(axis=1)
        logs += np.log(probs[:, labels] + 1e-300)
    return np.log(len(samples)) - entropy(softmax(logs - logsumexp(logs, axis=0), axis=0)).mean()


def mean_score(kind, score):
    return lambda pool, picks: score(pool.load(kind)[..., picks, :]).mean()


OBJECTIVES = {
    "badge": ("k-means++ potential, lower", gradient_potential),
    "coreset": ("largest gap, lower", largest_gap),
    "typiclust": ("squared distance to a label, lower", quantisation),
    "dropquery": ("squared distance to a label, lower", quantisation),
    "probcover": ("percent covered, higher", ball_coverage),
    "maxherding": ("kernel gain, higher", kernel_gain),
    "batch-bald": ("joint information, higher", joint_information),
    "bald": (
        "mean score, higher",
        mean_score("samples", lambda s: entropy(s.mean(0), axis=1) - entropy(s, axis=2).mean(0)),
    ),
    "margin": ("mean gap, lower", mean_score("probs", lambda p: np.diff(np.sort(p)[:, -2:]))),
    "entropy": ("mean score, higher", mean_score("probs", lambda p: entropy(p, axis=1))),
}
