"""The page's server, through the requests that the page makes."""

import io
import random
import signal
import sqlite3
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from urllib.parse import urlsplit

import httpx
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from serving import Labeller, command, in_this_process, served, until
from test_project import labels

from evenhand import EvenhandError, Project, load_model, serve
from evenhand.web import dispenser, jobs
from evenhand.web.workers import Worker

RUN = Worker.run


@pytest.fixture(autouse=True)
def no_processes(monkeypatch):
    monkeypatch.setattr(Worker, "run", in_this_process)


def ids(items):
    return [item["id"] for item in items]


def label_hand(person, answer, count=5):
    items = person.hand(count)
    if items:
        person.answer(answer(ids(items)), drawn={item["id"]: item["drawn"] for item in items})
    return items


def test_the_queue_follows_the_model_and_the_log_says_how_items_were_drawn(project, answer):
    with served(project) as address:
        person, given = Labeller(address), []
        for count in range(0, 50, 10):
            person.fitted(count)
            given += label_hand(person, answer, 10)
    assert all(item["guess"][0] == answer([item["id"]])[item["id"]] for item in given[30:])
    log = project.log().query("action == 'label'").set_index("id")
    assert log["drawn"].to_dict() == {item["id"]: item["drawn"] for item in given}
    assert set(log["drawn"]) == {"random", "representative", "auto"}
    assert log["round"].tolist() == [1] * 20 + [2] * 20 + [3] * 10
    assert set(log["by"]) == {"first"}


def test_a_slow_fit_holds_up_no_answer_and_fifty_lead_to_one_more(project, answer, monkeypatch):
    fits, release = [], threading.Event()
    monkeypatch.setattr(jobs, "draw_queue", lambda *_: fits.append(1) or (release.wait(90) and []))
    with served(project) as address:
        person = Labeller(address)
        until(lambda: fits)
        for _ in range(50):
            assert label_hand(person, answer, 1)[0]["drawn"] == "random"
        release.set()
        person.fitted(50)
    assert len(fits) == 2


def test_a_failed_fit_and_a_held_reader_stop_nothing(project, answer, monkeypatch):
    working = jobs.draw_queue
    monkeypatch.setattr(jobs, "draw_queue", lambda *_: 1 / 0)
    with served(project) as address, closing(sqlite3.connect(project.path / "log.sqlite")) as sql:
        sql.execute("BEGIN").execute("SELECT * FROM items").fetchone()
        person = Labeller(address)
        assert "ZeroDivisionError" in until(lambda: person.get("summary")["model"]["error"])
        label_hand(person, answer)
        assert len(project.export()) == 5
        monkeypatch.setattr(jobs, "draw_queue", working)
        label_hand(person, answer)
        person.fitted(10)


def test_a_worker_that_dies_is_reported_and_replaced():
    worker = Worker()
    with pytest.raises(EvenhandError, match="process ended"):
        RUN(worker, signal.raise_signal, signal.SIGKILL)
    assert RUN(worker, len, "abc") == 3
    worker.close()


def test_eight_labellers_at_once_share_no_item_and_lose_none(make_project, blobs, answer):
    copies = blobs[:20].assign(key=lambda table: "copy" + table["key"])
    project = make_project(pd.concat([blobs, copies]))

    def work(name):
        person, done = Labeller(address, name), []
        while items := label_hand(person, answer, 3):
            done += ids(items)
        return done

    with served(project) as address, ThreadPoolExecutor(8) as people:
        done = [name for names in people.map(work, "abcdefgh") for name in names]
    assert sorted(done) == list(blobs["key"])
    assert labels(project) == answer(done)


def test_a_tab_keeps_its_items_until_it_has_long_been_silent(project, monkeypatch):
    with served(project) as address:
        first, second = Labeller(address), Labeller(address, "second")
        held = ids(first.hand(100))
        assert ids(first.hand(100)) == held
        assert len(second.hand(100, holding=[(held[0], "random")])) == 50
        monkeypatch.setattr(dispenser, "LEASE_SECONDS", 0)
        assert len(second.hand(100)) == 100


def test_a_request_counts_once_even_after_its_undo_and_a_restart(project):
    with served(project) as address:
        person = Labeller(address)
        kept, wrong = person.answer({"000": "a"}), person.answer({"001": "a"})
        person.answer({"002": None})
        for _ in range(2):
            person.post("undo", request=wrong)
    with served(project) as address:
        person = Labeller(address)
        person.answer({"000": "a"}, kept)
        person.answer({"001": "a"}, wrong)
        assert ids(person.get("history", name="first", show="skipped")["items"]) == ["002"]
        assert not {"000", "002"} & {*ids(person.hand(100)), *ids(Labeller(address).hand(100))}
    assert labels(project) == {"000": "a"}
    assert project.log()["action"].value_counts()[["label", "undo"]].tolist() == [2, 1]


def test_overlap_is_blind_and_conflicts_are_kept_until_settled(project):
    with served(project, overlap=1) as address:
        first, second, third = (Labeller(address, name) for name in ("first", "second", "third"))
        first.answer({"000": "a", "001": "b"})
        assert not {"000", "001"} & set(ids(first.hand()))
        again = second.hand(2)
        assert ids(again) == ["000", "001"]
        assert not any("label" in item for item in again)
        second.answer({"000": "a", "001": "c"})
        assert not {"000", "001"} & set(ids(third.hand()))
        team = third.get("team")
        assert team["agreement"]["share"] == 0.5
        assert team["items"][0]["voices"] == [["first", "b"], ["second", "c"]]
        assert labels(project)["001"] == "b"
        third.answer({"001": "c"}, settle=True)
        assert (third.get("team")["total"], labels(project)["001"]) == (0, "c")
        assert third.get("team")["agreement"]["share"] == 0.5


def test_commands_may_change_the_project_under_the_page(make_project, blobs):
    project = make_project(blobs[:10])
    with served(project) as address:
        person = Labeller(address)
        person.answer({"000": "zebra"})
        project.label({"001": "apple"})
        project.classes(rename=("zebra", "horse"))
        project.add(blobs[10:20])
        project.remove(["005"])
        assert set(ids(person.hand(50))) == set(blobs["key"][2:20]) - {"005"}
        person.answer({"002": "zebra", "001": "zebra"})
        summary = person.get("summary")
    assert summary["classes"] == [["horse", 2], ["apple", 1]]
    assert summary["conflicts"] == 1


def test_search_finds_a_rare_class_sooner_than_chance(tmp_path):
    rng = np.random.default_rng(0)
    rare = set(rng.choice(10_000, 10, replace=False).tolist())
    vectors = rng.normal(size=(10_000, 32))
    vectors[list(rare)] += 3
    texts = [f"Report {n}{' (a.*) Asbestos' if n in rare else ''}" for n in range(10_000)]
    table = pd.DataFrame({"id": range(10_000), "text": texts, "vector": list(vectors)})
    with served(Project.init(tmp_path / "p", table, id="id", embedding="vector")) as address:
        person = Labeller(address)
        found = ids(person.get("search", query="asbestos (A.*)")["items"])
        similar = ids(person.get("search", query=found[0], by="item")["items"])
    assert set(map(int, found)) == rare
    assert set(map(int, similar[:5])) <= rare  # At random, five would take about 4,500 labels.


def test_progress_the_audit_and_the_downloads(project, blobs, answer, tmp_path):
    for _ in range(3):
        project.label(answer(project.next(30, strategy="random")["id"]))
    with served(project) as address:
        person = Labeller(address)
        person.answer(
            {(wrong := next(n for n, c in labels(project).items() if c == "a")): "b"}, settle=True
        )
        progress = person.get("progress")
        assert ids(progress["doubtful"]) == [wrong]
        assert [point["labels"] for point in progress["curve"]] == [20, 30, 45, 68, 90]
        assert progress["curve"][-1]["accuracy"] == project.status()["estimate"]["accuracy"]
        assert person.get("progress")["curve"] == progress["curve"]
        person.post("verdict", confirm=[person.get("audit")["findings"][0]["key"]])
        assert project.status()["shortcuts"] == 1
        assert person.http.post("verdict", json={"dismiss": ["gone"]}).status_code == 400
        table = pd.read_csv(io.BytesIO(person.http.get("labels.csv").content), dtype=str)
        zipfile.ZipFile(io.BytesIO(person.http.get("model.zip").content)).extractall(tmp_path)
    assert dict(table[["id", "label"]].to_numpy()) == labels(project)
    pd.testing.assert_frame_equal(
        load_model(tmp_path / "model").predict(blobs), project.predict(blobs)
    )


def test_only_the_projects_own_images_are_served_and_upright(tmp_path, image_folder):
    upright = Image.linear_gradient("L").resize((60, 40)).convert("RGB")
    (turned := Image.Exif())[0x0112] = 6
    upright.transpose(Image.Transpose.ROTATE_90).save(image_folder / "a #1?.jpg", exif=turned)
    project = Project.init(tmp_path / "p", image_folder, encoder="pixels")
    upright.save(image_folder / "later.png")
    upright.save(image_folder / "red" / "0.png")
    with served(project) as address:
        http = Labeller(address).http
        shown = Image.open(io.BytesIO(http.get("image", params={"id": "a #1?.jpg"}).content))
        assert np.abs(np.asarray(shown, float) - upright).max() < 12
        for name in ("later.png", "red/0.png", "../p/log.sqlite", str(image_folder / "later.png")):
            assert http.get("image", params={"id": name}).status_code == 400
        assert http.get(f"{address}/%2e%2e/server.py").status_code == 404


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "pages.example:8642"}, 403),
        ({"Host": "localhost.pages.example"}, 403),
        ({"Origin": "http://pages.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Host": "localhost:9", "Origin": "http://localhost:9"}, 200),
        ({"Host": "[::1]:9"}, 200),
    ],
)
def test_host_and_origin_are_checked(project, headers, status):
    with served(project) as address:
        person = Labeller(address)
        body = {"project": person.project, "name": "n", "request": "r", "labels": {"000": "a"}}
        assert person.http.post("answers", json=body, headers=headers).status_code == status
        assert person.http.get("labels.csv", headers=headers).status_code == status
    assert len(labels(project)) == (status == 200)


def test_bad_requests_are_refused_by_name_and_change_nothing(make_project):
    project = make_project(classes="a,b")
    with served(project) as address:
        person = Labeller(address)
        good = {"project": person.project, "name": "n", "request": "r", "labels": {"000": "a"}}
        for change, status, message in [
            ({"labels": {"000": "a", "nobody": "a"}}, 400, "Unknown ids"),
            ({"labels": {"000": "z"}}, 400, "Undeclared"),
            ({"labels": {"000": " "}}, 400, "blank"),
            ({"name": ""}, 400, "name"),
            ({"project": "another"}, 503, "another project"),
            ({"name": "n" * 1_000_000}, 413, "1,000,000 bytes"),
        ]:
            response = person.http.post("answers", json=good | change)
            assert (response.status_code, message in response.json()["error"]) == (status, True)
    assert not labels(project)


def test_a_token_is_needed_on_any_other_address(project, monkeypatch):
    from evenhand.web.server import _token

    assert (_token("127.0.0.1"), _token("::1"), _token("localhost")) == (None, None, None)
    assert len({_token("0.0.0.0"), _token(""), _token("192.0.2.1")} - {None}) == 3
    monkeypatch.setenv("EVENHAND_TOKEN", "sixteen-or-more-letters")
    with command(project) as (process, link), httpx.Client(trust_env=False) as http:
        root = link.partition("?")[0]
        for path in ("", "main.js", "api/summary", "api/labels.csv", "?token=wrong"):
            assert http.get(root + path).status_code == 401
        assert http.get(link, follow_redirects=True).url == root
        assert http.get(f"{root}api/summary").json()["name"] is None
        with pytest.raises(EvenhandError, match="another --port"):
            serve(project.path, port=urlsplit(link).port)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0


def test_every_acknowledged_label_outlasts_fifty_kills(tmp_path):
    table = pd.DataFrame({"id": range(20_000), "size": range(20_000)})
    project = Project.init(tmp_path / "p", table, id="id", feature="size")
    rng, acknowledged, unsent = random.Random(0), {}, []
    for _ in range(50):
        with command(project) as (process, link), suppress(httpx.TransportError):
            person = Labeller(link)
            person.hand(3)
            threading.Timer(rng.uniform(0, 0.15), process.kill).start()
            while True:
                unsent = unsent or [{name: rng.choice("ab")} for name in ids(person.hand(3))]
                person.answer(unsent[0], request=next(iter(unsent[0])))
                acknowledged |= unsent.pop(0)
        assert labels(project).items() >= acknowledged.items()
    logged = project.log().query("action == 'label'")["id"]
    assert 50 < len(acknowledged) <= len(logged) == logged.nunique() <= len(acknowledged) + 1
