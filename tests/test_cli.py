import io
import json
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from evenhand import Project, load_model, progress
from evenhand.cli.options import Strategy
from evenhand.data.reading import read_data
from evenhand.data.writing import write_table
from evenhand.selection.strategies import STRATEGIES


def snapshot():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "json", "jsonl", "parquet"])
def test_the_main_job(run, people, suffix):
    people = people.assign(id=[f"p{n}" for n in range(400)])
    pool, batch = Path(f"pool.{suffix}"), Path(f"batch.{suffix}")
    write_table(read_data(people[:300].drop(columns="truth")).table, pool)
    people[300:].to_csv("test.csv", index=False)
    assert (
        "age (number), job (category), height (number)" in run("init", "p", pool, "--id", "id").out
    )
    for _ in range(3):
        assert run("next", "p", "-k", 20, "-o", batch).out == ""
        asked = read_data(batch).table.to_pandas()
        asked["label"] = asked["id"].map(people.set_index("id")["truth"])
        write_table(read_data(asked).table, batch)
        assert "Imported 20 labels" in run("label", "p", batch).out
    status = json.loads(run("status", "p", "--json").out)
    assert (status["items"], status["labelled"], status["classes"]) == (300, 60, ["no", "yes"])
    predicted = pd.read_csv(io.StringIO(run("predict", "p", "test.csv").out))
    assert list(predicted["id"]) == list(people["id"][300:])
    scores = json.loads(run("evaluate", "p", "test.csv", "--label", "truth", "--json").out)
    assert scores["accuracy"] == (predicted["prediction"] == predicted["truth"]).mean() > 0.85
    run("export", "p", "-o", "labels.csv", "--model", "model")
    joined = pd.read_csv("labels.csv").merge(people, on=["id", "age"])
    assert (joined["label"] == joined["truth"]).sum() == 60
    assert list(load_model("model").predict("test.csv")["prediction"]) == list(
        predicted["prediction"]
    )


def test_the_other_commands(run, people):
    people[:300].to_csv("a.csv", index_label="n")
    people[250:].to_csv("b.csv", index_label="n")
    run("init", "p", "a.csv", "--id", "n", "--label", "truth", "--classes", "yes,no")
    assert "Added 100 items" in run("add", "p", "b.csv", "--never-ask").out
    assert "100 answers" in run("undo", "p").out
    assert "Removed 2 items" in run("remove", "p", "0", "399").out
    assert "older" in run("classes", "p", "--rename", "yes", "older").out
    assert "Groups: job" in run("set", "p", "--group", "job", "--strategy", "dial").out
    assert "398 items: 299 labelled" in run("status", "p").out
    assert "smith" in run("evaluate", "p", "b.csv").out
    assert "rename" in set(pd.read_csv(io.StringIO(run("export", "p", "--log").out))["action"])
    out = run("simulate", "a.csv", "--label", "truth", "--rounds", 1, "--seeds", 2, "-o", "out").out
    assert "At 40 labels" in out


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("init new pool.parquet --text body", "no column 'body'"),
        ("init new pool.parquet --embedding vector --id site", "Repeated ids: "),
        ("init new nan.parquet --embedding vector", "NaN or infinite values in 1 embedding"),
        ("init new pool.parquet --embedding text", "does not hold embeddings"),
        ("init new pool.parquet --embedding vector --text text", "only one of"),
        ("init new pool.parquet --embedding vector --label truth --group truth", "both --label"),
        ("init new pool.parquet --embedding vector --label truth --classes a,b", "Undeclared"),
        ("init new pool.parquet --embedding vector --strategy best", "no strategy 'best'"),
        ("init new pool.parquet --embedding vector --objective group-balanced", "--group"),
        ("init new pool.parquet --embedding vector --encoder pixels", "texts and images"),
        ("init new pool.parquet --image text", "No image can be read"),
        ("init new pool.parquet --text text --label vector", "one label"),
        ("init new absent.csv", "does not exist"),
        ("init p pool.parquet --embedding vector", "already exists"),
        ("init pool.parquet pool.parquet --embedding vector", "already exists"),
        ("add p nan.parquet", "NaN"),
        ("add p short.parquet", "2 values where 8"),
        ("add p unknown-id.csv", "no column 'vector'"),
        ("label p unknown-id.csv", "Unknown ids: 'x'"),
        ("label p unknown-class.csv", "Undeclared classes: 'd'"),
        ("label p repeated-id.csv", "Repeated ids: '000'"),
        ("label p pool.parquet", "no column 'label'"),
        ("remove p 000 x", "Unknown ids: 'x'"),
        ("classes p --rename x y", "no class 'x'"),
        ("classes p --add d --rename a b", "--merge"),
        ("set p --strategy dial --group absent", "no column 'absent'"),
        ("set p", "Nothing to set"),
        ("next p --strategy best", "no strategy 'best'"),
        ("next p -k 0", "at least 1"),
        ("next p -o batch.doc", "ending in"),
        ("next p --device tpu", "'tpu' is not available"),
        ("predict p pool.parquet", "no model before there are labels"),
        ("predict p pool.parquet -o pool.parquet", "data itself"),
        ("export p -o labels.csv --model m", "no model before there are labels"),
        ("undo p", "no import"),
        ("status absent", "not a project"),
        ("demo -o p", "already exists"),
    ],
)
def test_bad_input_gets_a_clear_message_and_changes_nothing(run, blobs, command, message):
    blobs.to_parquet("pool.parquet")
    blobs[:2].assign(vector=[np.ones(8), np.full(8, np.nan)]).to_parquet("nan.parquet")
    blobs[:1].assign(key="new", vector=[np.ones(2)]).to_parquet("short.parquet")
    for name, row in {
        "unknown-id": "x,a",
        "unknown-class": "001,d",
        "repeated-id": "000,b",
    }.items():
        Path(f"{name}.csv").write_text(f"id,label\n000,a\n{row}\n")
    Project.init("p", blobs, embedding="vector", id="key", classes="a,b,c")
    before = snapshot()
    result = run(*command.split(), fails=True)
    assert message in result.err
    assert result.out == ""
    assert snapshot() == before


@pytest.mark.parametrize("command", ["--help", "status project", "label project labels.csv"])
def test_light_commands_do_not_import_torch(project, tmp_path, command):
    (tmp_path / "labels.csv").write_text("id,label\n000,a\n")
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "evenhand", *command.split()],
        cwd=tmp_path, capture_output=True, text=True, check=True,
    )  # fmt: skip
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "transformers", "sklearn", "matplotlib"}


def test_the_help_names_every_strategy():
    assert all(name in Strategy.__metadata__[0].help for name in STRATEGIES)


def test_only_a_slow_step_shows_progress(monkeypatch):
    class Stream(io.StringIO):
        written = threading.Event()

        def write(self, text):
            self.written.set()
            return super().write(text)

    monkeypatch.setattr(sys, "stderr", stream := Stream())
    monkeypatch.setattr(progress, "DELAY_SECONDS", 3600)
    with progress.progress("Quick", 5):
        pass
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    with progress.progress("Slow", 5):
        stream.written.wait(60)
    assert "Slow" in stream.getvalue()
    assert "Quick" not in stream.getvalue()


def test_the_demo_compares_strategies_and_leaves_a_project(run):
    Path("evenhand-demo").mkdir()
    assert "evenhand-demo_2/report.html" in run("demo").out
    results = pd.read_csv("evenhand-demo_2/results.csv")
    worst = results.groupby("strategy")["worst_group_accuracy"].mean()
    assert min(worst["auto"], worst["dial"]) > worst["random"] + 0.1
    batch = pd.read_csv(io.StringIO(run("next", "evenhand-demo_2/project").out))
    assert all(Path(image).is_file() for image in batch["image"])
    batch.assign(label="low").to_csv("batch.csv")
    run("label", "evenhand-demo_2/project", "batch.csv")
    assert Project("evenhand-demo_2/project").status()["labelled"] == 120


def test_a_refused_export_writes_no_model(run, project):
    project.label({"000": "a", "001": "b"})
    assert "ending in" in run("export", "project", "-o", "a.doc", "--model", "m", fails=True).err
    assert not Path("m").exists()
    assert run("export", "project", "--model", "m").out == ""
    assert load_model("m").classes == ["a", "b"]
