"""What a turn did to a git repository. Its files are read directly: git is never run."""

import hashlib
import os
import re
from collections.abc import Container, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from nanocode_ext.undo.entries import Entry, Snapshot, open_content
from nanocode_ext.undo.journal import Call
from nanocode_ext.undo.steps import Step
from nanocode_ext.undo.store import Store

Refs = dict[str, str]  # Each branch's commit, the stash's, and under "HEAD" a branch or a commit.
COMMIT = "[0-9a-f]{40}(?:[0-9a-f]{24})?"
OBJECT = r"(?:.*/)?objects/(?:[0-9a-f]{2}/[0-9a-f]+|pack/[^/]*\.(?:pack|idx))"
PACKING = r"(?:.*/)?objects/(?:pack|info)/.+"
OPERATION = r"(?:MERGE|CHERRY_PICK|REVERT|REBASE)_[A-Z]+|(?:rebase-merge|rebase-apply|sequencer)(?:/.*)?"
SETTING = r"hooks/[^/]+|info/(?:exclude|attributes)"
CONFIG_LINE = r"\s*(?:[#;].*|\[[^\]]+\].*|[A-Za-z][\w-]*\s*(?:[=#;].*)?)?"


class Repository(NamedTuple):
    """A repository that a turn changed. The names are those of its .git."""

    old_name: str
    new_name: str
    old: Refs
    new: Refs
    steps: list[Step]  # Under `old_name`. They repair the damage, or else move HEAD, the index and settings.
    damage: str = ""
    at_risk: Sequence[str] = ()  # New commits that no ref would lead to, once the damage is repaired.

    @staticmethod
    def from_json(row: Sequence[Any]) -> "Repository":
        stored = Repository(*row)
        return stored._replace(steps=list(map(Step.from_json, stored.steps)))

    @property
    def has_switched(self) -> bool:
        old, new = self.old.get("HEAD"), self.new.get("HEAD")
        if self.damage or not (old and new) or old == new:
            return False
        was_renamed = old.startswith("refs/") and old not in self.new and tip(self.old) == tip(self.new)
        return not was_renamed


# ---- Reading ----


def read_bytes(path: Path) -> bytes:
    with suppress(OSError), open_content(path) as content:
        return content.read() if path.is_file() else b""
    return b""


def read_line(path: Path) -> str:
    return os.fsdecode(read_bytes(path)).strip()


def git_folder(dot_git: Path) -> Path:
    """In a linked work tree or a submodule, .git is a file that leads elsewhere. That is only ever read."""
    link = read_line(dot_git)
    return dot_git.parent / link.removeprefix("gitdir: ") if re.fullmatch("gitdir: [^\0]+", link) else dot_git


def read_refs(dot_git: Path) -> Refs:
    """Those that are well formed."""
    folder = git_folder(dot_git)
    common = folder / read_line(folder / "commondir").replace("\0", "")
    packed = re.findall(rf"^({COMMIT}) (refs/heads/.+|refs/stash)$", read_line(common / "packed-refs"), re.M)
    refs = {name: commit for commit, name in packed}
    loose = [Path(inner, name) for inner, _, names in os.walk(common / "refs/heads") for name in names]
    for path in (*loose, common / "refs/stash"):
        if re.fullmatch(COMMIT, commit := read_line(path)):
            refs[path.relative_to(common).as_posix()] = commit
    if head := re.fullmatch(rf"ref: (refs/\S+)|({COMMIT})", read_line(folder / "HEAD")):
        refs["HEAD"] = head[1] or head[2]
    return refs


def tip(refs: Refs) -> str:
    """The commit that is checked out, or "" if there is none."""
    head = refs.get("HEAD", "")
    return refs.get(head, "") if head.startswith("refs/") else head


def staged_in(index: bytes) -> list[bytes] | None:
    """An index's entries without their file times, which any `git status` renews. None if it is corrupt."""
    for algorithm, size in (("sha1", 20), ("sha256", 32)):
        checksums = (hashlib.new(algorithm, index[:-size]).digest(), bytes(size))  # It may be left out.
        if index.startswith(b"DIRC") and index[-size:] in checksums:
            with suppress(ValueError, IndexError):
                return index_entries(index, size)
    return None


def index_entries(index: bytes, hash_size: int) -> list[bytes]:
    version, count, at = index[7], int.from_bytes(index[8:12], "big"), 12
    entries = []
    for _ in range(count):
        flags = at + 40 + hash_size
        name = flags + (4 if index[flags] & 0x40 else 2)
        end = index.index(b"\0", name + 1) + 1  # In version 4 the name follows a count, which may be 0.
        entries.append(index[at + 24 : at + 28] + index[at + 40 : end])  # The mode; hash, flags and name.
        at = end if version == 4 else end + (at - end) % 8
    return entries


# ---- Comparing ----


class Comparison:
    """A repository at a turn's start, as the store has it, and at its end, as it is on the disk."""

    def __init__(
        self, project: Path, store: Store, names: tuple[str, str], old: Refs, written: Container[str]
    ) -> None:
        self.written = written  # By write and edit, which have their own steps.
        self.store, (self.old_name, self.new_name) = store, names
        self.path = project / self.new_name
        self.old, self.new = old, read_refs(self.path)
        self.before: Snapshot = {}
        self.after: Snapshot = {}

    def result(self, before: Snapshot, after: Snapshot, commands: Sequence[Call]) -> Repository | None:
        def ran_at(moment: int) -> bool:
            return any(command.ran_at(moment) for command in commands)

        self.before, self.after = inside(self.old_name, before), inside(self.new_name, after)
        changed = [name for name, old in self.before.items() if not self._is_as_before(name, old)]
        own = [name for name in changed if name not in self.after or ran_at(self.after[name].ctime)]
        with suppress(OSError):
            if "HEAD" in self.new and not ran_at((git_folder(self.path) / "HEAD").stat().st_ctime_ns):
                self.old = {**self.old, "HEAD": self.new["HEAD"]}  # If it has moved, the user moved it.
        repository = Repository(self.old_name, self.new_name, self.old, self.new, [], self._damage(own))
        if repository.damage:
            return repository._replace(steps=self._steps(own), at_risk=self._new_commits())
        own += [name for name, new in self.after.items() if name not in self.before and ran_at(new.ctime)]
        names = [name for name in own if self._is_setting(name)]
        has_staged = any(command.stages for command in commands)
        if repository.has_switched or (has_staged and tip(self.old) == tip(self.new) and self._is_restaged()):
            names += ["HEAD", "index"] if repository.has_switched else ["index"]
            names += [name for name in own if re.fullmatch(OPERATION, name)]  # An unfinished merge, say.
        return repository._replace(steps=self._steps(names)) if names or self.old != self.new else None

    def _is_setting(self, name: str) -> bool:
        """The config describes branches too, so it stays if they have changed, as they do."""
        if f"{self.new_name}/{name}" in self.written:
            return False
        return self.old.keys() == self.new.keys() if name == "config" else bool(re.fullmatch(SETTING, name))

    def _is_restaged(self) -> bool:
        return staged_in(self._old_bytes("index")) != staged_in(read_bytes(self.path / "index"))

    def _new_commits(self) -> list[str]:
        """Without a new object, a ref that has changed was only scribbled on."""
        if not any(re.fullmatch(OBJECT, name) for name in self.after.keys() - self.before.keys()):
            return []
        return sorted(one for one in {*self.new.values()} - {*self.old.values()} if re.fullmatch(COMMIT, one))

    def _is_as_before(self, name: str, old: Entry) -> bool:
        new = self.after.get(name)
        if new and (old.is_unsaved or new.is_unsaved):  # git itself renews the times of objects.
            return old.is_folder or (old.inode, old.size) == (new.inode, new.size)
        return new is not None and new.state == old.state

    def _old_bytes(self, name: str) -> bytes:
        return self.store.read(self.before.get(name)) or b""

    def _steps(self, names: list[str]) -> list[Step]:
        sides = ((name, self.before.get(name), self.after.get(name)) for name in names)
        return [
            Step.in_place(f"{self.old_name}/{name}".rstrip("/"), old, new)
            for name, old, new in sides
            if old != new
        ]

    def _damage(self, changed: list[str]) -> str:
        """What shows that something other than git changed these files, if anything does."""
        if self.before and not self.after:
            return "it was removed"
        packs = {name: entry for name, entry in self.after.items() if re.fullmatch(PACKING, name)}
        was_packed = any(self.before.get(name, Entry("")).inode != new.inode for name, new in packs.items())
        for name in changed:
            if problem := self._problem_with(name, was_packed):
                return problem
        if changed and tip(self.old) and not tip(self.new):
            return "HEAD leads to no commit"
        return ""

    def _problem_with(self, name: str, was_packed: bool) -> str:
        is_gone = name not in self.after
        if re.fullmatch(OBJECT, name):
            return "objects were changed" if not is_gone else "" if was_packed else "objects were removed"
        if name in ("HEAD", "index", "config", "objects", "refs") and is_gone:
            return f"{name} was removed"
        if is_gone or self.before[name].is_folder:
            return ""
        data = read_bytes(self.path / name)
        is_rewritten_log = name == "logs/HEAD" and not was_packed and is_reworded(self._old_bytes(name), data)
        if is_rewritten_log or name.endswith(".sample"):
            return f"{name} was rewritten"
        return "" if is_well_formed(name, data) else f"{name} is corrupt"


def inside(folder: str, snapshot: Snapshot) -> Snapshot:
    """The entries of a folder by their names in it, and the folder itself as ""."""
    names = (name for name in snapshot if f"{name}/".startswith(f"{folder}/"))
    return {name[len(folder) + 1 :]: snapshot[name] for name in names}


def is_reworded(old_log: bytes, new_log: bytes) -> bool:
    """git adds lines to a reflog and drops some, but it never edits one."""
    old, new = (os.fsdecode(log).split("\n")[:-1] for log in (old_log, new_log))
    known = set(old)
    return any(
        line not in known and (line.split()[:2] == was.split()[:2] or not re.match(COMMIT, line))
        for was, line in zip(old, new, strict=False)
    )


def is_well_formed(name: str, data: bytes) -> bool:
    if name == "index":
        return staged_in(data) is not None
    text = os.fsdecode(data).strip()
    if name == "HEAD" or name.startswith("refs/"):
        return bool(re.fullmatch(rf"ref: refs/\S+|{COMMIT}", text))
    if name == "packed-refs":
        return all(re.fullmatch(rf"#.*|\^{COMMIT}|{COMMIT} refs/\S+", line) for line in text.splitlines())
    if name == "config":
        lines = text.replace("\\\n", "").splitlines()
        return "[core]" in text and all(re.fullmatch(CONFIG_LINE, line) for line in lines)
    return True
