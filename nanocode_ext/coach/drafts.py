"""Has a small model write code as it does best: asked in plain words, with no tools, and in a fence."""

from __future__ import annotations

import re
from collections.abc import Callable

from nanocode import (
    Agent,
    Message,
    Request,
    clip,
    fenced,
    instruction_files,
    instructions,
    note,
    requests_in,
)
from nanocode_ext.coach.briefing import CODE, SETTINGS, Briefer, is_test
from nanocode_ext.coach.placing import DEFINITION, call_for, placed
from nanocode_ext.until.check import excerpt

PlainAsk = Callable[[Request, float], Message]  # With a temperature.

SAMPLES = 3  # Replies that may go by, for one draft, with nothing new in them.
TEMPERATURE = 0.8
FAILURE_SHOWN = 800  # Characters.


class Drafter:
    def __init__(self, agent: Agent, briefer: Briefer, files: dict[str, str]) -> None:
        self.agent, self.briefer = agent, briefer
        self.original, self._at_start = dict(files), files
        self.drafts: list[dict[str, str]] = []  # Each has the text of every target.
        self._present = dict(files)
        tests = "\n".join(text for path, text in files.items() if is_test(path))
        self._requested = briefer.names - set(re.findall(DEFINITION, tests))  # A reply may quote a test.

    @property
    def targets(self) -> list[str]:
        """Shown code and settings. A test that exists is not among them, as a small model would bend it."""
        return [path for path, text in self.original.items() if self._is_target(path, text)]

    def _is_target(self, path: str, text: str) -> bool:
        if not text:  # New data is worked out, not written.
            return bool(re.search(rf"\.({CODE})$", path))
        is_source = re.search(rf"\.({CODE}|{SETTINGS})$", path) and not is_test(path)
        return bool(is_source and self.briefer.shown({path: text}))

    def draft(self, ask: PlainAsk, failure: str = "") -> Message | None:
        """A reply with the calls that save a new draft. Later ones mend the last and start anew in turn."""
        if self.drafts:
            self._look_again()
        is_untouched = self._present == self.original
        mends = bool(failure) and (len(self.drafts) % 2 == 1 or is_untouched)
        base = self._present if mends else self.original
        request = self._request(base, failure if mends else "")
        texts = {path: base[path] for path in self.targets}
        for sample in range(SAMPLES):
            reply = ask(request, TEMPERATURE if sample or self.drafts else 0)
            changed = placed(reply["content"], texts, self._requested)
            draft = texts | changed
            if changed and draft not in self.drafts and (step := self._step_to(draft)):
                self.drafts.append(draft)
                return step
        return None

    def back_to_first(self) -> Message | None:
        """Unless someone else has changed a file meanwhile."""
        self._look_again()
        return self._step_to(self.drafts[0]) if self.original == self._at_start else None

    def _step_to(self, draft: dict[str, str]) -> Message | None:
        changes = {path: text for path, text in draft.items() if text != self._present[path]}
        calls = [call_for(path, self._present[path], text) for path, text in changes.items()]
        self._present |= changes
        return {"calls": calls} if calls else None

    def _look_again(self) -> None:
        """What someone else has changed since the last draft is kept, as the start of the next."""
        found = self.briefer.read(self.targets)
        for path in self.targets:
            text = found.get(path, "")
            if text not in (self._present[path], self.original[path]):
                self.original[path] = text
            self._present[path] = text

    def _request(self, files: dict[str, str], failure: str) -> Request:
        agent = self.agent
        paths = instruction_files(agent.project, agent.workspace.shell.hidden)
        system = "\n\n".join(instructions(agent, path) for path in paths)
        earlier = [
            f"An earlier request, for background: {clip(one, 400)}"
            for one in requests_in(agent.messages)[-2:-1]
        ]
        failed = f"The test fails:\n{fenced(excerpt(failure, FAILURE_SHOWN))}" if failure else ""
        parts = [*earlier, self.briefer.request, self.briefer.shown(files), failed, self._form(files)]
        return Request(agent.mask(system), [note(agent.mask("\n\n".join(filter(None, parts))))], [])

    def _form(self, files: dict[str, str]) -> str:
        names = " or ".join(self.targets)
        if all(path.endswith(".py") and len(re.findall(r"\bdef ", files[path])) > 1 for path in self.targets):
            return f"Reply with the complete changed function from {names} in a code block, and no test."
        return f"Reply with the complete code of {names} in a code block, without tests or explanation."
