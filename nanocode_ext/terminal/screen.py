"""Drawing: finished lines only ever append, so the terminal's own scrollback keeps working."""

from __future__ import annotations

from typing import Literal

from nanocode import Printer
from nanocode_ext.terminal.columns import width_of


def move_cursor(direction: Literal["up", "right"], count: int) -> str:
    letter = "A" if direction == "up" else "C"
    return f"\x1b[{count}{letter}" if count > 0 else ""  # A terminal takes 0 for 1.


class Screen:
    """Appends finished lines, and redraws a few live rows beneath them, each time in one write."""

    def __init__(self, printer: Printer) -> None:
        self.printer = printer
        self._rows: list[str] = []
        self._cursor = (0, 0)

    def draw(self, finished: list[str], rows: list[str], row: int = 0, column: int = 0) -> None:
        if not finished and (rows, (row, column)) == (self._rows, self._cursor):
            return
        columns = self.printer.size.columns  # If the window has narrowed, old rows have wrapped.
        up = sum(max(width_of(old) - 1, 0) // columns + 1 for old in self._rows[: self._cursor[0]])
        up += self._cursor[1] // columns
        erase_below, erase_right = "\x1b[J", "\x1b[K"
        text = "\r" + move_cursor("up", up)
        if finished:
            text += erase_below + "".join(f"{line}\n" for line in finished)
        text += f"{erase_right}\n".join(rows) + erase_below
        text += move_cursor("up", len(rows) - 1 - row) + "\r" + move_cursor("right", column)
        self._rows, self._cursor = rows, (row, column)
        self.printer.stream.write(f"\x1b[?2026h{text}\x1b[?2026l")  # The terminal shows it as one frame.
        self.printer.stream.flush()
