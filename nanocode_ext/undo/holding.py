"""The holding folder, where all that undo removes or overwrites is kept, in numbered lots."""

import itertools
import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from nanocode import one_line
from nanocode_ext.undo.entries import Entry, is_cache, matches, statuses_in

DAY = 24 * 3600
KEPT_DAYS = 30
KEPT_LIMIT = 2 << 30


class Item(NamedTuple):
    name: str  # That it had in the project.
    path: Path
    size: int

    @property
    def is_gits(self) -> bool:
        return "/.git/" in f"/{self.name}"


class Lot(NamedTuple):
    """What one command set aside. Its file `list` has a line for each item: file name, old name and size."""

    folder: Path
    items: list[Item]
    time: float

    @property
    def number(self) -> str:
        return self.folder.name

    @property
    def size(self) -> int:
        return sum(item.size for item in self.items)

    @property
    def summary(self) -> str:
        return one_line(", ".join(item.name for item in self.items[:50]))


class Holding:
    def __init__(self, state_folder: Path) -> None:
        self.folder = state_folder.resolve() / "kept"
        self.filled: list[str] = []  # The numbers of the lots that this object began.
        self._names: set[str] = set()
        self._by_name: dict[str, list[Item]] | None = None

    def reserve(self, name: str, path: Path) -> Path:
        """A free place for what is at `path`. It is listed first, so that a kill leaves nothing unlisted."""
        if not self.filled or name in self._names:  # A lot has each name once, so that it can be asked for.
            self.filled.append(self._new_lot())
            self._names.clear()
        self._names.add(name)
        place = self.folder / self.filled[-1] / f"{len(self._names)}-{path.name[-50:]}"
        size = sum(found.st_size for found in statuses_in(path))
        with (place.parent / "list").open("a") as listing:
            listing.write("\n" + json.dumps([place.name, name, size]))
        if self._by_name is not None:
            self._by_name.setdefault(name, []).append(Item(name, place, size))
        return place

    def _new_lot(self) -> str:
        for folder in (self.folder.parent, self.folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        numbers = itertools.count(max(self._numbers(), default=0) + 1)
        while True:
            with suppress(FileExistsError):  # Another nanocode was quicker.
                (self.folder / (number := str(next(numbers)))).mkdir()
                return number

    def _numbers(self) -> list[int]:
        return sorted(int(path.name) for path in self.folder.glob("*") if path.name.isdecimal())

    def _all_lots(self) -> Iterator[Lot]:
        for folder in (self.folder / str(number) for number in self._numbers()):
            with suppress(OSError):
                items = [item for item in listed_in(folder) if os.path.lexists(item.path)]
                items.sort(key=lambda item: (item.is_gits or is_cache(item.name), item.name))
                yield Lot(folder, items, (folder / "list").stat().st_mtime)

    def lots(self) -> list[Lot]:
        """Those that still hold something, the oldest first."""
        return [lot for lot in self._all_lots() if lot.items]

    def find(self, name: str, entry: Entry) -> Path | None:
        """Where that version of a path is kept, if it is."""
        if self._by_name is None:
            self._by_name = {}
            for item in (item for lot in self.lots() for item in lot.items):
                self._by_name.setdefault(item.name, []).append(item)
        paths = (item.path for item in self._by_name.get(name, [])[::-1])
        return next((path for path in paths if matches(path, entry)), None)

    def expire(self) -> Iterator[str]:
        """Delete what is past the age or the size, at least a day after saying so. Yields what to say."""
        room = KEPT_LIMIT
        for lot in reversed(list(self._all_lots())):
            room -= lot.size
            is_old = time.time() - lot.time > KEPT_DAYS * DAY
            warning = lot.folder / "expiring"
            if not (is_old or room < 0):
                warning.unlink(missing_ok=True)
            elif not lot.items:
                delete(lot.folder)
            elif not warning.exists():
                why = (
                    f"is over {KEPT_DAYS} days old" if is_old else f"does not fit in {size_text(KEPT_LIMIT)}"
                )
                advice = f"To have it: /kept restore {lot.number}"
                yield f"What an undo kept will be deleted in a day, as it {why}: {lot.summary}. {advice}"
                warning.touch()
            elif time.time() - warning.stat().st_mtime > DAY:
                yield f"Deleted what an undo kept, as announced: {lot.summary}"
                delete(lot.folder)


def listed_in(folder: Path) -> Iterator[Item]:
    for line in (folder / "list").read_bytes().splitlines():
        with suppress(ValueError):  # A line that a full disk cut short. Its item was then left in place.
            place, name, size = json.loads(line)
            yield Item(name, folder / place, size)


def size_text(size: int) -> str:
    for unit, bits in (("GB", 30), ("MB", 20), ("KB", 10)):
        if size >> bits:
            return f"{size / (1 << bits):,.1f} {unit}".replace(".0 ", " ")
    return f"{size} B"


def delete(path: Path) -> None:
    """Only for what has expired, or has a whole copy elsewhere."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    path.chmod(0o700)
    for folder, folders, _ in os.walk(path):
        for inner in (Path(folder, name) for name in folders):
            if not inner.is_symlink():
                inner.chmod(0o700)
    shutil.rmtree(path)
