"""One DIAL scoring round with ResNet-18 on 2,000 image files, beside the plain way of doing it."""

import io
import tempfile
import time
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from common import arguments, resumed, show, split
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset
from transformers import ResNetModel

from evenhand.data.content import Content
from evenhand.data.encoders.registry import named_encoder
from evenhand.data.encoders.tunable import Tunable
from evenhand.selection.evidence import Evidence
from evenhand.selection.strategies import DIAL
from evenhand.selection.strategy import Request
from evenhand.training.fitting import trained
from evenhand.training.learner import Lesson
from evenhand.training.settings import Training
from evenhand.training.trainer import Checkpoints
from evenhand.training.tuning import Tuner

SIZE, POOL, LABELS, K = 64, 2000, 300, 100
TRAININGS = {
    "--train all": Training(train="all"),
    "as in the paper": Training(
        train="all", probe=False, optimiser="sgd", learning_rate=1e-3, rate_shape="constant",
        steps=100,
    ),
}  # fmt: skip


class Files(Dataset):
    def __init__(self, paths, spec):
        self.paths = paths
        self.mean, self.deviation = (torch.tensor(spec[name]) for name in ("mean", "deviation"))

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, row):
        pixels = torch.tensor(np.array(Image.open(self.paths[row]).convert("RGB"))) / 255
        return ((pixels - self.mean) / self.deviation).permute(2, 0, 1).contiguous()


@torch.inference_mode()
def plain(paths, spec, saved, model):
    """Reload each checkpoint, and run a DataLoader over the pool. 32 is the quickest batch here."""
    trajectory = []
    for path in saved:
        body, head = torch.load(path)
        model.load_state_dict(body)
        batches = DataLoader(Files(paths, spec), batch_size=32)
        features = torch.cat([model(batch).pooler_output.flatten(1) for batch in batches])
        trajectory.append(nn.functional.linear(features, *head).softmax(dim=1))
    by_item = torch.stack(trajectory, dim=1)
    return torch.cdist(by_item, by_item).sum(dim=(1, 2)).topk(K).indices.numpy()


def ours(paths, tunable, networks, lesson, *, screen):
    """From the files and an empty cache, as in a project's first round."""
    with tempfile.TemporaryDirectory() as cache:
        rows, content = np.arange(len(paths)), Content({"image": paths})
        tuner = Tuner(tunable.backbone, tunable.cached_inputs(Path(cache), rows, content.take))
        earlier = [network.for_inference() for network in networks[:-1]]
        fit = tuner.evidence(
            networks[-1], replace(lesson, training=Training(screen=screen)), earlier
        )
        evidence = Evidence(len(rows), fit.sources, fit.checkpoints)
        return DIAL.pick(Request(evidence, rows, rows[:0], K, np.random.default_rng(0)))


def clocked(function, *values, **options):
    started = time.perf_counter()
    return function(*values, **options), time.perf_counter() - started


def measure(name, paths, targets, work):
    encoder = named_encoder("image", f"microsoft/resnet-18:{SIZE}", {}, "cpu")
    tunable, checkpoints = Tunable(encoder, last_block=False), Checkpoints(10, deepcopy)
    lesson = Lesson(
        rows=np.arange(LABELS), targets=targets[POOL:], weights=np.ones(LABELS, np.float32),
        classes=10, training=TRAININGS[name], seed=0, usable=np.ones(LABELS, bool),
    )  # fmt: skip
    labelled = encoder.inputs(Content({"image": paths[POOL:]}))
    trained(Tuner(tunable.backbone, labelled), lesson, [checkpoints])
    networks, saved = [n.eval() for n in checkpoints.networks], []
    for number, network in enumerate(networks):
        scaler, head = network.top.encoder, network.top.head
        weight = head.weight / scaler.scale
        saved.append(work / f"checkpoint-{number}.pt")
        linear = (weight, head.bias - weight @ scaler.mean)
        torch.save((network.backbone.network.state_dict(), linear), saved[-1])
    model = ResNetModel(encoder.backbone.network.config).eval()
    expected, baseline = clocked(plain, paths[:POOL], encoder.spec, saved, model)
    for screen in (True, False):
        picks, seconds = clocked(ours, paths[:POOL], tunable, networks, lesson, screen=screen)
        yield {
            "training": name,
            "drops settled items": screen,
            "plain seconds": baseline,
            "our seconds": seconds,
            "ratio": baseline / seconds,
            "same picks": np.isin(picks, expected).mean(),
        }


def main():
    options = arguments(__doc__)
    table = split(options.data, "cifar10", "test", POOL + LABELS)
    (options.work / "images").mkdir(exist_ok=True)
    paths = np.array([str(options.work / "images" / f"{name}.jpg") for name in table["id"]], object)
    for data, path in zip(table["image"], paths, strict=True):
        Image.open(io.BytesIO(data)).resize((SIZE, SIZE)).save(path, quality=90)
    targets = np.unique(table["label"], return_inverse=True)[1]
    results = [
        resumed(
            options.work / f"scoring-{n}.csv", lambda t=t: measure(t, paths, targets, options.work)
        )
        for n, t in enumerate(TRAININGS)
    ]
    show(pd.concat(results))


if __name__ == "__main__":
    main()
