"""What the page shows. The server keeps it, so that any tab at any time can ask for what it lacks."""

from __future__ import annotations

import itertools
import json
import threading
import time
from collections.abc import Iterable
from typing import Any

from nanocode import has_failed

__all__ = ["Json", "View"]

Json = dict[str, Any]


class View:
    """A transcript of items, and named facts beside it. Each carries the version of its last change."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        # From the clock, so that a tab left over from an earlier run on this port is behind, and starts anew.
        self._version = self._cleared_at = time.time_ns() // 1000
        self._ids = itertools.count(1)
        self._items: list[Json] = []
        self._facts: dict[str, tuple[int, object]] = {}
        self._growing: dict[str, Json] = {}  # The text, thinking and output that are still arriving.
        self._calls: dict[str, Json] = {}
        self._diffs: dict[str, str] = {}  # The history holds none, so they are kept for a redo or rewind.

    def changes(self, since: int, seconds: float) -> Json:
        """All that is newer than a version, after waiting up to `seconds` for there to be something."""
        with self._changed:
            self._changed.wait_for(lambda: self._version > since, seconds)
            return {
                "version": self._version,
                "clear": since < self._cleared_at,
                "items": [dict(item) for item in self._items if item["version"] > since],
                "facts": {name: value for name, (version, value) in self._facts.items() if version > since},
            }

    def set(self, **facts: object) -> None:
        with self._changed:
            for name, value in facts.items():
                if name not in self._facts or self._facts[name][1] != value:
                    self._facts[name] = self._next_version(), value

    def add(self, kind: str, **fields: object) -> Json:
        with self._changed:
            self._items.append({"id": next(self._ids), "kind": kind, **fields})
            self._update(self._items[-1])
            return self._items[-1]

    def show_history(self, messages: Iterable[Json]) -> None:
        with self._changed:
            self._items, self._growing, self._calls = [], {}, {}
            self._cleared_at = self._next_version()
            for message in messages:
                self._add_message(message)

    def show_event(self, event: Json) -> None:
        kind = event["type"]
        with self._changed:
            if kind in ("text", "thinking"):
                item = self._growing_item(kind)
                self._update(item, text=item["text"] + event["text"])
            elif kind == "reply":  # The stored text: secrets are masked, and a call written as text is gone.
                self._update(self._growing_item("text"), text=event["text"])
                self._growing = {}
            elif kind == "retry":
                self._drop_growing()
                self.add("notice", text=event["text"])
            elif kind == "tool_call":
                self._add_call(event)
            elif kind == "tool_output":  # Output without a call is that of the user's own !command.
                self._update(self._calls.get(event["id"]) or self._growing_item("info"), text=event["text"])
            elif kind == "diff" and (call := self._calls.get(event["id"])):
                self._diffs[key_of(call)] = event["text"]
                self._update(call, diff=event["text"])
            elif kind == "tool_result":
                self._finish_call(event["id"], event)
            elif kind == "steering":
                self.add("user", text=event["text"])
            elif kind == "info":
                shape = "diff" if event["kind"] == "diff" else "info"
                self._update(self._growing_item("info"), kind=shape, text=event["text"])
                self._growing = {}
            elif kind in ("notice", "error"):
                self.add(kind, text=event["text"])
            elif kind == "done":
                self._add_summary(event)

    def end_input(self) -> None:
        """Whatever was cut short stays as it is, and later text starts anew."""
        with self._changed:
            self._growing = {}
            for call_id in list(self._calls):
                self._finish_call(call_id, {"content": "Interrupted.", "error": True})

    def _next_version(self) -> int:
        self._version += 1
        self._changed.notify_all()
        return self._version

    def _update(self, item: Json, **fields: object) -> None:
        item.update(fields, version=self._next_version())

    def _growing_item(self, kind: str) -> Json:
        if kind not in self._growing:
            self._growing[kind] = self.add(kind, text="")
        return self._growing[kind]

    def _drop_growing(self) -> None:
        while self._growing:
            self._update(self._growing.popitem()[1], text="")

    def _add_call(self, call: Json) -> None:
        # As texts, since a model's arguments may hold numbers that a browser's JSON has no word for.
        arguments = {
            name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
            for name, value in call["arguments"].items()
        }
        about = {"call": call["id"], "name": call["name"], "nested": "parent" in call}
        self._calls[call["id"]] = self.add("tool", **about, arguments=arguments, state="running", text="")

    def _finish_call(self, call_id: str, result: Json) -> None:
        if call := self._calls.pop(call_id, None):
            failed = has_failed(result)
            diff = "" if failed else self._diffs.get(key_of(call), "")
            self._update(call, state="failed" if failed else "done", text=result["content"], diff=diff)

    def _add_summary(self, done: Json) -> None:
        if done["problem"]:
            self.add("error" if done["reason"] == "error" else "notice", text=done["problem"])
        if done["steps"]:
            self.add("summary", **{name: done[name] for name in ("files", "usage", "cost", "window_used")})

    def _add_message(self, message: Json) -> None:
        if message["role"] == "tool":
            self._finish_call(message["call_id"], message)
        elif message["role"] == "assistant":
            self.add("thinking", text=message.get("thinking", ""))
            self.add("text", text=message["content"])
            for call in message.get("calls", ()):
                self._add_call(call)
        elif "mode" not in message:
            self.add("note" if message.get("note") else "user", text=message["content"])


def key_of(call: Json) -> str:
    """Some servers number their calls from zero in every session, so an id alone is not enough."""
    return json.dumps([call["call"], call["arguments"]])
