"""What some turns changed, taken together: as data for each file, and as the text of /diff."""

from collections.abc import Iterator, Sequence
from typing import TypedDict

from nanocode import Cancel, unified_diff
from nanocode_ext.undo.authorship import CONTESTED
from nanocode_ext.undo.entries import renamed
from nanocode_ext.undo.record import Record, news
from nanocode_ext.undo.steps import Step, moves_in
from nanocode_ext.undo.store import Store

NOT_COVERED = "changed, but is not covered by undo"


class FileChange(TypedDict):
    path: str
    status: str  # "new", "deleted", "changed" or "renamed"
    old_path: str  # "" unless it was renamed.
    is_binary: bool
    remark: str
    diff: str


def changes_in(records: Sequence[Record], store: Store, cancel: Cancel) -> Iterator[FileChange]:
    for name in news(name for record in records for name in record.uncovered):
        yield FileChange(
            path=name, status="changed", old_path="", is_binary=False, remark=NOT_COVERED, diff=""
        )
    total = combined(records)
    for name in news(total):
        cancel.check()
        change = change_of(total[name]._replace(new_name=name), store, cancel)
        if change["old_path"] or change["remark"] or change["diff"]:
            yield change


def combined(records: Sequence[Record]) -> dict[str, Step]:
    """One step for each path, from before the first turn to after the last, under its last name."""
    total: dict[str, Step] = {}
    for record in records:
        earlier = {step: total.pop(step.old_name, step) for step in record.steps if step.old}
        moves = moves_in(record.steps)
        total = {renamed(name, moves): step for name, step in total.items()}
        for step in sorted(record.steps, key=lambda step: step.moved):
            first = earlier.get(step, step)
            if replaced := total.get(step.new_name):
                if step.moved:  # It took another file's place.
                    total.setdefault(step.old_name, first._replace(new=None, moved=False))
                first, step = replaced, step._replace(moved=False)
            moved = first.moved or step.moved
            total[step.new_name] = step._replace(old_name=first.old_name, old=first.old, moved=moved)
    return total


def change_of(step: Step, store: Store, cancel: Cancel) -> FileChange:
    old, new, name = step.old, step.new, step.new_name
    is_renamed = bool(old and new and step.moved and step.old_name != name)
    status = "renamed" if is_renamed else "changed" if old and new else "new" if new else "deleted"
    event = {"new": "added", "deleted": "removed"}.get(status, "changed")
    remarks, diff, before, after = [], "", None, None
    if old and new and old.mode != new.mode:
        remarks.append(f"mode {old.mode:o} became {new.mode:o}")
    differs = (old and old.state) != (new and new.state)
    if differs and any(entry and entry.is_unsaved for entry in (old, new)):
        remarks.append(f"{event}, not shown")
    elif differs and (before := store.read(old)) != (after := store.read(new)):
        diff = unified_diff(name, before, after, cancel)
        remarks += [] if diff else [f"empty file {event}"]
    if step.note == CONTESTED and (diff or remarks):
        remarks.append("another nanocode may have made this change")
    return FileChange(
        path=name,
        status=status,
        old_path=step.old_name if is_renamed else "",
        is_binary=any(b"\0" in data for data in (before, after) if data),
        remark="; ".join(remarks),
        diff=diff,
    )


def text_of(change: FileChange) -> str:
    path, remark = change["path"], change["remark"]
    moved = f"{change['old_path']}: moved to {path}\n" if change["old_path"] else ""
    separator = " " if remark == NOT_COVERED else ": "
    return moved + (f"{path}{separator}{remark}\n" if remark else "") + change["diff"]
