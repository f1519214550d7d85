"""One turn's help for a small model."""

from __future__ import annotations

import functools
import os

from nanocode import Agent, Ask, Change, HttpBrain, Message, ProviderError, Request, ToolError, syntax_problem
from nanocode_ext.coach.briefing import Briefer
from nanocode_ext.coach.examples import add_examples
from nanocode_ext.coach.intent import CHANGE, intent_of
from nanocode_ext.coach.placing import lost_definitions
from nanocode_ext.coach.steps import Steps, under_check, with_tests
from nanocode_ext.coach.view import last_request, narrowed, view_of

DRAFT_TOKENS = 1024


def user_has_spoken(messages: list[Message]) -> bool:
    """Since the request, by steering or by saying no to a call."""
    since = messages[last_request(messages) or 0 :]
    return any(one.get("steering") or one.get("details", {}).get("declined") for one in since)


class Coach:
    def __init__(self, agent: Agent, request: str) -> None:
        self.agent, self.briefer = agent, Briefer(agent, request)
        self.wants_change = False
        self._files: dict[str, str] = {}
        self._steps: Steps | None = None

    def brief(self) -> None:
        self._files = self.briefer.files()
        if briefing := self.briefer.shown(self._files):
            self.agent.add_note(briefing, briefing=True)

    def take_step(self, ask: Ask) -> Message | None:
        agent = self.agent
        can_change = agent.mode != "plan" and {"read", "write", "edit"} <= set(agent.tools)
        if agent.parent or not can_change or user_has_spoken(agent.messages) or os.environ.get("X_NODRAFT"):
            return None
        self._steps = self._steps or self._plan(ask)
        return next(self._steps, None)

    def _plan(self, ask: Ask) -> Steps:
        agent = self.agent
        plainly = functools.partial(self._ask_plainly, ask)
        check = agent.state.get("checked_turn")
        is_under_way = any(
            one["role"] == "tool" for one in agent.messages[last_request(agent.messages) or 0 :]
        )
        if is_under_way or not (self._files or check):
            return
        intent = intent_of(self.briefer.request, plainly)
        self.wants_change = intent == CHANGE
        if check and intent:
            yield from under_check(agent, self.briefer, plainly, check, self.wants_change)
        elif self.wants_change:
            yield from with_tests(agent, self.briefer, plainly, self._files)

    def _ask_plainly(self, ask: Ask, request: Request, temperature: float = 0) -> Message:
        """A failure is left for the model's own step to meet, which knows how to recover."""
        brain = self.agent.brain
        if not isinstance(brain, HttpBrain):
            return ask(request)
        usual = brain.temperature
        brain.temperature, brain.reply_limit = temperature, DRAFT_TOKENS
        try:
            return ask(request)
        except ProviderError:
            return {"content": ""}
        finally:
            brain.temperature, brain.reply_limit = usual, 0

    def shape(self, request: Request) -> None:
        request.messages = view_of(request.messages)
        brain = self.agent.brain
        if (
            request.tools and isinstance(brain, HttpBrain) and brain.constrained
        ):  # Both are made for its grammar.
            request.tools = narrowed(request.tools, request.messages)
            add_examples(request)

    def check_change(self, change: Change, is_whole_file: bool) -> None:
        """Refuse the damage that a small model could not repair."""
        problem = syntax_problem(change.path, change.new)
        if problem and not (change.old and syntax_problem(change.path, change.old)):
            raise ToolError(f"Not saved, as the file would not parse: {problem}. Correct that and try again.")
        old, new = ((text or b"").decode("utf-8", "replace") for text in (change.old, change.new))
        if is_whole_file and (lost := lost_definitions(old, new, self.briefer.names)):
            raise ToolError(f"Not saved, as {', '.join(lost)} would be lost. Keep the rest of the file too.")
