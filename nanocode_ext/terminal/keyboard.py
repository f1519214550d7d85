"""The key loop. Turns run on the runner's thread, so the keyboard always answers."""

from __future__ import annotations

import codecs
import importlib
import os
import queue
import re
import select
import signal
import sys
import termios
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any

from nanocode import (
    PROMPT,
    QUIT_COMMANDS,
    Agent,
    AgentStop,
    App,
    Ending,
    Input,
    Runner,
    Task,
    UserError,
    clip,
    command_help,
    one_line,
    open_agent,
    open_private,
    parse_answer,
    printable,
    read_text,
)
from nanocode_ext.terminal.editor import (
    CTRL_C,
    CTRL_D,
    CTRL_L,
    CTRL_Z,
    ESCAPE,
    PASTE_END,
    PASTE_START,
    LineEditor,
    edit_in_editor,
)
from nanocode_ext.terminal.printer import ScreenPrinter
from nanocode_ext.terminal.screen import Screen


class Terminal:
    TYPING_PAUSE = 0.8  # A question waits for this much quiet, so that typing under way cannot answer it.
    PASTE_PAUSE = 5  # After this much quiet, a paste whose end mark was lost is over.
    BELL_AFTER = 20

    def __init__(self, app: App) -> None:
        self.app, self.printer = app, ScreenPrinter(sys.stdout)
        self.agent = open_agent(app, self.printer)
        self.runner = Runner(self.agent, on_start=self._show_start, on_end=self._note_ending)
        self.screen = Screen(self.printer)
        self.history_path = app.project_state_folder / "history.txt"
        lines = read_text(self.history_path).split("\n")[-1000:] if self.history_path.exists() else []
        self.editor = LineEditor([line.replace("\0", "\n") for line in lines if line])
        self._endings: queue.SimpleQueue[Ending] = queue.SimpleQueue()
        self._started = self._last_key = 0.0
        self._shown_question = 0
        self._answer_editor: LineEditor | None = None
        self._typed = ""
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._modes = ExitStack()

    def run(self) -> None:
        self.runner.take_questions(self.app)
        self.app.command("edit", command_edit)
        signal.signal(signal.SIGINT, self._type_ctrl_c)
        with suppress(AgentStop), self._modes:
            self._take_keyboard()
            self._draw()
            Task(lambda: importlib.import_module("requests"))  # While the user types.
            try:
                while True:
                    self._read_keys()
                    self._attend_to_work()
                    self._draw()
            finally:
                self.runner.stop()
                self.runner.wait(10)

    def _type_ctrl_c(self, *signal_details: object) -> None:
        self._typed += CTRL_C

    def _take_keyboard(self) -> None:
        saved = termios.tcgetattr(sys.stdin)
        modes = termios.tcgetattr(sys.stdin)
        input_flags, local_flags, characters = 0, 3, 6  # Where each is in that list.
        modes[input_flags] &= ~(termios.ICRNL | termios.IXON)
        modes[local_flags] &= ~(termios.ECHO | termios.ICANON | termios.ISIG | termios.IEXTEN)
        modes[characters][termios.VMIN], modes[characters][termios.VTIME] = 1, 0
        termios.tcsetattr(sys.stdin, termios.TCSANOW, modes)
        self._modes.callback(self._give_keyboard_back, saved)
        self.printer.write = self._draw
        print("\x1b[?2004h", end="", flush=True)  # A paste arrives between marks.

    def _give_keyboard_back(self, saved: list[Any]) -> None:
        with self.printer.lock, suppress(OSError, termios.error):
            self.printer.write = self.printer.print_lines
            termios.tcsetattr(sys.stdin, termios.TCSANOW, saved)
            self.screen.draw([], [])
            print("\x1b[?2004l", end="", flush=True)

    def _draw(self, finished: Sequence[str] = ()) -> None:
        with self.printer.lock:
            columns, height = self.printer.size
            mode = "" if self.agent.mode == "act" else f"{self.agent.mode} "
            editor = self._answer_editor or self.editor
            prompt = ("y/n " if self._answer_editor else mode) + PROMPT
            typed, row, column = editor.rows(self.printer.paint("cyan", prompt), columns, max(height // 3, 1))
            rows = [] if self._answer_editor else [""]
            if self.runner.is_busy and not self._answer_editor:
                rows = self.printer.live_rows(time.monotonic() - self._started)
                rows = rows[-max(height - len(typed) - 2, 1) :]
                # The prompt's mark means that it is the user's move, so a turn's input line has another.
                typed = [typed[0].replace("❯", "›", 1), *typed[1:]]
            hints = [] if self.runner.is_busy else self._hints()[: height // 3]
            self.screen.draw(list(finished), rows + typed + hints, len(rows) + row, column)

    def _hints(self) -> list[str]:
        """The lines of /help for the commands that begin with what is typed."""
        if not re.fullmatch(r"/[\w:-]*", text := self.editor.text):
            return []
        lines = [line for line in command_help(self.agent, "").split("\n") if line.startswith(text)]
        return [self.printer.paint("dim", self.printer.fit(f"  {line}")) for line in lines]

    def _read_keys(self) -> None:
        if select.select([sys.stdin], [], [], 0.03 if self.runner.is_busy else 0.2)[0]:
            if not (data := os.read(sys.stdin.fileno(), 1 << 16)):
                raise AgentStop
            self._typed += self._decoder.decode(data)
            self._last_key = time.monotonic()
        quiet = time.monotonic() - self._last_key
        if self._typed.startswith(PASTE_START) and PASTE_END not in self._typed:
            if quiet < self.PASTE_PAUSE:
                return
            self._typed += PASTE_END
        elif self._typed.startswith(ESCAPE) and quiet > 0.1:  # The key itself, not the start of a sequence.
            self._typed = self._typed[1:]
            self._press(ESCAPE)
        while key := LineEditor.KEY.match(self._typed):
            self._typed = self._typed[key.end() :]
            self._press(key[0])

    def _press(self, key: str) -> None:
        editor = self._answer_editor or self.editor
        if key in (CTRL_C, ESCAPE) and self.runner.is_busy:
            self.runner.stop()
        elif key == CTRL_C:
            self._remember(editor.text)
            self.printer.say("Cleared; ↑ brings it back." if editor.text else "Ctrl-D or /q quits.", "dim")
            editor.set("")
        elif key == CTRL_D and not editor.text:
            raise AgentStop
        elif key == CTRL_L:
            with self.printer.lock:
                print("\x1b[H\x1b[2J", end="")
                self.screen = Screen(self.printer)
        elif key == CTRL_Z:
            self._modes.close()
            os.kill(0, signal.SIGTSTP)
            self._take_keyboard()
        elif key == "\t":
            if choices := editor.complete([*self.agent.commands, "q"], self.agent.project):
                self.printer.say(one_line("  ".join(choices), 1000), "dim")
        elif editor.press(key):
            text = editor.text
            if editor is self.editor:
                self._remember(text)
            editor.set("")
            if text.strip() in QUIT_COMMANDS:
                raise AgentStop
            if editor is self.editor:
                self._submit(text)
            else:
                self._answer(text)

    def _remember(self, text: str) -> None:
        if text.strip() and self.editor.history[-1:] != [text]:
            self.editor.history.append(text)
            line = self.agent.mask(text).replace("\n", "\0") + "\n"
            with suppress(OSError):
                self.history_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with open_private(self.history_path) as file:
                    file.write(line.encode("utf-8", "replace"))

    def _submit(self, text: str) -> None:
        line = text.strip()
        if line.partition(" ")[0] == "/edit":
            with self.printer.lock:  # A running turn must not write over the editor.
                self._modes.close()
                self.editor.set(edit_in_editor(line.removeprefix("/edit")[1:], self.printer))
                self._take_keyboard()
        elif line and (fate := self.runner.send(Input(line))) in ("steering", "queued"):
            when = "for the next step" if fate == "steering" else "after this turn"
            self.printer.say(f"› {line}  ({when})", "dim")

    def _show_start(self, entry: Input) -> None:
        shown = printable(clip(entry.line, 3000)).split("\n")
        if len(shown) > 12:
            total = entry.line.count("\n") + 1
            shown[10:] = [f"… {total} lines in all"]
        echo = [PROMPT + shown[0], *(f"  {row}" for row in shown[1:])]
        self._started = time.monotonic()
        self.printer.status = "Working"
        self.printer.write(["", *(self.printer.paint("bold", row) for row in echo)])

    def _note_ending(self, ending: Ending) -> None:
        """Runs on the turn's thread. What touches the editor is left for the keyboard's."""
        if ending.error and not isinstance(ending.error, AgentStop):
            self.printer.say(f"nanocode failed: {ending.error!r}. The session is saved.", "red")
        self.app.command("edit", command_edit)  # Again, in case /reload has dropped it.
        if time.monotonic() - self._started > self.BELL_AFTER:
            print("\a", end="", flush=True)
        self._endings.put(ending)

    def _attend_to_work(self) -> None:
        question = self.runner.question
        if not question or question["number"] != self._shown_question:
            self._answer_editor = None
        is_quiet = time.monotonic() - self._last_key > self.TYPING_PAUSE
        if question and not self._answer_editor and is_quiet:
            self._shown_question, self._answer_editor = question["number"], LineEditor()
            print("\a", end="", flush=True)
            self.printer.show_question(question)
        while not self._endings.empty():
            ending = self._endings.get()
            if isinstance(ending.error, AgentStop):
                raise AgentStop
            if ending.unsent:  # What was typed for a turn that is now stopped goes back to the user.
                self.editor.set("\n".join(filter(None, [*ending.unsent, self.editor.text])))

    def _answer(self, text: str) -> None:
        if answer := parse_answer(text):
            self._answer_editor = None
            self.printer.say(f"  → {text.strip()}", "dim")
            self.runner.answer(self._shown_question, answer)
        else:
            self.printer.say("  Answer y, a, or n with a reason if you like.", "dim")


def command_edit(agent: Agent, argument: str) -> None:
    """Write a message in $EDITOR. At the prompt, Alt-Enter adds a line"""
    raise UserError("/edit needs the interactive terminal.")
