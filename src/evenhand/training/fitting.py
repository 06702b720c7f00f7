"""Fitting a model to a lesson, with whatever its strategy and the rectifier add to training.

A method that carries state from round to round goes through the earlier lessons first, from the
latest whose outcome is stored. So the outcome depends on the labels alone, and not on the store.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from evenhand.devices import seeded
from evenhand.progress import progress
from evenhand.selection.evidence import Rows
from evenhand.training import counterfactuals, rectification, sampling
from evenhand.training.learner import Classifier, Fit, Learner, Lesson
from evenhand.training.predictors import DynamicsPredictor, LossPredictor, Predictor
from evenhand.training.trainer import AddOn, Checkpoints
from evenhand.training.weights import Parts, Store


def fit(learner: Learner, lessons: Sequence[Lesson], store: Store) -> Fit:
    """The model after the last of the lessons."""
    lesson = lessons[-1]
    # A head that starts afresh is trained sooner than it is stored.
    stored = lesson.carries_on or lesson.training.tunes
    # Checkpoints are not stored, so a strategy that needs them has the last lesson taught again.
    done, parts = _latest(
        store, lessons[: len(lessons) - lesson.keep_checkpoints] if stored else []
    )
    checkpoints = Checkpoints(lesson.training.checkpoints, lambda each: each.for_inference())
    with seeded(lesson.seed, learner.device):
        network = _restored(learner, lesson, parts) if parts else None
    with progress("Going through the rounds", len(lessons) - done) as advance:
        for number, current in enumerate(lessons[done:], start=done):
            watching = [checkpoints] if current is lesson and lesson.keep_checkpoints else []
            with seeded(current.seed, learner.device):
                network = network or learner.start(current)
                parts = _taught(learner, network, current, parts, watching)
            if stored:
                store.save(current.key, parts, spare=lessons[number - 1].key)
            advance(1)
    assert network
    return _evidence(learner, network, lesson, parts, checkpoints.networks[:-1])


def trained(learner: Learner, lesson: Lesson, add_ons: Sequence[AddOn]) -> Classifier:
    """A new network after this one lesson, for a caller that wants to watch it train."""
    with seeded(lesson.seed, learner.device):
        network = learner.start(lesson)
        learner.teach(network, lesson, add_ons)
    return network


def _latest(store: Store, lessons: Sequence[Lesson]) -> tuple[int, Parts]:
    for count in range(len(lessons), 0, -1):
        if parts := store.load(lessons[count - 1].key):
            return count, parts
    return 0, {}


def _restored(learner: Learner, lesson: Lesson, parts: Parts) -> Classifier:
    network = learner.blank(lesson)
    network.load_state_dict(parts["student"], strict=False)
    return network.eval()


def _taught(
    learner: Learner, network: Classifier, lesson: Lesson, last: Parts, watching: Sequence[AddOn]
) -> Parts:
    """Train the network in place, and return all that the next round needs."""
    rectifier, add_ons, parts = lesson.training.rectifier, list(watching), Parts()
    if rectifier:
        parts |= rectification.before_training(learner, network, lesson, last)
    if predictor := _predictor(learner, network, lesson, last):
        add_ons.append(predictor)
    if lesson.aid in ("dropout", "shared-dropout"):
        add_ons.append(sampling.Dropout())
    warm_up = counterfactuals.WarmUp(lesson.targets)
    if lesson.aid == "counterfactuals":
        add_ons += [] if last else [warm_up]
        if lesson.originals is not None:
            threshold = lesson.training.mask_threshold
            add_ons.append(counterfactuals.InvariantMasking(lesson.originals, threshold))
    learner.teach(network, lesson, add_ons)
    parts["student"] = student = network.trained_weights()
    if predictor:
        parts["predictor"] = predictor.module.state_dict()
    if rectifier:
        parts |= rectification.after_training(
            learner.evidence(network, lesson), student, lesson, last
        )
    if lesson.aid == "counterfactuals":
        fits = [learner.evidence(each, lesson) for each in (*warm_up.networks, network)]
        parts |= counterfactuals.recorded(fits, lesson, last)
    return parts


def _predictor(
    learner: Learner, network: Classifier, lesson: Lesson, parts: Parts
) -> Predictor | None:
    if not lesson.reads_stages:
        return None
    widths = [s.shape[1] for s in learner.evidence(network, lesson).stages(lesson.rows[:1])]
    predictor: Predictor
    with seeded(lesson.seed, learner.device):
        if lesson.aid == "loss-module":
            predictor = LossPredictor(widths)
        else:
            predictor = DynamicsPredictor(widths, len(lesson.rows), lesson.classes)
    if "predictor" in parts:
        predictor.module.load_state_dict(parts["predictor"])
    predictor.module.to(learner.device)
    return predictor


def _evidence(
    learner: Learner,
    network: Classifier,
    lesson: Lesson,
    parts: Parts,
    earlier: Sequence[Classifier],
) -> Fit:
    found = learner.evidence(network, lesson, earlier)
    sources, stages = dict(found.sources), found.stages
    if predictor := _predictor(learner, network, lesson, parts):

        @torch.no_grad()
        def predicted(rows: slice | Rows) -> Tensor:
            return predictor.predict(stages(rows))

        sources[predictor.kind] = predicted
    if "records" in parts:
        sources["trajectory"] = lambda rows: parts["records"]["probs"][:, rows]
    measures = {name: float(value) for name, value in parts.get("measures", {}).items()}
    found = replace(found, sources=sources, measures=measures)
    if lesson.training.rectifier:
        found = rectification.in_latent_space(found)
    if lesson.aid in ("dropout", "shared-dropout"):
        return sampling.with_dropout_samples(found, lesson.seed)
    if lesson.aid == "feature-dropout":
        return sampling.with_masked_samples(found, lesson)
    if lesson.aid == "weight-noise":
        return sampling.with_noise_samples(found, learner, network, lesson)
    return found
