import random
from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset

from evenhand import EvenhandError, Recorder, select
from evenhand.selection.strategies import STRATEGIES
from evenhand.training.sampling import feature_masks

POOL = torch.randn(70, 5, generator=torch.Generator().manual_seed(0))
TARGETS = POOL[:, :3].argmax(dim=1)


class Drawing(Dataset):
    """Uses every random stream, as augmenting transforms may."""

    def __len__(self):
        return len(POOL)

    def __getitem__(self, row):
        _ = random.random(), np.random.rand(), torch.rand(1)  # noqa: NPY002
        return POOL[row], TARGETS[row]


def network():
    torch.manual_seed(0)
    hidden = [nn.Linear(5, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.3), nn.BatchNorm1d(8)]
    return nn.Sequential(*hidden, nn.Linear(8, 3))


def fit(model, after_step, generator=None):
    optimiser = torch.optim.SGD(model.parameters(), 0.1)
    labelled = TensorDataset(POOL[:20], TARGETS[:20])
    for _ in range(10):
        for inputs, targets in DataLoader(labelled, 10, shuffle=True, generator=generator):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(inputs), targets).backward()
            optimiser.step()
            after_step()


def test_recording_changes_nothing_about_training():
    def outcome(record):
        random.seed(0)
        np.random.seed(0)  # noqa: NPY002
        model, generator = network(), torch.Generator().manual_seed(0)
        model[4].eval()
        recorder = Recorder(model, DataLoader(Drawing(), 16, generator=generator), steps=20)
        fit(model, recorder.step if record else lambda: None, generator)
        if record:
            recorder.select("badge", 5)
        draws = random.random(), np.random.rand(), torch.rand(1).item()  # noqa: NPY002
        weights = [values.tolist() for values in model.state_dict().values()]
        return draws, weights, [module.training for module in model.modules()]

    assert outcome(record=True) == outcome(record=False)


SAMPLED = [name for name, strategy in STRATEGIES.items() if "samples" in strategy.needs]


@pytest.mark.parametrize("name", SAMPLED)
def test_sampling_a_model_repeats_and_leaves_it_as_it_was(name):
    model = network()
    fit(model, lambda: None)
    recorder, before, stream = Recorder(model, POOL), deepcopy(model), torch.get_rng_state()
    first, again = (recorder.select(name, 9, labelled=range(20)).tolist() for _ in range(2))
    assert first == again
    assert torch.equal(torch.get_rng_state(), stream)
    assert all(module.training for module in model.modules())
    torch.testing.assert_close(model.state_dict(), before.state_dict(), atol=0, rtol=0)
    if name in ("bald", "mean-std"):
        model.eval()[3].train()
        samples = torch.stack([model(POOL).softmax(dim=1) for _ in range(500)])
        assert len(set(first) & set(select(name, 18, samples=samples, labelled=range(20)))) >= 7


@pytest.mark.parametrize(("name", "shared"), [("batch-bald", True), ("dropquery", False)])
def test_dropout_at_the_head_masks_what_enters_it(name, shared):
    model = network().eval()
    features = model[:-1](POOL)
    masks = feature_masks(features.shape[1], 0, shared=shared)
    samples = model[-1](features * (masks if shared else masks[:, : len(POOL)])).softmax(dim=2)
    evidence = {"probs": model(POOL).softmax(dim=1), "embeddings": features, "samples": samples}
    picks = Recorder(model, POOL, batch_size=32).select(name, 3)
    assert picks.tolist() == select(name, 3, **evidence).tolist()
    assert (masks == 0).float().mean() == pytest.approx(0.2 if shared else 0.75, abs=0.06)


def test_what_a_recorder_cannot_gather_is_refused():
    with pytest.raises(EvenhandError, match="predicted_loss"):
        Recorder(network(), POOL).select("learning-loss", 3)
    with pytest.raises(EvenhandError, match="dropout layers, and it has none"):
        Recorder(nn.Linear(5, 3), POOL).select("bald", 3)


@pytest.mark.parametrize("name", sorted(STRATEGIES.keys() - {*SAMPLED, "learning-loss"}))
def test_every_strategy_picks_as_from_evidence_gathered_by_hand(name):
    model, copies = network(), []
    recorder = Recorder(model, POOL, steps=20, checkpoints=5)
    fit(model, lambda: (recorder.step(), copies.append(deepcopy(model).eval())))
    trajectory = torch.stack([copy(POOL).softmax(dim=1) for copy in copies[3::4]])
    evidence = {"probs": trajectory[-1], "embeddings": copies[-1][:-1](POOL)}
    expected = select(name, 9, trajectory=trajectory, labelled=range(20), **evidence)
    assert recorder.select(name, 9, labelled=range(20)).tolist() == expected.tolist()


class Named(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = network()

    def forward(self, values, labels=None):
        assert labels is None
        return {"logits": self.layers(values)}


@pytest.mark.parametrize(
    ("model", "pool"),
    [
        (network(), POOL.double().numpy()),
        (network(), TensorDataset(POOL, TARGETS)),
        (network(), DataLoader(Drawing(), 9)),
        (nn.Sequential(network(), nn.Softmax(dim=1)), POOL),
        (Named(), {"values": POOL, "labels": TARGETS}),
        (Named(), [{"values": row, "labels": 0, "name": "x"} for row in POOL]),
    ],
)
def test_pools_and_models_in_their_usual_forms(model, pool):
    recorder = Recorder(model, pool, batch_size=32)
    recorder.record()
    torch.testing.assert_close(recorder.trajectory[0], network().eval()(POOL).softmax(dim=1))


def test_one_logit_is_a_binary_classifier():
    model = nn.Linear(5, 1)
    recorder = Recorder(model, POOL)
    recorder.record()
    torch.testing.assert_close(recorder.trajectory[0, :, 1], model(POOL).sigmoid()[:, 0])


def test_a_recorder_that_is_used_again_starts_a_new_trajectory():
    model = network()
    recorder = Recorder(model, POOL, steps=20)
    for _ in range(2):
        fit(model, recorder.step)
        assert len(recorder.select("dial", 3)) == len(recorder.select("dial-kl", 3))
        assert recorder.trajectory.shape == (10, 70, 3)


def test_the_model_is_restored_when_its_forward_fails():
    model = network()
    with pytest.raises(RuntimeError):
        Recorder(model, torch.zeros(4, 2)).select("coreset", 1)
    assert all(module.training and not module._forward_pre_hooks for module in model.modules())


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: Recorder(network(), DataLoader(Drawing(), shuffle=True)), "shuffles"),
        (lambda: Recorder(network(), DataLoader(Drawing(), 16, drop_last=True)), "drops"),
        (lambda: Recorder(network(), iter(POOL)), "length"),
        (lambda: Recorder(network(), POOL[:0]), "empty"),
        (lambda: Recorder(network(), POOL).step(), "steps="),
        (lambda: Recorder(network(), POOL, steps=9).select("dial", 3), "two checkpoints"),
        (lambda: Recorder(nn.Identity(), POOL).select("badge", 3), "head="),
        (lambda: Recorder(nn.Identity(), POOL[:, None]).record(), "forward="),
    ],
)
def test_mistakes_are_named(action, message):
    with pytest.raises(EvenhandError, match=message):
        action()


def test_the_hugging_face_trainer_trains_as_it_would_unwatched(text_model, tmp_path):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(text_model)
    pool = [{**tokenizer("good " * (n % 5) + str(n)), "label": n % 2} for n in range(30)]
    pool[8:] = [item | {"label": None, "source": "a review"} for item in pool[8:]]

    def trained(watch):
        torch.manual_seed(0)
        model = transformers.AutoModelForSequenceClassification.from_pretrained(text_model)
        recorder = Recorder(model, pool, checkpoints=3)
        arguments = transformers.TrainingArguments(
            tmp_path, per_device_train_batch_size=2, gradient_accumulation_steps=2,
            learning_rate=0.01, save_strategy="no", use_cpu=True,
        )  # fmt: skip
        transformers.Trainer(
            model, arguments, train_dataset=pool[:8], processing_class=tokenizer,
            callbacks=[recorder.callback()] if watch else [],
        ).train()  # fmt: skip
        return recorder

    watched, unwatched = trained(watch=True), trained(watch=False)
    torch.testing.assert_close(watched.model.state_dict(), unwatched.model.state_dict())
    assert watched.trajectory.shape == (3, 30, 2)
    alone = unwatched.model.eval()(torch.tensor([pool[21]["input_ids"]])).logits.softmax(dim=1)
    torch.testing.assert_close(watched.trajectory[-1, 21], alone[0])
    assert watched.select("badge", 22, labelled=range(8)).min() == 8
