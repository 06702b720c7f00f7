"""One timed selection by evenhand or a peer. `selection.py` runs it in a process of its own.

It imports only what the contender needs, since the peers live in another environment. Everyone
gets ready-made predictions, except for DropQuery, where drawing them is most of the work.
"""

import json
import re
import sys
import time
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np

REPEATS, REPEAT_SECONDS = 9, 3


def evenhand(strategy, pool, k, device):
    import torch

    from evenhand import select
    from evenhand.selection.strategies import find_strategy

    if strategy == "dropquery":
        return whole_round(strategy, pool, k, device)
    needs = find_strategy(strategy).needs or ["probs"]
    evidence = {kind: torch.from_numpy(pool.load(kind)).to(device) for kind in needs}
    return lambda: select(strategy, k, labelled=pool.labelled, classes=pool.classes, **evidence)


def whole_round(strategy, pool, k, device):
    """Fit, score and pick."""
    import torch

    from evenhand.data.cache import Embeddings
    from evenhand.selection.strategies import find_strategy
    from evenhand.training.heads import HeadLearner
    from evenhand.training.pool import Pool
    from evenhand.training.round import Round
    from evenhand.training.settings import Training

    every = np.arange(pool.size)
    learner = HeadLearner(Embeddings(pool.load("embeddings"), every), torch.device(device))
    items, labels = Pool(learner, every, every >= 0, None), pool.labels(-1)
    plan = {"strategy": find_strategy(strategy), "objective": None, "training": Training()}

    def ask():
        current = Round(pool=items, labels=labels, classes=pool.classes, seed=0, **plan)
        return current.ask(k, items.candidates(labels >= 0)).rows

    return ask


def project_round(strategy, pool, k, device):
    """`Project.next`, which also reads the log and maps the cache."""
    import pyarrow as pa

    from evenhand import Project

    if not (folder := pool.folder / "project").exists():
        x, labels = pool.load("embeddings"), pool.labels(-1)
        table = {"vector": pa.FixedSizeListArray.from_arrays(x.ravel(), x.shape[1])}
        table["label"] = pa.array(labels, mask=labels < 0)
        Project.init(folder, pa.table(table), embedding="vector", label="label")
    project, seeds = Project(folder, device=device), np.random.default_rng()
    project.next(k, seed=seeds.integers(2**31))  # Imports what it needs.
    return lambda: project.next(k, strategy=strategy, seed=seeds.integers(2**31)).index


def scikit_activeml(strategy, pool, k, subsample=None):
    from skactiveml import pool as strategies
    from skactiveml.classifier import SklearnClassifier
    from sklearn.linear_model import LogisticRegression

    if strategy == "batch-bald":
        samples = pool.load("samples")[:, pool.unlabelled]
        utilities = strategies.batch_bald
        return lambda: pool.unlabelled[np.nanargmax(utilities(samples, k, random_state=0), axis=1)]
    x, y, options = pool.load("embeddings"), pool.labels(np.nan), {}
    name = {"coreset": "CoreSet", "typiclust": "TypiClust", "probcover": "ProbCover"}
    name |= {"maxherding": "MaxHerding", "dropquery": "DropQuery"}
    # Its default width is the number of dimensions. The paper's, and ours, is 1.
    settings = {"maxherding": {"metric_dict": {"gamma": 1}}, "dropquery": {"n_dropout_samples": 3}}
    chosen = getattr(strategies, name[strategy])(random_state=0, **settings.get(strategy, {}))
    if strategy == "dropquery":
        options["clf"] = SklearnClassifier(LogisticRegression(), classes=range(pool.classes))
    if subsample:
        chosen = strategies.SubSamplingWrapper(chosen, subsample, random_state=0)
    return lambda: chosen.query(x, y, batch_size=k, **options)


def small_text(strategy, pool, k):
    from small_text.integrations.pytorch.query_strategies import BADGE

    x, probs, left = pool.load("embeddings"), pool.load("probs"), pool.unlabelled
    return lambda: left[BADGE(pool.classes).sample(None, None, left, None, None, k, x, probs)]


def baal(strategy, pool, k):
    from baal.active.heuristics import BALD

    samples = np.ascontiguousarray(pool.load("samples")[:, pool.unlabelled].transpose(1, 2, 0))
    return lambda: pool.unlabelled[BALD()(samples)[:k]]


def modal(strategy, pool, k):
    from modAL import uncertainty

    sampling = getattr(uncertainty, f"{strategy}_sampling")
    probs, model = pool.load("probs")[pool.unlabelled], SimpleNamespace(predict_proba=lambda p: p)
    return lambda: pool.unlabelled[sampling(model, probs, n_instances=k)[0]]


class StoredPool:
    """The arrays that `selection.py` wrote. The first rows are labelled."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.known = self.load("labels")
        self.size, self.classes = np.load(self.folder / "probs.npy", mmap_mode="r").shape
        self.labelled, self.unlabelled = np.split(np.arange(self.size), [len(self.known)])

    def load(self, kind):
        return np.load(self.folder / f"{'samples' if kind == 'trajectory' else kind}.npy")

    def labels(self, missing):
        return np.append(self.known, np.full(len(self.unlabelled), missing))


def megabytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measured(call, device):
    """The median time of a few calls, and the most memory held beyond what the inputs take."""
    if device != "cpu":
        import torch

        call()  # Loads the GPU's kernels.
        torch.cuda.reset_peak_memory_stats()
        on_gpu = torch.cuda.memory_allocated()
    Path("/proc/self/clear_refs").write_text("5")
    before, seconds = megabytes("VmRSS"), []
    while len(seconds) < REPEATS and sum(seconds) < REPEAT_SECONDS:
        started = time.perf_counter()
        picks = call()
        seconds.append(time.perf_counter() - started)
    peak = megabytes("VmHWM") - before
    if device != "cpu":
        peak += (torch.cuda.max_memory_allocated() - on_gpu) / 2**20
    return {"seconds": np.median(seconds), "MB": peak, "picks": np.asarray(picks).tolist()}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    contender, strategy, folder, k, options = json.loads(sys.argv[1])
    call = globals()[contender](strategy, StoredPool(folder), k, **options)
    print(json.dumps(measured(call, options.get("device", "cpu"))))
