"""The task on which a recipe runs."""

from functools import partial
from pathlib import Path

import numpy as np

from evenhand.cluster import Cluster
from evenhand.data.benchmarks.catalogue import BENCHMARKS, load_benchmark
from evenhand.data.benchmarks.edited import NEVER_ASKED
from evenhand.data.benchmarks.official import TEST, TRAIN, VALIDATION
from evenhand.data.benchmarks.text_catalogue import TEXT_BENCHMARKS, load_texts
from evenhand.data.content import fingerprint
from evenhand.data.encoders.registry import named_encoder
from evenhand.data.encoders.tunable import Tunable
from evenhand.data.inputs import Inputs
from evenhand.data.roles import Roles
from evenhand.devices import resolve_device
from evenhand.errors import EvenhandError
from evenhand.experiments.recipe import Recipe
from evenhand.experiments.splitting import Split
from evenhand.experiments.task import Task, describe_encoder, divide, load_task
from evenhand.training.settings import Training
from evenhand.training.tuning import Tuner

BENCHMARK_NAMES = [*BENCHMARKS, *TEXT_BENCHMARKS]


def benchmark_task(
    recipe: Recipe,
    name: str,
    data: Path,
    cache: Path,
    device: str | None,
    cluster: Cluster | None = None,
) -> Task:
    if "train" in recipe.vary:
        raise EvenhandError("A recipe cannot vary `train`. Write one for each value.")
    if name in TEXT_BENCHMARKS:
        return _text_task(recipe, name, data, cache, device, cluster)
    return _image_task(recipe, name, data, device)


def _text_task(
    recipe: Recipe, name: str, data: Path, cache: Path, device: str | None, cluster: Cluster | None
) -> Task:
    table = load_texts(name, data, pool=recipe.pool, held_out=recipe.held_out)
    others = sorted(set(table["split"]) - {"train", "val", "test"})
    texts = [column for column in table.columns if column.startswith("text")]
    return load_task(
        table,
        Roles.of(text=texts, id="id", label="label", split="split", edit_of="edit_of"),
        classes=[],
        hide_groups=True,
        never_ask=[split for split in others if split == NEVER_ASKED],
        also_test=[split for split in others if split != NEVER_ASKED],
        encoder=recipe.encoder,
        training=Training(**recipe.training),
        cache=cache,
        encoding=None,
        device=device,
        cluster=cluster,
    )


def _image_task(recipe: Recipe, name: str, data: Path, device: str | None) -> Task:
    if recipe.training.get("train") != "all":
        raise EvenhandError(
            "An image recipe trains the whole network. Use `simulate` for the rest."
        )
    target, scaling = resolve_device(device), BENCHMARKS[name].scaling or {}
    encoder = named_encoder("image", recipe.encoder, scaling, device).as_network()
    pictures = load_benchmark(
        name, data, encoder.spec["size"], pool=recipe.pool, held_out=recipe.held_out
    )
    names = np.array(pictures.attribute_names or [], dtype=object)
    pool, validation, test = (
        np.flatnonzero(pictures.splits == s) for s in (TRAIN, VALIDATION, TEST)
    )
    return divide(
        Inputs.of(pictures.images, target),
        partial(Tuner, Tunable(encoder, last_block=False).backbone),
        Split(pool=pool, validation=validation, test=test),
        labels=np.array(pictures.classes, dtype=object)[pictures.labels],
        groups=None if pictures.attributes is None else names[pictures.attributes],
        classes=pictures.classes,
        fingerprints=np.array([fingerprint(image.tobytes()) for image in pictures.images]),
        empty=np.zeros(len(pictures.labels), dtype=bool),
        hide_groups=True,
        description={
            "groups": ["the spurious attribute"] if len(names) else [],
            **describe_encoder(encoder.spec, target),
        },
    )
