// How good the model is, whether to go on, and what to take away.

import { get, request } from "./api.js";
import { button, counted, h, hint, load, number, percent, svg, table } from "./dom.js";
import { labelList } from "./items.js";
import { flush } from "./session.js";

function chart(points, width) {
  const height = 240, left = 44, right = 16, top = 12, bottom = 42;
  const most = points.at(-1).labels, lowest = Math.floor(10 * Math.min(...points.map((p) => p.interval[0]))) / 10;
  const x = (labels) => left + ((width - left - right) * labels) / most;
  const y = (share) => top + ((height - top - bottom) * (1 - share)) / (1 - lowest);
  const line = (some, value) => some.map((point) => `${x(point.labels)},${y(value(point))}`).join(" ");
  const unit = 10 ** Math.floor(Math.log10(most / 2)), stride = unit * Math.ceil(most / unit / 5);
  const levels = Array.from({ length: Math.round(10 * (1 - lowest)) + 1 }, (_, n) => 1 - n / 10);
  return svg("svg", { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Estimated accuracy by number of labels" },
    levels.map((share) => [
      svg("line", { x1: left, x2: width - right, y1: y(share), y2: y(share) }),
      svg("text", { x: left - 8, y: y(share) + 4, "text-anchor": "end" }, percent(share))]),
    Array.from({ length: Math.floor(most / stride) + 1 }, (_, n) =>
      svg("text", { x: x(n * stride), y: height - 24, "text-anchor": "middle" }, number(n * stride))),
    svg("text", { x: (left + width) / 2, y: height - 4, "text-anchor": "middle" }, "Labels"),
    svg("polygon", { points: `${line(points, (p) => p.interval[1])} ${line(points.toReversed(), (p) => p.interval[0])}` }),
    svg("polyline", { points: line(points, (p) => p.accuracy) }),
    points.map((point) => [
      svg("line", { class: "whisker", x1: x(point.labels), x2: x(point.labels), y1: y(point.interval[0]), y2: y(point.interval[1]) }),
      svg("circle", { cx: x(point.labels), cy: y(point.accuracy), r: 4 }, svg("title", {}, `${counted(point.labels, "label")}: ${figure(point)}`))]));
}

const figure = ({ accuracy, interval }) =>
  accuracy === null ? "too few to tell" : `${percent(accuracy, 1)} (${interval.map((end) => percent(end)).join(" to ")})`;

const range = ({ accuracy, interval }) => accuracy !== null &&
  svg("svg", { class: "range", viewBox: "0 0 100 6", preserveAspectRatio: "none", "aria-hidden": "true" },
    svg("rect", { x: 100 * interval[0], width: 100 * (interval[1] - interval[0]), height: 6 }),
    svg("rect", { class: "mark", x: 100 * accuracy - 0.6, width: 1.2, height: 6 }));

function cells(title, rows, names) {
  return rows.length > 0 && [h("h2", {}, title), table([...names, "Random labels", "Accuracy (95% interval)", ""],
    rows.map((row) => [...names.map((name) => row[name.toLowerCase()]), number(row.random_labels), figure(row), range(row)]))];
}

function download(title, name, problems) {
  return button(title, async ({ target }) => {
    target.disabled = true;
    await load(problems, `Preparing ${name}…`, async () => {
      await flush();
      const link = h("a", { download: name, href: URL.createObjectURL(await (await request(name)).blob()) });
      link.click();
      setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
    });
    target.disabled = false;
  });
}

export function progressView() {
  const body = h("div"), problems = h("div");
  const show = (query) => load(body, "Estimating the accuracy…", async () => {
    await flush();
    const { status, headlines, curve, doubtful } = await get("progress", query), { estimate } = status;
    const covered = status.covered < status.items && ` A random ${number(status.covered)} are encoded so far.`;
    const counts = hint(`${number(status.labelled)} of ${counted(status.items, "item")} labelled, and ${number(status.skipped)} skipped.`, covered);
    if (!estimate) {
      const asked = status.no_estimate.startsWith("Not estimated");
      return [counts, h("h2", {}, "Accuracy"), asked
        ? [hint("An estimate trains this project’s network several times."), button("Estimate now", () => show({ estimate: true }))]
        : hint(status.no_estimate.replace(/ `next.*/, ""))];
    }
    return [
      h("p", { class: "count" }, h("b", {}, percent(estimate.accuracy, 1)), " estimated accuracy"), counts,
      h("ul", { class: "headlines" }, headlines.map((line) => h("li", {}, line.replace("`evenhand audit`", "The audit")))),
      h("h2", {}, "Over time, with the 95% interval"), chart(curve, Math.min(720, body.clientWidth)),
      cells("By class", estimate.per_class, ["Class"]), cells("By group", estimate.per_group, ["Class", "Group"]),
      h("h2", {}, "Labels that look wrong"),
      hint(doubtful.length ? "A model that never saw them finds another class far likelier. Some are only hard." : "None."),
      labelList(doubtful, (item) => h("span", { class: "hint" }, `More like ${item.likelier}, ${percent(item.probability)}`)),
    ];
  });
  show();
  return {
    element: h("section", {}, h("div", { class: "row downloads" }, h("span", { class: "hint" }, "Download"),
      download("Labels (CSV)", "labels.csv", problems), download("Labels (xlsx)", "labels.xlsx", problems),
      download("Model", "model.zip", problems)), problems, body),
  };
}
