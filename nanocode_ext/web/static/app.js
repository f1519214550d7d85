// Connects the page's parts to the server. The page holds no state of its own but the draft.

import { Refused, enter, follow, post } from "./api.js";
import { offerText, setCommands, startComposer } from "./composer.js";
import { byId, costText, div, element, span, usageText, visible } from "./dom.js";
import { questionView } from "./question.js";
import { showSessions } from "./sessions.js";
import { markAsked, showItems } from "./transcript.js";

const OFFLINE = "nanocode is not answering. If it has ended, nanocode --web -c continues this session.";
const scroller = byId("scroller");
const facts = {};
let followsEnd = true;

async function act(action, body) {
  try {
    await post(action, body);
    byId("problem").textContent = "";
    return true;
  } catch (error) {
    byId("problem").textContent = error instanceof Refused ? error.message : OFFLINE;
    return false;
  }
}

function send(text, echo) {
  followsEnd = true;
  return act("send", { text, echo });
}

async function answer(choice) {
  followsEnd = true;
  byId("message").focus();
  await act("answer", choice);
}

function showChanges({ items, clear, facts: changed }) {
  Object.assign(facts, changed);
  if (byId("app").hidden) open();
  showItems(items, clear, offerText);
  byId("welcome").hidden = Boolean(document.querySelector(".item-user, .item-text, .item-note"));
  if (changed.commands) setCommands(facts.commands);
  if (changed.sessions || changed.session || changed.turns) showSessions(facts);
  if (changed.models) showPickers();
  if (changed.waiting) byId("waiting").replaceChildren(...facts.waiting.map(waitingView));
  if ("question" in changed) byId("question").replaceChildren(facts.question ? questionView(facts.question, answer) : "");
  showState();
  followsEnd ||= clear;
  keepAtEnd();
}

function waitingView({ text, when }) {
  return div("item item-unsent", span("plain", visible(text)), span("when", when));
}

function showPickers() {
  const options = facts.models.map((name) => element("option", { value: name }, name));
  byId("model").replaceChildren(...options, element("option", { value: "" }, "Another model…"));
}

function showState() {
  const { busy, question } = facts;
  const status = question ? "Waiting for your answer" : busy ? `${facts.status}…` : "";
  document.title = `${question ? "Approve? · " : busy ? "Working · " : ""}${facts.project} · nanocode`;
  markAsked(question?.id);
  document.body.classList.toggle("asking", Boolean(question));
  if (byId("status").textContent !== status) byId("status").textContent = status;
  byId("project").textContent = visible(facts.project);
  byId("cost").textContent = facts.usage.input ? costText(facts.cost) : "";
  byId("cost").title = `Since nanocode started: ${usageText(facts.usage)}`;
  byId("mode").value = facts.mode;
  byId("model").value = facts.model;
  byId("stop").hidden = !busy;
  byId("send").textContent = busy ? "Steer" : "Send";
  byId("message").placeholder = busy ? "Add something for the next step" : "Describe a task";
  // Not `disabled`, which would drop the keyboard's focus each time a command runs.
  for (const control of document.querySelectorAll("[data-command], dialog button[id]")) control.ariaDisabled = String(busy);
  if (!facts.turns.some((turn) => turn.current)) byId("undo").ariaDisabled = "true";
  if (!facts.turns.some((turn) => !turn.current)) byId("redo").ariaDisabled = "true";
}

function showConnection(isUp) {
  if (!isUp) byId("problem").textContent = OFFLINE;
  else if (byId("problem").textContent === OFFLINE) byId("problem").textContent = "";
}

function keepAtEnd() {
  if (followsEnd) scroller.scrollTop = scroller.scrollHeight;
}

function showSidebar(isOpen) {
  document.body.classList.toggle("sidebar-open", isOpen);
  byId("menu").ariaExpanded = String(isOpen);
  document.querySelector("main").inert = isOpen;
  byId(isOpen ? "new" : "menu").focus();
}

function onClick({ target }) {
  const control = target.closest("[data-command]");
  if (!control || control.ariaDisabled === "true") return;
  if (document.body.classList.contains("sidebar-open")) showSidebar(false);
  if (control.id === "new") byId("message").focus();
  if (!control.ariaCurrent) send(control.dataset.command, false);
}

function onEscape(event) {
  if (event.key !== "Escape" || event.defaultPrevented || event.isComposing || byId("rewind").open) return;
  if (document.body.classList.contains("sidebar-open")) showSidebar(false);
  else if (facts.busy) act("stop");
}

function onPick({ target }) {
  const choice = target.value || prompt("Model, as PROVIDER/NAME", facts.model);
  target.value = facts[target.id]; // It shows what is in force, until the server says otherwise.
  if (choice) send(`/${target.id} ${choice}`, false);
}

function open() {
  byId("app").hidden = false;
  startComposer((text) => send(text, true));
  byId("message").focus();
  byId("stop").onclick = () => {
    act("stop");
    byId("message").focus();
  };
  byId("menu").onclick = () => showSidebar(true);
  byId("shade").onclick = () => showSidebar(false);
  byId("mode").onchange = byId("model").onchange = onPick;
  document.addEventListener("click", onClick);
  document.addEventListener("keydown", onEscape);
  let lastTop = 0;
  scroller.onscroll = () => {
    const isAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 30;
    followsEnd = isAtEnd || (followsEnd && scroller.scrollTop >= lastTop);
    lastTop = scroller.scrollTop;
  };
  new ResizeObserver(keepAtEnd).observe(scroller);
}

addEventListener("hashchange", () => location.reload()); // A new link, pasted into a tab that is open.
await enter();
await follow(showChanges, showConnection);
byId("app").hidden = true;
byId("locked").hidden = false;
addEventListener("storage", () => location.reload()); // Another tab was let in.
