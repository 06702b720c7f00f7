"""A large pool of texts is encoded a part at a time."""

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock

from evenhand import Project
from evenhand.project import coverage, learning, state


def texts(start, stop):
    numbers = np.arange(start, stop)
    words = np.where(numbers % 2, "good", "bad")
    return pd.DataFrame(
        {
            "id": numbers.astype(str),
            "text": [f"{w} {n}" for w, n in zip(words, numbers, strict=True)],
        }
    )


def truth(ids):
    return {name: ["bad", "good"][int(name) % 2] for name in ids}


@pytest.fixture
def large(monkeypatch, tmp_path, text_model):
    monkeypatch.setattr(state, "WHOLE_POOL", 100)
    monkeypatch.setattr(coverage, "LEAST_PART", 60)
    monkeypatch.setattr(coverage, "INTAKE_SECONDS", 0)
    monkeypatch.setattr(learning, "BATCH_SECONDS", 0)
    return Project.init(tmp_path / "large", texts(0, 600), text="text", id="id", encoder=text_model)


def covered(project):
    return project.status(estimate=False)["covered"]


def test_the_first_batch_comes_from_a_part_and_status_says_how_much(large, run):
    assert "Covered so far: a random 60 items (10%)" in run("status", large.path).out
    assert "a random 60 of the 600 items" in run("next", large.path, "-k", 10).err
    run("encode", large.path)
    assert covered(large) == 600
    assert "Covered" not in run("status", large.path).out


def test_the_part_is_a_fair_sample_also_after_more_data_has_come(large):
    large.encode()
    large.add(texts(600, 1200))
    numbers = large.next(covered(large) // 5, strategy="random")["id"].astype(int)
    assert covered(large) < 1200
    assert 0.2 < (numbers >= 600).mean() < 0.8
    assert np.ptp(numbers) > 700


def test_batches_never_run_short_and_no_item_is_asked_twice(large):
    asked = []
    for _ in range(7):
        asked += (ids := large.next(90)["id"].tolist())
        large.label(truth(ids))
    assert sorted(map(int, asked)) == list(range(600))


def test_labels_outside_the_part_train_the_model(large):
    large.label({str(n): f"class {n}" for n in range(8)})
    predicted = large.predict(texts(0, 8))["prediction"]
    assert predicted.tolist() == [f"class {n}" for n in range(8)]
    assert covered(large) < 100


def test_each_batch_encodes_more_unless_another_command_is_at_it(large, monkeypatch):
    monkeypatch.setattr(learning, "BATCH_SECONDS", 600)
    with FileLock(large.path / "cache" / "encoding.lock"):
        assert len(large.next(5)) == 5
    assert covered(large) == 60
    large.next(6)
    assert covered(large) == 600
