"""What the screen shows of a turn: the model's Markdown, and the rows that are still changing."""

from __future__ import annotations

import re
from typing import Any, TextIO

from nanocode import Printer, printable
from nanocode_ext.terminal.columns import split_rows, wrap_words

INLINE_MARKS = r"`(?P<cyan>[^`]+)`|\*\*(?P<bold>.+?)\*\*|(?<![\w*])\*(?P<italic>\w[^*]*)\*(?![\w*])"


def is_fence(line: str) -> bool:
    return line.lstrip().startswith("```")


class ScreenPrinter(Printer):
    def __init__(self, stream: TextIO) -> None:
        super().__init__(stream)
        self.status = ""
        self._in_code = False
        self._latest_output = ""

    def __call__(self, event: dict[str, Any]) -> None:
        with self.lock:
            if event["type"] == "request":
                self.status = event.get("text", "Thinking")
            if event["type"] in ("request", "tool_result", "info"):
                self._latest_output = ""
            elif event["type"] == "tool_output":
                self._latest_output = event["text"]
            super().__call__(event)

    def fit(self, text: str, margin: int = 1) -> str:
        rows = split_rows(printable(text[:1000]).expandtabs(4), max(self.size.columns - margin - 1, 4))
        return f"{rows[0]}…" if len(rows) > 1 else rows[0]

    def prose(self, source: str) -> list[str]:
        rows = self._markdown(source)
        if is_fence(source):
            self._in_code = not self._in_code
        return rows

    def end_text(self) -> None:
        super().end_text()
        self._in_code = False

    def _markdown(self, source: str) -> list[str]:
        line = printable(source.removesuffix("\r")).expandtabs(4)
        if self.partial_kind == "thinking":
            return [self.paint("dim", row) for row in wrap_words(line, self.size.columns - 1)]
        if is_fence(line):
            return [self.paint("dim", line)]
        if self._in_code:
            return [self.paint("cyan", line)]
        if self.has_colour:
            line = re.sub(r"^(\s*)[*-] ", r"\1• ", line)
            line = re.sub(r"^#{1,6} +(.*)", r"**\1**", line)
            line = re.sub(INLINE_MARKS, self._paint_group, line)
        return wrap_words(line, self.size.columns - 1)

    def _paint_group(self, match: re.Match[str]) -> str:
        style = str(match.lastgroup)
        return self.paint(style, match[style])

    def live_rows(self, seconds: float) -> list[str]:
        """The unfinished line, the running tools with their latest output, and the spinner."""
        columns = self.size.columns - 1
        lines = self._markdown(self.partial[-4000:]) if self.partial else []
        rows = [row for line in lines for row in split_rows(line, columns)]
        rows += [self.paint("dim", self.fit(f"○ {call}")) for call in self.running.values()]
        tail = self._latest_output.rstrip("\n").split("\n")[-5:] if self._latest_output else []
        rows += [self.paint("dim", self.fit(f"  {line}")) for line in tail]
        spinner = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"[int(seconds * 10) % 10]
        status = "Running" if self.running else self.status
        return [*rows, "", self.paint("dim", self.fit(f"{spinner} {status} {seconds:.0f}s · Ctrl-C stops"))]
