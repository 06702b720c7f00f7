"""Selection beside the best peer for each strategy, and its growth to a million items."""

import json
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pools
import torch
from common import arguments, resumed, show
from contenders import StoredPool
from objectives import OBJECTIVES
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits

from evenhand.selection.clusters import MOST_CLUSTERS, k_means
from evenhand.selection.strategies import STRATEGIES

BATCH, MOST_REAL = 100, 100_000
# The strategy, the pool's size, the best peer and its options.
CONTESTS = [
    ("badge", 100_000, "small_text", {}),
    ("coreset", 100_000, "scikit_activeml", {}),
    ("typiclust", 100_000, "scikit_activeml", {}),
    ("probcover", 10_000, "scikit_activeml", {}),
    ("maxherding", 10_000, "scikit_activeml", {}),
    ("maxherding", 100_000, "scikit_activeml", {"subsample": 5000}),
    ("batch-bald", 10_000, "scikit_activeml", {}),
    ("dropquery", 100_000, "scikit_activeml", {}),
    ("bald", 100_000, "baal", {}),
    ("margin", 1_000_000, "modal", {}),
    ("entropy", 1_000_000, "modal", {}),
]
GROWTH = [(100_000, BATCH), (100_000, 10 * BATCH), (1_000_000, BATCH)]


def run(python, contender, strategy, folder, k=BATCH, **settings):
    job = json.dumps([contender, strategy, str(folder), k, settings])
    threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], str(options.threads))
    script = Path(__file__).with_name("contenders.py")
    done = subprocess.run([python, script, job], capture_output=True, env=os.environ | threads)
    if done.returncode:
        raise SystemExit(done.stderr.decode())
    return json.loads(done.stdout.splitlines()[-1])


def pool_of(kind, size):
    make = partial(pools.real, options.data, options.work) if kind == "real" else pools.synthetic
    return pools.stored(options.work / f"{kind}-{size}", partial(make, size))


def contest(kind, strategy, size, peer, settings):
    folder, (name, objective) = pool_of(kind, size), OBJECTIVES[strategy]
    ours = run(sys.executable, "evenhand", strategy, folder, device=options.device)
    theirs = run(
        options.peers or pools.peer_python(options.work), peer, strategy, folder, **settings
    )
    row = {"pool": kind, "strategy": strategy, "items": size, "peer": peer}
    row |= {"s": ours["seconds"], "peer s": theirs["seconds"]}
    row |= {"ratio": theirs["seconds"] / ours["seconds"], "MB": ours["MB"], "peer MB": theirs["MB"]}
    for title, result in (("quality", ours), ("peer quality", theirs)):
        row[title] = objective(StoredPool(folder), np.array(result["picks"]))
    return [row | {"same picks": len({*ours["picks"]} & {*theirs["picks"]}), "quality is": name}]


def clustering(kind):
    """TypiClust's k-means beside scikit-learn's, on which the peer runs."""
    points = StoredPool(pool_of(kind, 100_000)).load("embeddings")
    tensor = torch.from_numpy(points).to(options.device)
    centres = k_means(tensor, MOST_CLUSTERS, np.random.default_rng(0))[0].cpu().numpy()
    theirs = KMeans(MOST_CLUSTERS, random_state=0).fit(points)
    inertia, theirs.cluster_centers_ = theirs.inertia_, centres
    return [{"pool": kind, "percent above": 100 * (-theirs.score(points) / inertia - 1)}]


def growth(strategy):
    row = {"strategy": strategy}
    for size, k in GROWTH:
        # `auto` is timed as a project's whole round, with its fit.
        contender = "project_round" if strategy == "auto" else "evenhand"
        folder = pool_of("synthetic", size)
        found = run(sys.executable, contender, strategy, folder, k, device=options.device)
        row[f"s, {k:,} of {size:,}"] = found["seconds"]
    return [row | {"MB at the largest": found["MB"]}]


def one_pass():
    """The quickest of NumPy's matrix-vector products over a million embeddings."""
    points, seconds = StoredPool(pool_of("synthetic", 1_000_000)).load("embeddings"), []
    with threadpool_limits(options.threads):
        for vector in points[:9]:
            started = time.perf_counter()
            points @ vector
            seconds.append(time.perf_counter() - started)
    return [{"strategy": "one matrix-vector pass", "s, 100 of 1,000,000": min(seconds)}]


def part(name, measure, *given):
    return resumed(options.work / f"{options.device}-{name}.csv", partial(measure, *given))


def more(parser):
    parser.add_argument("--data", type=Path, help="folder of data sets, for real embeddings too")
    parser.add_argument("--device", default="cpu", help="evenhand's; the peers use the CPU")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--peers", type=Path, help="an interpreter that has the peers already")
    parser.add_argument("--only", nargs="+", default=list(STRATEGIES), metavar="STRATEGY")
    parser.add_argument("--parts", nargs="*", default=["peers", "k-means", "growth"])


if __name__ == "__main__":
    options = arguments(__doc__, data=False, more=more)
    kinds = ["synthetic", "real"] if options.data else ["synthetic"]
    if "peers" in options.parts:
        rows = [
            part(f"{kind}-{entry[0]}-{entry[1]}", contest, kind, *entry)
            for kind in kinds
            for entry in CONTESTS
            if entry[0] in options.only and (kind == "synthetic" or entry[1] <= MOST_REAL)
        ]
        show(pd.concat(rows, ignore_index=True), "{:.4g}")
    if "k-means" in options.parts:
        show(pd.concat([part(f"k-means-{kind}", clustering, kind) for kind in kinds]))
    if "growth" in options.parts:
        rows = [part(f"growth-{name}", growth, name) for name in options.only]
        show(pd.concat([*rows, part("pass", one_pass)]).set_index("strategy"), "{:.3g}")
