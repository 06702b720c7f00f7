// Choosing a class: a key for each of the first ten, and typing for any.

import { button, fill, h, key } from "./dom.js";
import { addClass, session } from "./session.js";

const DIGITS = [..."1234567890"], MOST_MATCHES = 8;
const plain = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").trim().toLowerCase();

// Classes such as 0 to 9, or A to D, are their own keys.
function keys() {
  const own = session.classes.map((name) => name.toLowerCase());
  return own.every((name) => /^[a-z0-9]$/.test(name)) && new Set(own).size === own.length ? own : DIGITS;
}

function matches(typed) {
  const wanted = plain(typed);
  const rank = (name) => (name === wanted ? 0 : name.startsWith(wanted) ? 1 : name.includes(wanted) ? 2 : 3);
  return session.classes.map((name) => [rank(plain(name)), name])
    .filter(([place]) => place < 3).sort((a, b) => a[0] - b[0]).map(([, name]) => name);
}

export function picker(choose) {
  const buttons = h("div", { class: "classes" });
  const options = h("ul", { id: "matches", role: "listbox", hidden: true });
  const input = h("input", {
    role: "combobox", "aria-label": "Class", "aria-controls": "matches", autocomplete: "off", maxlength: 200,
    oninput: () => offer(0), onkeydown: steer, onblur: close,
  });
  let offers = [], current = 0, drawn;

  function close() {
    input.value = "";
    offer(0);
    input.blur();
  }

  function offer(position) {
    const typed = input.value.trim(), found = typed ? matches(typed) : [];
    offers = found.slice(0, MOST_MATCHES).map((name) => ({ name }));
    if (typed && !found.some((name) => plain(name) === plain(typed))) offers.push({ name: typed, add: true });
    current = (position + offers.length) % offers.length;
    options.hidden = !offers.length;
    input.setAttribute("aria-expanded", !options.hidden);
    fill(options, offers.map((each, number) => h("li", {
      role: "option", "aria-selected": String(number === current), class: each.add && "add",
      onmousedown: (event) => (event.preventDefault(), take(each)),
    }, each.add ? `Add the class “${each.name}”` : each.name)));
  }

  function take({ name, add }) {
    close();
    if (add) addClass(name);
    choose(name);
  }

  function steer(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.isComposing) return;
    if (step) offer(current + step);
    else if (event.key === "Enter" && offers.length) take(offers[current]);
    else if (event.key === "Escape") close();
    else return;
    event.preventDefault();
  }

  return {
    element: h("div", { class: "picker" }, buttons, h("div", { class: "typing" }, input, options)),
    draw(marked) {
      const { classes } = session, shown = keys().slice(0, classes.length);
      const now = JSON.stringify([classes, marked]);
      if (now === drawn) return;
      drawn = now;
      input.placeholder = !classes.length ? "Type the first class, and press Enter"
        : classes.length > shown.length ? `Type to find any of ${classes.length} classes` : "Type to find or add a class";
      fill(buttons, shown.map((name, number) =>
        button([key(name), classes[number]], () => choose(classes[number]), { "aria-pressed": String(classes[number] === marked) })));
    },
    // Whether the key was one of the picker's. On some keyboards a digit's key types a sign.
    press(event) {
      const position = keys().indexOf(/^Digit\d$/.test(event.code) && event.key !== "/" ? event.code.at(-1) : event.key.toLowerCase());
      if (position in session.classes) choose(session.classes[position]);
      else if (event.key === "/") input.focus();
      else return void (/^\p{L}$/u.test(event.key) && input.focus());
      return true;
    },
  };
}
