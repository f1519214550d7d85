"""Carries out a turn's steps, from their old side to their new one. Undo passes them turned around."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from nanocode_ext.undo.entries import Entry, is_below, matches, renamed, status_of
from nanocode_ext.undo.keeper import Keeper
from nanocode_ext.undo.steps import Step
from nanocode_ext.undo.store import Store

ALREADY = "Already as it was"
CHANGED = "Kept, as it has changed since"
GONE = "No longer in the store"


def cause_of(error: OSError) -> str:
    return error.strerror or "it cannot be copied to the holding folder"


class Replay:
    """A step with a note is not carried out: the note is its outcome."""

    def __init__(self, keeper: Keeper, store: Store) -> None:
        self.keeper, self.store, self.project = keeper, store, keeper.project
        self.outcomes: dict[Step, str] = {}
        self._lifted: dict[str, Path] = {}  # By the name that each is to get.
        self._moved: dict[str, str] = {}
        self._stayed: dict[str, str] = {}  # For each folder that did not move: where to, and where it is.
        self._modes: dict[str, tuple[int, Step]] = {}  # Set last, as a folder may become read-only.

    def run(self, steps: Sequence[Step]) -> dict[Step, str]:
        """Returns the outcomes. Paths are freed from the inside out, and filled from the outside in."""
        ready = [checked for step in steps if (checked := self._checked(step))]
        ready.sort(key=lambda step: step.old_name, reverse=True)
        moves = sorted((step for step in steps if step.moved), key=lambda step: step.new_name)
        try:
            self._try_each(ready, self._free, "Kept")
            self._try_each(moves, self._put_down, "Not moved")
        finally:
            self._return_those_that_stay(moves)
        self._try_each(sorted(ready, key=lambda step: step.new_name), self._fill, "Could not be restored")
        for name, (mode, step) in sorted(self._modes.items(), reverse=True):
            try:
                self.keeper.set_mode(name, mode)
            except OSError as error:
                self.outcomes[step] = f"Could not be restored ({cause_of(error)})"
        return self.outcomes

    def _try_each(self, steps: Sequence[Step], action: Callable[[Step], str | None], failure: str) -> None:
        for step in steps:
            try:
                if step not in self.outcomes and (outcome := action(step)):
                    self.outcomes[step] = outcome
            except OSError as error:
                self.outcomes[step] = f"{failure} ({cause_of(error)})"

    # ---- Checking ----

    def _checked(self, step: Step) -> Step | None:
        """What is to be done for a step, given how the project is now."""
        if outcome := step.note or obstacle_to(step, self.keeper):
            self.outcomes[step] = outcome
            if outcome == CHANGED and step.moved and step.new and step.new.key:
                # The file comes back as it was, beside the changed one.
                return Step.in_place(step.new_name, None, step.new)
            return None
        return step

    # ---- Freeing ----

    def _free(self, step: Step) -> str | None:
        old, new, name = step.old, step.new, step.old_name
        if step.moved:
            aside = self.keeper.place_aside(name)
            self._lifted[step.new_name] = aside if os.path.lexists(aside) else self.keeper.lift(name)
            return None
        if not old or (new and old.is_folder == new.is_folder):
            return None
        if old.is_folder and not old.is_closed:
            self.keeper.remove_folder(name)
        else:
            self.keeper.keep(name)
        return None if new else "Removed"

    # ---- Moving ----

    def _put_down(self, step: Step) -> str:
        if is_below(step.new_name, self._lifted):
            return "Not moved (its folder could not be moved)"
        self.keeper.put(self._lifted[step.new_name], step.new_name)
        del self._lifted[step.new_name]
        self._moved[step.old_name] = step.new_name
        if step.old and step.new and step.old.mode != step.new.mode:
            self._modes[step.new_name] = step.new.mode, step
        return "Moved"

    def _return_those_that_stay(self, moves: Sequence[Step]) -> None:
        for step in sorted(moves, key=lambda step: step.old_name):
            if step.old_name in self._moved:
                continue
            name = renamed(step.old_name, self._moved)
            if aside := self._lifted.get(step.new_name):
                try:
                    self.keeper.put(aside, name)
                except OSError:
                    self.outcomes[step] = f"Left as {aside.name}, as both of its names are taken"
            if step.is_of_folder and self.outcomes.get(step) != ALREADY and status_of(self.project / name):
                self._stayed[step.new_name] = name

    # ---- Filling ----

    def _fill(self, step: Step) -> str | None:
        old, new = step.old, step.new
        if not new:
            return None
        name = renamed(step.old_name, self._moved) if old else renamed(step.new_name, self._stayed)
        path = self.project / name
        is_replacing = old is not None and old.is_folder == new.is_folder
        if not is_replacing and status_of(path) and path not in self.keeper.made_folders:
            return ALREADY if matches(path, new) else CHANGED
        if new.is_folder and not new.is_closed:
            self.keeper.make_folder(name)
            self._modes[name] = new.mode, step
            return "Restored"
        return "Restored" if self._restore_content(name, new, is_replacing) else GONE

    def _restore_content(self, name: str, entry: Entry, is_replacing: bool) -> bool:
        if content := self.store.open(entry.key):
            with content:
                self.keeper.write(name, entry.mode, content, is_replacing)
        elif kept := self.keeper.holding.find(name, entry):  # What was never saved, but an undo took away.
            self.keeper.bring_back(kept, name)
        else:
            return False
        return True


def obstacle_to(step: Step, keeper: Keeper) -> str:
    """Why a step is not to be carried out, if it is not. Whether its goal is free shows only later."""
    old, new = step.old, step.new
    source, goal = keeper.project / step.old_name, keeper.project / step.new_name
    if not old or (step.moved and os.path.lexists(keeper.place_aside(step.old_name))):
        return ""
    if step.moved and old.is_folder:  # A folder goes back whole, with whatever it holds by now.
        here, there = status_of(source), status_of(goal)
        if here and source.is_dir() and not source.is_symlink():
            return ALREADY if there and there.st_ino == old.inode else ""
        return ALREADY if there and goal.is_dir() and not here else CHANGED
    if matches(source, old):
        return ""
    if not new:
        return CHANGED if status_of(source) else ALREADY
    return ALREADY if matches(goal, new) or (not step.moved and matches(source, new)) else CHANGED
