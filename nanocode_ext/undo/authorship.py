"""Who made a change. What a call is known to have named comes before what the times suggest."""

from collections.abc import Sequence

from nanocode_ext.undo.entries import CLOCK_SLACK, Snapshot, folders_above
from nanocode_ext.undo.journal import Call
from nanocode_ext.undo.steps import Step

AGENT = "agent"
UNSURE = "unsure"  # It changed while the agent's command ran, which does not name it.
CONTESTED = "contested"  # Likewise, and another nanocode's command ran too.
OTHER_AGENT = "other agent"
NO_TOOL = "no tool"  # So the user made it, or a background job.
BRIEF = 2_000_000_000  # In nanoseconds. A rewriter that ends this soon is taken to have made all changes.


class Authorship:
    """Judges the steps that led to the snapshot `now`, from one that was begun at `since`."""

    def __init__(
        self, steps: Sequence[Step], now: Snapshot, since: int, own: Sequence[Call], others: Sequence[Call]
    ) -> None:
        self.now, self.since = now, since
        self.own, self.others = ([call for call in calls if call.end >= since] for calls in (own, others))
        self.came_or_went = {step.new_name for step in steps if not (step.old and step.new)}

    def of(self, step: Step) -> str:
        own, others = self._suspects(self.own, step), self._suspects(self.others, step)
        if not own:
            return OTHER_AGENT if others else NO_TOOL
        # Whoever names a folder to make or remove it, names all that is in it. The nearest name counts.
        folders = ([folder] for folder in folders_above(step.new_name) if folder in self.came_or_went)
        for names in ([step.old_name, step.new_name], *folders):
            by_own, by_other = (any(call.names(names) for call in calls) for calls in (own, others))
            if by_own or by_other:
                return CONTESTED if by_own and by_other else AGENT if by_own else OTHER_AGENT
        if others:
            return CONTESTED
        return AGENT if any(call.rewrites and call.end - call.start < BRIEF for call in own) else UNSURE

    def _suspects(self, calls: list[Call], step: Step) -> list[Call]:
        names, moment = [step.old_name, step.new_name], self._time_of(step)

        def could_have(call: Call) -> bool:
            if moment is None or call.ran_at(moment):
                return call.is_command or call.names(names)
            return step.is_of_folder and call.names(names)  # Any later entry changes a folder's time.

        return list(filter(could_have, calls))

    def _time_of(self, step: Step) -> int | None:
        """A removal has no time. What arrives inside a folder keeps its old one, so the folder's counts."""
        names = (step.new_name, *folders_above(step.new_name)) if step.new else ()
        times = (self.now[name].ctime for name in names if name in self.now)
        return next((moment for moment in times if moment >= self.since - CLOCK_SLACK), None)
