"""What is known of one path, and how to read it from the disk.

A path's name is relative to the project, or absolute in an added folder. Its state is "MODE:HASH" for a file
or link, "MODE:" for a folder, and "MODE:?STAMP" if the content is not saved or the folder not entered.
"""

import hashlib
import io
import os
import stat
import struct
import sys
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

CLOCK_SLACK = 20_000_000  # File times come from a coarser clock than time.time_ns().
CACHES = {
    *("__pycache__", ".pytest_cache", ".ruff_cache", ".mypy_cache", ".hypothesis", ".coverage"),
    *(".eslintcache", ".parcel-cache", ".turbo", ".DS_Store"),
}


class Entry(NamedTuple):
    state: str
    inode: int = 0
    size: int = 0
    mtime: int = 0
    ctime: int = 0
    ignored: bool = False

    @property
    def mode(self) -> int:
        return int(self.state.partition(":")[0], 8)

    @property
    def key(self) -> str:
        """The hash of its content, or "" if it has none."""
        return "" if self.is_unsaved else self.state.partition(":")[2]

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_unsaved(self) -> bool:
        return "?" in self.state

    @property
    def is_closed(self) -> bool:
        """A folder that was not entered."""
        return self.is_unsaved and self.is_folder

    def as_plain_folder(self) -> "Entry":
        return self._replace(state=f"{self.mode:o}:")


Snapshot = dict[str, Entry]
Amendments = dict[str, Entry | None]


def entries_from_json(rows: dict[str, Any]) -> dict[str, Any]:
    return {name: row and Entry(*row) for name, row in rows.items()}


def amend(snapshot: Snapshot, amendments: Amendments) -> None:
    for name, entry in amendments.items():
        if entry:
            snapshot[name] = entry
        else:
            snapshot.pop(name, None)


def entry_of(found: os.stat_result, key: str | None, ignored: bool = False) -> Entry:
    """`key` is the content's hash, "" for a folder that is entered, and None for all else."""
    content = f"?{found.st_size}-{found.st_mtime_ns}" if key is None else key
    times = found.st_mtime_ns, found.st_ctime_ns
    return Entry(f"{found.st_mode:o}:{content}", found.st_ino, found.st_size, *times, ignored)


# ---- Names ----


def parent_of(name: str) -> str:
    return name.rpartition("/")[0]


def folders_above(name: str) -> Iterator[str]:
    """From the nearest to "", which is the project."""
    while name:
        name = parent_of(name)
        yield name


def is_below(name: str, folders: Container[str]) -> bool:
    return any(folder in folders for folder in folders_above(name))


def renamed(name: str, moves: Mapping[str, str]) -> str:
    """Where a path is once these files and folders have moved."""
    for moved in (name, *folders_above(name)):
        if moved in moves:
            return moves[moved] + name[len(moved) :]
    return name


def is_cache(name: str) -> bool:
    return not CACHES.isdisjoint(name.split("/"))


def is_repository(name: str) -> bool:
    return name.rpartition("/")[2] == ".git"


# ---- The disk ----


def is_behind_link(path: Path) -> bool:
    return os.path.realpath(path.parent) != str(path.parent)


def status_of(path: Path) -> os.stat_result | None:
    with suppress(OSError):
        return None if is_behind_link(path) else path.lstat()
    return None


def open_content(path: Path | str, mode: int = stat.S_IFREG) -> IO[bytes]:
    """A file's bytes or a link's target. It follows no link, and waits for no pipe that took the name."""
    if stat.S_ISLNK(mode):
        return io.BytesIO(os.fsencode(os.readlink(path)))
    flags = os.O_NOFOLLOW | os.O_NONBLOCK
    return open(path, "rb", buffering=0, opener=lambda name, usual: os.open(name, usual | flags))


def hash_of(content: IO[bytes], copy: IO[bytes] | None = None) -> str:
    running = hashlib.sha256()
    while piece := content.read(1 << 20):
        running.update(piece)
        if copy:
            copy.write(piece)
    return running.hexdigest()


def statuses_in(path: Path) -> Iterator[os.stat_result]:
    """Of a path and of all that is below it."""
    yield path.lstat()
    for folder, folders, files in () if path.is_symlink() else os.walk(path):
        for name in folders + files:
            with suppress(OSError):
                yield os.lstat(os.path.join(folder, name))


def matches(path: Path, entry: Entry) -> bool:
    """Whether a path is in that state now."""
    found = status_of(path)
    if not found or found.st_mode != entry.mode:
        return False
    if entry.is_closed:
        return all(inner.st_mtime_ns <= entry.mtime for inner in statuses_in(path))
    if entry.is_unsaved:
        return entry_of(found, None).state == entry.state
    if entry.is_folder:
        return True
    with suppress(OSError), open_content(path, found.st_mode) as content:
        return hash_of(content) == entry.key
    return False


def birth_time(path: Path) -> int | None:
    """When a file was made, if the file system says. An inode's number alone is soon used again."""
    if sys.platform == "darwin":
        found = status_of(path)
        return int(found.st_birthtime * 1e9) if found else None
    import ctypes

    # Linux tells it only through statx, which Python does not wrap.
    current_folder, no_follow, wants_birth, birth_offset = -100, 0x100, 0x800, 80
    statx, answer = getattr(ctypes.CDLL(None), "statx", None), ctypes.create_string_buffer(256)
    if not statx or statx(current_folder, os.fsencode(path), no_follow, wants_birth, answer) != 0:
        return None
    (answered,) = struct.unpack_from("I", answer)
    seconds, nanoseconds = struct.unpack_from("qI", answer, birth_offset)
    return int(seconds * 10**9 + nanoseconds) if answered & wants_birth and seconds else None
