"""One turn's help. A small model stops too early, breaks files and copies its own mistakes."""

from __future__ import annotations

import re
from collections import Counter

from nanocode import (
    ALIASES,
    Agent,
    Change,
    HttpBrain,
    Message,
    Request,
    ToolError,
    clip,
    fenced,
    fingerprint,
    has_failed,
    is_request,
    note,
    syntax_problem,
)
from nanocode_ext.coach.briefing import Briefer, identifiers_in
from nanocode_ext.coach.examples import add_examples
from nanocode_ext.coach.view import last_request, narrowed, view_of

Lesson = tuple[str, list[Message]]  # What to show before the request, and what to say after it.


def count_words(text: str) -> Counter[str]:
    return Counter(re.findall(r"\w+", text))


def texts_of(change: Change) -> tuple[str, str]:
    return (change.old or b"").decode("utf-8", "replace"), change.new.decode("utf-8", "replace")


def is_users_no(message: Message) -> bool:
    return bool(message.get("details", {}).get("declined"))


def tried_in(messages: list[Message]) -> list[Message]:
    """All that came after the current request."""
    start = last_request(messages)
    return [] if start is None else messages[start + 1 :]


def has_just_repeated(messages: list[Message]) -> bool:
    """Whether the last step, calls and results alike, was made before for this request."""
    steps: list[list[Message]] = []
    for message in tried_in(messages):
        if message["role"] == "assistant" or "fresh_start" in message:
            steps.append([message])
        elif message["role"] == "tool" and steps:
            steps[-1].append(message)
    prints = [fingerprint(reply["calls"], results) if results else None for reply, *results in steps]
    return bool(prints) and prints[-1] is not None and prints[-1] in prints[:-1]


class Coach:
    FRESH_STARTS = 2

    def __init__(self, agent: Agent, request: str) -> None:
        self.agent, self.request, self.files = agent, request, Briefer(agent, request)
        self.is_question = "?" in request
        self._starts_left = self.FRESH_STARTS
        self._has_doubted = False
        self._old_names: set[str] = set()  # Identifiers that the model has begun to replace.

    def brief(self) -> None:
        if briefing := self.files.briefing():
            self.agent.add_note(briefing, briefing=True)

    def shape(self, request: Request) -> None:
        if has_just_repeated(self.agent.messages) and self.starts_over():
            request.messages.append(self.agent.messages[-1])
        request.messages = view_of(request.messages)
        if request.tools and isinstance(self.agent.brain, HttpBrain):  # These two are made for its grammar.
            request.tools = narrowed(request.tools, request.messages)
            add_examples(request)

    def check_change(self, change: Change, is_whole_file: bool) -> None:
        """Refuse the damage that a small model could not repair."""
        problem = syntax_problem(change.path, change.new)
        if problem and not (change.old and syntax_problem(change.path, change.old)):
            raise ToolError(f"Not saved, as the file would not parse: {problem}. Correct that and try again.")
        if is_whole_file and (lost := self._lost_definitions(change)):
            raise ToolError(f"Not saved, as {', '.join(lost)} would be lost. Keep the rest of the file too.")
        self._notice_rename(change)

    def _lost_definitions(self, change: Change) -> list[str]:
        before, after = texts_of(change)
        defined = re.findall(r"\b(?:def|class|function|func|fn) +(\w+) *[(:{<]", before)
        accounted_for = count_words(f"{after} {self.request}")
        return [name for name in defined if name not in accounted_for]

    def _notice_rename(self, change: Change) -> None:
        """A rename swaps an identifier of the request for a word of it that the project does not have yet."""
        old, new = map(count_words, texts_of(change))
        dropped = set(old - new) & set(identifiers_in(self.request))
        added = set(new - old) & set(count_words(self.request))
        if dropped - self._old_names and any(not self.files.files_holding([word]) for word in sorted(added)):
            self._old_names |= dropped

    def doubt(self) -> str:
        """What speaks against the answer that the model has just given. It is said once."""
        messages = view_of(self.agent.messages)
        if self.is_question or self._has_doubted or len(messages) < 2:
            return ""
        before_answer = messages[-2]
        if is_request(before_answer):
            doubt = "You have used no tool, so nothing is done yet. Use one now, if this needs it"
        elif before_answer.get("error") and not is_users_no(before_answer):
            doubt = "Your last call failed, so this is not done yet. Try another way"
        else:
            return ""
        self._has_doubted = True
        return f"{doubt}: {self.request}"

    def starts_over(self) -> bool:
        """Replace a failed try by what it brought to light, unless the try must stay."""
        tried = tried_in(view_of(self.agent.messages))
        can_change = self.agent.mode != "plan" and {"write", "edit"} <= set(self.agent.tools)
        user_has_spoken = any(message.get("steering") or is_users_no(message) for message in tried)
        if self.is_question or user_has_spoken or not (can_change and self._starts_left):
            return False
        briefing, advice = self._lesson(tried)
        if not briefing:
            return False
        self._starts_left -= 1
        self._has_doubted = self._has_doubted or not advice
        self.agent.notify("The task is not done yet, so the model tries again.")
        self.agent.add_note(briefing, fresh_start=advice)
        return True

    def _lesson(self, tried: list[Message]) -> Lesson:
        """What worked must not be done twice."""
        results = [message for message in tried if message["role"] == "tool"]
        effective = {one["name"] for one in results if not has_failed(one)} - {"read", "grep"}
        if effective:
            return self._unfinished_rename() if effective <= {"write", "edit"} else ("", [])
        if not (results and has_failed(results[-1])):
            return "", []
        call = [call for message in tried for call in message.get("calls", ())][-1]
        arguments = {ALIASES.get(name, name): str(value) for name, value in call["arguments"].items()}
        if call["name"] == "bash" and not results[-1]["error"]:
            return self._failed_command(arguments["command"], results[-1]["content"])
        return self._failed_edit(arguments.get("path", "")) if call["name"] == "edit" else ("", [])

    def _unfinished_rename(self) -> Lesson:
        missed = self.files.read(self.files.files_holding(self._old_names))
        advice = f"{', '.join(sorted(self._old_names))} is still there. Edit with replace_all true."
        return "\n\n".join(missed.values()), [note(advice)]

    def _failed_command(self, command: str, output: str) -> Lesson:
        files = self.files.briefing(output)
        advice = (
            [note("Edit the code that is wrong.", must_call="edit")] if files and self.files.wants_fix else []
        )
        return f"`{command}` fails:\n{fenced(clip(output, 1000))}\n\n{files}".strip(), advice

    def _failed_edit(self, name: str) -> Lesson:
        """Have it write the file instead, if it can be shown all that it would replace."""
        path = self.files.locate(name) or name
        shown = (
            f"{path} does not exist yet."
            if self.files.is_new_file(path)
            else self.files.read([path]).get(path, "")
        )
        return shown, [note(f"Write all of {path}.", must_call="write")]
