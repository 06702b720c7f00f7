// The frame: views, keys, and what is to be said at all times.

import { auditView } from "./audit.js";
import { counted, fill, h } from "./dom.js";
import { gridView } from "./grid.js";
import { labelView } from "./label.js";
import { historyView, searchView } from "./lists.js";
import { progressView } from "./progress.js";
import { changed, rename, session, start, undo, want, watch } from "./session.js";
import { classesView, teamView } from "./team.js";

const VIEWS = {
  label: labelView, grid: gridView, search: searchView, history: historyView,
  progress: progressView, audit: auditView, team: teamView, classes: classesView,
};
const find = (selector) => document.querySelector(selector);
let view, said;

function askName() {
  const dialog = find("#naming"), form = find("#naming form");
  form.who.value = session.name ?? "";
  dialog.onclose = () => form.who.value.trim() || dialog.showModal();
  dialog.showModal();
  return new Promise((resolve) => {
    form.onsubmit = (event) => {
      event.preventDefault();
      if (form.who.value.trim()) resolve((localStorage.name = form.who.value.trim()));
      dialog.close();
    };
  });
}

function open() {
  const names = Object.keys(VIEWS).filter((name) => name !== "grid" || session.summary.kind === "image");
  const current = names.find((name) => location.hash === `#${name}`) ?? "label";
  fill(find("nav"), names.map((name) =>
    h("a", { href: `#${name}`, "aria-current": name === current && "page" }, name[0].toUpperCase() + name.slice(1))));
  view = VIEWS[current]();
  if (!view.draw) want(Math.min(session.wanted, 1));
  fill(find("main"), view.element).querySelector("[autofocus]")?.focus();
  changed();
}

function draw() {
  const { unsaved, trouble, refused, summary } = session;
  find("#title").textContent = document.title = summary.title;
  find("#who").textContent = session.name;
  find("#saving").textContent = !unsaved ? "Saved" : trouble ? `${unsaved} not saved` : "Saving…";
  find("nav a[href='#team']").dataset.count = summary.conflicts || "";
  const alerts = [
    trouble && `${trouble}${unsaved ? ` This browser keeps ${counted(unsaved, "answer")}, and goes on trying.` : ""}`,
    refused,
    summary.model.error && `Training failed, and is tried again after the next answer. You can go on labelling. ${summary.model.error}`,
  ].filter(Boolean);
  if (said !== (said = alerts.join())) fill(find("#alerts"), alerts.map((text) => h("p", { class: "problem" }, text)));
  view.draw?.();
}

function press(event) {
  const typing = event.target.closest("input:not([type=checkbox]), select, dialog");
  const pressing = event.target.closest("button, a, input") && [" ", "Enter"].includes(event.key);
  if (typing || pressing || event.altKey || !view.press) return;
  if (event.ctrlKey || event.metaKey) {
    const act = { z: undo, a: view.selectAll }[event.key];
    if (act) event.preventDefault(), act();
  } else if (event.repeat && !event.key.startsWith("Arrow")) {
    event.preventDefault(); // A key that is held down must not label item after item.
  } else if (view.press(event)) {
    event.preventDefault();
  }
}

try {
  await start(askName);
  open();
  watch(draw);
  changed();
  addEventListener("hashchange", open);
  addEventListener("keydown", press);
  addEventListener("beforeunload", (event) => session.unsaved && session.trouble && event.preventDefault());
  find("#who").onclick = async () => (rename(await askName()), find("#who").blur(), open());
} catch (error) {
  fill(find("#alerts"), h("p", { class: "problem" }, `${error.message} Reload to try again.`));
}
