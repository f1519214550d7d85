"""The difference between two snapshots, as steps. A move is known by the identity of what moved."""

import os
import stat
from collections.abc import Container, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from nanocode_ext.undo.entries import Entry, Snapshot, birth_time, is_below, parent_of


class Step(NamedTuple):
    """One path, before and after. Unless it `moved`, its names differ only because a folder above it did."""

    old_name: str
    old: Entry | None
    new_name: str
    new: Entry | None
    moved: bool = False
    note: str = ""  # Why taking it back is in doubt, or ruled out.

    @staticmethod
    def in_place(name: str, old: Entry | None, new: Entry | None) -> "Step":
        return Step(name, old, name, new)

    @staticmethod
    def from_json(row: Sequence[Any]) -> "Step":
        old_name, old, new_name, new, moved, note = row
        return Step(old_name, old and Entry(*old), new_name, new and Entry(*new), moved, note)

    def backwards(self) -> "Step":
        return Step(self.new_name, self.new, self.old_name, self.old, self.moved, self.note)

    @property
    def is_of_folder(self) -> bool:
        return all(entry.is_folder for entry in (self.old, self.new) if entry)

    @property
    def label(self) -> str:
        return f"{self.old_name} → {self.new_name}" if self.moved else self.new_name


def moves_in(steps: Iterable[Step]) -> dict[str, str]:
    return {step.old_name: step.new_name for step in steps if step.moved}


def is_unchanged(old: Entry, new: Entry) -> bool:
    """A path may be saved in one snapshot and not in the other, as when an ignore rule has changed."""
    if old.is_unsaved == new.is_unsaved:
        return old.state == new.state
    return old.mode == new.mode and (old.is_folder or (old.size, old.mtime) == (new.size, new.mtime))


def is_same_file(old: Entry, new: Entry, path: Path) -> bool:
    """For two entries with one inode number. A saved file that has changed counts as another file."""
    if stat.S_IFMT(old.mode) != stat.S_IFMT(new.mode):
        return False
    if old.key:
        return is_unchanged(old, new)
    if old.mtime == new.mtime:
        return True
    born = birth_time(path)
    return old.is_folder if born is None else born <= old.ctime


def differing(before: Snapshot, after: Snapshot) -> tuple[Snapshot, Snapshot]:
    """Both snapshots, without what plainly stayed as it was."""
    names = {name for name, entry in before.items() if after.get(name) != entry} | (after.keys() - before)
    in_both = (name for name in names if name in before and name in after)
    if swapped := {
        name for name in in_both if before[name].is_folder and before[name].inode != after[name].inode
    }:
        names.update(name for name in before if is_below(name, swapped))
    old, new = ({name: side[name] for name in sorted(names) if name in side} for side in (before, after))
    return old, new


def pair_by_identity(before: Snapshot, after: Snapshot, project: Path) -> Iterator[tuple[str, str]]:
    unpaired: dict[int, list[str]] = {}  # Hard links give an inode several names.
    for name, entry in after.items():
        unpaired.setdefault(entry.inode, []).append(name)
    stayed = {name for name, old in before.items() if name in after and after[name].inode == old.inode}
    for name in (*sorted(stayed), *sorted(before.keys() - stayed)):
        old = before[name]
        names = unpaired.get(old.inode, [])
        alike = (other for other in names if os.path.basename(other) == os.path.basename(name))
        other = name if name in names else next(alike, names[0] if names else None)
        if other is None:
            continue
        is_same_folder = other == name and old.is_folder and after[other].is_folder
        if is_same_folder or is_same_file(old, after[other], project / other):
            names.remove(other)
            yield name, other


def compare(before: Snapshot, after: Snapshot, project: Path, watched: Container[str] = ()) -> list[Step]:
    """The steps from one snapshot to the next, which has to be of the project as it is now."""
    before, after = differing(before, after)
    pairs = dict(pair_by_identity(before, after, project))
    unpaired = after.keys() - pairs.values()
    steps = []
    for name, old in before.items():  # Each folder comes before what is in it.
        folder = parent_of(name)
        # Where it would be, had it stayed in its folder. That is nowhere if the folder is gone.
        usual: str | None = name
        if name and folder in before:
            usual = pairs[folder] + name[len(folder) :] if folder in pairs else None
        if name not in pairs and usual is not None and usual in unpaired:
            pairs[name] = usual
            unpaired.remove(usual)
        if name not in pairs:
            steps.append(Step.in_place(name, old, None))
        elif (moved := pairs[name] != usual) or not is_unchanged(old, after[pairs[name]]):
            steps.append(Step(name, old, pairs[name], after[pairs[name]], moved))
    steps += [Step.in_place(name, None, after[name]) for name in sorted(unpaired)]

    # In a folder that only one snapshot entered, nothing is known to be new or gone.
    closed_now = {old for old, new in pairs.items() if after[new].is_closed}
    closed_then = {new for old, new in pairs.items() if before[old].is_closed}

    def is_known(step: Step) -> bool:
        if (step.old and step.new) or step.new_name in watched:
            return True
        return not is_below(step.new_name, closed_now if step.old else closed_then)

    return list(filter(is_known, steps))
