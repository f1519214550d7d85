// One file's unified diff as numbered, coloured rows.

import { button, div, plural, span, visible } from "./dom.js";

const ROWS_AT_A_TIME = 1000;
const KINDS = { "+": "added", "-": "removed", " ": "same" };

const linesOf = (text) => (text ? visible(text).replace(/\n$/, "").split("\n") : []);

export function parseDiff(text) {
  const rows = [];
  let [before, after] = [0, 0];
  for (const line of linesOf(text.replace(/^--- .*\n\+\+\+ .*\n/, ""))) {
    const hunk = line.match(/^@@ -(\d+)\S* \+(\d+)/);
    const kind = KINDS[line[0]];
    if (hunk) {
      if (rows.length) rows.push({ kind: "remark", text: "⋯" });
      [before, after] = [+hunk[1], +hunk[2]];
    } else if (kind) {
      rows.push({ kind, number: kind === "removed" ? before : after, text: line.slice(1) });
      if (kind !== "added") before++;
      if (kind !== "removed") after++;
    } else {
      rows.push({ kind: "remark", text: line });
    }
  }
  return rows;
}

export const rowsOf = (text, kind) => linesOf(text).map((line) => ({ kind, text: line }));

export function countsView(added, removed) {
  return span(
    "size",
    span("plus", `+${added.toLocaleString("en")}`),
    span("minus", ` −${removed.toLocaleString("en")}`),
  );
}

export function diffView(rows) {
  const view = div("diff");
  const showFrom = (start) => {
    const end = start + ROWS_AT_A_TIME;
    view.append(...rows.slice(start, end).map(rowView));
    if (end >= rows.length) return;
    const label = `Show more (${plural(rows.length - end, "line")} left)`;
    const more = button(label, "quiet", () => {
      more.remove();
      showFrom(end);
    });
    view.append(more);
  };
  showFrom(0);
  return view;
}

function rowView({ kind, number, text }) {
  return div(`line ${kind}`, span("number", String(number ?? "")), span("code", text));
}
