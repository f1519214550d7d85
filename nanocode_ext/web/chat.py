"""Connects the page's view to an agent and its runner."""

from __future__ import annotations

import threading

from nanocode import AgentStop, Answer, App, Ending, Input, Runner, UserError, resume_as_asked
from nanocode_ext.web.view import Json, View

__all__ = ["Chat"]

SESSIONS_LISTED = 200


class Chat:
    """Any thread may call `send` and `answer`. Only the runner's thread reads the agent's history."""

    def __init__(self, app: App) -> None:
        self.app, self.view, self.ended = app, View(), threading.Event()
        self._turn_is_unlisted = False
        self.agent = app.new_agent(on_event=self._on_event)
        self.runner = Runner(self.agent, self._on_start, self._on_end, self._publish_state)
        self.runner.take_questions(app)
        if resumed := resume_as_asked(self.agent, app.options, choose=self._leave_choice_to_page):
            self.view.add("info", text=resumed)
        self.view.set(project=app.project.name, status="")
        self._publish_state()
        self._publish_facts()

    def send(self, text: str, echo: bool = True) -> None:
        if line := text.strip():
            self.runner.send(Input(line, echo=echo))

    def answer(self, number: int, answer: Answer) -> None:
        if not self.runner.answer(number, answer):
            raise UserError("That question has been answered already.")

    def close(self) -> None:
        self.runner.stop()
        self.runner.wait(10)

    def _leave_choice_to_page(self) -> str:
        self.agent.notify("Choose a session from the list.")
        return ""

    def _on_start(self, entry: Input) -> None:
        if entry.echo:
            self.view.add("user", text=entry.line)
        self.view.set(busy=True, status="Working")

    def _on_end(self, ending: Ending) -> None:
        if isinstance(ending.error, AgentStop):
            self.ended.set()
        elif ending.error:
            self.view.add("error", text=f"nanocode failed: {ending.error!r}. The session is saved.")
        self.view.end_input()
        for text in ending.unsent:
            self.view.add("unsent", text=text)
        self._publish_facts()

    def _on_event(self, event: Json) -> None:
        kind = event["type"]
        if kind == "session":
            self.view.show_history(self.agent.messages)
        elif kind == "turn":
            self._turn_is_unlisted = True
        elif kind == "request":
            self.view.set(status=event.get("text", "Thinking"))
            if self._turn_is_unlisted:  # By its first request, a turn is in the log.
                self._turn_is_unlisted = False
                self._publish_facts()
        elif kind in ("reply", "tool_result"):
            self.view.set(status="Working", cost=self.agent.usage.cost, usage=dict(self.agent.usage.tokens))
        self.view.show_event(event)

    def _publish_state(self) -> None:
        waiting = [{"text": text, "when": "for the next step"} for text in list(self.agent.steering)]
        waiting += [{"text": entry.line, "when": "after this turn"} for entry in self.runner.queued]
        self.view.set(busy=self.runner.is_busy, question=self.runner.question, waiting=waiting)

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
