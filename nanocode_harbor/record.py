"""Reading what a run left in its logs folder. A kill may have cut it short, and commands can write there."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from nanocode import Entry, Event, Usage, parse_entry
from nanocode_harbor.inside import EVENTS, SESSIONS


class Record(NamedTuple):
    usage: Usage  # Of every reply: also those of sub-agents, and summaries.
    replies: int
    done: Event  # Empty after a kill.
    sessions: dict[str, list[Entry]]  # By id, which begins with "task-" for a sub-agent.


def lines_of(logs: Path, path: Path) -> list[bytes]:
    """A link that was made in the container would here lead to this machine's files."""
    is_inside = path.is_file() and path.resolve().is_relative_to(logs.resolve())
    return path.read_bytes().split(b"\n") if is_inside else []


def read_record(logs: Path) -> Record:
    usage, replies, done = Usage(), 0, {}
    for line in lines_of(logs, logs / EVENTS):
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            event = json.loads(line)
            if event["type"] == "model":
                usage.add(event["usage"])
                replies += 1
            elif event["type"] == "done":
                done = {name: value for name, value in event.items() if name not in ("type", "time")}
    paths = sorted((logs / SESSIONS).glob("*.jsonl"))
    sessions = {path.stem: list(filter(None, map(parse_entry, lines_of(logs, path)))) for path in paths}
    return Record(usage, replies, done, {name: entries for name, entries in sessions.items() if entries})
