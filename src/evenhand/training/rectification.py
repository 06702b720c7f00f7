"""VaGeRy (Chen et al., 2025) between rounds: its teacher, its memory and the bias that it sees.

The reception phase is ordinary training of a `VariationalHead`.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from evenhand.devices import threads_for
from evenhand.selection.evidence import Rows
from evenhand.selection.scores import entropy
from evenhand.training.learner import Classifier, Fit, Learner, Lesson
from evenhand.training.settings import Rectifier
from evenhand.training.trainer import Schedule, descend
from evenhand.training.tuned import trainable_copy
from evenhand.training.variational import (
    Gaussian,
    VariationalHead,
    aggregate,
    correction,
    divergence,
    draw,
)
from evenhand.training.weights import Parts, Weights

BATCH_SIZE, MOST_ITEMS = 128, 4096
# Under fine-tuning each unlabelled item costs passes through the encoder, so few are read.
LEAST_TUNED_ITEMS, TUNED_ITEMS_PER_LABEL = 256, 2
TINY = 1e-8


def uncertainty_consistency(teacher: Tensor, student: Tensor, slack: float) -> Tensor:
    """UCR (Eq. 11): above one only where the student is surer than its teacher, beyond the slack.

    Takes (items, classes) probabilities and returns (items,).
    """
    return (entropy(teacher) / (entropy(student) + max(slack, TINY))).clamp(min=1)


def fluctuation_restriction(teacher: Tensor, student: Tensor, slack: float) -> Tensor:
    """FR (Eq. 12): the deviation over classes of the two predictions' gap, or else the slack."""
    return ((teacher - student).square().mean(dim=1) + TINY**2).sqrt().clamp(min=slack)


def memorise(
    student: tuple[VariationalHead, Tensor],
    teacher: tuple[VariationalHead, Tensor],
    memory: nn.Module,
    settings: Rectifier,
    rng: np.random.Generator,
) -> None:
    """The memorisation phase (Eqs. 1, 2 and 13), for heads with their features of the same items.

    It moves the memory, the receptance module and the prior, and nothing else.
    """
    head, decoder = student[0], teacher[0].decoder
    with torch.no_grad():
        own, earlier = (network.posterior(features) for network, features in (student, teacher))

    def loss(batch: slice | Rows, _: int) -> Tensor:
        posterior = own[0][batch], own[1][batch]
        latent = draw((earlier[0][batch], earlier[1][batch]))
        taught = (decoder(latent) + memory(head.prior_mean - latent)).softmax(dim=1)
        learnt = head.rectified(draw(posterior)).softmax(dim=1)
        return (
            settings.ucr_weight * uncertainty_consistency(taught, learnt, settings.ucr_slack)
            + settings.fr_weight * fluctuation_restriction(taught, learnt, settings.fr_slack)
            + settings.kl_weight * divergence(posterior, head.prior)
        ).mean()

    parameters: list[Tensor] = [*memory.parameters(), *head.receptance.parameters(), *head.prior]
    schedule = Schedule(
        steps=settings.memory_steps,
        batch_size=BATCH_SIZE,
        learning_rate=settings.memory_rate,
        weight_decay=0,
    )
    with threads_for(BATCH_SIZE * sum(p.numel() for p in parameters)):
        for _ in descend(parameters, loss, len(own[0]), schedule=schedule, rng=rng):
            pass


def averaged(teacher: Weights, student: Weights, decay: float) -> Weights:
    """The exponential moving average, of normalisation's statistics too."""
    return {
        name: values.lerp(teacher[name].to(values), decay)
        if values.is_floating_point()
        else values.clone()
        for name, values in student.items()
    }


def before_training(learner: Learner, network: Classifier, lesson: Lesson, last: Parts) -> Parts:
    """Memorise on unlabelled items, if an earlier round left a teacher. Returns the memory."""
    settings = lesson.training.rectifier
    rng = np.random.default_rng(lesson.seed)
    unlabelled = lesson.usable.copy()
    unlabelled[lesson.rows] = False
    if not (settings and "teacher" in last and unlabelled.any()):
        return {}
    rows = _sample(lesson, unlabelled, rng)
    teacher = trainable_copy(network)
    teacher.load_state_dict(last["teacher"], strict=False)
    memory = correction(settings.latent, lesson.classes).to(learner.device)
    if "memory" in last:
        memory.load_state_dict(last["memory"])
    student, taught = (_head_with(learner.evidence(n, lesson), rows) for n in (network, teacher))
    memorise(student, taught, memory, settings, rng)
    return {"memory": memory.state_dict()}


@torch.no_grad()
def after_training(fit: Fit, student: Weights, lesson: Lesson, last: Parts) -> Parts:
    """The new teacher, and the bias: how the labelled items' latent distribution lies."""

    def distribution(rows: Rows) -> Gaussian:
        head, features = _head_with(fit, rows)
        return aggregate(head.posterior(features))

    rng, settings = np.random.default_rng(lesson.seed), lesson.training.rectifier
    labelled = distribution(lesson.rows)
    pool = distribution(_sample(lesson, lesson.usable, rng))
    measures = {"bias": divergence(labelled, pool)}
    if "posterior" in last:
        before = last["posterior"]["labelled"].to(labelled[0])
        measures["shift"] = divergence(labelled, (before[0], before[1]))
    parts: Parts = {"posterior": {"labelled": torch.stack(labelled)}, "measures": measures}
    if settings and settings.memory_steps:
        parts["teacher"] = averaged(last.get("teacher", student), student, settings.teacher_decay)
    return parts


def in_latent_space(fit: Fit) -> Fit:
    """The fit, with the posterior's means as its embeddings."""

    @torch.no_grad()
    def means(rows: slice | Rows) -> Tensor:
        head, features = _head_with(fit, rows)
        return head.mean.forward(features)

    return replace(fit, sources={**fit.sources, "embeddings": means})


def _head_with(fit: Fit, rows: slice | Rows) -> tuple[VariationalHead, Tensor]:
    assert isinstance(fit.network.head, VariationalHead)
    return fit.network.head, fit.network.encoder.features(fit.features(rows))


def _sample(lesson: Lesson, mask: np.ndarray, rng: np.random.Generator) -> Rows:
    size, rows = MOST_ITEMS, np.flatnonzero(mask)
    if lesson.training.tunes:
        size = min(size, max(LEAST_TUNED_ITEMS, TUNED_ITEMS_PER_LABEL * len(lesson.rows)))
    return np.sort(rng.choice(rows, min(size, len(rows)), replace=False))
