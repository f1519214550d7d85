// The list of commands after a / and of files after an @.

import { post } from "./api.js";
import { byId, element, span, visible } from "./dom.js";
import { facts } from "./state.js";

const box = byId("message");
const list = byId("completions");
let matches = []; // Each has the `text` that replaces what is `typed`, and perhaps `help`.
let chosen = 0;

box.onblur = () => show([]);

const beforeCursor = () => box.value.slice(0, box.selectionStart);

export async function suggest() {
  const typed = beforeCursor().match(/(?<!\S)@[^\s"]*$/)?.[0];
  show(commandsFor(box.value));
  if (!typed) return;
  const { paths } = await post("paths", { part: typed.slice(1) }).catch(() => ({ paths: [] }));
  if (!beforeCursor().endsWith(typed) || document.activeElement !== box) return;
  show(paths.map((path) => ({ typed, text: /\s/.test(path) ? `@"${path}"` : `@${path}` })));
}

function commandsFor(typed) {
  if (!/^\/[\w:-]*$/.test(typed)) return [];
  const all = Object.entries({ ...facts.commands, q: "Quit nanocode" });
  return all
    .map(([name, help]) => ({ typed, text: `/${name}`, help }))
    .filter(({ text }) => text.startsWith(typed));
}

// Says whether the key was for the list.
export function onCompletionKey(key) {
  const match = matches[chosen];
  if (!match || !beforeCursor().endsWith(match.typed)) return false;
  const step = { ArrowDown: 1, ArrowUp: matches.length - 1 }[key];
  if (step !== undefined) show(matches, (chosen + step) % matches.length);
  else if (key === "Escape") show([]);
  else if (key === "Tab" || (key === "Enter" && match.text !== match.typed)) take(match);
  else return false;
  return true;
}

function take({ typed, text }) {
  box.setRangeText(`${text} `, Math.max(box.selectionStart - typed.length, 0), box.selectionStart, "end");
  box.dispatchEvent(new Event("input"));
}

function show(found, index = found.findIndex(({ typed, text }) => typed === text)) {
  [matches, chosen] = [found, Math.max(index, 0)];
  const rows = found.map(rowView);
  list.replaceChildren(...rows);
  list.hidden = !rows.length;
  box.setAttribute("aria-activedescendant", rows[chosen]?.id ?? "");
  rows[chosen]?.scrollIntoView({ block: "nearest" });
}

function rowView(match, at) {
  const onmousedown = (event) => {
    event.preventDefault();
    take(match);
  };
  const properties = {
    id: `completion-${at}`,
    role: "option",
    ariaSelected: String(at === chosen),
    onmousedown,
  };
  return element("li", properties, span("name", visible(match.text)), span("subject", match.help));
}
