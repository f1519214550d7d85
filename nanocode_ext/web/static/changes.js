// What the agent changed, as a list of files that fold.

import { countsView, diffView, parseDiff } from "./diff.js";
import { byId, div, element, plural, span, visible } from "./dom.js";
import { act, facts } from "./state.js";

// Files start unfolded while they are short, and until there is this much to scroll through.
const SHORT_FILE = 150;
const UNFOLDED_LINES = 600;

export function startChanges() {
  byId("show-changes").onclick = ({ target }) => {
    if (target.ariaDisabled === "true") return;
    byId("changes").showModal();
    load();
  };
  byId("changes-scope").onchange = load;
  byId("changes-fold").onclick = () => {
    const files = [...byId("changes-list").querySelectorAll("details")];
    const open = !files.some((file) => file.open);
    for (const file of files) file.open = open;
  };
}

async function load() {
  const scope = byId("changes-scope").value;
  byId("changes-list").replaceChildren(div("total", "Comparing…"));
  const reply = await act(
    "diff",
    { session: facts.session, last: scope === "last" },
    byId("changes-problem"),
  );
  if (scope !== byId("changes-scope").value) return;
  const later = facts.busy ? [div("total", "The running turn's changes are added when it ends.")] : [];
  byId("changes-list").replaceChildren(...(reply ? [...later, ...filesView(reply.files)] : []));
}

export function filesView(files) {
  if (!files.length) return [div("total", "No changes.")];
  const sum = (name) => files.reduce((total, file) => total + file[name], 0);
  let room = UNFOLDED_LINES;
  const views = files.map((file) => {
    const lines = file.added + file.removed;
    return fileView(file, lines > 0 && lines <= SHORT_FILE && (room -= lines + 6) >= 0);
  });
  return [div("total", plural(files.length, "file"), countsView(sum("added"), sum("removed"))), ...views];
}

function fileView(file, open) {
  const marks = [file.status !== "changed" && file.status, file.is_binary && "binary"].filter(Boolean);
  const name = span("file", visible(file.old_path ? `${file.old_path} → ${file.path}` : file.path));
  const counts = file.added + file.removed > 0 && countsView(file.added, file.removed);
  const summary = element(
    "summary",
    {},
    name,
    marks.map((mark) => span(`badge ${mark}`, mark)),
    counts,
  );
  const view = element("details", { className: "change", open }, summary);
  // Rows are made when they are first seen, as a lock file has many thousands.
  const fill = () => view.open && view.lastChild === summary && view.append(diffView(rowsOfFile(file)));
  view.ontoggle = fill;
  fill();
  return view;
}

function rowsOfFile({ diff, remark, lines_left_out }) {
  const remarks = [
    remark,
    lines_left_out && `Too long to show: ${plural(lines_left_out, "more line")}`,
  ].filter(Boolean);
  if (!diff && !remark) remarks.push("No lines changed.");
  return [
    ...(diff ? parseDiff(diff) : []),
    ...remarks.map((text) => ({ kind: "remark", text: visible(text) })),
  ];
}
