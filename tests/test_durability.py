"""Killed, out of disk or run twice, a command leaves a project that opens with every label."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from test_project import labels

from evenhand import EvenhandError, Project, load_model
from evenhand.project.log import transaction
from evenhand.project.state import replay
from evenhand.web.ledger import Ledger

STORED = Path(__file__).with_name("fixtures") / "format-1"
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")


def rows(start, stop):
    numbers = np.arange(start, stop)
    return pd.DataFrame({"id": numbers.astype(str), "x": numbers % 97, "y": numbers // 97 * 0.5})


def started(*arguments, **options):
    line = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(
        line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def test_a_stored_project_and_model_open_whole(tmp_path):
    expected = json.loads((STORED / "expected.json").read_bytes())
    project = Project(shutil.copytree(STORED / "project", tmp_path / "p"))
    assert project.status(estimate=False).items() >= expected["status"].items()
    assert project.export().astype(str).to_dict("records") == expected["export"]
    assert len(project.log()) == expected["log"]
    probs = load_model(STORED / "model").predict_proba(expected["rows"])
    np.testing.assert_allclose(probs, expected["probs"], atol=1e-5)
    assert project.label(dict.fromkeys(project.next(3)["id"], "large")).labelled == 3


# Each step is said once it has returned, so that the test knows what was acknowledged.
STEPS = """
import sys
from evenhand import Project
project, first = Project(sys.argv[1]), int(sys.argv[2])
for n in range(first, first + 1000):
    project.add({"id": [f"{n}a", f"{n}b"], "x": [n, n], "y": [0.5, 1.5]})
    project.label({f"{n}a": "odd", f"{n}b": "even"})
    print(n, flush=True)
    project.classes(add=f"class {n}")
    project.export(sys.argv[3])
"""


@posix
def test_killed_at_any_moment(tmp_path):
    project, rng = Project.init(tmp_path / "p", rows(0, 300), id="id"), random.Random(0)
    acknowledged = []
    for attempt in range(12):
        with started("-c", STEPS, project.path, 1000 * attempt, tmp_path / "out.csv") as process:
            acknowledged.append(process.stdout.readline().strip())
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(rng.uniform(0, 0.1))
            process.kill()
            acknowledged += process.stdout.read().split()
        found = labels(project)
        assert {f"{n}{side}" for n in acknowledged for side in "ab"} <= found.keys()
        assert len(found) % 2 == 0
    shutil.rmtree(project.path / "cache")
    assert labels(project) == found
    assert len(project.next(5)) == 5


@posix
@pytest.mark.parametrize("room", [0, 40_000, 150_000])
def test_out_of_disk(tmp_path, room):
    """A limit on the size of files fails writes as a full disk does."""
    project = Project.init(tmp_path / "p", rows(0, 20_000), id="id")
    project.label(before := {"1": "a", "2": "b"})
    rows(20_000, 40_000).to_csv(tmp_path / "more.csv", index=False)
    rows(3, 20_000)[["id"]].assign(label="a").to_csv(tmp_path / "labels.csv", index=False)
    rows(0, 20_000).to_csv(tmp_path / "old.csv", index=False)
    limited = (
        "import resource; from evenhand.cli import main; "
        f"resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room})); main()"
    )
    for command in (
        ["label", "p", "labels.csv"],
        ["add", "p", "more.csv"],
        ["init", "q", "old.csv"],
    ):
        process = started("-c", limited, *command, cwd=tmp_path)
        said = process.communicate()[1]
        assert (process.returncode, "disk" in said, "Traceback" in said) == (1, True, False), said
    assert (labels(project), project.status()["items"]) == (before, 20_000)
    assert project.add(tmp_path / "more.csv").added == 20_000
    assert Project.init(tmp_path / "q", tmp_path / "old.csv").status()["items"] == 20_000


def test_each_command_run_twice_at_once(tmp_path):
    rows(0, 5000).to_csv(tmp_path / "a.csv", index=False)
    rows(4000, 9000).to_csv(tmp_path / "b.csv", index=False)
    pd.DataFrame({"id": range(100), "label": ["a", "b"] * 50}).to_csv(tmp_path / "l.csv")
    for command in ("init p a.csv --id id", "label p l.csv", "add p b.csv", "next p -o n.csv"):
        twins = [started("-m", "evenhand", *command.split(), cwd=tmp_path) for _ in range(2)]
        said = [twin.communicate()[1] for twin in twins]
        failed = [text for twin, text in zip(twins, said, strict=True) if twin.returncode]
        assert not failed or (len(failed) == 1 and "already exists" in failed[0]), failed
    project = Project(tmp_path / "p")
    assert (project.status()["items"], len(project.log().query("action == 'label'"))) == (9000, 100)
    assert (
        pd.read_csv(tmp_path / "n.csv", dtype=str)["id"].tolist() == project.next()["id"].tolist()
    )


@posix
def test_a_long_selection_shows_progress_and_stops_at_ctrl_c(tmp_path):
    vectors = np.random.default_rng(0).normal(size=(10_000, 16))
    Project.init(tmp_path / "p", {"v": list(vectors)}, embedding="v")
    command = ["next", tmp_path / "p", "-k", 9000, "--strategy", "dropquery"]
    slow = "from evenhand import progress, cli; progress.DELAY_SECONDS = 0; cli.main()"
    with started("-c", slow, *command) as process:
        assert any("Choosing the batch" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate()[1]
    assert (process.returncode, Project(tmp_path / "p").status()["round"]) == (130, 0)


def test_the_store_follows_a_plain_model_of_it(tmp_path_factory):
    ids, names = st.sampled_from([*"012345"]), st.sampled_from([*"abc"])

    class Store(RuleBasedStateMachine):
        """`imports` is what undo takes back, and `meant` today's name for each that was typed."""

        def __init__(self):
            super().__init__()
            self.project = Project.init(tmp_path_factory.mktemp("store"), rows(0, 8), id="id")
            self.ledger, self.imports = Ledger(self.project.path), []
            self.removed, self.meant, self.requests = set(), {name: name for name in "abc"}, 0

        def answers(self):
            return {i: label and self.meant[label] for given in self.imports for i, label in given}

        @rule(given=st.dictionaries(ids, names, min_size=1, max_size=3), overwrite=st.booleans())
        def label(self, given, overwrite):
            now = self.answers()
            fresh = [(i, label) for i, label in given.items() if now.get(i) != self.meant[label]]
            if given.keys() & self.removed or (any(now.get(i) for i, _ in fresh) and not overwrite):
                with pytest.raises(EvenhandError):
                    self.project.label(given, overwrite=overwrite)
            else:
                self.project.label(given, overwrite=overwrite)
                self.imports += [fresh] if fresh else []

        @rule(item=ids, label=st.none() | names)
        def settle_on_the_page(self, item, label):
            if item not in self.removed:
                self.requests += 1
                for _ in range(2):
                    self.ledger.answer(
                        str(self.requests), "one", {item: label}, {}, settle=True, suggested=False
                    )
                self.imports.append([(item, label)])

        @rule()
        def undo(self):
            if self.imports:
                assert self.project.undo() == len(self.imports.pop())

        @rule(item=ids)
        def remove_or_restore(self, item):
            if item in self.removed:
                self.project.add(rows(int(item), int(item) + 1))
            else:
                self.project.remove([item])
            self.removed ^= {item}

        @rule(typed=names, into=names)
        def rename_or_merge(self, typed, into):
            old, new, known = self.meant[typed], self.meant[into], self.project.classes()
            if old in known:
                merges = new != old and new in known
                new = new if merges else f"{old}{len(self.project.log())}"
                self.project.classes(**{"merge" if merges else "rename": (old, new)})
                self.meant = {k: new if now == old else now for k, now in self.meant.items()}

        @invariant()
        def agrees(self):
            standing = {i: c for i, c in self.answers().items() if c and i not in self.removed}
            assert labels(self.project) == standing
            with self.ledger.reading() as (_, kept_up), transaction(self.project.path) as log:
                assert kept_up == replay(log)

    run_state_machine_as_test(Store, settings=settings(max_examples=25, stateful_step_count=20))
