"""Turns the records that nanocode wrote in format 1 into today's. The tables and contents are the same."""

import sys
from typing import Any

from nanocode import digest
from nanocode_ext.undo.entries import Entry, is_below
from nanocode_ext.undo.record import Record, news
from nanocode_ext.undo.scanner import Scanner
from nanocode_ext.undo.steps import Step


def is_uncovered(state: str | None) -> bool:
    return state is not None and state.startswith("?")


def upgraded(stored: dict[str, Any]) -> Record:
    """From a `turn` record, whose `changes` map each path to its states before and after."""
    record = Record(others=news(stored["others"]), partial=stored["partial"])
    for name, (old, new) in sorted(stored["changes"].items()):
        if not (is_uncovered(old) or is_uncovered(new)):
            record.steps.append(Step.in_place(name, old and Entry(old), new and Entry(new)))
            continue
        record.uncovered.append(name)
        if new is None:
            record.lost.append(name)
    return record


def recover(turn: str, last_seen: int, scanner: Scanner) -> None:
    """Finish a turn that was killed, from its `open` and `progress` records."""
    store = scanner.store
    if f"open {turn}" not in store.record_keys():
        return
    before, progress = store.get(f"open {turn}"), store.get(f"progress {turn}") or {}
    mark = store.folder / f"killed-{digest(turn.encode())[:12]}"
    ended = int(mark.read_text().strip() or mark.stat().st_mtime_ns) if mark.exists() else last_seen
    idle = [*progress.get("idle", []), (ended, sys.maxsize)]
    states = {name: state for name, state in (before or {}).items() if not is_uncovered(state)}
    if before is not None:
        unseen = before.keys() - states.keys()
        for name, entry in scanner.scan(lambda: None).items():
            if name not in scanner.roots and not (name in before or entry.ignored or is_below(name, unseen)):
                states[name] = None
    changes, others, contents = {}, [], []
    for name, old in (states | progress.get("named", {})).items():
        now = scanner.look(name)
        new = now and ("?" if now.is_unsaved else now.state)
        if now and new != old and not now.is_folder and any(start < now.ctime < end for start, end in idle):
            others.append(name)
        elif new != old:
            changes[name] = old, new
            contents += [(name, now)] if now else []
    record = upgraded({"changes": changes, "others": others, "partial": before is None})
    with store.in_use():
        store.save(scanner.project, contents, lambda: None)
        store.put(f"steps {turn}", vars(record), instead_of=[f"open {turn}", f"progress {turn}"])
    mark.unlink(missing_ok=True)
