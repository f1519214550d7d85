"""One turn that changes files, from its first tool call to its record.

`base` is what undo will go back to. It starts as the project before the first change, and takes in each
change that turns out to be someone else's. So at the end, what differs from it is the agent's.
"""

import itertools
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from nanocode import folders_from_root
from nanocode_ext.undo.authorship import AGENT, CONTESTED, NO_TOOL, OTHER_AGENT, UNSURE, Authorship
from nanocode_ext.undo.entries import (
    Amendments,
    Snapshot,
    amend,
    entries_from_json,
    folders_above,
    is_below,
    is_repository,
    parent_of,
    renamed,
    status_of,
)
from nanocode_ext.undo.journal import Call, calls_of_others, journal_path
from nanocode_ext.undo.record import Record, Sorter, news
from nanocode_ext.undo.repository import Comparison, Refs, Repository, read_bytes, read_refs, staged_in
from nanocode_ext.undo.scanner import Scanner, Tick
from nanocode_ext.undo.steps import Step, compare, is_unchanged, moves_in

WASTE_LIMIT = 50 << 20  # Of versions that others have replaced again, as a server does with its log.


def save_project(scanner: Scanner, tick: Tick) -> tuple[Snapshot, Snapshot]:
    """Scan and store the project, and what is in its .git folders."""
    restarts = scanner.store.restarts
    scanner.known.load()
    snapshot = scanner.scan(tick, save=True)
    folders = [name for name in repositories_in(snapshot) if snapshot[name].is_folder]
    git_files = scanner.scan_repositories(folders, tick, save=True)
    everything = snapshot | git_files
    new = scanner.known.new_in(everything)
    scanner.store.save(scanner.project, new.items(), tick)
    if scanner.store.restarts != restarts:  # What was saved before the damage showed is gone.
        return save_project(scanner, tick)
    scanner.known.remember(everything, new)
    return snapshot, git_files


def repositories_in(snapshot: Snapshot) -> list[str]:
    """The .git of each work tree that is covered."""
    names = [name for name in snapshot if name.endswith(".git") and is_repository(name)]
    return [name for name in names if not snapshot[parent_of(name)].ignored]


class Recording:
    def __init__(self, turn: str, scanner: Scanner, calls: Sequence[Call]) -> None:
        self.turn, self.scanner, self.calls = turn, scanner, calls
        self.project, self.store = scanner.project, scanner.store
        self.began = self.seen_at = time.time_ns()
        self.base = scanner.unscanned()
        self.seen = dict(self.base)  # The project when it was last looked at.
        self.is_scanned = False  # A turn that only writes and edits needs no scan.
        self.git_files: Snapshot = {}
        self.refs: dict[str, Refs] = {}
        self.watched: set[str] = set()  # What write and edit changed is covered wherever it is.
        self.amendments: Amendments = {}  # To `base`, since it was stored.
        self.before_jobs: Amendments = {}
        self.others: set[str] = set()
        self.shared: set[str] = set()  # Those of `others` that the agent had changed first.
        self._waste = 0
        self._indexes: dict[str, bytes] = {}  # Each repository's, when it was last looked at.
        self._staged_by_others: set[str] = set()

    # ---- Surviving a kill ----

    @staticmethod
    def load(turn: str, scanner: Scanner, calls: Sequence[Call]) -> "Recording | None":
        start, progress = (scanner.store.get(f"{kind} {turn}") for kind in ("start", "amended"))
        if not (start or progress):
            return None
        self = Recording(turn, scanner, calls)
        self.began = self.seen_at = (start or progress)["began"]
        if start:
            scanner.known.load()
            self.base = scanner.known.unpack(start["base"])
            self.git_files = entries_from_json(start["git_files"])
            self.refs, self.is_scanned = start["refs"], True
        if progress:
            amend(self.base, entries_from_json(progress["amendments"]))
            self.before_jobs = entries_from_json(progress["before_jobs"])
            self.watched, self.others = set(progress["watched"]), set(progress["others"])
        self.seen = dict(self.base)
        return self

    def _amend(self, amendments: Amendments, sources: Snapshot, tick: Tick) -> None:
        """Change what undo goes back to. `sources` are the files that hold the new contents now."""
        self._waste += sum(old.size for name in amendments if (old := self.amendments.get(name)) and old.key)
        amend(self.base, amendments)
        self.amendments |= amendments
        with self.store.in_use():
            self.store.save(self.project, sources.items(), tick)
            progress = {"began": self.began, "amendments": self.amendments, "before_jobs": self.before_jobs}
            names = {"watched": sorted(self.watched), "others": sorted(self.others)}
            self.store.put(f"amended {self.turn}", progress | names)
        if self._waste > WASTE_LIMIT:
            self._waste = 0
            self.store.tidy(has_waste=True)

    # ---- Before a tool ----

    def scan_for_commands(self, tick: Tick) -> None:
        self.observe(tick, has_jobs=False)
        seen_at = time.time_ns()
        with self.store.in_use():
            seen, git_files = save_project(self.scanner, tick)
            self._add_watched(seen)
            base = dict(seen)
            for name in self.watched:  # These go back further, to before they were written.
                if not (name in self.base and self.base[name].is_folder):
                    amend(base, {name: self.base.get(name)})
            enclosing = folders_from_root(self.project)[0]
            names = repositories_in(seen) + ([str(enclosing / ".git")] if enclosing != self.project else [])
            refs = {name: read_refs(self.project / name) for name in names}
            packed = self.scanner.known.pack(base)
            start = {"began": self.began, "base": packed, "git_files": git_files, "refs": refs}
            self.store.put(f"start {self.turn}", start)
        self.base, self.seen, self.seen_at = base, seen, seen_at
        self.git_files, self.refs, self.is_scanned = git_files, refs, True
        self._indexes = {name: read_bytes(self.project / name / "index") for name in refs}

    def watch(self, name: str, tick: Tick, has_jobs: bool) -> None:
        """Save what a write or an edit will replace, if the scan has not."""
        entry, seen = self.scanner.look(name), self.seen.get(name)
        if not self._is_out_of_sight(name) and (entry and entry.ctime) != (seen and seen.ctime):
            self.observe(tick, has_jobs)
        if name in self.watched:
            return
        amendments: Amendments = {}
        origin_of = self._origins()
        for one in self._with_folders(name):
            origin = origin_of(one)
            has_old_folder = parent_of(origin) in self.base or amendments.get(parent_of(origin))
            if self._is_out_of_sight(one) and has_old_folder:
                amendments[origin] = self.scanner.look(one)
        if (old := self.base.get(origin_of(name))) and old.is_unsaved:
            amendments[origin_of(name)] = entry
        self.watched.update(self._with_folders(name))
        self.note_write(name)
        self._amend(amendments, {name: entry} if entry else {}, tick)

    def note_write(self, name: str) -> None:
        """Take in a tool's own write, so that any later change to the file stands out."""
        for one in self._with_folders(name):
            if one == name or one not in self.seen:
                amend(self.seen, {one: self.scanner.look(one)})

    def _with_folders(self, name: str) -> list[str]:
        """The folders from just below a name's root down to it, and the name."""
        inner = itertools.takewhile(lambda folder: folder not in self.scanner.roots, folders_above(name))
        return [name, *inner][::-1]

    def _is_out_of_sight(self, name: str) -> bool:
        if name in self.seen or name in self.watched:
            return False
        folders = map(parent_of, self._with_folders(name))
        return any(self.seen[folder].is_closed for folder in folders if folder in self.seen)

    # ---- Other people's changes ----

    def _add_watched(self, snapshot: Snapshot) -> None:
        for name in self.watched:
            if not (name in snapshot and snapshot[name].is_folder):
                amend(snapshot, {name: self.scanner.look(name)})

    def _authorship(self, steps: list[Step], now: Snapshot, since: int) -> Authorship:
        others = calls_of_others(journal_path(self.store.folder, self.turn), since) if steps else []
        return Authorship(steps, now, since, self.calls, others)

    def _origins(self) -> Callable[[str], str]:
        """Gives the name that a path had before the agent moved anything."""
        moves = moves_in(compare(self.base, self.seen, self.project))
        origins = {new: old for old, new in moves.items()}
        return lambda name: renamed(name, origins)

    def observe(self, tick: Tick, has_jobs: bool) -> None:
        """Look at the project, and take into `base` what others have changed since the last look."""
        now_at = time.time_ns()
        now = self.scanner.scan(tick) if self.is_scanned else self.scanner.unscanned()
        self._add_watched(now)
        steps = compare(self.seen, now, self.project, self.watched)
        authorship = self._authorship(steps, now, self.seen_at)
        authors = [(step, authorship.of(step)) for step in steps]
        if foreign := [step for step, author in authors if author in (NO_TOOL, OTHER_AGENT)]:
            maybe_jobs = [step for step, author in authors if has_jobs and author == NO_TOOL]
            self._take_in(foreign, maybe_jobs, now, tick)
        self.seen, self.seen_at = now, now_at
        for name in self.refs:
            self._observe_index(name)

    def _observe_index(self, name: str) -> None:
        path, last = self.project / name / "index", self._indexes.get(name, b"")
        index = self._indexes[name] = read_bytes(path)
        if index == last or not (found := status_of(path)):
            return
        is_own = any(call.is_command and call.ran_at(found.st_ctime_ns) for call in self.calls)
        if not is_own and staged_in(index) != staged_in(last):
            self._staged_by_others.add(name)

    def _take_in(self, steps: list[Step], maybe_jobs: list[Step], now: Snapshot, tick: Tick) -> None:
        origin_of, moves = self._origins(), moves_in(steps)
        gone = {step.old_name for step in steps if step.old}
        here = {step.new_name for step in steps if step.new}
        if moves:
            arrived = set(moves.values())
            gone.update(name for name in self.seen if is_below(name, moves))
            here.update(name for name in now if is_below(name, arrived))
        amendments: Amendments = dict.fromkeys(map(origin_of, gone))
        amendments |= {origin_of(name): now[name] for name in here}
        for origin in (origin_of(step.new_name) for step in maybe_jobs if not step.moved):
            self.before_jobs.setdefault(origin, self.base.get(origin))
        shown = [step for step in steps if not any(entry and entry.ignored for entry in (step.old, step.new))]
        self.others.update(step.new_name for step in shown if step.moved or not step.is_of_folder)
        own = {step.new_name: step.old for step in self._own_steps() if step.note != CONTESTED}
        for step in shown:
            if step.new and not step.is_of_folder and step.old_name in own:
                original = own[step.old_name]
                if not (original and is_unchanged(original, step.new)):
                    self.shared.add(step.new_name)
        self._amend(amendments, {name: now[name] for name in here}, tick)

    # ---- The end ----

    def close(self, tick: Tick, has_jobs: bool) -> Record:
        self.observe(tick, has_jobs)
        steps = self._own_steps()
        record = Sorter(self.project, self.base, self.seen, self.watched, self.calls).record_of(steps)
        record.others, record.job_steps = news(self.others), self._job_steps()
        has_run_commands = any(call.is_command for call in self.calls)
        record.partial = has_run_commands and any(self.seen[root].is_closed for root in self.scanner.roots)
        moves = moves_in(steps)
        compared = (self._compare_repository(name, renamed(name, moves), tick) for name in self.refs)
        record.repositories = list(filter(None, compared))
        contents = [(step.new_name, step.new) for step in record.steps if step.new]
        git_steps = (step for one in record.repositories if not one.damage for step in one.steps)
        contents += [(renamed(step.new_name, moves), step.new) for step in git_steps if step.new]
        with self.store.in_use():
            self.store.save(self.project, contents, tick)
            unfinished = [f"start {self.turn}", f"amended {self.turn}"]
            self.store.put(f"steps {self.turn}", vars(record), instead_of=unfinished)
        return record

    def _own_steps(self) -> list[Step]:
        """Each with a note if it is not sure to be the agent's."""
        steps = compare(self.base, self.seen, self.project, self.watched)
        steps = [step for step in steps if step.new_name not in self.scanner.roots]
        authorship = self._authorship(steps, self.seen, self.began)
        notes = {AGENT: "", CONTESTED: CONTESTED}
        return [step._replace(note=notes.get(authorship.of(step), UNSURE)) for step in steps]

    def _job_steps(self) -> list[Step]:
        steps = [Step.in_place(name, old, self.base.get(name)) for name, old in self.before_jobs.items()]
        return list(filter(is_covered_change, steps))

    def _compare_repository(self, name: str, new_name: str, tick: Tick) -> Repository | None:
        is_enclosing = self.project.is_relative_to(Path(name).parent)
        is_followed = name in self.base and is_repository(new_name) and not self._is_out_of_sight(new_name)
        if not (is_enclosing or is_followed):
            return None
        is_there = name in self.git_files and new_name in self.seen and self.seen[new_name].is_folder
        after = self.scanner.scan_repositories([new_name], tick) if is_there else {}
        if name in self._staged_by_others and (index := after.get(f"{new_name}/index")):
            # No index matches this state, so undo finds that it has changed since.
            after[f"{new_name}/index"] = index._replace(state=f"{index.mode:o}:?")
        comparison = Comparison(self.project, self.store, (name, new_name), self.refs[name], self.watched)
        return comparison.result(self.git_files, after, [call for call in self.calls if call.is_command])


def is_covered_change(step: Step) -> bool:
    sides = [entry for entry in (step.old, step.new) if entry]
    is_covered = not any(entry.is_unsaved or entry.ignored for entry in sides)
    return is_covered and (step.old and step.old.state) != (step.new and step.new.state)
