"""One /undo, /redo or /rewind: which steps of each turn are carried out, and the report."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from nanocode import UserError
from nanocode_ext.undo.authorship import CONTESTED, UNSURE
from nanocode_ext.undo.branches import RepositoryMove
from nanocode_ext.undo.entries import is_below, is_cache, matches, parent_of, status_of
from nanocode_ext.undo.holding import KEPT_DAYS
from nanocode_ext.undo.keeper import Keeper
from nanocode_ext.undo.record import MOVED_IN, Record, listed, news
from nanocode_ext.undo.replay import ALREADY, CHANGED, GONE, Replay, obstacle_to
from nanocode_ext.undo.steps import Step
from nanocode_ext.undo.store import Store

Confirm = Callable[[str], bool]
UNCOVERED = "Not covered (ignored folder, repository or large file)"
CHOSEN = "Left alone, as you chose"
ONLY_COPY = "Kept, as it may be the only copy of what was removed"
CAME_IN = "Kept, as it was moved in from where undo cannot take it back to"
BY_OTHERS = "Left alone, as someone else changed it during the turn"
BY_JOB = "Left alone, as it is unsure whether you or a background job changed it"
TAKEN_UNSURE = "Unsure, as someone else may have changed it while a command ran"
DONE = ("Removed", "Restored", "Moved")
SHOWN_IN_QUESTION = 20


class Leg(NamedTuple):
    record: Record
    forward: bool


class Travel:
    def __init__(self, keeper: Keeper, store: Store, confirm: Confirm | None) -> None:
        self.keeper, self.store, self.confirm = keeper, store, confirm
        self._outcomes: dict[str, str] = {}
        self._remarks: list[str] = []
        self._declined: set[str] = set()
        self._unsure: set[str] = set()  # What was taken back though it may have been someone else's.

    def run(self, legs: Sequence[Leg]) -> list[str]:
        """Returns the report's lines. Raises UserError, with the files as they were, if it has to stop."""
        self._ask([leg.record for leg in legs if not leg.forward])
        for done, leg in enumerate(legs):
            try:
                self._go(leg)
            except UserError:
                for passed in reversed(legs[:done]):
                    self._go(passed._replace(forward=not passed.forward))
                raise
        return list(self._report())

    # ---- Asking ----

    def _ask(self, records: Sequence[Record]) -> None:
        unsure = [step for record in records for step in self._unsure_steps(record)]
        by_jobs = [step for record in records for step in record.job_steps]
        if not self.confirm:
            self._declined = {step.label for step in by_jobs} - {step.label for step in unsure}
            return
        for steps, when in ((unsure, "a command of the agent's"), (by_jobs, "only a background job")):
            if labels := outermost_labels(steps):
                title = f"These changed while {when} ran, so the change may be yours:"
                self._declined |= choose_what_stays(self.confirm, title, labels)

    def _unsure_steps(self, record: Record) -> list[Step]:
        doubtful = (step for step in record.steps if step.note in (UNSURE, CONTESTED))
        return [step for step in doubtful if step.old or not record.lost]

    def _is_declined(self, step: Step) -> bool:
        is_inner = not (step.old and step.new) and is_below(step.new_name, self._declined)
        return step.label in self._declined or is_inner

    # ---- One turn ----

    def _go(self, leg: Leg) -> None:
        record, forward = leg
        steps = [step._replace(note="") for step in record.steps] if forward else self._turned_back(record)
        repositories = [RepositoryMove(one, forward, self.keeper, self.store) for one in record.repositories]
        if switching := [repository for repository in repositories if repository.is_switching]:
            held = (step for step in steps if step.note or obstacle_to(step, self.keeper) == CHANGED)
            staying = news([*record.lost, *(step.old_name for step in held)])
            for repository in switching:
                repository.require_coherence(staying)
        self._name_what_is_left_out(record)
        if forward:
            self._replay([step for step in record.job_steps if self._was_taken_back(step)])
            self._move_repositories(repositories)
            self._replay(steps)
            return
        outcomes = self._replay(steps)
        self._move_repositories(repositories)
        note = CHOSEN if self.confirm else BY_JOB
        self._replay([turned(step, note if self._is_declined(step) else "") for step in record.job_steps])
        taken = [step for step in self._unsure_steps(record) if outcomes.get(turned(step)) in DONE]
        self._unsure.update(outermost_labels(taken))

    def _name_what_is_left_out(self, record: Record) -> None:
        self._outcomes |= dict.fromkeys(record.others, BY_OTHERS) | dict.fromkeys(record.uncovered, UNCOVERED)
        if record.is_forgotten:
            self._outcomes["what older turns changed"] = GONE
        if record.partial:
            self._outcomes["whatever commands changed"] = "Not covered in a folder this big"

    def _turned_back(self, record: Record) -> list[Step]:
        removed = [step for step in record.steps if step.old and step.old.key and not step.new]
        missing = self.store.missing(step.old.key for step in removed if step.old)
        lost = record.lost + news(step.old_name for step in removed if step.old and step.old.key in missing)
        steps = []
        for step in record.steps:
            is_made = step.new is not None and (not step.old or step.old.is_folder != step.new.is_folder)
            if step.note == MOVED_IN:
                note = CAME_IN
            elif is_made and lost:
                note = ONLY_COPY
            else:
                note = CHOSEN if step.note and self._is_declined(step) else ""
            steps.append(turned(step, note))
        if any(step.note == ONLY_COPY for step in steps):
            self._remarks.append(f"The turn removed {listed(lost)}, which undo cannot restore.")
        return steps

    def _replay(self, steps: Sequence[Step]) -> dict[Step, str]:
        outcomes = Replay(self.keeper, self.store).run(steps)
        ignored = {step.new_name: text for step, text in outcomes.items() if is_ignored_whole(step)}
        for step, outcome in outcomes.items():
            name = step.label if outcome == "Moved" else step.old_name if step.moved else step.new_name
            is_said_of_its_folder = ignored.get(parent_of(name)) == outcome
            if not (is_cache(name) or is_said_of_its_folder):
                self._outcomes[name] = outcome
        return outcomes

    def _was_taken_back(self, step: Step) -> bool:
        path = self.keeper.project / step.old_name
        return matches(path, step.old) if step.old else not status_of(path)

    def _move_repositories(self, moves: Sequence[RepositoryMove]) -> None:
        for move in moves:
            name, outcomes = move.repository.old_name, Replay(self.keeper, self.store).run(move.steps)
            failed = {step.new_name: text for step, text in outcomes.items() if text not in (*DONE, ALREADY)}
            self._outcomes |= failed
            if move.repository.damage and move.forward:
                self._outcomes[name] = "Left alone, as damage is not done again"
            elif move.repository.damage:
                self._outcomes[name] = "Repaired in part" if failed else "Repaired"
            else:
                unsaid = (f"{name}/HEAD", f"{name}/index") if move.is_switching else ()
                self._outcomes |= {
                    step.new_name: text
                    for step, text in outcomes.items()
                    if text in DONE and step.new_name not in unsaid
                }
            self._remarks += move.settle_refs()

    # ---- The report ----

    def _report(self) -> Iterator[str]:
        outcomes = self._outcomes
        names = sorted(outcomes, key=lambda name: (outcomes[name], name))
        for outcome, group in itertools.groupby(names, key=outcomes.__getitem__):
            yield f"{outcome}: {listed(list(group))}"
        yield from dict.fromkeys(self._remarks)
        if self._unsure and not self.confirm:
            yield f"{TAKEN_UNSURE}: {listed(sorted(self._unsure))}"
        lots = [lot.number for lot in self.keeper.holding.lots() if lot.number in self.keeper.holding.filled]
        if lots:  # Any of it may be a last copy, as its source may have gone in another turn.
            how = " or ".join(f"/kept restore {number} [PATH]" for number in lots)
            yield f"What was removed or overwritten is kept for {KEPT_DAYS} days. To get it back: {how}"
        elif self._unsure and not self.confirm:
            yield "To get it back as it was: /redo"


def turned(step: Step, note: str = "") -> Step:
    return step.backwards()._replace(note=note)


def is_ignored_whole(step: Step) -> bool:
    """Whether an ignored path comes or goes."""
    return [entry.ignored for entry in (step.old, step.new) if entry] == [True]


def outermost_labels(steps: Sequence[Step]) -> list[str]:
    """A folder that came or went stands for all that is in it."""
    whole = {step.new_name for step in steps if not (step.old and step.new)}
    inner = (step for step in steps if not (step.old and step.new) and is_below(step.new_name, whole))
    return news({step.label for step in steps} - {step.label for step in inner})


def choose_what_stays(confirm: Confirm, title: str, labels: list[str]) -> set[str]:
    lines = [title, *(f"  {label}" for label in labels[:SHOWN_IN_QUESTION])]
    if len(labels) > SHOWN_IN_QUESTION:
        lines.append(f"  and {len(labels) - SHOWN_IN_QUESTION:,} more")
    if confirm("\n".join([*lines, "Take it back too?" if len(labels) == 1 else "Take them all back?"])):
        return set()
    if len(labels) == 1 or not confirm("Choose file by file? If not, they all stay."):
        return set(labels)
    return {label for label in labels if not confirm(f"Take back {label}?")}
