"""The full terminal: line editing, Markdown, live output, and typing during a turn."""

from __future__ import annotations

import sys

from nanocode import App

__all__ = ["setup"]


def setup(app: App) -> None:
    if sys.platform != "win32":
        app.front_end(run)


def run(app: App) -> int:
    from nanocode_ext.terminal.loop import Terminal

    Terminal(app).run()
    return 0
