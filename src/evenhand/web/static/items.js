// Showing items, and lists of them in which a label can be given or changed.

import { button, fill, h } from "./dom.js";
import { answer, session } from "./session.js";

const THUMBNAIL = 320, MOST_BUTTONS = 5;

export const picture = (item, small) =>
  h("img", { src: small ? `${item.image}&size=${THUMBNAIL}` : item.image, alt: item.id, draggable: "false" });

export function content(item) {
  if (item.image) return picture(item);
  if (!item.fields.length) return h("p", { class: "text" }, item.id);
  const named = item.fields.length > 1 || session.summary.kind !== "text";
  if (!named) return h("p", { class: "text", dir: "auto" }, item.fields[0][1]);
  return h("dl", { class: session.summary.kind }, item.fields.map(([name, value]) =>
    h("div", {}, h("dt", {}, name), h("dd", { dir: "auto" }, value))));
}

export function excerpt(item) {
  if (item.image) return picture(item, true);
  const named = session.summary.kind !== "text";
  const text = item.fields.map(([name, value]) => (named ? `${name}: ${value}` : value)).join("  ·  ");
  return h("span", { class: "excerpt", dir: "auto", onclick: ({ target }) => target.classList.add("whole") }, text || item.id);
}

export const tag = (label) => h("span", { class: label === null ? "tag skipped" : "tag" }, label ?? "skipped");

// Changing what someone else answered settles the item. Otherwise the answer is one's own.
function chooser(item) {
  const element = h("div", { class: "chooser" });
  function choose(label) {
    const revision = "label" in item;
    answer([item], label, { revision: true, settle: revision && !item.own });
    Object.assign(item, { label, own: item.own || !revision });
    draw();
  }
  function draw() {
    const { classes } = session;
    const choices = classes.length <= MOST_BUTTONS
      ? classes.map((name) => button(name, () => choose(name), { "aria-pressed": String(item.label === name) }))
      : h("select", { "aria-label": "Class", onchange: (event) => choose(classes[event.target.selectedIndex - 1]) },
        h("option", { disabled: true, selected: item.label == null }, "Choose a class"),
        classes.map((name) => h("option", { selected: item.label === name }, name)));
    fill(element, choices, item.label === null && tag(null));
  }
  draw();
  return element;
}

export const list = (items, beside) =>
  h("ul", { class: `items ${session.summary.kind}` }, items.map((item) =>
    h("li", { "data-id": item.id, title: item.id }, excerpt(item), beside?.(item))));

export const labelList = (items, more) =>
  list(items, (item) => h("div", { class: "beside" }, chooser(item), more?.(item)));

// A list that grows by a page at a time. `fetchPage` takes an offset.
export async function pagedList(fetchPage, heading, more) {
  const element = h("div");
  let shown = 0;
  async function extend() {
    const { items, total } = await fetchPage(shown);
    if (!shown) element.append(heading(total));
    shown += items.length;
    const next = button("Show more", () => (next.remove(), extend()));
    element.append(labelList(items, more), shown < total && items.length ? next : "");
  }
  await extend();
  return element;
}
