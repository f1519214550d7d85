"""Runs one agent for the page: an input at a time, with its questions, steering and stop."""

from __future__ import annotations

import re
import threading
from collections import deque

from nanocode import AgentStop, Answer, App, UserError
from nanocode_ext.web.view import Json, View

__all__ = ["Chat"]

SESSIONS_LISTED = 200


class Chat:
    """Any thread may call `send`, `answer` and `stop`. Only the working thread reads the agent's history."""

    def __init__(self, app: App) -> None:
        self.app, self.view, self.ended = app, View(), threading.Event()
        self._lock = threading.Condition()
        self._busy = self._stopping = self._in_turn = self._turn_is_unlisted = False
        self._steering: deque[str] = deque()
        self._queued: deque[str] = deque()
        self._questions_asked = 0
        self._open_question: int | None = None
        self._answer = Answer(False)
        self.agent = app.new_agent(approve=self._ask, on_event=self._on_event)
        self._resume_as_asked()
        app.notify, app.confirm = self.agent.notify, self._ask_for_trust
        self.view.set(project=app.project.name, busy=False, question=None, waiting=[], status="")
        self._publish_facts()

    def send(self, text: str, echo: bool = True) -> None:
        """Start on a line. During a turn, a message steers it. All else waits for the running line to end."""
        if not (line := text.strip()):
            return
        with self._lock:
            if not self._busy:
                self._start(line, echo)
            elif not self._in_turn or re.match(r"!|/[\w:-]+(\s|$)", line):
                self._queued.append(line)
            else:
                self._steering.append(line)
                self.agent.steer(line)
            self._publish_waiting()

    def answer(self, number: int, answer: Answer) -> None:
        """The number keeps a late click in one tab from answering the question after the one it showed."""
        with self._lock:
            if number != self._open_question:
                raise UserError("That question has been answered already.")
            self._open_question, self._answer = None, answer
            self._lock.notify_all()

    def stop(self) -> None:
        with self._lock:
            if self._busy:
                self._stopping = True
                self.agent.stop()
                self._lock.notify_all()

    def close(self) -> None:
        with self._lock:
            self.stop()
            self._lock.wait_for(lambda: not self._busy, 10)

    def _resume_as_asked(self) -> None:
        choice = "1" if self.app.options.continue_latest else self.app.options.resume
        if choice is not None and not self.agent.sessions():
            raise UserError("There is no session to continue in this folder.")
        if choice == "":
            self.agent.notify("Choose a session from the list.")
        elif choice:
            fresh = self.agent.session_id
            outcome = self.agent.handle_input(f"/resume {choice}")
            if self.agent.session_id == fresh:
                raise UserError(outcome)

    def _start(self, line: str, echo: bool) -> None:
        self._busy = True
        if echo:
            self.view.add("user", text=line)
        self.view.set(busy=True, status="Working")
        threading.Thread(target=self._work, args=(line,), daemon=True).start()

    def _work(self, line: str) -> None:
        try:
            self.agent.handle_input(line)
            self._publish_facts()
        except AgentStop:
            self.ended.set()
        except Exception as error:
            self.view.add("error", text=f"nanocode failed: {error!r}. The session is saved.")
        finally:
            self.view.end_input()
            self._take_next()

    def _take_next(self) -> None:
        with self._lock:
            if unheard := self.agent.take_steering():
                self._queued.appendleft("\n".join(unheard))
            self._steering.clear()
            while self._stopping and self._queued:  # It was meant for a turn that is now stopped.
                self.view.add("unsent", text=self._queued.popleft())
            self._busy = self._stopping = self._in_turn = False
            if self._queued and not self.ended.is_set():
                self._start(self._queued.popleft(), echo=True)
            self._publish_waiting()
            self.view.set(busy=self._busy)
            self._lock.notify_all()

    def _ask(self, question: Json) -> Answer:
        with self._lock:
            self._questions_asked += 1
            self._open_question, self._answer = self._questions_asked, Answer(False)
            self.view.set(question={**question, "number": self._open_question})
            self._lock.wait_for(lambda: self._open_question is None or self._stopping)
            self._open_question = None
            self.view.set(question=None)
            return self._answer

    def _ask_for_trust(self, title: str) -> bool:
        return self._ask({"id": "", "title": title, "detail": "", "kind": "text", "scope": ""}).allow

    def _on_event(self, event: Json) -> None:
        kind = event["type"]
        if self._stopping and kind in ("turn", "request"):  # The stop came before the turn had begun.
            self.agent.stop()
        if kind == "session":
            self.view.show_history(self.agent.messages)
        elif kind == "turn":
            self._in_turn = self._turn_is_unlisted = True
        elif kind == "request":
            self.view.set(status=event.get("text", "Thinking"))
            if self._turn_is_unlisted:  # By its first request, a turn is in the log.
                self._turn_is_unlisted = False
                self._publish_facts()
        elif kind in ("reply", "tool_result"):
            self.view.set(status="Working", cost=self.agent.usage.cost, usage=dict(self.agent.usage.tokens))
        elif kind == "steering":
            with self._lock:
                if self._steering:
                    self._steering.popleft()
                self._publish_waiting()
        self.view.show_event(event)

    def _publish_waiting(self) -> None:
        waiting = [{"text": text, "when": "for the next step"} for text in self._steering]
        self.view.set(waiting=waiting + [{"text": text, "when": "after this turn"} for text in self._queued])

    def _publish_facts(self) -> None:
        agent = self.agent
        sessions = agent.sessions()[:SESSIONS_LISTED]
        self.view.set(
            mode=agent.mode,
            model=agent.model,
            models=sorted({agent.model, *self.app.models()}),
            cost=agent.usage.cost,
            usage=dict(agent.usage.tokens),
            commands={name: (run.__doc__ or "").partition("\n")[0] for name, run in agent.commands.items()},
            session=agent.session_id,
            sessions=[{name: one[name] for name in ("id", "time", "title")} for one in sessions],
            turns=[{**turn, "prompt": turn["prompt"][:200]} for turn in agent.turns()],
        )
