"""The thorough route: fine-tuning the encoder with its head."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from evenhand.data.encoders.backbone import Backbone
from evenhand.data.encoders.text import TextBackbone
from evenhand.data.inputs import Inputs, Padded
from evenhand.devices import seeded
from evenhand.selection.evidence import Rows, Source
from evenhand.training.augmentation import shift_and_mirror
from evenhand.training.heads import fit_head
from evenhand.training.learner import Fit, Lesson
from evenhand.training.networks import Network, Scaler
from evenhand.training.settings import Training
from evenhand.training.trainer import AddOn, Checkpoints, Schedule
from evenhand.training.tuned import TunedNetwork, features_of, trainable_copy
from evenhand.training.weights import WeightStore

# A smaller network passes over the pool so quickly that DIAL need drop nothing.
COSTLY_PARAMETERS = 1_000_000


@dataclass(frozen=True)
class Tuner:
    """`backbone` is never changed. A `store` saves training twice on the same labels."""

    backbone: Backbone
    inputs: Inputs
    store: WeightStore | None = None

    def features(self, rows: slice | Rows) -> Tensor:
        return features_of(self.backbone, self.inputs.subset(rows))

    def fit(self, lesson: Lesson) -> Fit:
        checkpoints = Checkpoints(lesson.training.checkpoints, TunedNetwork.for_inference)
        network = self._recalled(lesson)
        if network is None:
            network = self.trained(lesson, [checkpoints] if lesson.keep_checkpoints else [])
            if self.store:
                self.store.save(lesson, network.top.state_dict(), network.changed_weights())
        return self.evidence(network, checkpoints.networks[:-1], screen=lesson.training.screen)

    def trained(self, lesson: Lesson, add_ons: Sequence[AddOn]) -> TunedNetwork:
        inputs = self.inputs.subset(lesson.rows)

        def batch(positions: slice | Rows) -> list[Padded]:
            sides = inputs[positions]
            return list(map(shift_and_mirror, sides)) if lesson.training.augment else sides

        with seeded(lesson.seed, inputs.device):
            network = self._start(lesson, inputs)
            if lesson.classes_seen > 1:
                lesson.teach(network, batch, self._schedule(lesson), add_ons)
        return network.eval()

    def evidence(
        self, network: TunedNetwork, earlier: Sequence[TunedNetwork], *, screen: bool
    ) -> Fit:
        """What a trained network, and the checkpoints before it, say about the pool."""
        last = network.for_inference()
        features = _Features(last.backbone, self.inputs)

        def source(checkpoint: TunedNetwork) -> Source:
            return lambda rows: checkpoint.probs(self.inputs.subset(rows))

        path: list[Source] = [*map(source, earlier), lambda rows: last.probs_of(features(rows))]
        costly = sum(p.numel() for p in last.parameters()) > COSTLY_PARAMETERS
        return Fit(
            network=network.top,
            tuned=network.changed_weights(),
            probs=lambda inputs: last.probs(inputs).cpu().numpy(),
            sources={
                "embeddings": features,
                "probs": path[-1],
                "trajectory": lambda rows: torch.stack([probs(rows) for probs in path]),
            },
            checkpoints=path if screen and costly else (),
        )

    def _start(self, lesson: Lesson, inputs: Inputs) -> TunedNetwork:
        """Under a random head, the first steps would spoil pretrained features: fit it first."""
        backbone = trainable_copy(self.backbone)
        backbone.restart()
        probing = (backbone.pretrained and lesson.training.probe) or lesson.classes_seen < 2
        if probing:
            features = features_of(backbone, inputs)
            scaler = Scaler.fit(features.cpu().numpy()).to(inputs.device)
            top = Network(scaler, fit_head(scaler(features), replace(lesson, training=Training())))
        else:
            top = Network.blank(backbone.dimensions, lesson.classes)
            top.head.load_state_dict(nn.Linear(backbone.dimensions, lesson.classes).state_dict())
        return TunedNetwork(backbone, top.to(inputs.device), fixed_statistics=probing)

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

    def _recalled(self, lesson: Lesson) -> TunedNetwork | None:
        if not self.store or lesson.keep_checkpoints or not (kept := self.store.load(lesson)):
            return None
        top, backbone = Network.blank(self.backbone.dimensions, lesson.classes), self.backbone
        network = TunedNetwork(trainable_copy(backbone), top, fixed_statistics=True)
        network.top.load_state_dict(kept[0])
        network.backbone.load_state_dict(kept[1], strict=False)
        return network.to(self.inputs.device).eval()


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
