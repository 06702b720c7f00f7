"""A round in the plane: where the labelled, unlabelled and picked items lie, by t-SNE."""

import numpy as np

from evenhand.data.content import Rows
from evenhand.training.pool import UNLABELLED
from evenhand.training.round import Round

MOST_OF_A_KIND = {"never asked": 150, "unlabelled": 400, "labelled": 150, "picked": 100}
PERPLEXITY, ITERATIONS = 30, 500


def mapped_rounds(first: int, last: int) -> set[int]:
    return {first, (first + last) // 2, last}


def latent_map(current: Round, picks: Rows) -> list[tuple[str, float, float]]:
    """A sample of each kind of item, placed by the embeddings that the strategy could read."""
    from sklearn.manifold import TSNE

    pool, rng = current.pool, np.random.default_rng(0)
    unlabelled = pool.usable & (current.labels == UNLABELLED)
    unlabelled[picks] = False
    kinds = {
        "never asked": np.flatnonzero(unlabelled & ~pool.askable),
        "unlabelled": np.flatnonzero(unlabelled & pool.askable),
        "labelled": current.labelled,
        "picked": picks,
    }
    shown = {kind: rng.permutation(rows)[: MOST_OF_A_KIND[kind]] for kind, rows in kinds.items()}
    points = current.fit.sources["embeddings"](np.concatenate([*shown.values()])).cpu().numpy()
    if min(points.shape) < 2 or not np.ptp(points, axis=0).any():
        return []
    perplexity = min(PERPLEXITY, (len(points) - 1) / 3)
    places = TSNE(perplexity=perplexity, max_iter=ITERATIONS, random_state=0).fit_transform(points)
    names = [kind for kind, rows in shown.items() for _ in rows]
    return [(n, round(x, 2), round(y, 2)) for n, (x, y) in zip(names, places.tolist(), strict=True)]
