// Many images at once: select those of a class, and press its key.

import { button, counted, fill, h, hint, key } from "./dom.js";
import { picture } from "./items.js";
import { modelText, waitingText } from "./label.js";
import { picker } from "./picker.js";
import { answer, session, undo, want } from "./session.js";

const TILES = 24;

export function gridView() {
  const grid = h("div", { class: "grid", role: "listbox", "aria-multiselectable": "true", "aria-label": "Images" });
  const status = hint(), classes = picker(choose), selected = new Set();
  // An image keeps its place until it is answered, so that nothing moves under the pointer.
  let slots = Array(TILES).fill(null), cursor = null, aimed = false;

  function choose(label) {
    // With nothing selected, the key is for the image that the arrows have just reached.
    const under = aimed && slots[cursor]?.item;
    const items = selected.size ? session.items.filter((item) => selected.has(item.id)) : under ? [under] : [];
    selected.clear();
    aimed = false;
    if (items.length) answer(items, label);
  }

  function toggle(position, range) {
    const [from, to] = range && cursor !== null ? [cursor, position].sort((a, b) => a - b) : [position, position];
    for (const slot of slots.slice(from, to + 1)) {
      if (slot && (range || !selected.delete(slot.item.id))) selected.add(slot.item.id);
    }
    cursor = range || selected.size ? position : null;
    draw();
  }

  function selectAll() {
    const all = slots.filter(Boolean), had = selected.size === all.length;
    selected.clear();
    if (!had) all.forEach(({ item }) => selected.add(item.id));
    draw();
  }

  function move(by) {
    aimed = true;
    cursor = cursor === null ? 0 : Math.max(0, Math.min(TILES - 1, cursor + by));
    draw();
    grid.children[cursor].scrollIntoView({ block: "nearest" });
  }

  function draw() {
    const waiting = new Map(session.items.slice(0, TILES).map((item) => [item.id, item]));
    slots = slots.map((slot) => (slot && waiting.delete(slot.item.id) ? slot : null));
    const fresh = [...waiting.values()];
    slots = slots.map((slot) => slot ?? (fresh.length ? { item: fresh.shift() } : null));
    for (const id of selected) if (!slots.some((slot) => slot?.item.id === id)) selected.delete(id);
    slots.forEach((slot, position) => {
      const tile = grid.children[position], id = slot?.item.id ?? "";
      if (tile.dataset.id !== id) fill(tile, slot && picture(slot.item, true)).dataset.id = tile.title = id;
      tile.setAttribute("aria-selected", selected.has(id));
      tile.classList.toggle("cursor", position === cursor);
    });
    classes.draw();
    fill(status, !session.items.length ? waitingText()
      : `${counted(selected.size, "image")} selected. ${counted(session.summary.labelled, "label")} so far. ${modelText()}`);
  }

  fill(grid, slots.map((_, position) => h("div", { role: "option", onclick: (event) => toggle(position, event.shiftKey) })));
  want(TILES);
  return {
    element: h("section", {},
      hint("Click images, or use the arrows and ", key("Space"), ". Then press their class’s key."), grid,
      h("div", { class: "dock" }, classes.element, h("div", { class: "row" },
        button([key("Ctrl A"), "All"], selectAll), button([key("Del"), "Skip"], () => choose(null)),
        button([key("⌫"), "Undo"], undo), status))),
    draw,
    selectAll,
    press(event) {
      const across = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
      const by = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across }[event.key];
      const act = {
        " ": () => toggle(cursor ?? 0),
        Backspace: undo,
        Delete: () => choose(null),
        Escape: () => (selected.clear(), (cursor = null), draw()),
      }[event.key];
      return by ? (move(by), true) : act ? (act(), true) : classes.press(event);
    },
  };
}
