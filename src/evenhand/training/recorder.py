"""`Recorder`: evidence from a model that the user's own loop trains."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from evenhand.devices import full_precision, seeded
from evenhand.errors import EvenhandError, check_count
from evenhand.selection.arrays import select
from evenhand.selection.evidence import Rows
from evenhand.selection.strategies import find_strategy
from evenhand.training.sampling import (
    DROPOUT_DRAWS,
    NOISE_DRAWS,
    feature_masks,
    masked,
    weight_noise,
)
from evenhand.training.settings import CHECKPOINTS
from evenhand.training.trainer import checkpoint_due
from evenhand.training.user_pool import UserPool, call_model, moved

_DROPOUTS = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout)
Entering = tuple[nn.Module, Tensor]


class Recorder:
    """Watches a model train, and then picks the items to label next.

    `pool` is all the items in a fixed order: a tensor, an array, a dict of them, a `Dataset`, or a
    `DataLoader` that does not shuffle. Call `step` after each of the `steps` updates, or `record`
    whenever you want a checkpoint. `forward(model, batch)` gives logits, for a model that is not
    simply called on the inputs. Embeddings are what enters `head`, by default the last linear
    layer to run. The model's mode, its statistics and the random streams are left as they were.
    """

    def __init__(
        self,
        model: nn.Module,
        pool: Any,
        *,
        steps: int | None = None,
        checkpoints: int = CHECKPOINTS,
        batch_size: int = 128,
        forward: Callable[[Any, Any], Any] = call_model,
        head: nn.Module | None = None,
    ) -> None:
        check_count("checkpoints", checkpoints, 2)
        check_count("batch_size", batch_size)
        if steps is not None:
            check_count("steps", steps, 2)
        self.model, self.steps, self.checkpoints = model, steps, checkpoints
        self._pool, self._forward, self._head = UserPool(pool, batch_size), forward, head
        self._recorded: list[Tensor] = []
        self._step, self._selected = 0, False

    @property
    def trajectory(self) -> Tensor:
        """This round's probabilities so far: (checkpoints, items, classes)."""
        return torch.stack(self._recorded) if self._recorded else torch.empty(0, len(self._pool), 0)

    def step(self) -> None:
        """Count an update, and record a checkpoint if one is due."""
        if self.steps is None:
            raise EvenhandError("Give Recorder the number of updates as steps=, or call record().")
        self._begin_round()
        self._step += 1
        if checkpoint_due(self._step, self.steps, self.checkpoints):
            self.record()

    def record(self) -> None:
        """Add the model's present predictions for the pool to the trajectory."""
        self._begin_round()
        self._recorded.append(self._observe(embeddings=False)["probs"])

    def reset(self) -> None:
        """Forget the trajectory. The first `step` or `record` after a `select` does so too."""
        self._recorded, self._step, self._selected = [], 0, False

    def select(self, strategy: str, k: int, *, labelled: Any = None, seed: int = 0) -> Rows:
        """The pool's positions of k distinct unlabelled items, as from `evenhand.select`."""
        chosen = find_strategy(strategy)
        check_count("seed", seed, 0)
        if chosen.aid == "loss-module":
            raise EvenhandError(
                f"{strategy!r} needs a module trained inside your loop. Pass its outputs to "
                "evenhand.select as predicted_loss, or choose another strategy."
            )
        needs = chosen.given(["probs", "embeddings", "trajectory", "samples"]).needs
        # With no other evidence, these give the pool's size.
        evidence: dict[str, Any] = {"embeddings": torch.zeros(len(self._pool), 1)}
        if "trajectory" in needs:
            if len(self._recorded) < 2:
                raise EvenhandError(
                    f"{strategy!r} needs two checkpoints or more, and {len(self._recorded)} were "
                    "recorded. Call step() after every update, and check steps=."
                )
            evidence["trajectory"] = self.trajectory
        with full_precision() if chosen.aid == "weight-noise" else nullcontext():
            if "probs" in needs or "embeddings" in needs:
                evidence |= self._observe(embeddings="embeddings" in needs)
            if chosen.aid in ("shared-dropout", "feature-dropout"):
                evidence["samples"] = self._head_samples(chosen.aid == "shared-dropout", seed)
            elif "samples" in needs:
                evidence["samples"] = self._samples(chosen.aid == "weight-noise", seed)
        rows = select(strategy, k, labelled=labelled, seed=seed, **evidence)
        self._selected = True
        return rows

    def callback(self) -> Any:
        """A callback for the Hugging Face Trainer, from which it learns the number of steps."""
        from transformers import TrainerCallback

        recorder = self

        class Recording(TrainerCallback):
            def on_train_begin(self, args: Any, state: Any, control: Any, **others: Any) -> None:
                recorder.reset()
                # With `model_init`, the Trainer makes a new model for each run.
                recorder.model, recorder.steps = others["model"], state.max_steps
                recorder._step = state.global_step
                reader = recorder.model if args.remove_unused_columns else None
                recorder._pool.collate_like(others["train_dataloader"], reader)

            def on_step_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
                recorder.step()

        return Recording()

    def _begin_round(self) -> None:
        if self._selected:
            self.reset()

    def _samples(self, noisy: bool, seed: int) -> Tensor:
        """Predictions with noise in the weights, or with the model's own dropout layers on."""
        layers = [] if noisy else [m for m in self.model.modules() if _drops_out(m)]
        if not (noisy or layers):
            raise EvenhandError(
                "This strategy samples the model's dropout layers, and it has none. Add one, or "
                "choose another strategy."
            )
        draws = []
        for draw in np.random.default_rng(seed).integers(
            2**31, size=NOISE_DRAWS if noisy else DROPOUT_DRAWS
        ):
            with (
                seeded(int(draw), self._device),
                weight_noise(self.model) if noisy else nullcontext(),
            ):
                draws.append(self._observe(embeddings=False, active=layers)["probs"])
        return torch.stack(draws)

    def _head_samples(self, shared: bool, seed: int) -> Tensor:
        """Dropout on what enters the head, where a model's own layers could share no mask."""
        parts, done, masks = [], 0, None
        with self._undisturbed(), self._watching_head(True) as entered, torch.no_grad():
            for batch in self._pool:
                count = len(_probs(self._forward(self.model, moved(batch, self._device))))
                head, inputs = _entering(entered, count)
                if masks is None:
                    masks = feature_masks(inputs[0].numel(), seed, shared=shared).to(inputs)
                draws = masked(inputs.flatten(1), np.arange(done, done + count), masks)
                parts.append(torch.stack([_probs(head(d.view_as(inputs))) for d in draws]))
                done += count
        return torch.cat(parts, dim=1)

    @property
    def _device(self) -> torch.device:
        return next(self.model.parameters(), torch.empty(0)).device

    def _observe(self, *, embeddings: bool, active: Sequence[nn.Module] = ()) -> dict[str, Tensor]:
        """`active` modules stay in training mode."""
        parts: dict[str, list[Tensor]] = {"probs": []} | ({"embeddings": []} if embeddings else {})
        device = self._device
        with self._undisturbed(), self._watching_head(embeddings) as entered, torch.no_grad():
            for module in active:
                module.train()
            for batch in self._pool:
                parts["probs"].append(_probs(self._forward(self.model, moved(batch, device))))
                if embeddings:
                    _, inputs = _entering(entered, len(parts["probs"][-1]))
                    parts["embeddings"].append(inputs.flatten(1).float().cpu())
        evidence = {kind: torch.cat(values) for kind, values in parts.items()}
        if len(evidence["probs"]) != len(self._pool):
            raise EvenhandError(
                f"The model gave {len(evidence['probs']):,} predictions for a pool of "
                f"{len(self._pool):,} items. It must give one for each, in order."
            )
        return evidence

    @contextmanager
    def _undisturbed(self) -> Iterator[None]:
        """Evaluation mode, and afterwards each module's own mode and every random stream back."""
        modes = [(module, module.training) for module in self.model.modules()]
        # A data set's transforms may draw from any of these, and a loader draws a seed.
        python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
        gpus = {p.device for p in self.model.parameters() if p.is_cuda}
        try:
            with torch.random.fork_rng(gpus), self._pool.keeping_its_stream():
                self.model.eval()
                yield
        finally:
            self.model.train(modes[0][1])  # Some modules do more on a change of mode than note it.
            for module, mode in modes:
                module.training = mode
            random.setstate(python)
            np.random.set_state(numpy)  # noqa: NPY002

    @contextmanager
    def _watching_head(self, wanted: bool) -> Iterator[list[Entering]]:
        """Yields a list that holds the head and its latest input."""
        entered: list[Entering] = []

        def note(module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            entered[:] = [(module, first) for first in inputs[:1]]

        linear = [module for module in self.model.modules() if isinstance(module, nn.Linear)]
        with ExitStack() as hooks:
            for module in (linear if self._head is None else [self._head]) if wanted else []:
                hooks.enter_context(module.register_forward_pre_hook(note))
            yield entered


def _drops_out(module: nn.Module) -> bool:
    return isinstance(module, _DROPOUTS) and module.p > 0


def _probs(output: Any) -> Tensor:
    if isinstance(output, Mapping):
        output = output.get("logits")
    logits = output[0] if isinstance(output, tuple | list) else output
    if not isinstance(logits, Tensor) or logits.ndim not in (1, 2):
        raise EvenhandError(
            "The model must give logits of shape (items, classes). Pass forward= to get them."
        )
    logits = logits.float().reshape(len(logits), -1).cpu()
    if logits.shape[1] == 1:  # The one logit of a binary classifier.
        return torch.cat([-logits, logits], dim=1).sigmoid()
    if logits.min() >= 0 and (logits.sum(dim=1) - 1).abs().max() < 1e-4:
        return logits  # The model ends in a softmax, and a second would flatten its predictions.
    return logits.softmax(dim=1)


def _entering(entered: list[Entering], items: int) -> Entering:
    if not entered or len(entered[0][1]) != items:
        raise EvenhandError(
            "This strategy needs embeddings, and no linear layer shows them. Pass head=, the "
            "module that takes each item's features and gives its logits."
        )
    return entered.pop()
