"""The session's tool calls, each kept whole so that it can be opened."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path

from nanocode import Agent, Event, Json, Printer, clean_output, describe_call, has_failed, printable


class Call:
    def __init__(self, number: int, name: str, arguments: Json) -> None:
        self.number, self.name, self.arguments = number, name, arguments
        self.output = self.diff = ""
        self.result: Event | None = None

    @property
    def mark(self) -> str:
        if not self.result:
            return "○"
        return "✗" if has_failed(self.result) else "●"

    @property
    def heading(self) -> str:
        return f"{self.number:>3} {self.mark} {self.name} {describe_call(self.name, self.arguments)}"


class Calls:
    """Follows the events, and numbers the calls from 1."""

    def __init__(self) -> None:
        self.all: list[Call] = []
        self.by_id: dict[str, Call] = {}  # Some models use an id again, so this is the latest with it.

    def note(self, event: Event) -> None:
        kind = event["type"]
        if kind == "tool_call":
            self.all.append(Call(len(self.all) + 1, event["name"], event["arguments"]))
            self.by_id[event["id"]] = self.all[-1]
        elif call := self.by_id.get(event.get("id", "")):
            if kind == "tool_output":
                call.output = event["text"]
            elif kind == "diff":
                call.diff += event["text"]
            elif kind == "tool_result":
                call.output, call.result = event["content"], event


def whole_call(call: Call, agent: Agent, printer: Printer) -> list[str]:
    """All that a call was given and gave, as lines for the screen."""
    lines = [printer.paint("bold", printable(f"Call {call.number}: {call.mark} {call.name}"))]
    if call.diff:  # It says what the arguments do, and better.
        lines += printer.lines(call.diff, "diff")
    else:
        for name, value in call.arguments.items():
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            separator = "\n" if "\n" in text else " "
            lines += [
                printer.paint("cyan", line) for line in printer.lines(f"{name}:{separator}{text}", "text")
            ]
    lines += ["", *printer.lines(whole_output(call, agent).rstrip("\n"), "text")]
    if not call.result:
        lines.append(printer.paint("dim", "It has not finished. This is its latest output."))
    return lines


def whole_output(call: Call, agent: Agent) -> str:
    """The model gets only the ends of a long output. The rest is in a file, until nanocode ends."""
    details = call.result.get("details", {}) if call.result else {}
    if name := details.get("output_file"):
        with suppress(OSError, ValueError):
            path = Path(str(name)).resolve()  # A stored session could name any file.
            if path.parent == agent.workspace.shell.scratch.resolve() and path.is_file():
                output = agent.mask(clean_output(path.read_bytes())).rstrip("\n")
                status = details.get("exit_status")
                remarks = [f"exit status {status}"] if status else []
                return "\n".join([output, *(f"[{one}]" for one in remarks + details.get("held_back", []))])
    return call.output
