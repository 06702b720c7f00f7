// Building elements. Text only ever becomes a text node, so no item can be markup.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

export const h = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const button = (content, act, attributes = {}) =>
  h("button", {
    type: "button",
    ...attributes,
    onclick(event) {
      // After a click, the keys belong to the page again. Someone who tabbed here keeps their place.
      if (event.detail) event.currentTarget.blur();
      act(event);
    },
  }, content);

export const form = (act, ...children) =>
  h("form", { class: "row", onsubmit: (event) => (event.preventDefault(), act(event)) }, children);

export const table = (header, rows) =>
  h("div", { class: "scroll" }, h("table", {},
    h("thead", {}, h("tr", {}, header.map((title) => h("th", {}, title)))),
    h("tbody", {}, rows.map((cells) => h("tr", {}, cells.map((cell) => h("td", {}, cell)))))));

export const hint = (...text) => h("p", { class: "hint" }, text);
export const key = (name) => h("kbd", {}, name);
export const number = (value) => value.toLocaleString("en");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;

// Fill an element with what takes a while to come. Only the latest call's result is shown.
export async function load(element, waiting, make) {
  const turn = (element.turn = {});
  if (waiting) fill(element, h("p", { class: "hint waiting" }, waiting));
  const content = await make().catch((error) => h("p", { class: "problem" }, error.message));
  if (element.turn === turn) fill(element, content);
}
