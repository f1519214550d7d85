// The conversation: one element for each of the server's items.

import { diffView, parseDiff, rowsOf } from "./diff.js";
import { button, byId, costText, div, element, span, updateChildren, usageText, visible } from "./dom.js";

const SUBJECTS = ["pattern", "command", "path", "server", "tool"];
const LONG_MESSAGE = 1500;
const shown = new Map();

export function showItems(items, clear, onEdit) {
  if (clear) {
    shown.clear();
    byId("transcript").replaceChildren();
  }
  for (const item of items) {
    if (!shown.has(item.id)) shown.set(item.id, byId("transcript").appendChild(newElement(item)));
    const node = shown.get(item.id);
    node.className = `item item-${item.kind} ${item.state ?? ""} ${item.nested ? "nested" : ""}`.trim();
    node.hidden = (item.text?.trim() === "" && item.kind !== "tool") || item.tree?.length === 0;
    if (item.kind === "tool") showTool(node, item);
    else if (node.tagName === "DETAILS") showFolded(node, item);
    else updateChildren(node, contentOf(item, onEdit));
  }
}

export function markAsked(callId) {
  for (const node of document.querySelectorAll(".item-tool.running")) {
    node.classList.toggle("asked", node.dataset.call === callId);
  }
}

function newElement({ kind, text }) {
  const folds = ["tool", "thinking", "note"].includes(kind) || (kind === "user" && text.length > LONG_MESSAGE);
  if (!folds) return element("div");
  const details = element("details", {}, element("summary"), div("body"));
  details.firstChild.onclick = () => (details.dataset.chosen = "yes");
  return details;
}

function contentOf(item, onEdit) {
  if (item.kind === "text") return item.tree.map(markdownNode);
  if (item.kind === "diff" && item.text !== "No changes.") return [diffView(parseDiff(item.text))];
  if (item.kind === "summary") {
    const figures = [usageText(item.usage), costText(item.cost), `window ${Math.round(item.window_used * 100)}% full`];
    const files = item.files.length ? [span("files", `Changed: ${visible(item.files.join(", "))}`)] : [];
    return [...files, span("figures", figures.join(" · "))];
  }
  const text = span("plain", visible(item.text));
  return item.kind === "unsent" ? [text, button("Not sent · Edit", "quiet", () => onEdit(item.text))] : [text];
}

function showFolded(node, { kind, text }) {
  const label = { thinking: "Thinking", note: "Note to the model", user: "Long message" }[kind];
  updateChildren(node.firstChild, [span("name", label), span("subject", visible(text.slice(0, 300)))]);
  updateChildren(node.lastChild, [span("plain", visible(text.trim()))]);
}

function showTool(node, tool) {
  node.dataset.call = tool.call;
  const rows = changeOf(tool);
  const leading = SUBJECTS.map((name) => tool.arguments[name]).filter(Boolean);
  const subject = visible((leading.length ? leading : Object.values(tool.arguments).slice(0, 1)).join(" "));
  const mark = element("span", { className: "mark", role: "img", ariaLabel: tool.state });
  const title = [mark, span("name", tool.name), span("subject", subject.slice(0, 300)), sizeOf(tool, rows)];
  updateChildren(node.firstChild, title);

  const output = tool.text && element("pre", { className: "output", tabIndex: 0 }, visible(tool.text.trimEnd()));
  const needsOutput = !rows.length || tool.text.includes("Warning:") || tool.text.includes("\n");
  const isSummarised = rows.length || (Object.keys(tool.arguments).length === 1 && /^.{0,60}$/.test(subject));
  const body = [!isSummarised && argumentsView(tool.arguments), rows.length && diffView(rows), needsOutput && output];
  updateChildren(node.lastChild, body.filter(Boolean));
  if (!node.dataset.chosen) node.open = opensByItself(tool, rows);
  if (tool.state === "running" && output) output.scrollTop = output.scrollHeight;
}

function opensByItself(tool, rows) {
  if (tool.state === "running") return Boolean(tool.text);
  if (tool.state === "failed") return true;
  if (rows.length) return rows.length <= 40;
  return !tool.nested && !["read", "grep"].includes(tool.name) && tool.text.split("\n").length <= 8;
}

// A session from an earlier run has no diffs, so its changes are shown as the model asked for them.
function changeOf({ name, state, diff, arguments: given }) {
  if (diff) return parseDiff(diff).filter((row) => row.kind !== "file");
  if (state !== "done" || !["edit", "write"].includes(name)) return [];
  return [...rowsOf(given.old_text, "removed"), ...rowsOf(given.new_text ?? given.content, "added")];
}

function sizeOf(tool, rows) {
  const count = (kind) => rows.filter((row) => row.kind === kind).length;
  if (rows.length) return span("size", span("plus", `+${count("added")}`), span("minus", ` −${count("removed")}`));
  if (tool.state !== "done" || tool.text.startsWith("No matches") || /^\[.*\]$/.test(tool.text)) return span("size");
  const lines = tool.text.trimEnd().split("\n").length;
  return span("size", lines === 1 ? "1 line" : `${lines.toLocaleString("en")} lines`);
}

function argumentsView(given) {
  const pair = ([name, value]) => [element("dt", {}, visible(name)), element("dd", {}, visible(value))];
  return element("dl", {}, Object.entries(given).flatMap(pair));
}

function markdownNode(node) {
  if (typeof node === "string") return document.createTextNode(visible(node));
  const made = element(node.tag, {}, node.children.map(markdownNode));
  // The title shows where a link really leads.
  if (node.href) Object.assign(made, { href: node.href, title: node.href, target: "_blank", rel: "noreferrer" });
  if (node.start !== undefined) made.start = node.start;
  if (node.align) made.className = node.align;
  if (node.tag === "table") return div("table", made);
  if (node.tag !== "pre") return made;
  const copy = button("Copy", "quiet", async () => {
    await navigator.clipboard.writeText(made.textContent);
    copy.textContent = "Copied";
    setTimeout(() => (copy.textContent = "Copy"), 1500);
  });
  return div("code-block", div("caption", span("language", visible(node.language)), copy), made);
}
