"""The checkpoint store: the project before and after each turn. docs/undo.md has its format."""

from __future__ import annotations

import itertools
import json
import os
import re
import shutil
import sqlite3
import stat
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nanocode import digest, replace_file, unified_diff, walk, watch_for_exit

# A snapshot maps each path to its state, "MODE:HASH". What is not covered has "?" and a stamp instead.
Snapshot = dict[str, str]
Changes = dict[str, tuple[str | None, str | None]]


def stamp_of(found: os.stat_result) -> str:
    return f"{found.st_size}-{found.st_mtime_ns}-{found.st_ctime_ns}-{found.st_ino}"


def is_uncovered(state: str | None) -> bool:
    return state is not None and state.startswith("?")


def mode_of(state: str | None) -> int:
    return int(state.partition(":")[0], 8) if state else 0


def is_folder_state(state: str | None) -> bool:
    return state is not None and state.endswith(":")  # A folder has a mode, but no hash.


def was_scanned(name: str, snapshot: Snapshot) -> bool:
    folders = (name[:at] for at, character in enumerate(name) if character == "/")
    return not any(is_uncovered(snapshot.get(folder)) for folder in folders)


def compare(before: Snapshot, after: Snapshot) -> Changes:
    # Inside a folder that only one snapshot entered, nothing is known to be new or gone.
    names = {name for name, _ in before.items() ^ after.items()}
    known = [name for name in sorted(names) if was_scanned(name, before) and was_scanned(name, after)]
    return {name: (before.get(name), after.get(name)) for name in known}


@dataclass
class Recording:
    """A turn that has begun to change the project."""

    turn: str
    before: Snapshot | None  # None in a tree that is too big to scan.
    witness: subprocess.Popen[bytes] | None = None
    named: dict[str, str | None] = field(default_factory=dict)  # These go back to this state instead.
    idle: list[tuple[int, int]] = field(default_factory=list)  # When no tool was running, in nanoseconds.
    idle_since: int = 0
    running: int = 0

    def tell_witness(self, idle_since: int | str) -> None:
        if self.witness and self.witness.stdin:
            with suppress(OSError):
                self.witness.stdin.write(f"{idle_since}\n".encode())


class Checkpoints:
    """The project before and after each turn, in a SQLite file outside it. git is never involved."""

    FILE_LIMIT = 20 << 20
    SNAPSHOT_LIMIT = 300 << 20
    STORE_LIMIT = 1 << 30
    ENTRY_LIMIT = 100_000
    RESCAN_LIMIT = 10_000  # Up to this many entries, the user's changes are looked for before each command.
    CLOCK_SLACK = 20_000_000  # File times come from a coarser clock than time.time_ns().
    SETTLING_TIME = 2_000_000_000  # A file newer than this could change again and keep its stamp.

    def __init__(self, project: Path, folder: Path, hidden: Sequence[Path] = ()) -> None:
        self.project, self.folder, self.hidden = project, folder, hidden
        self.too_big = Path.home().resolve().is_relative_to(project)
        self._recording: Recording | None = None
        self._lock = threading.RLock()

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = self.folder / "checkpoints-v1.sqlite"
        path.touch(0o600)  # It holds private files too.
        try:
            with closing(sqlite3.connect(path, timeout=30)) as database, database:
                database.execute("PRAGMA synchronous = OFF")  # Safe against a kill, though not a power cut.
                database.execute("CREATE TABLE IF NOT EXISTS blobs (hash TEXT PRIMARY KEY, data BLOB)")
                database.execute("CREATE TABLE IF NOT EXISTS records (key TEXT PRIMARY KEY, json TEXT)")
                yield database
        except sqlite3.Error as error:
            raise OSError(f"{error} in {self.folder}") from error

    def _get(self, database: sqlite3.Connection, key: str) -> Any:
        row = database.execute("SELECT json FROM records WHERE key = ?", [key]).fetchone()
        return json.loads(row[0]) if row else None

    def _put(self, database: sqlite3.Connection, key: str, value: object) -> None:
        database.execute("REPLACE INTO records VALUES (?, ?)", [key, json.dumps(value)])

    def _content(self, database: sqlite3.Connection, state: str | None) -> bytes | None:
        key = (state or "").partition(":")[2]
        row = database.execute("SELECT data FROM blobs WHERE hash = ?", [key]).fetchone()
        return bytes(row[0]) if row else None

    def _is_behind_link(self, name: str) -> bool:
        folder = os.path.dirname(os.path.join(self.project, name))
        return "/" in name and os.path.realpath(folder) != folder

    def _state(self, database: sqlite3.Connection | None, name: str) -> str | None:
        """A path's present state. Given a database, its content is saved."""
        path = os.path.join(self.project, name)
        if self._is_behind_link(name):
            return None
        try:
            found = os.lstat(path)
            kind = stat.S_IFMT(found.st_mode)
            if kind == stat.S_IFDIR:
                return f"{found.st_mode:o}:"
            if found.st_size > self.FILE_LIMIT or kind not in (stat.S_IFREG, stat.S_IFLNK):
                return f"?{stamp_of(found)}"
            data = os.fsencode(os.readlink(path)) if kind == stat.S_IFLNK else Path(path).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError:
            return "?unreadable"
        key = digest(data)
        if database:
            database.execute("INSERT OR IGNORE INTO blobs VALUES (?, ?)", [key, data])
        return f"{found.st_mode:o}:{key}"

    def _snapshot(self, database: sqlite3.Connection) -> Snapshot | None:
        entries = walk(self.project, self.project, self.hidden, judge_files=False)
        listed = [] if self.too_big else list(itertools.islice(entries, self.ENTRY_LIMIT))
        self.too_big = self.too_big or len(listed) == self.ENTRY_LIMIT
        if self.too_big:
            return None
        uncovered, files = {}, []
        prefix = len(os.path.join(self.project, ""))
        for entry, ignored in listed:
            name = entry.path[prefix:].replace(os.sep, "/")
            with suppress(OSError):
                found = entry.stat(follow_symlinks=False)
                if not ignored:
                    files.append((found.st_size, name, stamp_of(found), found.st_ctime_ns))
                elif entry.name == ".git":  # Even `git status` touches the folder; a commit adds to this log.
                    uncovered[name] = "?"  # It stays so if there is no log.
                    uncovered[name] += stamp_of(os.lstat(f"{entry.path}/logs/HEAD"))
                elif entry.name != "__pycache__":
                    uncovered[name] = f"?{stamp_of(found)}"
        return uncovered | self._save_files(database, files)

    def _save_files(self, database: sqlite3.Connection, files: list[tuple[int, str, str, int]]) -> Snapshot:
        """The state of each file. Only those whose stamp is not in the cache are read."""
        known = self._get(database, "cache") or {}
        snapshot, cache = {}, {}
        room = self.SNAPSHOT_LIMIT
        settled = time.time_ns() - self.SETTLING_TIME
        for size, name, stamp, changed in sorted(files):  # Smallest first, so that only big files miss out.
            if size <= self.FILE_LIMIT:
                room -= size
            known_stamp, state = known.get(name, ("", None))
            if stamp != known_stamp:
                state = self._state(database, name) if room >= 0 else f"?{stamp}"
            if state:
                snapshot[name] = state
                cache[name] = [stamp if changed < settled and not is_uncovered(state) else "", state]
        if cache != known:
            self._put(database, "cache", cache)
        return snapshot

    def before_change(self, turn: str, path: Path | None, jobs_ran: bool) -> None:
        """Call this before a tool that may change files, and `after_change` once it has ended."""
        with self._lock:
            if not self._recording:
                with self._database() as database:
                    self._recording = Recording(turn, self._snapshot(database))
                    self._put(database, f"open {turn}", self._recording.before)
                # After a kill, this file tells when the last tool ended: in its text, or else by its time.
                self._recording.witness = watch_for_exit('echo $last > "$1"', str(self._death_mark(turn)))
            recording = self._recording
            now = time.time_ns() - self.CLOCK_SLACK
            was_idle = not (recording.running or jobs_ran) and 0 < recording.idle_since < now
            if was_idle:
                recording.idle.append((recording.idle_since, now))
            if path or was_idle:
                with self._database() as database:
                    self._save_at_risk(database, recording, path)
                    progress = {"named": recording.named, "idle": recording.idle}
                    self._put(database, f"progress {turn}", progress)
            recording.running += 1
            recording.tell_witness("")

    def _save_at_risk(self, database: sqlite3.Connection, recording: Recording, path: Path | None) -> None:
        """Save what a tool may overwrite, if the snapshot lacks it or the user has changed it since."""
        before, names = recording.before, []
        if path:
            name = path.relative_to(self.project).as_posix()
            names = [name]
            if name not in recording.named:
                if before is not None and was_scanned(f"{name}/", before):
                    recording.named[name] = before.get(name)
                else:
                    recording.named[name] = self._state(database, name)
        elif before is not None and len(before) <= self.RESCAN_LIMIT:
            names = [*compare(before, self._snapshot(database) or before), *recording.named]
        for name in names:
            if self._changed_while_idle(recording, name):
                recording.named[name] = self._state(database, name)

    def after_change(self) -> None:
        with self._lock:
            if recording := self._recording:
                recording.running -= 1
                recording.idle_since = time.time_ns()
                recording.tell_witness("" if recording.running else recording.idle_since)

    def _death_mark(self, turn: str) -> Path:
        return self.folder / f"killed-{digest(turn.encode())[:12]}"

    def finish(self, jobs_ran: bool) -> list[str]:
        """End the turn's recording, and return what it changed."""
        recording, self._recording = self._recording, None
        if not recording:
            return []
        if recording.witness:
            recording.witness.kill()
            recording.witness.communicate()
        if not jobs_ran:
            recording.idle.append((recording.idle_since, sys.maxsize))
        with self._database() as database:
            changes = self._close(database, recording)
            self._stay_within_limit(database)
        return [name for name, (old, new) in changes.items() if not is_folder_state(new or old)]

    def recover(self, turn: str, last_seen: float) -> None:
        """Finish the recording of a turn that was killed."""
        with self._database() as database:
            if database.execute("SELECT 1 FROM records WHERE key = ?", [f"open {turn}"]).fetchone():
                mark = self._death_mark(turn)
                ended = int(last_seen * 1e9)
                if mark.exists():
                    ended = int(mark.read_text().strip() or mark.stat().st_mtime_ns)
                progress = self._get(database, f"progress {turn}") or {}
                recording = Recording(turn, self._get(database, f"open {turn}"), **progress)
                recording.idle.append((ended, sys.maxsize))
                self._close(database, recording)
                mark.unlink(missing_ok=True)

    def _close(self, database: sqlite3.Connection, recording: Recording) -> Changes:
        after = self._snapshot(database) if recording.before is not None else None
        changes = compare(recording.before or {}, after) if after is not None else {}
        changes |= {name: (old, self._state(database, name)) for name, old in recording.named.items()}
        others = [name for name in changes if self._changed_while_idle(recording, name)]
        own = {name: (old, new) for name, (old, new) in changes.items() if old != new and name not in others}
        turn = recording.turn
        self._put(database, f"turn {turn}", {"changes": own, "others": others, "partial": after is None})
        database.execute("DELETE FROM records WHERE key IN (?, ?)", [f"open {turn}", f"progress {turn}"])
        return own

    def _changed_while_idle(self, recording: Recording, name: str) -> bool:
        """A file that changed while no tool ran was changed by someone else."""
        with suppress(OSError):
            found = os.lstat(self.project / name)
            is_idle = any(start < found.st_ctime_ns < end for start, end in recording.idle)
            return is_idle and not stat.S_ISDIR(found.st_mode)
        return False

    def _stay_within_limit(self, database: sqlite3.Connection) -> None:
        """Forget the older half of the turns, as often as it takes."""
        while database.execute("SELECT total(length(data)) FROM blobs").fetchone()[0] > self.STORE_LIMIT:
            query = "SELECT key FROM records WHERE key != 'cache' AND json != 'false' ORDER BY rowid"
            turns = database.execute(query).fetchall()  # Killed turns too, which may never be resumed.
            for (key,) in turns[: len(turns) // 2]:
                database.execute("DELETE FROM records WHERE key = ?", [key])
                self._put(database, f"turn {key.partition(' ')[2]}", False)  # So that /undo can say why.
            records = database.execute("SELECT json FROM records").fetchall()
            needed = {key for (text,) in records for key in re.findall("[0-9a-f]{64}", text)}
            unused = [row for row in database.execute("SELECT hash FROM blobs") if row[0] not in needed]
            database.executemany("DELETE FROM blobs WHERE hash = ?", unused)
            if len(turns) < 2:
                break

    def diff(self, turns: Sequence[str]) -> str:
        """What these turns changed, taken together."""
        with self._database() as database:
            total: Changes = {}
            for turn in turns:
                record = self._get(database, f"turn {turn}") or {}
                for name, (old, new) in record.get("changes", {}).items():
                    first = total[name][0] if name in total else old
                    total[name] = first, new
            return "".join(self._diff_of(database, name, *total[name]) for name in sorted(total))

    def _diff_of(self, database: sqlite3.Connection, name: str, old: str | None, new: str | None) -> str:
        if is_uncovered(old) or is_uncovered(new):
            return f"{name} changed, but is not covered by undo\n"
        text = ""
        if old and new and mode_of(old) != mode_of(new):
            text += f"{name}: mode {mode_of(old):o} became {mode_of(new):o}\n"
        before, after = self._content(database, old), self._content(database, new)
        if before != after:
            event = "added" if new else "removed"
            text += unified_diff(name, before, after) or f"{name}: empty file {event}\n"
        return text

    def apply(self, turn: str, forward: bool) -> Iterator[tuple[str, str]]:
        """Take a turn's changes back, or make them again. Yields what happened, and to which path."""
        with self._database() as database:
            if not (record := self._get(database, f"turn {turn}")):
                if record is False:
                    yield "No longer in the store", "what older turns changed"
                return
            changes = sorted(record["changes"].items())
            steps = [(name, old, new) if forward else (name, new, old) for name, (old, new) in changes]
            # What is in the way goes first, from the inside out. The rest then comes from the outside in.
            obstacles = {name: self._clear(name, now, wanted) for name, now, wanted in reversed(steps)}
            for name, _, wanted in steps:
                yield obstacles[name] or self._place(database, name, wanted), name
            for name in record["others"]:
                yield "Left alone, as someone else changed it during the turn", name
            if record["partial"]:
                yield "Not covered in a folder this big", "whatever commands changed"

    def _clear(self, name: str, expected: str | None, wanted: str | None) -> str:
        """Check that a path may be restored and make room for it. Returns why not, if not."""
        path = self.project / name
        if is_uncovered(expected) or is_uncovered(wanted):
            return "Not covered (ignored folder, repository or large file)"
        present = self._state(None, name)  # Nothing is saved, so that this works on a full disk.
        if present == wanted:
            return "Already as it was"
        if present != expected:
            return "Kept, as it has changed since"
        kind, wanted_kind = stat.S_IFMT(mode_of(present)), stat.S_IFMT(mode_of(wanted))
        try:
            if kind == stat.S_IFDIR and kind != wanted_kind:
                shutil.rmtree(path / "__pycache__", ignore_errors=True)
                path.rmdir()
            elif present and (kind != wanted_kind or kind == stat.S_IFLNK):
                path.unlink()
            elif kind == stat.S_IFREG and path.stat().st_nlink > 1:
                path.unlink()  # Writing through a hard link would overwrite a file that was not checked.
        except OSError as error:
            return f"Kept ({error.strerror})"
        return ""

    def _place(self, database: sqlite3.Connection, name: str, state: str | None) -> str:
        if state is None:
            return "Removed"
        path = self.project / name
        mode, data = mode_of(state), self._content(database, state)
        try:
            if self._is_behind_link(name):
                return "Kept, as it has changed since"
            if stat.S_ISDIR(mode):
                path.mkdir(parents=True, exist_ok=True)
                path.chmod(stat.S_IMODE(mode))
            elif data is None:
                return "No longer in the store"
            elif stat.S_ISLNK(mode):
                path.symlink_to(os.fsdecode(data))
            else:
                replace_file(path, data, mode)
        except OSError as error:
            return f"Could not be restored ({error.strerror})"
        return "Restored"
