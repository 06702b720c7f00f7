"""What a round asks of either route, a head on cached embeddings or a fine-tuned network."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from evenhand.devices import threads_for
from evenhand.selection.evidence import Rows, Source
from evenhand.selection.strategy import Aid
from evenhand.training.networks import Network
from evenhand.training.settings import Training
from evenhand.training.trainer import AddOn, Schedule, train
from evenhand.training.tuned import TunedNetwork

Classifier = Network | TunedNetwork


def carries_on(training: Training, aid: Aid | None) -> bool:
    """Whether each round trains the last one's network further, and not a new one."""
    return training.rectifier is not None or aid == "counterfactuals"


@dataclass(frozen=True, kw_only=True)
class Lesson:
    """The labelled rows, with their class numbers and weights, and how to train on them.

    `usable` marks the pool's rows that may serve as unlabelled data. Where some labelled items are
    edits, `originals` gives each the position of its original, or else its own. `key` changes with
    all that decides the trained weights.
    """

    rows: Rows
    targets: Rows
    weights: NDArray[np.float32]
    classes: int
    training: Training
    seed: int
    usable: NDArray[np.bool_]
    originals: Rows | None = None
    aid: Aid | None = None
    keep_checkpoints: bool = False
    key: str = ""

    @property
    def carries_on(self) -> bool:
        return carries_on(self.training, self.aid)

    @property
    def reads_stages(self) -> bool:
        return self.aid in ("loss-module", "dynamics-module")

    @property
    def classes_seen(self) -> int:
        return len(np.unique(self.targets))

    def digest(self, earlier: bytes, fingerprints: NDArray[np.int64]) -> bytes:
        """Of all that decides the trained weights, given that of what went before."""
        settings = repr((self.training, self.aid, self.classes, self.seed)).encode()
        arrays = (fingerprints[self.rows], self.targets, self.weights, self.originals)
        values = b"".join(array.tobytes() for array in arrays if array is not None)
        return sha256(earlier + settings + values).digest()

    def schedule(self, *, steps: int, batch_size: int, rate: float, decay: float = 0) -> Schedule:
        """The settings, with these wherever they leave the choice open."""
        training = self.training
        return Schedule(
            steps=training.steps or max(steps, training.checkpoints),
            batch_size=training.batch_size or batch_size,
            learning_rate=training.learning_rate or rate,
            weight_decay=training.weight_decay or decay,
            optimiser=training.optimiser,
            rate_shape=training.rate_shape,
            checkpoints=training.checkpoints,
        )

    def teach(
        self,
        network: Classifier,
        stages: Callable[[slice | Rows], list[Tensor]],
        schedule: Schedule,
        add_ons: Sequence[AddOn],
    ) -> None:
        """`stages` takes positions among the labelled rows."""
        device = next(network.parameters()).device
        targets, weights = (torch.from_numpy(v).to(device) for v in (self.targets, self.weights))
        rng = np.random.default_rng(self.seed)
        size = sum(p.numel() for p in network.parameters() if p.requires_grad)
        with threads_for(min(len(targets), schedule.batch_size) * size):
            train(network, stages, targets, weights, schedule=schedule, rng=rng, add_ons=add_ons)


@dataclass(frozen=True, kw_only=True)
class Fit:
    """A trained model and its evidence about the pool.

    `network` sits on the encoder's features, and `tuned` holds the encoder's weights that changed.
    `encode` gives the features of other items, in the form in which the learner holds the pool.
    For the pool's rows, `features` gives what `network` reads, and `stages` that once scaled, after
    any features from earlier in the encoder. `pretrained` gives the features from before any
    fine-tuning. `measures` are the rectifier's `bias` and `shift`.
    """

    network: Network
    encode: Callable[[Any], Any]
    features: Source
    stages: Callable[[slice | Rows], list[Tensor]]
    sources: Mapping[str, Source]
    pretrained: Source | None = None
    checkpoints: Sequence[Source] = ()
    tuned: Mapping[str, Tensor] = field(default_factory=dict)
    measures: Mapping[str, float] = field(default_factory=dict)

    def probs(self, inputs: Any) -> NDArray[np.float32]:
        return self.network.probs(self.encode(inputs))

    def of_rows(self, rows: Rows) -> Tensor:
        """The model's probs for rows of the pool. Those that strategies read may be a teacher's."""
        return self.network.encoder.probs([self.network.head], self.features(rows))[0]


class Learner(Protocol):
    """Its networks are of its own kind of `Classifier`."""

    @property
    def device(self) -> torch.device: ...

    def on(self, device: torch.device) -> "Learner":
        """The same learner, working on another device."""

    def features(self, rows: slice | Rows) -> Tensor:
        """Embeddings from before any training."""

    def start(self, lesson: Lesson) -> Classifier:
        """A network to teach."""

    def blank(self, lesson: Lesson) -> Classifier:
        """A network to load trained weights into."""

    def teach(self, network: Any, lesson: Lesson, add_ons: Sequence[AddOn]) -> None: ...

    def evidence(self, network: Any, lesson: Lesson, earlier: Sequence[Any] = ()) -> Fit:
        """What a trained network, and its checkpoints from `for_inference`, say about the pool."""
