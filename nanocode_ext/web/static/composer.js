// The message box: its draft, which outlives a reload, and the list of matching commands.

import { byId, element, span } from "./dom.js";

const box = byId("message");
const list = byId("commands");
let commands = {};
let matches = [];
let chosen = 0;

export function setCommands(known) {
  commands = { ...known, q: "Quit nanocode" };
}

// Puts text in front of whatever is typed already.
export function offerText(text) {
  setText([text, box.value].filter(Boolean).join("\n"));
  box.focus();
}

// `send(text)` resolves to whether the server took it.
export function startComposer(send) {
  setText(sessionStorage.draft ?? "");
  box.oninput = () => setText(box.value);
  box.onkeydown = onKey;
  box.onblur = () => showMatches([]);
  byId("composer").onsubmit = async (event) => {
    event.preventDefault();
    const text = box.value;
    setText("");
    box.focus();
    if (text.trim() && !(await send(text))) offerText(text);
  };
}

function setText(text) {
  if (box.value !== text) box.value = text;
  box.style.height = "auto";
  box.style.height = `${box.scrollHeight}px`;
  const isCommand = /^\/[\w:-]*$/.test(text);
  const names = isCommand ? Object.keys(commands).filter((name) => `/${name}`.startsWith(text)) : [];
  showMatches(names, Math.max(names.indexOf(text.slice(1)), 0));
  try {
    sessionStorage.draft = text;
  } catch {
    sessionStorage.removeItem("draft"); // Too long to store. It can still be sent.
  }
}

function showMatches(names, index = 0) {
  [matches, chosen] = [names, index];
  const rows = names.map((name, at) => {
    const properties = { id: `command-${at}`, role: "option", ariaSelected: String(at === chosen) };
    const row = element("li", properties, span("name", `/${name}`), span("subject", commands[name]));
    row.onmousedown = (event) => {
      event.preventDefault();
      setText(`/${name} `);
    };
    return row;
  });
  list.replaceChildren(...rows);
  list.hidden = !rows.length;
  box.setAttribute("aria-activedescendant", rows[chosen]?.id ?? "");
  rows[chosen]?.scrollIntoView({ block: "nearest" });
}

function onKey(event) {
  if (event.isComposing || event.shiftKey || event.altKey) return;
  const step = { ArrowDown: 1, ArrowUp: matches.length - 1 }[event.key];
  const match = matches.length ? `/${matches[chosen]}` : null;
  if (match && step !== undefined) showMatches(matches, (chosen + step) % matches.length);
  else if (match && event.key === "Escape") showMatches([]);
  else if (match && (event.key === "Tab" || (event.key === "Enter" && match !== box.value))) setText(`${match} `);
  else if (event.key === "Enter") byId("composer").requestSubmit();
  else return;
  event.preventDefault();
}
