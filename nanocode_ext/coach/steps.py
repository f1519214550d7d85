"""The steps that are taken for a small model: save its draft, run the tests, and ask for another."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from pathlib import PurePath
from typing import TYPE_CHECKING

from nanocode import Agent, Message, has_failed, new_call
from nanocode_ext.coach.briefing import Briefer
from nanocode_ext.coach.drafts import Drafter, PlainAsk

if TYPE_CHECKING:
    from nanocode_ext.until.turn import CheckedTurn

Steps = Iterator[Message | None]  # None leaves a step to the model.

RUNNERS = r"python[\d.]*|pytest|uv run|node|npm test|npx|bun test|deno test|sh|bash|ruby|rspec|go test"
DRAFTS = 4  # In a turn, or in each try under a check.
TRIES_DRAFTED = 2  # The last try is the model's own, as the cause may be one that no draft can reach.


def last_results(agent: Agent) -> list[Message]:
    start = max(at for at, message in enumerate(agent.messages) if message["role"] == "assistant")
    return [message for message in agent.messages[start:] if message["role"] == "tool"]


def was_saved(agent: Agent) -> bool:
    return not any(map(has_failed, last_results(agent)))


def changed(drafter: Drafter) -> str:
    names = [path for path, text in drafter.drafts[-1].items() if text != drafter.original[path]]
    return f"Changed {', '.join(names or drafter.targets)}."


def under_check(agent: Agent, briefer: Briefer, ask: PlainAsk, check: CheckedTurn, is_wanted: bool) -> Steps:
    """The check runs after each answer, so a step after one means that it failed."""
    while not (is_wanted or check.checks):
        yield None
    drafter = Drafter(agent, briefer, briefer.files(check.failure))
    while not drafter.targets and not check.checks:  # Its failure may point at a file.
        yield None
        if check.checks:
            drafter = Drafter(agent, briefer, briefer.files(check.failure))
    while drafter.targets and (number := check.tries) <= TRIES_DRAFTED:
        for _ in range(DRAFTS):
            if not (step := drafter.draft(ask, check.failure)):
                break
            yield step
            if not was_saved(agent):
                return
            yield {"content": changed(drafter)}
            if check.tries != number:
                break
        if not drafter.drafts:
            return
        while check.tries == number:
            yield {"content": "No draft has passed the check."}


def with_tests(agent: Agent, briefer: Briefer, ask: PlainAsk, files: dict[str, str]) -> Steps:
    drafter = Drafter(agent, briefer, files)
    if not (drafter.targets and (step := drafter.draft(ask))):
        return
    test, command = test_command(briefer, drafter.targets) if "bash" in agent.tools else ("", "")
    while step:
        yield step
        if not (command and was_saved(agent)):
            return
        yield {"calls": [new_call(None, "bash", {"command": command})]}
        result = last_results(agent)[-1]
        if not has_failed(result):
            if len(drafter.targets) == 1:  # Otherwise there may be more to do.
                yield {"content": f"{changed(drafter)} `{command}` passes."}
            return
        has_run = not result.get("error") and PurePath(test).stem in result["content"]
        step = drafter.draft(ask, result["content"]) if has_run and len(drafter.drafts) < DRAFTS else None
    if step := drafter.back_to_first():  # The likeliest, and the test may have failed for another reason.
        yield step
    yield {"content": f"{changed(drafter)} `{command}` fails."}


def test_command(briefer: Briefer, paths: list[str]) -> tuple[str, str]:
    """A test file, and the request's own command for it, or else the usual one if it is Python."""
    for test in briefer.tests_of(paths):
        quoted = re.findall(rf"`((?:{RUNNERS}) [^`\n;&|<>]+)`", briefer.request)
        if given := [one for one in quoted if test in one]:
            return test, given[0]
        if test.endswith(".py") and (text := briefer.read([test]).get(test)):
            runner = "python3 -m pytest -q" if re.search(r"\bdef test", text) else "python3"
            return test, f"{runner} {shlex.quote(test if test[0] != '-' else f'./{test}')}"
    return "", ""
