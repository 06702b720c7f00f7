// Who has labelled what, how well they agree, and the conflicts to settle. And the classes.

import { get } from "./api.js";
import { counted, fill, form, h, hint, load, number, percent, table } from "./dom.js";
import { labelList, tag } from "./items.js";
import { editClasses, flush, session } from "./session.js";

function agreed(agreement) {
  if (!agreement) {
    return hint(session.summary.overlap ? "No item has two labels yet." : "Start the server with --overlap 0.1, and a tenth of the items go to a second person.");
  }
  const { share, items, alpha, pairs } = agreement;
  return [
    h("p", { class: "count" }, h("b", {}, percent(share)), ` on ${counted(items, "item")}`),
    alpha !== null && hint(`Krippendorff’s alpha is ${alpha.toFixed(2)}, where chance gives 0 and full agreement 1.`),
    table(["Pair", "Items", "Agreement"], pairs.map((pair) => [pair.labellers.join(" and "), number(pair.items), percent(pair.share)])),
  ];
}

export function teamView() {
  const element = h("section");
  load(element, "Loading…", async () => {
    await flush();
    const { labellers, agreement, items, total } = await get("team");
    const voices = (item) => h("div", { class: "hint" }, item.voices.map(([name, label]) => h("div", {}, `${name || "On record"}: `, tag(label))));
    return [
      h("h2", {}, "Labellers"), table(["Name", "Labels"], labellers.map(([name, count]) => [name, number(count)])),
      h("h2", {}, "Agreement"), agreed(agreement), h("h2", {}, `Conflicts: ${number(total)}`),
      total > 0 && hint("Choose a class to settle one. Until then the commonest answer stands, or else the first."),
      labelList(items, voices),
    ];
  });
  return { element };
}

export function classesView() {
  const rows = h("div"), problems = h("div");
  const fresh = h("input", { "aria-label": "New class", placeholder: "A new class", required: true, maxlength: 200 });
  const edit = (change) => load(problems, null, async () => void (await editClasses(change), show()));

  function renaming(old) {
    const input = h("input", { value: old, "aria-label": `Name of ${old}`, required: true, maxlength: 200 });
    return form(() => {
      const name = input.value.trim();
      if (name === old) return;
      if (!session.classes.includes(name)) edit({ rename: [old, name] });
      else if (confirm(`Merge “${old}” into “${name}”? This cannot be undone.`)) edit({ merge: [old, name] });
    }, input, h("button", {}, "Rename"));
  }

  function show() {
    fresh.value = "";
    fill(rows, table(["Class", "Labels"], session.summary.classes.map(([name, count]) => [renaming(name), number(count)])));
  }

  show();
  return {
    element: h("section", {}, hint("Labels keep their meaning. Giving a class the name of another merges them."), rows,
      form(() => edit({ add: [fresh.value] }), fresh, h("button", { class: "primary" }, "Add")), problems),
  };
}
