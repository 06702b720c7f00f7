"""The page, in a real browser."""

import os
import re
import shutil
from contextlib import ExitStack
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright
from serving import Labeller, command, in_this_process, served
from test_project import labels

from evenhand import Project
from evenhand.web import jobs
from evenhand.web.workers import Worker

BROWSER = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not BROWSER, reason="the page's tests need Chromium on the PATH")
QUIET = ["--disable-gpu", "--disable-quic"]
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER, args=QUIET)


@pytest.fixture
def visit(browser):
    """Open an address in a new browser profile. No script may fail, or reach for another host."""
    faults = []
    with ExitStack() as stack:

        def opened(address, **options):
            page = stack.enter_context(browser.new_context(**options)).new_page()
            page.on("pageerror", faults.append)
            page.on("request", lambda r: "//127.0.0.1:" in r.url or faults.append(r.url))
            page.goto(address)
            return page

        yield opened
    assert not faults


@pytest.fixture
def show(visit, monkeypatch):
    monkeypatch.setattr(Worker, "run", in_this_process)
    with ExitStack() as stack:
        yield lambda project, **options: visit(stack.enter_context(served(project, **options)))


def current(page):
    expect(page.locator(".card")).to_have_attribute("data-id", re.compile("."))
    return page.get_attribute(".card", "data-id")


def press(page, *keys):
    """Press keys on the item in view, and return its id."""
    name = current(page)
    for key in keys:
        page.keyboard.press(key)
    return name


def saved(page):
    expect(page.locator("#saving")).to_have_text("Saved")


def test_labelling_by_keyboard_through_the_real_command(make_project, visit, answer):
    project, given = make_project(classes="a,b,c"), {}
    with command(project) as (_, link):
        page = visit(link)
        for _ in range(12):
            given |= answer([name := current(page)])
            expect(page.locator(".card")).to_contain_text(f"item {name}")
            press(page, given[name])
        skipped, wrong = press(page, "Space"), press(page, "a")
        page.keyboard.press("Backspace")
        assert current(page) == wrong
        press(page, "ArrowUp", "ArrowUp")
        assert current(page) == name
        given[name] = "c" if given[name] == "a" else "a"
        press(page, given[name])
        expect(page.locator("aside")).to_contain_text("chosen from 12 labels")
        saved(page)
        assert labels(project) == given
        page.click("nav >> text=History")
        page.click("button:text('Skipped')")
        expect(page.locator(".items li")).to_have_count(1)
        page.click(f"li[data-id='{skipped}'] button:text('b')")
        saved(page)
    assert labels(project) == given | {skipped: "b"}


def test_classes_are_typed_added_and_renamed_and_keep_their_keys(project, show):
    page, given = show(project), {}
    for name in ("zebra", "apple pie"):
        given[current(page)] = name
        page.keyboard.type(f"{name}\n")
    saved(page)
    expect(page.locator(".classes button")).to_have_text(["1zebra", "2apple pie"])
    project.classes(add=[f"kind {n}" for n in range(40)] + ["Éclair"])
    expect(page.get_by_role("combobox")).to_have_attribute("placeholder", re.compile("43 classes"))
    for typed, name in (("ecl", "Éclair"), ("/37", "kind 37")):
        given[current(page)] = name
        page.keyboard.type(f"{typed}\n")
    given[press(page, "1")] = "zebra"
    page.click("nav >> text=Classes")
    page.get_by_label("Name of zebra").fill("horse")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Name of horse")).to_be_visible()
    assert labels(project) == {
        name: label.replace("zebra", "horse") for name, label in given.items()
    }


def test_a_held_key_labels_one_item(make_project, show):
    page = show(project := make_project(classes="yes,no"))
    current(page)
    for _ in range(4):
        page.keyboard.down("1")
    saved(page)
    assert len(labels(project)) == 1


def test_the_suggestion_is_off_until_it_is_asked_for(project, show, answer):
    project.label(answer(f"{n:03}" for n in range(30)))
    page = show(project)
    expect(page.locator("aside")).to_contain_text("chosen from 30 labels")
    for _ in range(8):  # Past any that were handed out before the first fit.
        press(page, "Space")
        saved(page)
    expect(page.locator(".guess, .classes [aria-pressed=true]")).to_have_count(0)
    name = press(page, "Enter")
    assert current(page) == name
    page.get_by_label("suggestion").check()
    expect(page.locator(".guess")).to_contain_text(f"says {answer([name])[name]}")
    press(page, "Enter")
    saved(page)
    assert labels(project).items() >= answer([name]).items()


def test_pairs_and_rows_are_shown_as_text_whatever_they_hold(tmp_path, show, text_model):
    markup = "<img src=x onerror=\"document.title='run'\"><b>bold</b>"
    table = pd.DataFrame({markup: [f"{markup} {n % 3}" for n in range(30)], "b": [*"xy"] * 15})
    for name, options in (("pair", {"text": [markup, "b"], "encoder": text_model}), ("row", {})):
        page = show(
            Project.init(tmp_path / name, table, classes=[markup, "no"], **options), name=markup
        )
        expect(page.locator(".card dt")).to_have_text([markup, "b"])
        expect(page.locator(".card dd").first).to_contain_text(markup)
        press(page, "1")
        for view in ("History", "Team"):
            page.click(f"nav >> text={view}")
            expect(page.locator("main")).to_contain_text(markup)
            expect(page.locator("main img, main b")).to_have_count(0)
        assert page.title() == name


def test_the_grid_labels_many_images_with_one_key_and_one_undo(tmp_path, show, image_folder):
    project = Project.init(tmp_path / "p", image_folder, encoder="pixels", classes="red,blue")
    page = show(project)
    expect(page.locator(".card img")).to_have_js_property("naturalWidth", 32)
    page.click("nav >> text=Grid")
    expect(page.locator(".grid img")).to_have_count(24)
    for tile in page.locator(".grid [data-id^='red/']").all():
        tile.click()
    page.keyboard.press("1")
    for keys in (["Control+a", "1", "Backspace"], ["Control+a", "2"]):
        expect(page.locator(".grid img")).to_have_count(12)
        for key in keys:
            page.keyboard.press(key)
    expect(page.locator("main")).to_contain_text("Nothing is left")
    assert labels(project) == {f"{c}/{n}.png": c for c in ("red", "blue") for n in range(12)}


def test_answers_outlast_a_server_that_is_down_and_a_reload(make_project, visit, monkeypatch):
    monkeypatch.setattr(Worker, "run", in_this_process)
    project = make_project(classes="yes,no")
    with served(project) as address:
        page = visit(address)
        first = current(page)
        page.reload()
        assert current(page) == first
    given = {press(page, "2"): "no" for _ in range(3)}
    expect(page.locator("#alerts")).to_contain_text("keeps 3 answers")
    context = page.context
    page.close()
    with served(project, port=urlsplit(address).port):
        page = context.new_page()
        page.goto(address)
        assert current(page) not in given
        saved(page)
    assert labels(project) == given


def test_a_failed_fit_is_shown(make_project, show, monkeypatch):
    monkeypatch.setattr(jobs, "draw_queue", lambda *_: 1 / 0)
    page = show(project := make_project(classes="yes,no"))
    expect(page.locator("#alerts")).to_contain_text("division by zero")
    name = press(page, "1")
    saved(page)
    assert labels(project) == {name: "yes"}


def test_a_second_labeller_gives_a_name_and_settles_a_conflict(make_project, visit, monkeypatch):
    monkeypatch.setattr(Worker, "run", in_this_process)
    project = make_project(classes="yes,no")
    with served(project, overlap=1, name=None) as address:
        Labeller(address).answer({"007": "yes"})
        page = visit(address)
        page.get_by_label("Who is labelling?").fill("second")
        page.keyboard.press("Enter")
        assert press(page, "2") == "007"
        page.click("nav >> text=Team")
        expect(page.locator(".items li")).to_contain_text("first: yessecond: no")
        page.click(".items button:text('no')")
        saved(page)
    assert (labels(project), project.status()["conflicts"]) == ({"007": "no"}, 0)


def test_search_progress_audit_and_downloads_fit_a_phone(tmp_path, show, text_model):
    numbers = np.arange(200)
    texts = [f"{'good' if n % 2 else 'bad'} {'film' if n % 3 else 'day'} {n}" for n in numbers]
    table = pd.DataFrame({"id": numbers, "text": texts})
    project = Project.init(tmp_path / "p", table, id="id", text="text", encoder=text_model)
    project.label({n: ["no", "yes"][int(n) % 2] for n in project.next(90, strategy="random")["id"]})
    page = show(project)
    page.set_viewport_size({"width": 360, "height": 700})

    def view(name, selector):
        page.click(f"nav >> text={name}")
        expect(page.locator(selector).first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

    view("Search", "input")
    for how in ("By keyword", "By meaning"):
        page.fill("input", "good film 199")
        page.click(f"text={how}")
        expect(page.locator(".items li").first).to_have_attribute("data-id", "199")
    view("Progress", ".chart circle")
    with page.expect_download() as download:
        page.click("text=Labels (CSV)")
    assert len(pd.read_csv(download.value.path())) == 90
    view("Audit", ".side li")
    page.get_by_text("It is a shortcut", exact=True).first.click()
    page.click("text=Withdraw")
    expect(page.locator("text=Withdraw")).to_have_count(0)
    page.click("text=Tag some items")
    page.get_by_label("Tag").first.fill("indoors")
    page.click("text=Save tags")
    expect(page.locator("main")).to_contain_text("So far: 1 indoors")
    assert project.status(estimate=False)["tags"] == 1
