"""Files that the page shows beside the transcript. A command may have put a link in the place of either."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from nanocode import Agent, UserError, clean_output, clip, read_text

__all__ = ["plan_of", "whole_output"]

LIMIT = 1_000_000  # Characters. A browser takes seconds to lay out more.


def whole_output(agent: Agent, name: str) -> str:
    """The model gets only the ends of a long output. The rest is in a file, until nanocode ends."""
    with suppress(OSError, ValueError):
        path = Path(name)
        if path.parent == agent.workspace.shell.scratch and is_plain_file(path):
            return clip(agent.mask(clean_output(path.read_bytes())), LIMIT)
    raise UserError("The whole output is no longer kept. This is what the model got.")


def plan_of(agent: Agent) -> str:
    """Empty unless the last turn wrote it, as an older file may be about something else."""
    path = agent.project / "PLAN.md"
    with suppress(OSError):
        if path.name in agent.turn.written and is_plain_file(path):
            return clip(agent.mask(read_text(path)), LIMIT)
    return ""


def is_plain_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()
