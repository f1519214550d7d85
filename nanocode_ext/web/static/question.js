// A question about a tool call, with its diff or command.

import { diffView, parseDiff } from "./diff.js";
import { button, div, element, visible } from "./dom.js";

// The second click of a double click must not approve the next question, unseen.
const GUARD_MILLISECONDS = 500;

// It never takes the focus, so that typing under way cannot answer it.
export function questionView(question, onAnswer) {
  const reason = element("input", { placeholder: "If not, what instead? (optional)", ariaLabel: "Reason for denying" });
  const answer = (allow, always) => onAnswer({ number: question.number, allow, always, reason: reason.value.trim() });
  reason.onkeydown = (event) => {
    if (event.key === "Enter" && !event.isComposing) answer(false, false);
  };
  const choices = element(
    "fieldset",
    { disabled: true },
    reason,
    button("Deny", "", () => answer(false, false)),
    question.scope && button(`Always allow ${visible(question.scope)}`, "always", () => answer(true, true)),
    button("Approve", "primary", () => answer(true, false)),
  );
  setTimeout(() => (choices.disabled = false), GUARD_MILLISECONDS);
  return element(
    "section",
    { className: "question", ariaLabel: "Approval needed" },
    element("h2", {}, visible(question.title)),
    question.detail && div("detail", detailView(question)),
    choices,
  );
}

function detailView({ kind, detail }) {
  if (kind !== "diff") return element("pre", {}, visible(detail));
  return diffView(parseDiff(detail).filter((row) => row.kind !== "file"));
}
