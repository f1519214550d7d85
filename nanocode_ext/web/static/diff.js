// A unified diff as numbered, coloured rows.

import { button, div, span, visible } from "./dom.js";

const ROWS_AT_A_TIME = 1000;
const KINDS = { "+": "added", "-": "removed", " ": "same" };

// A hunk's header says how long it is, which tells a removed "-- x" from the next file's "--- a/x".
export function parseDiff(text) {
  const rows = [];
  let [before, after, left] = [0, 0, 0];
  let oldName = "";
  for (const line of visible(text).replace(/\n$/, "").split("\n")) {
    const hunk = line.match(/^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@/);
    const kind = KINDS[line[0]];
    if (hunk) {
      if (rows.at(-1)?.kind !== "file") rows.push({ kind: "remark", text: "⋯" });
      [before, after, left] = [+hunk[1], +hunk[3], +(hunk[2] ?? 1) + +(hunk[4] ?? 1)];
    } else if (left > 0 && kind) {
      rows.push({ kind, number: kind === "removed" ? before : after, text: line.slice(1) });
      if (kind !== "added") before++, left--;
      if (kind !== "removed") after++, left--;
    } else if (line.startsWith("--- ")) {
      oldName = line.slice("--- a/".length);
    } else if (line.startsWith("+++ ")) {
      rows.push({ kind: "file", text: line === "+++ /dev/null" ? `${oldName} (deleted)` : line.slice("+++ b/".length) });
    } else {
      rows.push({ kind: "remark", text: line });
    }
  }
  return rows;
}

export function rowsOf(text, kind) {
  const lines = text ? visible(text).replace(/\n$/, "").split("\n") : [];
  return lines.map((line) => ({ kind, text: line }));
}

export function diffView(rows) {
  const view = div("diff");
  const showFrom = (start) => {
    const end = start + ROWS_AT_A_TIME;
    view.append(...rows.slice(start, end).map(rowView));
    if (end >= rows.length) return;
    const label = `Show more (${(rows.length - end).toLocaleString("en")} lines left)`;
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
  if (kind === "file") return div("file", text);
  return div(`line ${kind}`, span("number", String(number ?? "")), span("code", text));
}
