"""Skills (SKILL.md folders) and Markdown files as slash commands."""

from __future__ import annotations

from nanocode import Agent, App
from nanocode_ext.skills.catalog import allow_reading_skills, find_skills, listing, use_skill
from nanocode_ext.skills.commands import add_commands

__all__ = ["setup"]


def setup(app: App) -> None:
    def prompt(agent: Agent) -> str:
        can_read = agent.tools.keys() & {"read", "bash", "python"}
        return listing(agent, find_skills(app, agent.notify)) if can_read else ""

    def skill(agent: Agent, argument: str) -> str | None:
        """[NAME [TASK]]: list the skills, or use one"""
        return use_skill(agent, find_skills(app, agent.notify), argument)

    app.prompt(prompt)
    app.command("skill", skill)
    # Granted here, as a resumed session keeps its prompt and never asks for a new one.
    allow_reading_skills(app)
    add_commands(app)
