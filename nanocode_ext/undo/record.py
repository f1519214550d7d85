"""What is stored of a finished turn, and which of its steps undo can take back."""

import stat
import time
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nanocode import clip
from nanocode_ext.undo.authorship import CONTESTED
from nanocode_ext.undo.entries import (
    CLOCK_SLACK,
    Entry,
    Snapshot,
    birth_time,
    folders_above,
    is_below,
    is_cache,
    is_repository,
    parent_of,
    status_of,
)
from nanocode_ext.undo.journal import Call
from nanocode_ext.undo.repository import Repository
from nanocode_ext.undo.steps import Step, is_unchanged

MOVED_IN = "moved in"
BUILD_FOLDERS = {"build", "dist", "target", "out", ".next", "coverage", "htmlcov", "node_modules", ".venv"}


@dataclass
class Record:
    steps: list[Step] = field(default_factory=list)
    job_steps: list[Step] = field(default_factory=list)  # Made between commands, while a background job ran.
    repositories: list[Repository] = field(default_factory=list)
    uncovered: list[str] = field(default_factory=list)  # Changed in a way that undo cannot take back.
    lost: list[str] = field(default_factory=list)  # Those of them whose content the turn removed.
    others: list[str] = field(default_factory=list)  # Changed by someone else during the turn.
    partial: bool = False  # Commands ran in a folder that was not scanned.
    is_forgotten: bool = False

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "Record":
        record = Record(**stored)
        record.steps = list(map(Step.from_json, record.steps))
        record.job_steps = list(map(Step.from_json, record.job_steps))
        record.repositories = list(map(Repository.from_json, record.repositories))
        return record

    def changed_files(self, after: Snapshot, shared: Iterable[str]) -> tuple[list[str], list[str]]:
        """The files that the turn changed, and those that another nanocode may have changed instead."""
        own, contested = {*self.uncovered, *shared}, set[str]()
        for step in self.steps:
            names = contested if step.note == CONTESTED else own
            if step.new and step.new.ignored and not step.old:
                names.add(outermost_ignored(step.new_name, after))
            elif not step.is_of_folder or (step.moved and is_repository(step.old_name)):
                names.update((step.old_name, step.new_name) if step.moved else [step.new_name])
            elif step.moved:
                inner = (name for name in after if name.startswith(f"{step.new_name}/"))
                for name in inner:
                    if not (after[name].is_folder or after[name].ignored):
                        names.update((name, step.old_name + name[len(step.new_name) :]))
        own, contested = ({name for name in names if not is_repository(name)} for names in (own, contested))
        return news(own), news(contested - own)

    def remarks(self, unsure: Sequence[str] = ()) -> Iterator[str]:
        """What to say at the turn's end."""
        for repository in self.repositories:
            if repository.damage:
                is_whole = not any(step.old and step.old.is_unsaved for step in repository.steps)
                repair = "/undo repairs it" if is_whole else "It is too large for /undo to repair all of it"
                yield f"This turn damaged {repository.old_name}: {repository.damage}. {repair}."
        if unsure:
            yield f"Changed by this turn or by another nanocode, which ran at the same time: {listed(unsure)}"
        if self.partial:
            yield "This folder is too big to checkpoint: undo covers write and edit, but not commands."


def news(names: Iterable[str]) -> list[str]:
    return sorted({name for name in names if not is_cache(name)})


def listed(names: Iterable[str]) -> str:
    return clip(", ".join(names), 2000)


def outermost_ignored(name: str, snapshot: Snapshot) -> str:
    """The ignored folder that stands for a path in a report, or else the path."""
    ignored = [folder for folder in folders_above(name) if folder in snapshot and snapshot[folder].ignored]
    return ignored[-1] if ignored else name


class Sorter:
    """Sorts a turn's steps into those that can be taken back and those that can only be named."""

    def __init__(
        self, project: Path, before: Snapshot, after: Snapshot, watched: Container[str], calls: Sequence[Call]
    ) -> None:
        self.project, self.before, self.after = project, before, after
        self.watched = watched
        self.began = min((call.start for call in calls), default=0) - CLOCK_SLACK
        self.has_moved_in = any(call.moves_in for call in calls)

    def record_of(self, steps: list[Step]) -> Record:
        made = {step.new_name for step in steps if not step.old}
        made_whole = {name for name in made if self.after[name].is_closed}
        built = {outermost_ignored(name, self.after) for name in made}
        unsaved = (step for step in steps if step.old and step.old.is_unsaved and not step.new)
        emptied = {folder for step in unsaved for folder in folders_above(step.old_name)}
        may_have_copied = any(name not in self.watched for name in made)
        record, uncovered, lost = Record(), set(), set()
        for step in steps:
            if step.old and not step.moved and is_repository(step.old_name) and step.old.is_folder:
                continue  # It is compared file by file, as a repository.
            if is_below(step.new_name, made_whole):
                continue
            shown = outermost_ignored(step.new_name, self.after if step.new else self.before)
            if self._is_uncovered(step, made, emptied):
                uncovered.add(step.old_name if step.moved else shown)
                is_build = shown.rpartition("/")[2] in BUILD_FOLDERS
                if is_loss(step) and not (is_build and (shown in built or not may_have_copied)):
                    lost.add(shown)
                if not (step.moved or changes_folder_mode(step)):
                    continue
            record.steps.append(self._prepared(step))
        record.uncovered, record.lost = news(uncovered), news(lost)
        return record

    def _is_uncovered(self, step: Step, made: set[str], emptied: set[str]) -> bool:
        old, new = step.old, step.new
        if old and new and step.moved:
            return not old.is_folder and not is_unchanged(old, new)
        if old:
            is_only_a_mode = changes_folder_mode(step) and new is not None and old.mtime == new.mtime
            return (old.is_unsaved and not is_only_a_mode) or (old.ignored and step.old_name in emptied)
        if is_repository(step.new_name):  # Its commits stay, unless its whole work tree is new too.
            return parent_of(step.new_name) not in made
        # Taking only the new files out of an ignored folder would leave half of a build.
        is_in_old_ignored_folder = outermost_ignored(step.new_name, self.after) not in made
        return is_in_old_ignored_folder and step.new_name not in self.watched

    def _prepared(self, step: Step) -> Step:
        """A step with states that can be checked against the disk at any later time."""
        old, new = step.old, step.new
        if old and new and step.is_of_folder:
            return step._replace(old=old.as_plain_folder(), new=new.as_plain_folder())
        if old and new and step.moved:
            content = old if old.key else new
            return step._replace(old=content, new=content)
        if new and not old and self._was_moved_in(step.new_name, new):
            return step._replace(note=MOVED_IN)
        if new and new.is_closed:  # It counts as unchanged while nothing in it is newer than this.
            return step._replace(new=new._replace(mtime=time.time_ns()))
        return step

    def _was_moved_in(self, name: str, entry: Entry) -> bool:
        """Whether it is older than the turn, so came from where undo does not look. A copy is born anew."""
        path = self.project / name
        if entry.mtime >= self.began or not (found := status_of(path)):
            return False
        if self.has_moved_in:  # From another file system, mv copies.
            return True
        has_other_names = found.st_nlink > 1 and not entry.is_folder
        return not has_other_names and (birth_time(path) or self.began) < self.began


def changes_folder_mode(step: Step) -> bool:
    return bool(step.old and step.new and step.is_of_folder and step.old.mode != step.new.mode)


def is_loss(step: Step) -> bool:
    """Whether a step that cannot be taken back removed content. A log that grew lost nothing."""
    old, new = step.old, step.new
    if not old or not (stat.S_ISREG(old.mode) or old.is_closed):
        return False
    if not new or old.is_folder != new.is_folder:
        return True
    return not (old.ignored or old.is_folder) and (new.size < old.size or new.inode != old.inode)
