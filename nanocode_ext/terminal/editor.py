"""The line editor, and the way out to the user's own editor."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from nanocode import Printer, printable, read_text
from nanocode_ext.terminal.columns import split_rows, width_of

CTRL_C, CTRL_D, CTRL_L, CTRL_Z, ESCAPE = "\x03", "\x04", "\x0c", "\x1a", "\x1b"
PASTE_START, PASTE_END = "\x1b[200~", "\x1b[201~"


class LineEditor:
    """The text being typed. It needs no readline, whose GNU and libedit builds treat a paste differently."""

    KEY = re.compile(
        r"\x1b\[200~.*?\x1b\[201~|\x1b\[(?!200~)[0-?]*[ -/]*[@-~]"
        r"|\x1bO.|\x1b[^\[O\x1b]|\x1b(?=\x1b)|\r\n|[^\x1b]",
        re.S,
    )
    BINDINGS = {
        "enter": ("\r", "\n", "\r\n"),
        "new line": ("\x1b\r", "\x1b\n", "\x1b[13;2u"),  # Alt-Enter, Shift-Enter
        "up": ("\x1b[A", "\x10"),  # Ctrl-P
        "down": ("\x1b[B", "\x0e"),  # Ctrl-N
        "right": ("\x1b[C", "\x06"),  # Ctrl-F
        "left": ("\x1b[D", "\x02"),  # Ctrl-B
        "home": ("\x1b[H", "\x1b[1~", "\x01"),  # Ctrl-A
        "end": ("\x1b[F", "\x1b[4~", "\x05"),  # Ctrl-E
        "word right": ("\x1b[1;5C", "\x1b[1;3C", "\x1bf"),  # Alt-F
        "word left": ("\x1b[1;5D", "\x1b[1;3D", "\x1bb"),  # Alt-B
        "delete right": ("\x1b[3~", CTRL_D),
        "delete left": ("\x7f", "\x08"),  # Backspace
        "delete home": ("\x15",),  # Ctrl-U
        "delete end": ("\x0b",),  # Ctrl-K
        "delete word left": ("\x1b\x7f", "\x17"),  # Alt-Backspace, Ctrl-W
    }

    def __init__(self, history: Sequence[str] = ()) -> None:
        self.history = list(history)
        self.set("")

    def set(self, text: str) -> None:
        self.text, self.cursor = text, len(text)
        self._recalled, self._draft = len(self.history), text

    def insert(self, text: str) -> None:
        self.text = self.text[: self.cursor] + text + self.text[self.cursor :]
        self.cursor += len(text)

    def press(self, key: str) -> bool:
        """Apply a key, and say whether it sends the text."""
        sequence = key.replace("\x1bO", "\x1b[")  # Terminals have two ways to send the cursor keys.
        action = next((action for action, keys in self.BINDINGS.items() if sequence in keys), "")
        before, after = self.text[: self.cursor], self.text[self.cursor :]
        start = before.rfind("\n") + 1
        end = self.cursor + len(after.partition("\n")[0])
        places = {"left": self.cursor - 1, "right": self.cursor + 1, "home": start, "end": end}
        places["word left"] = len(re.sub(r"\A\s*\S*", "", before[::-1]))
        places["word right"] = len(self.text) - len(re.sub(r"\A\s*\S*", "", after))
        if key.startswith(PASTE_START):
            self.insert(re.sub(r"\r\n?", "\n", key[len(PASTE_START) : -len(PASTE_END)]))
        elif action == "enter" and not before.endswith("\\"):
            return True
        elif action in ("enter", "new line"):
            if action == "enter":
                self._delete_to(self.cursor - 1)  # The backslash.
            self.insert("\n")
        elif action in places:
            self.cursor = min(max(places[action], 0), len(self.text))
        elif action.startswith("delete "):
            self._delete_to(places[action.removeprefix("delete ")])
        elif action == "up" and start:
            self.cursor = min(before.rfind("\n", 0, start - 1) + 1 + self.cursor - start, start - 1)
        elif action == "down" and "\n" in after:
            self.cursor = end + 1 + min(self.cursor - start, len(after.split("\n")[1]))
        elif action in ("up", "down"):
            self._recall(-1 if action == "up" else 1)
        elif key >= " ":
            self.insert(key)
        return False

    def _delete_to(self, other: int) -> None:
        first, last = sorted((self.cursor, max(other, 0)))
        self.text, self.cursor = self.text[:first] + self.text[last:], first

    def _recall(self, step: int) -> None:
        if self._recalled == len(self.history):
            self._draft = self.text
        self._recalled = min(max(self._recalled + step, 0), len(self.history))
        self.text = [*self.history, self._draft][self._recalled]
        self.cursor = len(self.text)

    def complete(self, commands: Iterable[str], project: Path) -> list[str]:
        """Complete a command or a path as far as it is clear, and return the choices that are left."""
        word = typed = re.split(r"[\s@]", self.text[: self.cursor])[-1]
        choices = [f"/{name} " for name in commands if f"/{name}".startswith(self.text)] if self.text else []
        if not choices:
            folder, slash, word = word.rpartition("/")
            with suppress(OSError):
                listing = (project / os.path.expanduser(folder + slash)).iterdir()
                paths = [path for path in listing if path.name.startswith(word)]
                names = [path.name + ("/" if path.is_dir() else " ") for path in paths]
                choices = sorted(name for name in names if word or not name.startswith("."))
        addition = os.path.commonprefix(choices)[len(word) :]
        if len(choices) == 1 and " " in addition[:-1]:  # A name with a space in it needs quotes.
            self._delete_to(self.cursor - len(typed))
            addition = f'"{typed}{addition.rstrip()}" '
        self.insert(addition)
        return choices if len(choices) > 1 and not addition else []

    def rows(self, prompt: str, columns: int, most: int) -> tuple[list[str], int, int]:
        """At most `most` rows around the cursor, and the cursor's row and column among them."""

        def layout(text: str) -> list[str]:
            lines = printable(text).expandtabs(4).split("\n")
            return [row for line in lines for row in split_rows(line, max(columns - width_of(prompt) - 1, 2))]

        first = max(self.cursor // 2000 - 1, 0) * 2000  # A huge paste stays quick.
        rows = layout(self.text[first : self.cursor + 2000])
        above = layout(self.text[first : self.cursor])
        top = max(min(len(above) - most // 2 - 1, len(rows) - most), 0)
        shown = [("…".ljust(width_of(prompt)) if top else prompt) + rows[top]]
        shown += [" " * width_of(prompt) + row for row in rows[top + 1 : top + most]]
        return shown, len(above) - 1 - top, width_of(prompt) + width_of(above[-1])


def edit_in_editor(text: str, printer: Printer) -> str:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "message.md")
        path.write_text(text, encoding="utf-8")
        editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
        if status := subprocess.call(["sh", "-c", f'{editor} "$1"', "sh", str(path)]):
            printer.say(f"{editor} ended with status {status}.", "yellow")
        return read_text(path).strip() if path.exists() else text
