"""Connects an agent's gate to the checkpoint store. A store that fails never fails the turn."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from nanocode import Agent, Cancel, Change, clip

if TYPE_CHECKING:
    from nanocode_ext.undo.store import Checkpoints


class TurnRecorder:
    def __init__(self, agent: Agent, folder: Path) -> None:
        self._agent, self._folder = agent, folder
        self._shell = agent.workspace.shell
        self._has_changes = self._has_failed = False

    @functools.cached_property
    def _store(self) -> Checkpoints:
        from nanocode_ext.undo.store import Checkpoints

        return Checkpoints(self._agent.project, self._folder, self._shell.hidden)

    def begin(self, turn: str) -> None:
        self._has_changes = self._has_failed = False

    @contextmanager
    def changing(self, turn: str, change: Change | None, cancel: Cancel, command: str) -> Iterator[None]:
        self._has_changes = True
        try:
            if not self._has_failed:
                path = change.path if change else None
                self._store.before_change(turn, path, self._shell.has_background_jobs())
        except OSError as error:
            self._has_failed = True
            self._agent.notify(f"Undo may not cover this turn: {error}")
        try:
            yield
        finally:
            if not self._has_failed:
                self._store.after_change()

    def finish(self, turn: str) -> tuple[list[str], list[str]]:
        if not self._has_changes:
            return [], []
        self._has_changes = False
        try:
            files = self._store.finish(self._shell.has_background_jobs())
        except OSError as error:
            self._agent.notify(f"Undo may not cover this turn: {error}")
            return [], []
        if self._store.too_big:
            covered = "undo covers write and edit, but not commands"
            self._agent.notify(f"This folder is too big to checkpoint: {covered}.")
        return files, []

    def recover(self, turn: str, last_seen: float) -> None:
        with suppress(OSError):
            self._store.recover(turn, last_seen)

    def diff(self, turns: Sequence[str]) -> str:
        return self._store.diff(turns)

    def move(self, back: Sequence[str], forward: Sequence[str]) -> str:
        outcomes: dict[str, str] = {}
        for turns, is_forward in ((back, False), (forward, True)):
            for turn in turns:
                outcomes |= {name: outcome for outcome, name in self._store.apply(turn, is_forward)}
        groups = itertools.groupby(
            sorted(sorted(outcomes), key=outcomes.__getitem__), key=outcomes.__getitem__
        )
        return "\n".join(f"{outcome}: {clip(', '.join(names), 2000)}" for outcome, names in groups)
