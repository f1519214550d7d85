// Each tab keeps its own draft, with a copy that outlives it. The next page to load adopts that copy.

import { recall, remember } from "./storage.js";

const PREFIX = "draft-";
const key = PREFIX + crypto.randomUUID();

export function keepDraft(text) {
  remember("draft", text);
  if (text) remember(key, text, localStorage);
  else localStorage.removeItem(key);
}

// What this tab held before a reload.
export function ownDraft() {
  localStorage.removeItem(recall("draft-key", key));
  remember("draft-key", key);
  return recall("draft", "");
}

// A lock tells an open tab from a closed one, as the browser frees it even after a crash.
export function adoptDrafts(onDraft) {
  navigator.locks.request(key, () => new Promise(() => {}));
  for (const other of Object.keys(localStorage)) {
    if (other === key || !other.startsWith(PREFIX)) continue;
    navigator.locks.request(other, { ifAvailable: true }, (isClosed) => {
      if (!isClosed) return;
      onDraft(recall(other, "", localStorage));
      localStorage.removeItem(other);
    });
  }
}
