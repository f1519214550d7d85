"""The text of /diff."""

from collections.abc import Iterator, Sequence

from nanocode import Cancel, unified_diff
from nanocode_ext.undo.authorship import CONTESTED
from nanocode_ext.undo.entries import Entry, renamed
from nanocode_ext.undo.record import Record, news
from nanocode_ext.undo.steps import Step, moves_in
from nanocode_ext.undo.store import Store


def diff_of(records: Sequence[Record], store: Store, cancel: Cancel) -> Iterator[str]:
    """What these turns changed, taken together."""
    total: dict[str, Step] = {}
    for record in records:
        earlier = {
            step: total.pop(step.old_name, step) for step in record.steps if step.old and not step.moved
        }
        if moves := moves_in(record.steps):
            total = {renamed(name, moves): step for name, step in total.items()}
            yield from (f"{old}: moved to {new}\n" for old, new in moves.items())
        for step in record.steps:
            if not step.moved:
                first = earlier.get(step) or total.get(step.new_name, step)
                total[step.new_name] = step._replace(old=first.old)
    for name in news(name for record in records for name in record.uncovered):
        yield f"{name} changed, but is not covered by undo\n"
    for name in news(total):
        cancel.check()
        if total[name].note == CONTESTED:
            yield f"{name}: another nanocode may have made this change\n"
        yield diff_of_path(name, total[name].old, total[name].new, store, cancel)


def diff_of_path(name: str, old: Entry | None, new: Entry | None, store: Store, cancel: Cancel) -> str:
    if any(entry and entry.is_unsaved for entry in (old, new)):
        return f"{name}: {'changed' if old and new else 'added' if new else 'removed'}, not shown\n"
    text = ""
    if old and new and old.mode != new.mode:
        text += f"{name}: mode {old.mode:o} became {new.mode:o}\n"
    before, after = store.read(old), store.read(new)
    if before != after:
        event = "added" if new else "removed"
        text += unified_diff(name, before, after, cancel) or f"{name}: empty file {event}\n"
    return text
