"""The full terminal: line editing, Markdown, live output, and typing during a turn."""

from __future__ import annotations

import sys
from contextlib import closing, suppress

from nanocode import AgentStop, App, open_agent

__all__ = ["setup"]


def setup(app: App) -> None:
    if sys.platform != "win32":
        app.front_end(run)


def run(app: App) -> int:
    from nanocode_ext.terminal.display import Display
    from nanocode_ext.terminal.printer import ScreenPrinter

    printer = ScreenPrinter(sys.stdout)
    agent = open_agent(app, printer)
    with suppress(AgentStop), closing(Display(printer)) as display:
        display.take()
        display.draw()
        # The prompt is shown first. Keys that are pressed while the rest loads are kept.
        from nanocode_ext.terminal.loop import Terminal

        Terminal(app, agent, printer, display).run()
    return 0
