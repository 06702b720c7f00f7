// One item at a time.

import { button, counted, fill, h, hint, key, number, percent } from "./dom.js";
import { content, excerpt, picture, tag } from "./items.js";
import { picker } from "./picker.js";
import { AHEAD, answer, session, undo, want } from "./session.js";

const RECENT_SHOWN = 8;

export function waitingText() {
  if (!session.dealt || session.unsaved) return "Fetching items…";
  return "Nothing is left to label, apart from what others hold. Skipped items are under History.";
}

export function modelText() {
  const { model, labelled } = session.summary;
  if (model.error) return "The last fit failed.";
  if (model.fitting) return labelled ? "Learning from your labels…" : "Looking over the pool…";
  return model.labels ? `The queue was chosen from ${counted(model.labels, "label")}.` : "Ready for the first labels.";
}

export function labelView() {
  const card = h("article", { class: "card", "aria-live": "polite" }), note = h("div", { class: "note" });
  const counts = h("div"), recent = h("ol", { class: "recent" });
  const suggest = h("input", {
    type: "checkbox", checked: sessionStorage.suggest === "yes",
    onchange() {
      sessionStorage.suggest = suggest.checked ? "yes" : "no";
      suggest.blur();
      draw();
    },
  });
  const classes = picker(choose), back = button([key("⌫"), "Undo"], takeBack);
  let revising = null, shown, listed, loaded = new Map();

  // Each item's latest answer, from the newest on.
  function answers() {
    const latest = new Map();
    for (const entry of session.recent.toReversed()) {
      for (const item of entry.items) if (!latest.has(item.id)) latest.set(item.id, { ...entry, item });
    }
    return [...latest.values()].slice(0, RECENT_SHOWN);
  }
  const current = () => revising?.item ?? session.items[0];
  const guess = () => suggest.checked && !revising && session.classes.includes(current()?.guess?.[0]) && current().guess;

  function choose(label) {
    const item = current(), options = { revision: !!revising, settle: !!revising?.settle, suggested: !!guess() };
    revising = null;
    if (item) answer([item], label, options);
  }

  function takeBack() {
    revising = null;
    undo();
  }

  function revise(entry) {
    revising = entry ?? null;
    draw();
  }

  function step(by) {
    const all = answers(), position = all.findIndex(({ item }) => item.id === revising?.item.id);
    revise(all[Math.min(position + by, all.length - 1)]);
  }

  function draw() {
    const item = current(), { labelled, items } = session.summary, guessed = guess();
    const showing = item?.id ?? waitingText();
    if (showing !== shown) {
      fill(card, item ? content(item) : hint(showing)).scrollTop = 0;
      card.dataset.id = item?.id ?? "";
      shown = showing;
    }
    // The next pictures are fetched while this one is looked at.
    loaded = new Map(session.items.filter((each) => each.image).map((each) => [each.id, loaded.get(each.id) ?? picture(each)]));
    card.classList.toggle("revising", !!revising);
    fill(note, h("span", { class: "id" }, item?.id),
      revising && h("span", {}, "Revising ", tag(revising.label), " ", key("Esc"), "goes back"),
      guessed && h("span", { class: "guess" }, "The model says ", tag(guessed[0]), ` ${percent(guessed[1])} `, key("Enter")));
    classes.draw(revising ? revising.label : guessed?.[0]);
    back.disabled = !session.recent.length;
    fill(counts, h("p", { class: "count" }, h("b", {}, number(labelled)), ` of ${number(items)} labelled`), hint(modelText()));
    if (listed?.[0] === session.recent && listed[1] === revising) return;
    listed = [session.recent, revising];
    fill(recent, answers().map((entry) => h("li", {}, button([excerpt(entry.item), tag(entry.label)], () => revise(entry),
      { "aria-pressed": String(entry.item.id === revising?.item.id) }))));
  }

  want(AHEAD);
  return {
    element: h("div", { class: "labelling" },
      h("section", {}, card, note, classes.element,
        h("div", { class: "row" }, button([key("Space"), "Skip"], () => choose(null)), back,
          h("label", { class: "hint", title: "Off by default, since a suggestion sways people" }, suggest, " Show the model’s suggestion"))),
      h("aside", {}, counts, h("h2", {}, "Recent ", h("small", {}, key("↑"), key("↓"), "to revise")), recent)),
    draw,
    press(event) {
      const act = {
        " ": () => choose(null),
        Backspace: takeBack,
        Enter: () => guess() && choose(guess()[0]),
        ArrowUp: () => step(1),
        ArrowDown: () => step(-1),
        Escape: () => revise(null),
      }[event.key];
      return act ? (act(), true) : classes.press(event);
    },
  };
}
