"""The checkpoint store: each distinct content once, and a JSON record for each turn."""

from __future__ import annotations

import fcntl
import io
import json
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeVar

from nanocode import digest, new_id
from nanocode_ext.undo.entries import Entry, hash_of, open_content

if TYPE_CHECKING:
    from sqlite3 import Connection

T = TypeVar("T")
STORE_LIMIT = 2 << 30
INLINE_LIMIT = 1 << 20  # A larger content gets a file of its own, and so need not fit in memory.
BATCH_ROWS, BATCH_BYTES = 2000, 8 << 20  # Other nanocodes wait while a batch is written.
SET_UP = """
    PRAGMA synchronous = OFF;  -- Safe against a kill, though not against a power cut.
    CREATE TABLE IF NOT EXISTS blobs (hash TEXT PRIMARY KEY, data BLOB);
    CREATE TABLE IF NOT EXISTS records (key TEXT PRIMARY KEY, json TEXT);
"""


class Store:
    def __init__(self, folder: Path, notify: Callable[[str], None]) -> None:
        self.folder, self.notify = folder, notify
        self.path, self.large = folder / "checkpoints-v1.sqlite", folder / "contents"
        self._batch: dict[str, bytes] = {}
        self._batch_bytes = 0
        self.restarts = 0

    def _use(self, work: Callable[[Connection], T], is_retry: bool = False) -> T:
        """Run one transaction. A damaged store is set aside, and a new one takes its place."""
        import sqlite3

        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.path.touch(0o600)  # It holds private files too.
        try:
            with closing(sqlite3.connect(self.path, timeout=30)) as database, database:
                database.executescript(SET_UP)
                return work(database)
        except sqlite3.Error as error:
            is_damage = type(error) is sqlite3.DatabaseError  # A full disk or a lock raises a subclass.
            if is_retry or not is_damage:
                raise OSError(f"{error} in {self.folder}") from error
            aside = self.path.rename(self.folder / f"damaged-{time.strftime('%Y%m%d')}-{new_id()}.sqlite")
            self.restarts += 1
            loss = "A new one is started, so earlier turns cannot be undone"
            self.notify(f"The checkpoint store is damaged ({error}). {loss}. The old one is {aside}.")
        return self._use(work, is_retry=True)

    def _query(self, query: str, *values: object) -> list[Any]:
        """The first column of each row."""
        return self._use(lambda database: [row[0] for row in database.execute(query, values)])

    # ---- Records ----

    def get(self, key: str) -> Any:
        for text in self._query("SELECT json FROM records WHERE key = ?", key):
            with suppress(ValueError, TypeError):
                return json.loads(text)
        return None

    def put(self, key: str, value: object, instead_of: Iterable[str] = ()) -> None:
        def write(database: Connection) -> None:
            database.executemany("DELETE FROM records WHERE key = ?", [[old] for old in instead_of])
            database.execute("REPLACE INTO records VALUES (?, ?)", [key, json.dumps(value)])

        self._use(write)

    def record_keys(self) -> list[str]:
        """The oldest first."""
        return self._query("SELECT key FROM records WHERE json != 'false' ORDER BY rowid")

    # ---- Contents ----

    def add(self, key: str, data: bytes) -> None:
        """Queue a content. It is written by the next `save` at the latest."""
        self._batch[key] = data
        self._batch_bytes += len(data)
        if len(self._batch) >= BATCH_ROWS or self._batch_bytes >= BATCH_BYTES:
            self._flush()

    def _flush(self) -> None:
        rows, self._batch, self._batch_bytes = sorted(self._batch.items()), {}, 0
        if rows:
            query = "INSERT OR IGNORE INTO blobs VALUES (?, ?)"
            self._use(lambda database: database.executemany(query, rows))

    def missing(self, keys: Iterable[str]) -> set[str]:
        self._flush()
        wanted = set(keys) - {""}
        if len(wanted) > 500:
            wanted.difference_update(self._query("SELECT hash FROM blobs"))
        elif wanted:
            query = f"SELECT hash FROM blobs WHERE hash IN ({','.join('?' * len(wanted))})"
            wanted.difference_update(self._query(query, *wanted))
        return {key for key in wanted if not (self.large / key).exists()}

    def save(self, project: Path, entries: Iterable[tuple[str, Entry]], tick: Callable[[], None]) -> None:
        """Store those of these files' contents that are not stored yet."""
        sources = {entry.key: (name, entry) for name, entry in entries}
        for key in self.missing(sources):
            tick()
            name, entry = sources[key]
            try:
                content = open_content(project / name, entry.mode)
            except OSError:
                continue  # It has changed since it was seen, which the next scan will find.
            with content:
                if entry.size > INLINE_LIMIT:
                    self._add_large(content)
                else:
                    data = content.read()
                    self.add(digest(data), data)
        self._flush()

    def _add_large(self, content: IO[bytes]) -> None:
        self.large.mkdir(mode=0o700, exist_ok=True)
        partial = self.large / new_id()
        try:
            with partial.open("xb") as copy:
                key = hash_of(content, copy)
            partial.replace(self.large / key)
        finally:
            partial.unlink(missing_ok=True)

    def open(self, key: str) -> IO[bytes] | None:
        """A content, if it is there and sound."""
        content: IO[bytes]
        if key and (self.large / key).exists():
            content = (self.large / key).open("rb")
        elif rows := self._query("SELECT data FROM blobs WHERE hash = ?", key):
            content = io.BytesIO(rows[0])
        else:
            return None
        if hash_of(content) != key:
            content.close()
            return None
        content.seek(0)
        return content

    def read(self, entry: Entry | None) -> bytes | None:
        if not (entry and entry.key and (content := self.open(entry.key))):
            return None
        with content:
            return content.read()

    # ---- The bound ----

    @contextmanager
    def in_use(self, how: int = fcntl.LOCK_SH) -> Iterator[None]:
        """Hold this from saving contents until a record names them, or they may be taken for unused."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (self.folder / "checkpoints.lock").open("ab") as lock:
            fcntl.flock(lock, how)
            yield

    def tidy(self, has_waste: bool = False) -> None:
        """Over the limit, drop unused contents, and then the older half of the turns as often as it takes."""
        if not (has_waste or self._size() > STORE_LIMIT):
            return
        with suppress(BlockingIOError), self.in_use(fcntl.LOCK_EX | fcntl.LOCK_NB):
            self._drop_unused()
            has_forgotten = False
            while self._size() > STORE_LIMIT and self._forget_older_half():
                has_forgotten = True
                self._drop_unused()
            if has_forgotten:
                limit = f"its limit of {STORE_LIMIT >> 20:,} MB"
                self.notify(f"The checkpoint store passed {limit}: its older turns can no longer be undone.")

    def _size(self) -> int:
        pages = "pragma_page_count, pragma_freelist_count, pragma_page_size"
        [inline] = self._query(f"SELECT (page_count - freelist_count) * page_size FROM {pages}")
        return int(inline) + sum(path.stat().st_size for path in self.large.glob("?" * 64))

    def _forget_older_half(self) -> bool:
        keys: dict[str, list[str]] = {}
        for key in self.record_keys():
            if turn := key.partition(" ")[2]:  # Killed turns too, which may never be resumed.
                keys.setdefault(turn, []).append(key)
        older = list(keys)[: len(keys) // 2]
        for turn in older:
            self.put(f"turn {turn}", False, instead_of=keys[turn])  # So that /undo can say why.
        return bool(older)

    def _drop_unused(self) -> None:
        records = self._query("SELECT json FROM records WHERE key != 'cache'")  # That one is format 1's.
        needed = {key for text in records for key in re.findall("[0-9a-f]{64}", text)}
        unused = [[key] for key in self._query("SELECT hash FROM blobs") if key not in needed]
        self._use(lambda database: database.executemany("DELETE FROM blobs WHERE hash = ?", unused))
        self._query("DELETE FROM records WHERE key = 'cache'")
        for path in self.large.glob("*"):
            if path.name not in needed:
                path.unlink()
