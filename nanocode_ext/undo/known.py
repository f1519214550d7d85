"""The files whose content is known and stored. They need no reading, no saving and no listing in a record."""

from typing import Any

from nanocode import new_id
from nanocode_ext.undo.entries import Amendments, Snapshot, amend, entries_from_json
from nanocode_ext.undo.store import Store


class Known:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.entries: Snapshot = {}  # Each as it was when it was last read.
        self._key = ""  # Of the record that holds `_stored`. A record never changes, and keeps its contents.
        self._stored: Snapshot = {}

    def load(self) -> None:
        """Catch up with the store, which another nanocode may have changed."""
        keys = [key for key in self.store.record_keys() if key.startswith("known-")]
        if self._key not in keys:
            self._key = keys[-1] if keys else ""
            self._stored = entries_from_json(self.store.get(self._key) or {})
            self.entries = self._stored | self.entries

    def new_in(self, snapshot: Snapshot) -> Snapshot:
        return {name: entry for name, entry in snapshot.items() if self._stored.get(name) != entry}

    def remember(self, snapshot: Snapshot, new: Snapshot) -> None:
        """For contents that are saved. A few new files are quicker to read than all are to write."""
        if sum(self.entries.get(name) == entry for name, entry in new.items()) > len(snapshot) // 20:
            self.entries = {
                name: entry for name, entry in snapshot.items() if self.entries.get(name) == entry
            }
            keys = self.store.record_keys()
            starts = (self.store.get(key) for key in keys if key.startswith("start "))
            needed = {start["base"]["like"] for start in starts if start}
            unneeded = [key for key in keys if key.startswith("known-") and key not in needed]
            self.store.put(key := f"known-{new_id()}", self.entries, instead_of=unneeded)
            self._key, self._stored = key, dict(self.entries)

    def pack(self, snapshot: Snapshot) -> dict[str, Any]:
        gone: Amendments = dict.fromkeys(self._stored.keys() - snapshot.keys())
        return {"like": self._key, "but": gone | self.new_in(snapshot)}

    def unpack(self, packed: dict[str, Any]) -> Snapshot:
        rows = self.store.get(packed["like"]) if packed["like"] else {}
        if rows is None:
            raise OSError(f"the start of this turn is no longer in {self.store.path}")
        snapshot = entries_from_json(rows)
        amend(snapshot, entries_from_json(packed["but"]))
        return snapshot
