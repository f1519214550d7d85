"""/context: what the model is given, from where and at what cost, and what is left out.

An extension gives `app.prompt` a `Section`. The prompt and the report then come from the same findings.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Literal, NamedTuple

from nanocode import BYTES_PER_TOKEN, Agent, App, Json, Message, system_prompt, to_json

__all__ = ["Finding", "Section", "messages_so_far", "setup", "warn_of_broken"]


class Finding(NamedTuple):
    """A file or an entry of someone's set-up, and what became of it:

    added    its text goes into the system prompt
    core     the core puts its text there
    ready    it is used on demand
    unused   it is left out, for the reason in `remark`
    broken   it is left out, and the user should hear of it
    """

    source: str
    state: Literal["added", "core", "ready", "unused", "broken"]
    remark: str = ""
    text: str = ""


Survey = Callable[[Agent], Iterable[Finding]]


class Section:
    """A prompt function made of findings. `more` gives those that only the report needs."""

    def __init__(
        self, title: str, survey: Survey = lambda agent: (), more: Survey = lambda agent: ()
    ) -> None:
        self.title, self.survey, self.more = title, survey, more

    def __call__(self, agent: Agent) -> str:
        findings = list(self.survey(agent))
        # Compaction asks again, with a prompt in force. Then only what has broken since is news.
        key = f"broken {self.title}"
        told = agent.state.get(key, []) if agent.session.system else []
        agent.state[key] = [finding for finding in findings if finding.state == "broken"]
        if not agent.parent:  # The user has heard it from the parent.
            warn_of_broken(agent, [finding for finding in findings if finding not in told])
        return "\n".join(finding.text for finding in findings if finding.state == "added").strip()


def setup(app: App) -> None:
    app.command("context", report, at_once=True)


def warn_of_broken(agent: Agent, findings: list[Finding]) -> None:
    for finding in findings:
        if finding.state == "broken":
            agent.notify(f"Skipped {finding.source}: {finding.remark}.")


def messages_so_far(agent: Agent) -> list[Message]:
    """The conversation with all that compaction has taken out of it. Some messages come twice."""
    if not agent.messages:
        return []
    tree = agent.session.tree()
    logged = tree.branch(agent.session.head if agent.session.head in tree.entries else tree.head)
    return [*(entry["message"] for entry in logged if entry["type"] == "message"), *agent.messages]


def report(agent: Agent, argument: str) -> str:
    """Show what the model is given and its cost in tokens, and what was found but not used"""
    system, tools = prompt_and_tools(agent)
    lines = [
        f"The window holds {agent.window:,} tokens. By estimate, these are taken:",
        row(tokens(system), "system prompt"),
        row(tokens(tools), "tools"),
        row(f"{agent.session.size // BYTES_PER_TOKEN:,}", "conversation"),
    ]
    left_out = []
    for section in agent.workspace.extensions.prompts:
        if isinstance(section, Section):
            findings = [*section.survey(agent), *section.more(agent)]
            unused = [finding for finding in findings if finding.state in ("unused", "broken")]
            left_out += [row("", finding.source, finding.remark) for finding in unused]
            rows = [row_of(agent, finding, system) for finding in findings if finding not in unused]
            lines += titled(section.title, rows)
    lines += titled("Tools", [row(tokens(tool), tool["name"]) for tool in tools])
    lines += titled("Found but not used", left_out)
    return "\n".join(lines).replace(f" {Path.home()}/", " ~/")


def prompt_and_tools(agent: Agent) -> tuple[str, list[Json]]:
    """Before the first turn, those that it would get. The session itself must stay as it is."""
    if agent.session.system:
        return agent.session.system, agent.session.tools
    stand_in = Agent(agent.brain, mode=agent.mode, tools=agent.gate.own_tools(), workspace=agent.workspace)
    stand_in.state = agent.state
    tools = stand_in.gate.settle_tools()
    return system_prompt(stand_in), tools


def row_of(agent: Agent, finding: Finding, system: str) -> str:
    remark, text = finding.remark, agent.mask(finding.text).strip()
    given = [system, *(message["content"] for message in list(agent.messages) if "details" in message)]
    if finding.state != "ready" and not any(text in one for one in given):
        remark = "changed since the model was given it; /reload brings it"
    return row(tokens(finding.text) if finding.text else "", finding.source, remark)


def tokens(value: object) -> str:
    return f"{len(to_json(value)) // BYTES_PER_TOKEN:,}"


def row(cost: str, source: str, remark: str = "") -> str:
    return f"{cost:>8}  {source}" + (f"  ({remark})" if remark else "")


def titled(title: str, rows: list[str]) -> list[str]:
    return ["", title, *rows] if rows else []
