// What the labels follow: each likely shortcut with its sides next to each other.

import { get, post } from "./api.js";
import { button, form, h, hint, load, number } from "./dom.js";
import { list, tag } from "./items.js";
import { flush, session } from "./session.js";

const side = ({ title, clues, examples, exceptions, exception_count: count }) =>
  h("section", { class: "side" }, h("h3", {}, title), clues.length > 0 && hint(`Telling: ${clues.join(", ")}`), list(examples),
    count > 0 && [hint(`Exceptions, of ${number(count)}:`), list(exceptions, (item) => tag(item.label))]);

export function auditView() {
  const findings = h("div"), tagging = h("div"), problems = h("div");
  const word = h("input", { "aria-label": "Word", placeholder: "A word that must not decide the class", required: true });
  const judge = (verdict, then) => load(problems, null, async () => {
    await post("verdict", verdict);
    show();
    then?.();
  });

  const show = () => load(findings, "Looking for shortcuts…", async () => {
    await flush();
    const found = await get("audit");
    return [
      !found.corrects && h("p", { class: "problem" }, "This project’s objective does not correct for shortcuts. Only pool-calibrated does."),
      !found.findings.length && hint("Nothing stands out yet."),
      found.findings.map(({ title, key, state, sides }) => h("article", { class: `finding ${state}` },
        h("div", { class: "row" }, h("h2", {}, title),
          state !== "confirmed" && button("It is a shortcut", () => judge({ confirm: [key] }), { class: "primary" }),
          button(state === "confirmed" ? "Withdraw" : "Dismiss", () => judge({ dismiss: [key] }))),
        h("div", { class: "sides" }, sides.map(side)))),
    ];
  });

  const tagSome = () => load(tagging, "Choosing items…", async () => {
    const { items, tags } = await get("tagging"), inputs = new Map();
    const save = () => judge({
      tags: Object.fromEntries([...inputs].map(([id, input]) => [id, input.value.trim()]).filter(([, value]) => value)),
    }, tagSome);
    const known = h("datalist", { id: "tags" }, tags.map(([name]) => h("option", {}, name)));
    return [
      hint("Say which side each item is on, such as indoors or outdoors. Forty tags are enough. ",
        tags.length > 0 && `So far: ${tags.map(([name, count]) => `${count} ${name}`).join(", ")}.`),
      form(save, known, list(items, (item) => inputs.set(item.id, h("input", { list: "tags", "aria-label": "Tag", placeholder: "Tag" })).get(item.id)),
        h("button", { class: "primary" }, "Save tags")),
    ];
  });

  show();
  return {
    element: h("section", {},
      hint("If the sides differ in something that must not decide the class, it is a shortcut, and the model is then corrected for it. ",
        "If they differ in the class itself, dismiss it. The exceptions tell most."),
      findings, h("h2", {}, "Name your own"),
      h("div", { class: "row" }, session.summary.kind === "text" && form(() => judge({ keyword: [word.value] }), word, h("button", {}, "Add the word")),
        button("Tag some items", tagSome)), problems, tagging),
  };
}
