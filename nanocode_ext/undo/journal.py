"""When each tool call ran and what it named. All nanocodes in a project read each other's journals."""

import fcntl
import json
import os
import re
import sys
import time
from collections.abc import Container, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from nanocode import digest, watch_for_exit
from nanocode_ext.undo.entries import CLOCK_SLACK

KEPT_SECONDS = 24 * 3600


class Call(NamedTuple):
    start: int = 0  # In nanoseconds.
    end: int = sys.maxsize
    targets: str = ""  # A regular expression.
    is_command: bool = True  # A command may change anything, but write and edit only their target.
    stages: bool = False  # It means to change git's index.
    moves_in: bool = False  # It moves something here from outside the project.
    rewrites: bool = False  # All it does is rewrite files, as a formatter does, without naming them.

    def ran_at(self, moment: int) -> bool:
        return self.start - CLOCK_SLACK <= moment <= self.end

    def names(self, names: Iterable[str]) -> bool:
        return bool(self.targets) and any(re.fullmatch(self.targets, name, re.S) for name in names)


def journal_path(folder: Path, turn: str) -> Path:
    return folder / "journals" / digest(turn.encode())[:16]


class Journal:
    """The running turn's. Its file is locked for as long as the turn lives."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.calls: list[Call] = []
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._file = path.open("ab", buffering=0)
        fcntl.flock(self._file, fcntl.LOCK_EX)
        self._is_whole = True
        # After a kill, the file's time tells when the call that was running ended.
        self._witness = watch_for_exit('echo >> "$1"', str(path))

    def begin(self, call: Call) -> int:
        self.calls.append(call._replace(start=time.time_ns()))
        self._write(self.calls[-1])
        return len(self.calls) - 1

    def end(self, number: int) -> None:
        self.calls[number] = self.calls[number]._replace(end=time.time_ns())
        self._write(self.calls[number])

    def _write(self, call: Call) -> None:
        line = json.dumps(call).encode() + b"\n"
        with suppress(OSError):
            if self._is_whole and self._file.write(line) == len(line):
                return
        # A full disk. Half a journal would put the agent's work down to others, and an empty one does not.
        self._is_whole = False
        with suppress(OSError):
            self._file.truncate(0)
            os.utime(self.path)

    def close(self) -> None:
        self._witness.kill()
        self._witness.communicate()
        self._file.close()


def is_live(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def read_calls(path: Path, last_seen: int = 0) -> list[Call]:
    """A journal's calls. Where it has none to show, a command may have run at any time until its end."""
    rows: dict[int, Any] = {}
    ended = sys.maxsize if is_live(path) else last_seen
    with suppress(OSError):
        ended = max(ended, path.stat().st_mtime_ns + CLOCK_SLACK)
        for line in path.read_bytes().splitlines():
            with suppress(ValueError):
                row = json.loads(line)
                rows[row[0]] = row  # The line for a call's end replaces the one for its start.
    calls = [Call(*row) for row in rows.values()] or [Call()]
    return [call._replace(end=min(call.end, ended)) for call in calls]


def calls_of_others(own: Path, since: int) -> list[Call]:
    calls = []
    for path in own.parent.glob("*"):
        with suppress(OSError):
            if path != own and (path.stat().st_mtime_ns + CLOCK_SLACK >= since or is_live(path)):
                calls += [call for call in read_calls(path) if call.start]
    return calls


def drop_old_journals(folder: Path, needed: Container[Path]) -> None:
    for path in (folder / "journals").glob("*"):
        with suppress(OSError):
            if path not in needed and time.time() - path.stat().st_mtime > KEPT_SECONDS:
                path.unlink()
