"""Takes snapshots of the project. A file is read only if its size, times or inode are new."""

import itertools
import os
import stat
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from nanocode import digest, walk
from nanocode_ext.undo.entries import (
    CACHES,
    CLOCK_SLACK,
    Entry,
    Snapshot,
    entry_of,
    hash_of,
    open_content,
    status_of,
)
from nanocode_ext.undo.known import Known
from nanocode_ext.undo.store import INLINE_LIMIT, Store

FILE_LIMIT = 20 << 20
SNAPSHOT_LIMIT = 300 << 20
REPOSITORY_LIMIT = 500 << 20
ENTRY_LIMIT = 100_000
IGNORED_ENTRY_LIMIT = 10_000
NEVER_ENTERED = {".git", ".hg", ".svn", "node_modules", ".venv"}
SCANNED_ROOT, UNSCANNED_ROOT = Entry("40000:"), Entry("40000:?")

Tick = Callable[[], None]  # Called for each file. It may show progress, or raise Cancelled.
Files = list[tuple[str, os.stat_result]]


def is_readable_kind(found: os.stat_result) -> bool:
    return stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode)


def is_settled(found: os.stat_result) -> bool:
    """A file that changed in this tick of the file system's clock could change again, and keep its times."""
    has_fine_times = found.st_ctime_ns % 10_000_000
    return time.time_ns() - found.st_ctime_ns > (CLOCK_SLACK if has_fine_times else 2_000_000_000)


class Scanner:
    def __init__(self, project: Path, added: Sequence[Path], hidden: Sequence[Path], store: Store) -> None:
        self.project, self.hidden, self.store = project, hidden, store
        self.roots = {"": project}
        for folder in sorted(added):
            if not any(folder.is_relative_to(root) for root in self.roots.values()):
                self.roots[str(folder)] = folder
        home = Path.home().resolve()
        self.too_big = {name for name, root in self.roots.items() if home.is_relative_to(root)}
        self.files_read = 0
        self.known = Known(store)

    def name_of(self, path: Path) -> str:
        return str(path.relative_to(self.project) if path.is_relative_to(self.project) else path)

    def unscanned(self) -> Snapshot:
        return dict.fromkeys(self.roots, UNSCANNED_ROOT)

    def look(self, name: str) -> Entry | None:
        """One path, with its content's hash whatever the ignore rules say."""
        if not (found := status_of(self.project / name)):
            return None
        if stat.S_ISDIR(found.st_mode):
            return entry_of(found, "")
        can_be_saved = is_readable_kind(found) and found.st_size <= FILE_LIMIT
        return self._read(name, found, save=False) if can_be_saved else entry_of(found, None)

    def scan(self, tick: Tick, save: bool = False) -> Snapshot:
        """All of the project and the added folders. With `save`, what has to be read anyway is stored."""
        snapshot = self.unscanned()
        for root in self.roots.keys() - self.too_big:
            snapshot |= self._scan_root(root, tick, save)
        return snapshot

    def scan_repositories(self, names: list[str], tick: Tick, save: bool = False) -> Snapshot:
        """What is in these .git folders."""
        snapshot: Snapshot = {}
        files = self._list_plainly(names, snapshot, ENTRY_LIMIT, tick, ignored=False)
        return snapshot | self._read_smallest(files, REPOSITORY_LIMIT, REPOSITORY_LIMIT, tick, save)

    def _scan_root(self, root: str, tick: Tick, save: bool) -> Snapshot:
        snapshot, ignored_folders, files = {root: SCANNED_ROOT}, [], []
        path = self.roots[root]
        others = [other for other in self.roots.values() if other != path]
        everything = walk(path, path, [*self.hidden, *others], judge_files=False)
        prefix = 0 if root else len(os.path.join(path, ""))
        for count, (listed, ignored) in enumerate(everything, 1):
            tick()
            if count >= ENTRY_LIMIT:
                self.too_big.add(root)
                return {}
            is_half_written = listed.name.startswith(".nanocode-") and listed.name.endswith(".tmp")
            if is_half_written or (ignored and listed.name in CACHES):
                continue
            try:
                name, found = listed.path[prefix:], listed.stat(follow_symlinks=False)
            except OSError:
                continue
            if not stat.S_ISDIR(found.st_mode):
                files.append((name, found))
            elif ignored:
                snapshot[name] = entry_of(found, None, ignored=True)
                ignored_folders.append(name)
            else:
                snapshot[name] = entry_of(found, "" if os.access(listed.path, os.X_OK) else None)
        # Ignored files are not saved, but they are listed, so that a move from or to there is seen as one.
        entered = sorted(filter(self._may_hold_data, ignored_folders))
        for name, found in self._list_plainly(entered, snapshot, IGNORED_ENTRY_LIMIT, tick, ignored=True):
            snapshot[name] = entry_of(found, None, ignored=True)
        return snapshot | self._read_smallest(files, SNAPSHOT_LIMIT, FILE_LIMIT, tick, save)

    def _may_hold_data(self, name: str) -> bool:
        marks = (os.path.join(self.project, name, mark) for mark in ("pyvenv.cfg", "CACHEDIR.TAG"))
        return os.path.basename(name) not in NEVER_ENTERED and not any(map(os.path.exists, marks))

    def _list_plainly(
        self, folders: Iterable[str], snapshot: Snapshot, room: int, tick: Tick, ignored: bool
    ) -> Files:
        """Add folders to the snapshot, the shallow ones first while there is room, and return their files."""
        pending, files = deque(folders), []
        while pending:
            tick()
            folder = pending.popleft()
            with suppress(OSError):
                path = os.path.join(self.project, folder)
                snapshot[folder] = entry_of(os.lstat(path), None, ignored)
                listing = list(itertools.islice(self._listing(path), room + 1))
                if len(listing) > room or (ignored and not self._may_hold_data(folder)):
                    continue
                room -= len(listing)
                snapshot[folder] = snapshot[folder].as_plain_folder()
                for name, found in listing:
                    if stat.S_ISDIR(found.st_mode):
                        pending.append(f"{folder}/{name}")
                    else:
                        files.append((f"{folder}/{name}", found))
        return files

    def _listing(self, folder: str) -> Iterator[tuple[str, os.stat_result]]:
        private = {str(path) for path in (*self.hidden, self.project / ".nanocode/sessions")}
        with os.scandir(folder) as listing:
            for listed in listing:
                if listed.name not in CACHES and listed.path not in private:
                    with suppress(FileNotFoundError):
                        yield listed.name, listed.stat(follow_symlinks=False)

    def _read_smallest(self, files: Files, room: int, largest: int, tick: Tick, save: bool) -> Snapshot:
        if sum(found.st_size for _, found in files) > room:
            files.sort(key=lambda file: file[1].st_size)  # So that only the big ones miss out.
        snapshot = {}
        for name, found in files:
            tick()
            if found.st_size <= largest and found.st_size <= room and is_readable_kind(found):
                room -= found.st_size
                snapshot[name] = self._read(name, found, save)
            else:
                snapshot[name] = entry_of(found, None)
        return snapshot

    def _read(self, name: str, found: os.stat_result, save: bool) -> Entry:
        known = self.known.entries.get(name)
        if known and known[1:5] == (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns):
            return known
        self.files_read += 1
        settled, data = is_settled(found), None
        try:
            with open_content(f"{self.project}/{name}" if name[0] != "/" else name, found.st_mode) as content:
                data = content.read() if found.st_size <= INLINE_LIMIT else None
                key = hash_of(content) if data is None else digest(data)
        except OSError:
            return entry_of(found, None)
        if save and data is not None:
            self.store.add(key, data)
        entry = entry_of(found, key)
        if settled:
            self.known.entries[name] = entry
        return entry
