"""The thorough route: fine-tuning the encoder with its head."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from evenhand.data.encoders.backbone import Backbone
from evenhand.data.encoders.text import TextBackbone
from evenhand.data.inputs import Inputs
from evenhand.selection.evidence import Rows, Source
from evenhand.training.augmentation import shift_and_mirror
from evenhand.training.heads import teach_head
from evenhand.training.learner import Fit, Lesson
from evenhand.training.networks import Network, Scaler
from evenhand.training.settings import Training
from evenhand.training.trainer import AddOn, Schedule
from evenhand.training.tuned import TunedNetwork, features_of, trainable_copy

# A smaller network passes over the pool so quickly that DIAL need drop nothing.
COSTLY_PARAMETERS = 1_000_000


@dataclass(frozen=True)
class Tuner:
    """`backbone` is never changed."""

    backbone: Backbone
    inputs: Inputs

    @property
    def device(self) -> torch.device:
        return self.inputs.device

    def on(self, device: torch.device) -> "Tuner":
        return Tuner(deepcopy(self.backbone).to(device), replace(self.inputs, device=device))

    def features(self, rows: slice | Rows) -> Tensor:
        return self._untuned(rows)

    @cached_property
    def _untuned(self) -> "_Features":
        return _Features(self.backbone, self.inputs)

    def blank(self, lesson: Lesson) -> TunedNetwork:
        top = Network.blank(self.backbone.dimensions, lesson.classes, lesson.training.rectifier)
        backbone, probed = trainable_copy(self.backbone), self._probes(lesson)
        return TunedNetwork(backbone, top.to(self.device), fixed_statistics=probed)

    def start(self, lesson: Lesson) -> TunedNetwork:
        """Under a random head, the first steps would spoil pretrained features: fit it first."""
        network = self.blank(lesson)
        backbone, top = network.backbone, network.top
        backbone.restart()
        if self._probes(lesson):
            features = features_of(backbone, self.inputs.subset(lesson.rows))
            top.encoder = Scaler.fit(features.cpu().numpy()).to(self.device)
            defaults = Training(rectifier=lesson.training.rectifier)
            teach_head(top, top.encoder(features), replace(lesson, training=defaults))
        elif not lesson.training.rectifier:
            top.head.load_state_dict(nn.Linear(backbone.dimensions, lesson.classes).state_dict())
        return network.eval()

    def teach(self, network: TunedNetwork, lesson: Lesson, add_ons: Sequence[AddOn]) -> None:
        inputs = self.inputs.subset(lesson.rows)

        def stages(positions: slice | Rows) -> list[Tensor]:
            sides = inputs[positions]
            if lesson.training.augment:
                sides = list(map(shift_and_mirror, sides))
            return network.stages(sides, inner=lesson.reads_stages)

        if lesson.classes_seen > 1:
            lesson.teach(network, stages, self._schedule(lesson), add_ons)

    def evidence(
        self, network: TunedNetwork, lesson: Lesson, earlier: Sequence[TunedNetwork] = ()
    ) -> Fit:
        last = network.for_inference()
        features = _Features(last.backbone, self.inputs)

        def source(checkpoint: TunedNetwork) -> Source:
            return lambda rows: checkpoint.probs(self.inputs.subset(rows))

        path: list[Source] = [*map(source, earlier), lambda rows: last.probs_of(features(rows))]
        costly = sum(p.numel() for p in last.parameters()) > COSTLY_PARAMETERS
        return Fit(
            network=network.top,
            tuned=network.changed_weights(),
            encode=lambda inputs: features_of(last.backbone, inputs),
            features=features,
            pretrained=self._untuned if self.backbone.pretrained else None,
            stages=lambda rows: last.stages_of(self.inputs.subset(rows)),
            sources={
                "embeddings": features,
                "probs": path[-1],
                "trajectory": lambda rows: torch.stack([probs(rows) for probs in path]),
            },
            checkpoints=path if lesson.training.screen and costly else (),
        )

    def _probes(self, lesson: Lesson) -> bool:
        return (self.backbone.pretrained and lesson.training.probe) or lesson.classes_seen < 2

    def _schedule(self, lesson: Lesson) -> Schedule:
        labels = len(lesson.rows)
        if not self.backbone.pretrained:
            return lesson.schedule(steps=max(300, 30 * labels // 32), batch_size=32, rate=1e-3)
        rate = 3e-5
        if lesson.training.train == "last-block":
            # A text model's block wants a higher rate than an image model's, the more so if narrow.
            is_text = isinstance(self.backbone, TextBackbone)
            rate = 0.384 / self.inputs.values.shape[-1] if is_text else 1e-4
        return lesson.schedule(steps=max(30, 4 * labels // 16), batch_size=16, rate=rate)


class _Features:
    """The pool's features. Each row's are computed once, for probabilities and embeddings alike."""

    def __init__(self, backbone: Backbone, inputs: Inputs) -> None:
        self._backbone, self._inputs = backbone, inputs
        self._values = torch.empty(len(inputs), backbone.dimensions)
        self._known = np.zeros(len(inputs), dtype=bool)

    def __call__(self, rows: slice | Rows) -> Tensor:
        rows = np.arange(len(self._known))[rows]
        new = rows[~self._known[rows]]
        self._values[new] = features_of(self._backbone, self._inputs.subset(new)).cpu()
        self._known[new] = True
        return self._values[rows].to(self._inputs.device)
