"""The git side of taking a turn back or making it again: HEAD and the index go with the files."""

import io
import os
import re
import stat
from collections.abc import Iterator

from nanocode import UserError, digest
from nanocode_ext.undo.entries import Entry, matches, parent_of
from nanocode_ext.undo.keeper import Keeper
from nanocode_ext.undo.repository import OPERATION, Repository, read_bytes, read_refs, staged_in, tip
from nanocode_ext.undo.steps import Step
from nanocode_ext.undo.store import Store


def short(ref: str) -> str:
    """A branch's name or a commit's, as git shows it."""
    return ref.removeprefix("refs/").removeprefix("heads/") if ref.startswith("refs/") else ref[:7]


class RepositoryMove:
    """It is made before any file moves, and carried out while the repository has its old name."""

    def __init__(self, repository: Repository, forward: bool, keeper: Keeper, store: Store) -> None:
        self.repository, self.forward, self.keeper, self.store = repository, forward, keeper, store
        self.source = repository.old if forward else repository.new
        self.goal = repository.new if forward else repository.old
        self.path = keeper.project / (repository.old_name if forward else repository.new_name)
        self.now = read_refs(self.path)
        self.is_switching = repository.has_switched and self.now.get("HEAD") != self.goal.get("HEAD")
        self.where = f" in {folder}" if (folder := parent_of(repository.old_name)) else ""
        self.steps = self._steps_to_take()

    def require_coherence(self, staying: list[str]) -> None:
        """Stop rather than leave one branch's files on another. `staying` are files that would not move."""
        if problem := self._problem(staying):
            goal = short(self.goal.get("HEAD", ""))
            switch = f"The turn switched from {short(self.repository.old.get('HEAD', ''))}"
            switch += f" to {short(self.repository.new.get('HEAD', ''))}{self.where}"
            advice = f"Check out {goal} with git yourself, and then try again."
            raise UserError(f"Nothing was moved. {switch}, and {problem}. {advice}")

    def _problem(self, staying: list[str]) -> str:
        old, new = self.repository.old, self.repository.new
        if not self.repository.steps:
            return "the repository's own folder is outside the project"
        if self.now.get("HEAD") != self.source.get("HEAD"):
            return f"{short(self.now.get('HEAD', '')) or 'nothing'} is checked out now"
        for branch in (old.get("HEAD", ""), new.get("HEAD", "")):
            if branch in new and self.now.get(branch) != new[branch]:
                return f"{short(branch)} has moved since"
        if self._is_staged_otherwise():
            return "something else is staged now"
        folder = os.path.relpath(self.path.parent, self.keeper.project)
        inside = [name for name in staying if folder == "." or name.startswith(f"{folder}/")]
        if inside and tip(old) != tip(new):
            return f"{', '.join(inside[:5])} would stay as on the other branch"
        return ""

    def _turned_steps(self) -> list[Step]:
        return [step if self.forward else step.backwards() for step in self.repository.steps]

    def _is_index(self, step: Step) -> bool:
        return step.old_name == f"{self.repository.old_name}/index"

    def _is_staged_otherwise(self) -> bool:
        return any(self._is_index(step) and not self._is_staged_as(step.old) for step in self._turned_steps())

    def _is_staged_as(self, index: Entry | None) -> bool:
        return staged_in(read_bytes(self.path / "index")) == staged_in(self.store.read(index) or b"")

    def _steps_to_take(self) -> list[Step]:
        if self.repository.damage:
            return [] if self.forward else self._turned_steps()  # Damage is not done again.
        if self.repository.has_switched and not self.is_switching:
            return []
        steps = [self._as_refreshed(step) for step in self._turned_steps()]
        if self._is_staged_otherwise():  # The index stays, and so does the merge that it belongs to.
            return [step for step in steps if not re.search(f"\\.git/(?:{OPERATION})$", step.old_name)]
        return steps

    def _as_refreshed(self, step: Step) -> Step:
        """`git status` rewrites the index, which is no change of the user's."""
        if not (step.old and self._is_index(step) and self._is_staged_as(step.old)):
            return step
        present = Entry(f"{step.old.mode:o}:{digest(read_bytes(self.path / 'index'))}")
        return step._replace(old=present) if matches(self.path / "index", present) else step

    def settle_refs(self) -> Iterator[str]:
        """After the steps: see that a ref leads to each commit, and say what became of each ref."""
        repository, goal = self.repository, self.goal.get("HEAD", "")
        at_risk = [] if self.forward else list(repository.at_risk)
        if self.is_switching:
            yield f"Switched{self.where} to {short(goal)}."
            at_risk.append(tip(self.now))
            if goal in self.goal and goal not in self.now:
                yield self._add_ref(goal, self.goal[goal], "The turn had deleted the branch of")
        now = read_refs(self.keeper.project / repository.old_name)
        for commit in sorted(set(at_risk) - {"", *now.values()}):
            yield self._add_ref(f"refs/nanocode/{commit[:12]}", commit, "No branch ends at the commit")
        for ref in () if self.forward else sorted({*repository.old, *repository.new} - {"HEAD"}):
            old = repository.old.get(ref)
            if repository.damage and old and now.get(ref) == old != self.now.get(ref):
                yield f"Set {short(ref)}{self.where} back to {short(old)}."
            elif now.get(ref) == repository.new.get(ref) != old:
                place = f"at {short(now[ref])}" if ref in now else "deleted"
                origin = f"Before the turn it was at {short(old)}" if old else "The turn made it"
                yield f"{short(ref)}{self.where} stays {place}. {origin}."

    def _add_ref(self, ref: str, commit: str, why: str) -> str:
        name = f"{self.repository.old_name}/{ref}"
        try:
            if not os.path.lexists(self.keeper.project / name):
                self.keeper.write(name, stat.S_IFREG | 0o644, io.BytesIO(f"{commit}\n".encode()))
        except OSError as error:
            return f"{why} {commit}, and no ref could be made for it ({error.strerror})."
        return f"{why} {short(commit)}, so the ref {ref}{self.where} was made for it."
