// The session list, with the open session's tree of turns. A button's `data-command` is what it sends.

import { button, byId, element, span, visible } from "./dom.js";

export function showSessions({ sessions, session, turns }) {
  const focused = document.activeElement.id;
  const rows = sessions.map(({ id, title, time }) => {
    const label = [span("title", visible(title) || "Untitled"), span("when", when(time))];
    const row = element("button", { id: `session-${id}`, className: "session" }, label);
    row.dataset.command = `/resume ${id}`;
    if (id !== session) return element("li", {}, row);
    row.ariaCurrent = "true";
    return element("li", {}, row, element("ol", { className: "tree", ariaLabel: "Turns" }, turns.map(turnView)));
  });
  byId("sessions").replaceChildren(...rows);
  if (document.activeElement.id !== focused) byId(focused)?.focus();
}

function turnView({ number, prompt, depth, branches_off, current }, index, turns) {
  const label = [span("dot"), span("title", visible(prompt))];
  const turn = button(label, current ? "turn current" : "turn", () => offerRewind(number, prompt));
  turn.id = `turn-${number}`;
  const next = turns[index + 1] ?? { depth: -1, branches_off: false };
  const endsLine = next.depth - next.branches_off < depth;
  const row = element("li", { className: `${branches_off ? "branch" : ""} ${endsLine ? "last" : ""}` }, turn);
  row.style.setProperty("--depth", Math.min(depth, 8));
  return row;
}

function offerRewind(number, prompt) {
  byId("rewind-prompt").textContent = visible(prompt);
  byId("rewind-chat").dataset.command = `/rewind ${number}`;
  byId("rewind-files").dataset.command = `/rewind ${number} files`;
  byId("rewind").showModal();
}

function when(seconds) {
  const date = new Date(seconds * 1000);
  if (date.toDateString() === new Date().toDateString()) return date.toLocaleTimeString([], { timeStyle: "short" });
  return date.toLocaleDateString([], { month: "short", day: "numeric" });
}
