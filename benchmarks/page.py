"""The page in Chromium on 100,000 items: from key to next item during fits, and eight at once."""

import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pools
from common import arguments, show
from playwright.sync_api import sync_playwright

from evenhand import Project

ITEMS, PRESSES, PAUSE_MS, LABELLERS = 100_000, 200, 150, 8
# From the key's own time stamp until the frame that shows another item has been painted.
STOPWATCH = """
window.waits = [];
performance.setResourceTimingBufferSize(10000);
addEventListener("keydown", (event) => {
  const card = document.querySelector(".card"), before = card.dataset.id;
  const fitting = document.querySelector("aside").textContent.includes("Learning");
  const note = () => waits.push([before, event.key, performance.now() - event.timeStamp, fitting]);
  const look = () => card.dataset.id && card.dataset.id !== before
    ? setTimeout(note)
    : requestAnimationFrame(look);
  if (before) requestAnimationFrame(look);
}, true);
"""
SAVES = """performance.getEntriesByType("resource")
  .filter((entry) => entry.name.endsWith("api/answers")).map((entry) => entry.duration)"""


def fresh_project(work):
    if not (work / "start").exists():
        vectors, truth = pools.synthetic(ITEMS)
        texts = [f"Item {n}. {'Some words to read. ' * 12}" for n in range(ITEMS)]
        table = pd.DataFrame({"id": range(ITEMS), "text": texts, "vector": list(vectors)})
        table["label"] = pd.Series(truth[: pools.LABELLED].astype(str))
        roles = {"id": "id", "embedding": "vector", "label": "label", "labels_are_random": True}
        Project.init(work / "start", table, **roles)
    shutil.rmtree(work / "project", ignore_errors=True)
    return Project(shutil.copytree(work / "start", work / "project"))


@contextmanager
def served(project):
    command = [sys.executable, "-m", "evenhand", "serve", project.path, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()


def measure(browser, work, labellers):
    project, rng, started = fresh_project(work), np.random.default_rng(0), time.perf_counter()
    with served(project) as link:
        pages, ready = [browser.new_page() for _ in range(labellers)], []
        for number, page in enumerate(pages):
            page.add_init_script(f"localStorage.name = 'labeller {number}'; {STOPWATCH}")
            page.goto(link)
            page.wait_for_selector(".card dd")
            ready.append(time.perf_counter() - started)
        for _ in range(PRESSES):
            for page in pages:
                page.keyboard.press(str(rng.integers(10)))
            pages[0].wait_for_timeout(PAUSE_MS)
        for page in pages:
            page.wait_for_selector("#saving:text-is('Saved')")
        waits = [wait for page in pages for wait in page.evaluate("waits")]
        saves = [ms for page in pages for ms in page.evaluate(SAVES)]
        for page in pages:
            page.close()
    given = pd.DataFrame(waits, columns=["id", "label", "ms", "fitting"])
    logged = project.log().query("action == 'label'")[pools.LABELLED :]
    return {
        "labellers": labellers,
        "s to first item": ready[0],
        "answers": len(given),
        "during a fit": int(given["fitting"].sum()),
        "median ms": given["ms"].median(),
        "95% ms": given["ms"].quantile(0.95),
        "95% ms in a fit": given.query("fitting")["ms"].quantile(0.95),
        "95% ms to disk": np.quantile(saves, 0.95),
        "lost": len(given) - len(given.merge(logged, on=["id", "label"])),
        "doubled": int(logged["id"].duplicated().sum()),
    }


if __name__ == "__main__":
    work = arguments(__doc__, data=False).work
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        show(pd.DataFrame([measure(chromium, work, count) for count in (1, LABELLERS)]))
