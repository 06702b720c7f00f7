"""Pool-calibrated training, and the audit through which a shortcut comes to be known."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy.stats import contingency
from sklearn.linear_model import LogisticRegression
from sklearn.mixture import GaussianMixture

from evenhand import EvenhandError, Project, load_model, simulate
from evenhand.data.cache import Embeddings
from evenhand.data.content import Content
from evenhand.evaluation.clues import column_sides, containing
from evenhand.selection.strategies import AUTO, STRATEGIES
from evenhand.training.calibration import evened
from evenhand.training.heads import HeadLearner, linear_head
from evenhand.training.pool import UNLABELLED, Pool
from evenhand.training.round import Round
from evenhand.training.settings import Training
from evenhand.training.slices import along_the_classes, association
from evenhand.training.suspicion import logistic_regression


def planted(size=2000, agreement=0.95, classes=2, shortcuts=1, seed=0):
    """A faint sign of the class, beside loud ones of each site, which mostly follows the class."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(classes, size=size)
    other = (truth + rng.integers(1, classes, (shortcuts, size))) % classes
    sites = np.where(rng.random(other.shape) < agreement, truth, other)
    parts = [1.5 * np.eye(classes)[truth], *(6 * np.eye(classes)[s] for s in sites)]
    vectors = np.hstack([*parts, np.zeros((size, 6))])
    table = pd.DataFrame(
        {f"site{n or ''}": np.char.add("s", s.astype(str)) for n, s in enumerate(sites)}
    )
    return table.assign(
        key=[f"{seed}-{n}" for n in range(size)],
        vector=list((vectors + rng.normal(size=vectors.shape)).astype(np.float32)),
        truth=np.char.add("c", truth.astype(str)),
    )


def round_on(table, labels=400, groups=None, device="cpu"):
    rows, truth = np.arange(len(table)), np.unique(table["truth"], return_inverse=True)[1]
    learner = HeadLearner(Embeddings(np.stack(table["vector"]), rows), torch.device(device))
    return Round(
        pool=Pool(learner, rows, rows >= 0, None if groups is None else np.array(groups).copy),
        labels=np.where(rows < labels, truth, UNLABELLED),
        classes=truth.max() + 1,
        strategy=AUTO,
        objective=None,
        training=Training(),
        seed=0,
        given_in=rows // 100,
        at_random=rows < labels,
    )


def worst(predicted, table):
    return (predicted == table["truth"]).groupby([table["truth"], table["site"]]).mean().min()


def predictions(current, table):
    return np.char.add("c", current.fit.probs(np.stack(table["vector"])).argmax(axis=1).astype(str))


FAIR = planted(agreement=0.5, seed=1)


def test_a_linear_head_is_scikit_learns_with_soft_weighted_targets():
    rng = np.random.default_rng(0)
    features, targets = rng.normal(size=(80, 3)) / 2, rng.random((80, 3)) ** 3
    head = linear_head(torch.tensor(features).float(), torch.tensor(targets).float(), 0.5, 400)
    repeated, labels = features.repeat(3, axis=0), np.tile(np.arange(3), 80)
    expected = LogisticRegression(C=2, tol=1e-8).fit(repeated, labels, targets.ravel())
    found = head(torch.tensor(features).float()).softmax(dim=1)
    np.testing.assert_allclose(found, expected.predict_proba(features), atol=2e-3)


def test_weights_even_out_the_cells_of_the_pool():
    members = torch.eye(3).repeat_interleave(torch.tensor([9000, 1000, 20]), dim=0)
    labels = members @ torch.tensor([[0.9, 0.1], [0.2, 0.8], [0.5, 0.5]])
    cells = members.T @ evened(labels, members, torch.full((3, 2), 9.0))
    # The third slice has a tenth of the size that earns a full say.
    np.testing.assert_allclose(cells / cells[0, 0], [[1, 1], [1, 1], [0.1, 0.1]], rtol=0.02)


def test_association_is_cramers_v():
    rng = np.random.default_rng(0)
    first = rng.integers(3, size=20_000)
    second = np.where(rng.random(20_000) < 0.5, first, rng.integers(4, size=20_000))
    expected = contingency.association(pd.crosstab(first, second))
    assert association(torch.tensor(first), torch.tensor(second)) == pytest.approx(
        expected, abs=1e-3
    )
    assert association(torch.tensor([0, 0, 1, 1]), torch.tensor([0, 1, 0, 1])) == 0


def test_the_clusters_are_those_of_a_tied_gaussian_mixture():
    survey = round_on(planted()).survey
    expected = GaussianMixture(2, covariance_type="tied", random_state=0).fit_predict(
        survey.features
    )
    assert (
        association(along_the_classes(survey).sides(survey.features), torch.tensor(expected)) > 0.99
    )


def test_standard_errors_in_a_worked_logistic_regression():
    # A two-by-two table: the slope is the log odds ratio, and its variance the sum of 1 / counts.
    counts = np.array([300, 100, 200, 400])
    cells = torch.tensor(np.repeat([[0.0, 0], [0, 1], [1, 0], [1, 1]], counts, axis=0))
    weights, errors = logistic_regression(
        torch.column_stack([cells[:, 0], torch.ones(1000)]), cells[:, 1]
    )
    assert (weights[0], errors[0]) == pytest.approx(
        (np.log(6), (1 / counts).sum() ** 0.5), rel=1e-3
    )


@pytest.mark.parametrize("classes", [2, 4])
def test_a_group_column_removes_the_shortcut(classes):
    pool, test = planted(6000, classes=classes), planted(4000, 1 / classes, classes, seed=1)
    plain = replace(round_on(pool), objective="plain")
    assert worst(predictions(plain, test), test) < 0.3
    assert worst(predictions(round_on(pool, 100 * classes**2, pool["site"]), test), test) > (
        0.7 if classes == 2 else 0.4
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("named", [False, True])
def test_cpu_and_gpu_correct_alike(named):
    pool = planted()
    options = {"labels": 1000, "groups": pool["site"] if named else None}
    cpu, gpu = (predictions(round_on(pool, device=d, **options), FAIR) for d in ("cpu", "cuda"))
    assert (cpu == gpu).mean() > 0.98


@pytest.mark.parametrize("kind", ["the class itself", "unique", "constant", "unrelated"])
def test_a_group_that_is_no_shortcut_does_no_harm(kind):
    pool = planted(agreement=0.5)
    groups = {"the class itself": pool["truth"], "unique": pool["key"], "constant": ["a"] * 2000}
    current = round_on(pool, groups=groups.get(kind, pool["site"]))
    plain = (predictions(replace(current, objective="plain"), FAIR) == FAIR["truth"]).mean()
    assert (predictions(current, FAIR) == FAIR["truth"]).mean() > plain - 0.02


def test_noise_stability_compares_a_network_with_itself_and_not_with_the_teacher():
    pool, method = planted(), {"strategy": STRATEGIES["noise-stability"]}
    current = replace(round_on(pool, groups=pool["site"]), objective="pool-calibrated", **method)
    sources = current.evidence().sources
    assert (sources["samples"](slice(None)) - sources["probs"](slice(None))).abs().max() < 0.01


def test_several_columns_with_missing_and_rare_values(tmp_path):
    pool, test = planted(3000, 0.9, shortcuts=2), planted(2000, 0.5, shortcuts=2, seed=1)
    pool.loc[::20, "site"], pool.loc[:2, "site1"] = None, "rare"
    data = pd.concat([pool.assign(part="train"), test.assign(part="test")])
    options = {"embedding": "vector", "label": "truth", "split": "part", "group": ["site", "site1"]}
    results = simulate(data, tmp_path, strategy="auto,margin", k=100, rounds=3, seeds=1, **options)
    last = results.groupby("strategy")["worst_group_accuracy"].last()
    assert last["auto"] > 0.65 > 0.2 > last["margin"]


def test_only_an_evident_shortcut_is_corrected_unasked():
    current = round_on(planted(), labels=1200)
    assert current.suspect
    assert worst(predictions(current, FAIR), FAIR) > 0.7
    assert not round_on(planted(), labels=90).suspect
    assert not round_on(planted(agreement=0.5), labels=1200).suspect
    # The clusters are the classes, and the exceptions are slips.
    noisy = planted(agreement=1.0)
    noisy.loc[::15, "truth"] = noisy["truth"].map({"c0": "c1", "c1": "c0"})
    assert not round_on(noisy, labels=1200).suspect


@pytest.fixture
def job(tmp_path):
    pool = planted()
    data = pool.drop(columns="site").assign(truth=pool["truth"].where(pool.index < 250))
    options = {"embedding": "vector", "id": "key", "label": "truth", "labels_are_random": True}
    return Project.init(tmp_path / "job", data, **options)


def fairness(project):
    return worst(project.predict(FAIR)["prediction"], FAIR)


def test_a_finding_is_confirmed_lasts_and_can_be_withdrawn(job, run, tmp_path):
    before, sites = job.predict(FAIR), planted().set_index("key")["site"]
    finding = job.audit()[0]
    assert (finding["state"], fairness(job) < 0.3) == ("suspected", True)
    for side in finding["sides"]:
        assert sites[[item["id"] for item in side["examples"] + side["exceptions"]]].nunique() == 1
        assert {item["label"] for item in side["exceptions"]} == {list(side["labels"])[1]}
    assert "1 confirmed shortcut" in run("audit", job.path, "--confirm", 1).out
    job.add(planted(500, seed=2).drop(columns=["site", "truth"]))
    shutil.rmtree(job.path / "cache")
    assert fairness(job) > 0.65
    job.export(model=tmp_path / "model")
    assert worst(load_model(tmp_path / "model").predict(FAIR)["prediction"], FAIR) > 0.65
    assert len(job.status()["estimate"]["per_group"]) == 4
    assert "1. Clusters of alike items: confirmed" in run("audit", job.path).out
    run("audit", job.path, "--dismiss", 1)
    assert (job.predict(FAIR)["prediction"] == before["prediction"]).mean() > 0.98
    assert all(finding["strength"] < 0.7 for finding in job.audit())


def test_a_correction_that_nobody_asked_for_is_announced_and_can_be_dismissed(job, run):
    job.label(planted()[:1200].set_index("key")["truth"].to_dict())
    assert "corrected for an evident shortcut" in run("status", job.path).out
    assert (job.audit()[0]["state"], fairness(job) > 0.65) == ("corrected", True)
    job.judge(dismiss=1)
    assert fairness(job) < 0.3


def test_forty_tags_name_a_shortcut(job, run, tmp_path):
    sites = planted().set_index("key")["site"]
    for number, size in enumerate([20, 10, 10]):
        path = tmp_path / f"tags{number}.csv"
        assert f"Wrote {size} items" in run("audit", job.path, "--tags", path).out
        assert "No row has a tag" in run("audit", job.path, "--tags", path, fails=True).err
        batch = pd.read_csv(path)
        tags = batch["id"].map(sites)
        batch.assign(tag=tags.str.upper() if number else tags).to_csv(path, index=False)
        last = run("audit", job.path, "--tags", path).out
    assert "It has 40 tags" in last
    assert fairness(job) > 0.65
    assert [side["name"] for side in sorted(job.audit()[0]["sides"], key=lambda s: s["name"])] == [
        "s0",
        "s1",
    ]
    job.judge(dismiss=1)
    assert (fairness(job) < 0.3, job.status(estimate=False)["tags"]) == (True, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"confirm": 9}, "There is no finding 9"),
        ({"confirm": 0}, "whole number"),
        ({"confirm": 1, "dismiss": [1]}, "both confirmed and dismissed"),
        ({"confirm": 1, "keyword": "film"}, "looks in texts"),
        ({"confirm": 1, "tags": {"nobody": "x"}}, "Unknown ids"),
        ({"tags": {f"0-{n}": f"tag {n}" for n in range(30)}}, "the limit is 20"),
    ],
)
def test_a_mistaken_verdict_changes_nothing(job, options, message):
    with pytest.raises(EvenhandError, match=message):
        job.judge(**options)
    assert job.status(estimate=False)["shortcuts"] == 0


def test_an_audit_needs_labels_and_a_report_does_not(project):
    with pytest.raises(EvenhandError, match="labels of two classes"):
        project.audit()
    assert "Too few labels to tell" in project.report().read_text()


def test_a_planted_word_is_found_and_corrected(text_model, tmp_path, run):
    rng = np.random.default_rng(0)
    good, marked = rng.random(600) < 0.5, rng.random(600) < 0.95
    fillers = rng.integers(1000, size=600)
    texts = [
        f"<b>{'Film' * (g == m)}</b> {'good' if g else 'bad'} {n}"
        for g, m, n in zip(good.tolist(), marked.tolist(), fillers, strict=True)
    ]
    labels = pd.Series(np.where(good, "yes", "no")).where(np.arange(600) < 200)
    data = pd.DataFrame({"text": texts, "label": labels})
    job = Project.init(tmp_path / "p", data, text="text", label="label", encoder=text_model)
    assert "film" in [finding["name"] for finding in job.audit()]
    assert "No item holds" in run("audit", job.path, "--keyword", "zebra", fails=True).err
    before = job.predict(["film bad 7"])["prob_no"][0]
    run("audit", job.path, "--keyword", " FILM ")
    assert job.predict(["film bad 7"])["prob_no"][0] > before
    first, *rest = json.loads(run("audit", job.path, "--json").out)
    assert (first["name"], first["state"]) == ("film", "confirmed")
    assert "film" not in [finding["name"] for finding in rest]
    run("report", job.path, "-o", "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "&lt;b&gt;Film" in page
    assert "<b>Film" not in page


def test_a_table_shows_its_columns(people, tmp_path):
    job = Project.init(tmp_path / "p", people, label="truth", labels_are_random=True)
    named = [finding for finding in job.audit() if finding["kind"] == "column"]
    assert [finding["name"] for finding in named] == ["age", "job"]
    assert "job: smith" in [side["name"] for side in named[1]["sides"]]
    job.judge(confirm=named[1]["number"])
    rows = pd.DataFrame({"age": 45, "job": ["smith", "cook"], "height": 170})
    assert {cell["group"] for cell in job.status()["estimate"]["per_group"]} >= {"job: cook"}
    assert len(job.predict(rows)) == 2


def test_words_and_columns_divide_items():
    texts = Content({"text": np.array(["A cat.", "concatenate", "猫が好き", "c++ CAT"], object)})
    found = {word: containing(texts, word).tolist() for word in ("cat", "猫", "c++")}
    assert found == {"cat": [1, 0, 0, 1], "猫": [0, 0, 1, 0], "c++": [0, 0, 0, 1]}
    sides, names = column_sides(np.array([1, 1, 1, 0, np.nan]))
    assert [names[n] for n in sides] == ["over 0"] * 3 + ["up to 0", "missing"]


@pytest.mark.parametrize(("encoder", "train"), [("pixels:8", "head"), ("small-cnn:8", "all")])
def test_images_are_corrected_and_shown(encoder, train, tmp_path):
    rng = np.random.default_rng(0)
    top, is_test = rng.random(1200) < 0.5, np.arange(1200) >= 1000
    red = top == (rng.random(1200) < np.where(is_test, 0.5, 0.93))
    pixels = rng.normal(80, 25, (1200, 8, 8, 3))
    pixels[top, :4] += 14
    pixels[~top, 4:] += 14
    pixels[red, :, :, 0] += 90
    paths = [str(tmp_path / f"{n}.png") for n in range(1200)]
    for image, path in zip(pixels.clip(0, 255).astype(np.uint8), paths, strict=True):
        Image.fromarray(image).save(path)
    data = pd.DataFrame({"image": paths, "truth": np.where(top, "top", "low"), "site": red})
    pool = data[~is_test].assign(truth=data["truth"][:300])
    options = {"image": "image", "label": "truth", "encoder": encoder, "train": train}
    job = Project.init(tmp_path / "p", pool, labels_are_random=True, steps=100, **options)
    before = worst(job.predict(data[is_test])["prediction"].to_numpy(), data[is_test])
    if train == "head":
        assert job.report().read_text().count("data:image/jpeg") >= 8
    job.set(group="site")
    assert job.evaluate(data[is_test]).worst_group_accuracy > before + 0.1


@pytest.mark.parametrize("labels", [2, 120])
@pytest.mark.parametrize("width", [1, 5])
@pytest.mark.parametrize("distinct", [1, 2, 150])
def test_degenerate_pools_stop_nothing(distinct, width, labels, tmp_path):
    rows = np.arange(150)
    vectors = np.random.default_rng(0).normal(size=(distinct, width))[rows % distinct]
    truth = pd.Series(np.array(["a", "b"])[rows % 2]).where(rows < labels)
    data = pd.DataFrame({"key": rows, "vector": list(vectors), "truth": truth, "site": rows % 3})
    options = {"embedding": "vector", "id": "key", "label": "truth", "labels_are_random": True}
    job = Project.init(tmp_path / "p", data, **options)
    for change in (
        lambda: job.judge(tags={n: n // 3 % 2 for n in range(30)}),
        lambda: job.set(group="site"),
        None,
    ):
        assert job.predict(data)["confidence"].between(0.5, 1).all()
        assert len(job.next(3)) == (3 if distinct == 150 else 0)
        assert "nan" not in job.report().read_text().split()
        assert len(job.to_tag()) <= 20
        if change:
            change()
