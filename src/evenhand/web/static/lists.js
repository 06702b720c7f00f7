// Search, and the history in which to revise.

import { get } from "./api.js";
import { button, counted, form, h, hint, load } from "./dom.js";
import { pagedList } from "./items.js";
import { flush, session } from "./session.js";

export function searchView() {
  const results = h("div"), texts = session.summary.kind === "text";
  const input = h("input", { type: "search", "aria-label": "Search", autofocus: true, required: true, maxlength: 2000,
    placeholder: session.summary.kind === "image" ? "Words in the file’s name" : "Words to look for" });
  const similar = (item) => button("Similar", () => search(item.id, "item"), { class: "quiet" });
  const heading = (by, query) => (total) => hint(
    by === "keyword" ? `${counted(total, "item")} with these words.` : `The items most like “${query}”, nearest first.`);
  const search = (query, by) => load(results, "Searching…", async () => {
    await flush();
    return pagedList((offset) => get("search", { query, by, offset }), heading(by, query), similar);
  });
  return {
    element: h("section", {},
      form((event) => search(input.value, event.submitter?.value || "keyword"), input,
        h("button", { class: "primary" }, "By keyword"), texts && h("button", { value: "meaning" }, "By meaning")),
      hint("Seed a rare class: find an example or two, label them, and look for similar ones."), results),
  };
}

export function historyView() {
  const results = h("div"), names = { mine: "Mine", skipped: "Skipped", all: "Everyone’s" };
  const filters = Object.entries(names).map(([value, title]) => button(title, () => show(value), { value }));
  function show(which) {
    filters.forEach((filter) => filter.setAttribute("aria-pressed", filter.value === which));
    load(results, "Loading…", async () => {
      await flush();
      return pagedList((offset) => get("history", { name: session.name, show: which, offset }),
        (total) => hint(`${counted(total, "item")}, newest first. Choose a class to revise one.`));
    });
  }
  show("mine");
  return { element: h("section", {}, h("div", { class: "row" }, filters), results) };
}
