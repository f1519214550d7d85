"""Skills: finding them, listing them in the prompt, and using one."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

from nanocode import Agent, App, UserError
from nanocode_ext.skills.documents import Document, folders, load, with_arguments

__all__ = ["allow_reading_skills", "find_skills", "listing", "use_skill"]

LISTING_LIMIT = 16_000  # Characters of the system prompt.
DESCRIPTION_LIMITS = (1024, 300, 100)  # The first is the convention's own; the others serve a tight prompt.
INTRODUCTION = (
    "Skills. When one fits the task, read its file first and follow it. Paths in it start from its folder."
)


def skill_files(folder: Path) -> list[Path]:
    """The SKILL.md of each skill in a folder, or in a folder that groups skills."""
    direct = sorted(folder.glob("[!.]*/SKILL.md"))
    skills = {path.parent for path in direct}
    grouped = [path for path in folder.glob("[!.]*/[!.]*/SKILL.md") if path.parent.parent not in skills]
    return direct + sorted(grouped)


def allow_reading_skills(app: App) -> None:
    """Let tools read the user's skills, which are outside the project."""
    for folder, is_projects in folders(app, "skills", ".agents"):
        for path in () if is_projects else skill_files(folder):
            app.allow_read(path.parent)
            if path.is_symlink() and os.path.realpath(path).endswith(".md"):
                app.allow_read(path)


def find_skills(app: App, warn: Callable[[str], None]) -> dict[str, Document]:
    skills: dict[str, Document] = {}
    for folder, is_projects in folders(app, "skills", ".agents"):
        for path in skill_files(folder):
            try:
                skill = load(app, path, is_projects)
            except (UserError, OSError) as error:
                warn(f"Skipped the skill {path}: {error}.")
                continue
            name = "-".join((skill.fields.get("name") or path.parent.name).split())[:64]
            skills.setdefault(name, skill)
    return skills


def shown_path(agent: Agent, path: Path) -> str:
    return (path.relative_to(agent.project) if path.is_relative_to(agent.project) else path).as_posix()


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def listing(agent: Agent, skills: dict[str, Document]) -> str:
    """The prompt's list of skills. To fit, descriptions are shortened before any skill is left out."""
    offered = {
        name: skill
        for name, skill in skills.items()
        if skill.fields.get("disable-model-invocation", "").lower() not in ("true", "yes")
    }
    room = min(LISTING_LIMIT, agent.window // 2)
    for limit in DESCRIPTION_LIMITS:
        lines = [
            f"- {name} ({shown_path(agent, skill.path)}): {shorten(skill.description, limit)}"
            for name, skill in offered.items()
        ]
        if sum(map(len, lines)) <= room:
            break
    fitting = [line for line in lines if (room := room - len(line)) >= 0]
    if len(fitting) < len(lines):
        agent.notify(f"The prompt has room for {len(fitting)} of {len(lines)} skills. /skill reaches all.")
    return "\n".join([INTRODUCTION, *fitting]) if fitting else ""


def use_skill(agent: Agent, skills: dict[str, Document], argument: str) -> str | None:
    if not argument:
        rows = [f"{name:<20} {shorten(skill.description, 90)}" for name, skill in skills.items()]
        return "\n".join(rows) or "No skills. One is a file .agents/skills/NAME/SKILL.md, here or in ~."
    name = argument.split()[0]
    if name not in skills:
        raise UserError(f"There is no skill '{name}'. /skill lists them.")
    folder = shown_path(agent, skills[name].path.parent)
    text = f"Follow the skill {name}. Paths in it start from {folder}.\n\n{skills[name].body}"
    agent.run(with_arguments(text, argument.removeprefix(name).strip()))
    return None
