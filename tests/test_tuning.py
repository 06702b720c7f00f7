import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from evenhand import EvenhandError, Project, load_model, simulate
from evenhand.data import inputs as inputs_module
from evenhand.data.content import Content
from evenhand.data.encoders.backbone import Backbone
from evenhand.data.encoders.registry import named_encoder
from evenhand.data.encoders.tunable import Tunable
from evenhand.data.inputs import Inputs, Padded
from evenhand.selection.strategies import STRATEGIES
from evenhand.training import learner, tuned, tuning
from evenhand.training.augmentation import shift_and_mirror
from evenhand.training.pool import UNLABELLED, Pool
from evenhand.training.round import Round
from evenhand.training.settings import Training
from evenhand.training.winograd import WinogradConvolution, with_winograd

DEVICES = [
    "cpu",
    pytest.param(
        "cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
    ),
]
TRUTH = np.arange(40) % 2
TEXTS = np.array([f"{['bad', 'good'][n % 2]} {'very ' * (n % 3)}{n}" for n in range(40)], object)


def make_round(folder, name, train, strategy="dial", device="cpu", sides=1, **options):
    """Forty items of two plain classes, of which twelve are labelled."""
    if ":" in name:
        encoder = named_encoder("image", name, {}, device)
        size = encoder.spec["size"]
        pixels = np.random.default_rng(0).integers(0, 128, (40, size, size, 3), np.uint8)
        pixels[TRUTH == 1, :, :, 0] += 127
        tunable = Tunable(encoder, last_block=train == "last-block")
        raw = Inputs.of(pixels, encoder.device)
        inputs = tunable.prepared(raw)
    else:
        encoder = named_encoder("text", name, {"texts": sides}, device)
        content = Content({str(n): np.roll(TEXTS, 2 * n) for n in range(sides)})
        tunable, raw = Tunable(encoder, last_block=train == "last-block"), encoder.inputs(content)
        inputs = tunable.cached_inputs(folder, np.arange(40), content.take)
    rows = np.arange(40)
    current = Round(
        pool=Pool(tuning.Tuner(tunable.backbone, inputs), rows, rows >= 0, None),
        labels=np.where(rows < 12, TRUTH, UNLABELLED),
        classes=3,
        strategy=STRATEGIES[strategy],
        objective=None,
        training=Training(train=train, **{"steps": 10, "learning_rate": 1e-3} | options),
        seed=0,
    )
    return current, encoder, raw


@pytest.fixture
def encoders(image_models, text_model, tmp_path):
    sentence = shutil.copytree(text_model, tmp_path / "sentence")
    (sentence / "1_Pooling").mkdir()
    (sentence / "1_Pooling" / "config.json").write_text('{"pooling_mode_mean_tokens": true}')
    return image_models | {"text": text_model, "pair": text_model, "pair apart": str(sentence)}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("train", ["last-block", "all"])
@pytest.mark.parametrize("kind", ["resnet", "vit", "text", "pair", "pair apart"])
def test_tuning_moves_what_it_should_and_the_whole_encoder_agrees(
    encoders, tmp_path, kind, train, device
):
    sides = 2 if "pair" in kind else 1
    current, encoder, raw = make_round(tmp_path, encoders[kind], train, device=device, sides=sides)
    before = {name: values.clone() for name, values in encoder.backbone.state_dict().items()}
    stream = torch.get_rng_state()
    with torch.no_grad():
        fit = current.fit
    assert torch.equal(torch.get_rng_state(), stream)
    torch.testing.assert_close(encoder.backbone.state_dict(), before, atol=0, rtol=0)
    moved = " ".join(n for n, values in fit.tuned.items() if not torch.equal(values, before[n]))
    blocks = "stages" if kind == "resnet" else "layer"
    assert f"encoder.{blocks}.1." in moved
    assert (f"encoder.{blocks}.0." in moved) == ("embed" in moved) == (train == "all")
    encoder.load_tuned(fit.tuned)
    whole = fit.network(encoder.backbone(raw[:])).softmax(dim=1)
    probs = fit.sources["probs"](slice(None))
    torch.testing.assert_close(probs, whole, atol=0.005 if device == "cpu" else 0.1, rtol=0)
    torch.testing.assert_close(fit.sources["trajectory"](slice(None))[-1], probs)
    assert (probs.argmax(dim=1).cpu().numpy() == TRUTH).mean() > 0.7


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_strategy_repeats_on_a_network_from_scratch(tmp_path, strategy, device):
    first, again = (
        make_round(tmp_path, "small-cnn:8", "all", strategy, device)[0].ask(9, np.arange(12, 40))
        for _ in range(2)
    )
    assert len(set(first.rows) - set(range(12))) == 9
    assert len(set(first.rows) & set(again.rows)) >= (9 if device == "cpu" else 6)


@pytest.mark.parametrize(("name", "weights"), [("18", 11_176_512), ("50", 23_508_032)])
def test_resnets_from_scratch_are_the_standard_ones(name, weights):
    encoder = named_encoder("image", f"scratch-resnet-{name}:32", {}, "cpu")
    assert sum(p.numel() for p in encoder.backbone.parameters()) == weights


def test_training_works_under_mixed_precision(encoders, tmp_path, monkeypatch):
    monkeypatch.setattr(tuned, "mixed_precision", lambda _: torch.autocast("cpu", torch.bfloat16))
    for kind, train in (("resnet", "all"), ("text", "last-block")):
        probs = make_round(tmp_path, encoders[kind], train)[0].fit.sources["probs"](slice(None))
        assert probs.dtype == torch.float32
        assert (probs.argmax(dim=1).numpy() == TRUTH).mean() > 0.7


def test_a_costly_network_is_screened_unless_a_recipe_says_not(tmp_path, monkeypatch):
    def offered(**options):
        return len(make_round(tmp_path, "small-cnn:8", "all", **options)[0].evidence().checkpoints)

    assert offered() == 0
    monkeypatch.setattr(tuning, "COSTLY_PARAMETERS", 0)
    assert (offered(), offered(screen=False)) == (10, 0)


def test_a_weight_that_the_frozen_part_shares_stays_frozen(text_model, tmp_path):
    from transformers import MPNetConfig, MPNetModel

    folder = shutil.copytree(text_model, tmp_path / "mpnet")
    shape = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    MPNetModel(MPNetConfig(vocab_size=40, num_hidden_layers=2, **shape)).save_pretrained(folder)
    names = make_round(tmp_path, str(folder), "last-block")[0].fit.tuned
    assert names
    assert all(".layer.1." in name for name in names)


def test_a_network_that_cannot_be_split_is_refused(text_model, tmp_path):
    from transformers import T5Config, T5Model

    # T5's first block works out the positions for all the others.
    folder = shutil.copytree(text_model, tmp_path / "t5")
    shape = {"d_model": 16, "d_ff": 16, "d_kv": 4, "num_heads": 2}
    torch.manual_seed(0)
    model = T5Model(T5Config(vocab_size=40, num_layers=2, **shape))
    nn.init.normal_(
        model.encoder.block[0].layer[0].SelfAttention.relative_attention_bias.weight, 0, 9
    )
    model.save_pretrained(folder)
    with pytest.raises(EvenhandError, match="cannot be split"):
        make_round(tmp_path, str(folder), "last-block")


@pytest.mark.parametrize("size", [1, 2, 3, 4, 7, 8])
def test_winograd_equals_the_direct_convolution(size):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(128, 130, 3, padding=1), nn.Conv2d(130, 4, 3, 2, 1))
    quick, maps = with_winograd(network), torch.randn(3, 128, size, size)
    with torch.no_grad():
        torch.testing.assert_close(quick(maps), network(maps), atol=1e-4, rtol=0)
    assert [type(layer) for layer in quick] == [WinogradConvolution, nn.Conv2d]
    assert quick[0]._plan


def test_augmentation_gives_every_shift_and_both_mirrorings():
    torch.manual_seed(0)
    image = np.arange(1, 10 * 10 * 3 + 1).reshape(10, 10, 3)
    padded = np.pad(image, ((4, 4), (4, 4), (0, 0)))
    crops = [padded[y : y + 10, x : x + 10] for y in range(9) for x in range(9)]
    expected = {crop[:, ::way].tobytes() for crop in crops for way in (1, -1)}
    batch = shift_and_mirror(Padded(torch.tensor(image).expand(3000, 1, -1, -1, -1), None))
    assert {crop.tobytes() for crop in batch.values[:, 0].numpy()} == expected


@pytest.fixture
def texts():
    return pd.DataFrame({"key": range(40), "text": TEXTS, "truth": np.array(["no", "yes"])[TRUTH]})


@pytest.fixture
def calls(monkeypatch):
    """Counts the networks trained, and the texts put through the frozen part."""
    counts, train, activations = {"trained": 0, "frozen": 0}, learner.train, Backbone.activations

    def counting_train(network, *arguments, **options):
        counts["trained"] += isinstance(network, tuned.TunedNetwork)
        train(network, *arguments, **options)

    def counting_activations(self, side):
        counts["frozen"] += len(side.values) * (len(side.values) > 2)
        return activations(self, side)

    monkeypatch.setattr(learner, "train", counting_train)
    monkeypatch.setattr(Backbone, "activations", counting_activations)
    return counts


def test_a_project_trains_once_for_each_set_of_labels(texts, text_model, tmp_path, calls):
    options = {"text": "text", "id": "key", "encoder": text_model, "train": "last-block"}
    project = Project.init(tmp_path / "p", texts[:30], steps=10, objective="plain", **options)
    truth = dict(zip(texts["key"].astype(str), texts["truth"], strict=True))
    for _ in range(2):
        project.label({name: truth[name] for name in project.next(8)["id"]})
    project.add(texts)
    project.next(4, strategy="dial")
    assert calls["trained"] == 2
    predicted = project.predict(texts)
    project.export(model=tmp_path / "model")
    assert calls == {"trained": 2, "frozen": 40}
    assert (predicted["prediction"] == texts["truth"]).mean() > 0.8
    pd.testing.assert_frame_equal(load_model(tmp_path / "model").predict(texts), predicted)
    project.undo()
    assert not project.predict(texts)["confidence"].equals(predicted["confidence"])
    assert len(list(project.path.glob("cache/weights-*"))) == 1
    before = project.predict(texts)
    shutil.rmtree(project.path / "cache")
    pd.testing.assert_frame_equal(project.predict(texts), before, atol=1e-3)


def test_the_cache_of_inputs_survives_an_interruption(texts, text_model, tmp_path):
    tunable = Tunable(named_encoder("text", text_model, {"texts": 1}, "cpu"), last_block=True)
    content = Content({"text": TEXTS})
    expected = tunable.cached_inputs(tmp_path / "whole", np.arange(40), content.take)[:][0]
    tunable.cached_inputs(tmp_path / "cut", np.arange(10), content.take)
    with next(tmp_path.glob("cut/*/values")).open("ab") as values:
        values.write(b"half a position" * 9)
    found = tunable.cached_inputs(tmp_path / "cut", np.arange(40), content.take)[:][0]
    torch.testing.assert_close(found, expected, atol=0.01, rtol=0)


def test_a_cache_that_would_fill_the_disk_is_refused(image_folder, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(inputs_module.shutil, "disk_usage", lambda _: usage)
    with pytest.raises(EvenhandError, match="GB free"):
        Project.init(tmp_path / "p", image_folder, encoder="small-cnn", train="all")


def test_images_from_the_command_line(run, image_folder, image_models):
    run("init", "p", image_folder, "--encoder", "small-cnn:8", "--train", "all", "--steps", 40)
    run("next", "p", "-k", 1, "-o", "batch.csv")
    for ids in (["red/0.png"], ["blue/0.png", "red/1.png", "blue/1.png"]):
        pd.DataFrame({"id": ids, "label": [Path(n).parent for n in ids]}).to_csv(
            "l.csv", index=False
        )
        run("label", "p", "l.csv")
        assert run("next", "p", "--strategy", "coreset", "-k", 3).out.count(".png") >= 3
        accuracy = json.loads(run("evaluate", "p", image_folder, "--json").out)["accuracy"]
        assert accuracy == (0.5 if len(ids) == 1 else 1)
    assert "--train all" in run("set", "p", "--train", "head", fails=True).err
    changed = run("set", "p", "--encoder", image_models["resnet"], "--train", "last-block")
    assert "automatic again: 'steps'" in changed.err
    status = json.loads(run("status", "p", "--json").out)
    assert (status["train"], status["steps"]) == ("last-block", None)
    assert json.loads(run("evaluate", "p", image_folder, "--json").out)["accuracy"] == 1


def test_a_tuned_simulation_picks_what_a_project_would(texts, text_model, tmp_path):
    options = {"text": "text", "encoder": text_model, "train": "all", "steps": 4, "checkpoints": 4}
    project = Project.init(tmp_path / "p", texts[:30], id="key", strategy="dial", **options)
    for _ in range(2):
        batch = project.next(8)
        project.label(batch.assign(label=texts["truth"][batch["id"].astype(int)].to_numpy()))
    results = simulate(
        texts.assign(part=["train"] * 30 + ["test"] * 10), tmp_path / "s", label="truth",
        split="part", strategy="dial", initial=0, k=8, rounds=2, seeds=1, **options,
    )  # fmt: skip
    expected = project.evaluate(texts[30:], label="truth").ece
    assert results["ece"].iloc[-1] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train": "all"}, "--train head"),
        ({"train": "last"}, "last-block"),
        ({"checkpoints": 1}, "--checkpoints"),
        ({"steps": 5}, "--steps"),
        ({"learning_rate": float("nan")}, "--learning-rate"),
    ],
)
def test_bad_training_settings_change_nothing(make_project, tmp_path, options, message):
    with pytest.raises(EvenhandError, match=message):
        make_project(**options)
    project = make_project()
    before = project.status()
    with pytest.raises(EvenhandError, match=message):
        project.set(**options)
    assert project.status() == before
