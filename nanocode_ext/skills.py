"""Skills (SKILL.md folders) and Markdown files as slash commands."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from nanocode import Agent, App, UserError

__all__ = ["setup"]

FILE_LIMIT = 1 << 20
LISTING_LIMIT = 16_000  # Characters of the system prompt.
DESCRIPTION_LIMITS = (1024, 300, 100)  # The first is the convention's own; the others serve a tight prompt.
INTRODUCTION = (
    "Skills. When one fits the task, read its file first and follow it. Paths in it start from its folder."
)


class Document:
    """A skill or a command: a Markdown file with optional front matter."""

    def __init__(self, path: Path) -> None:
        from nanocode_ext._front_matter import split_front_matter

        if path.stat().st_size > FILE_LIMIT:
            raise UserError(f"it is over {FILE_LIMIT:,} bytes")
        self.path = path
        self.fields, self.body = split_front_matter(path.read_text(encoding="utf-8-sig", errors="replace"))
        if not (self.body or self.fields):
            raise UserError("it is empty")
        first_line = self.body.partition("\n")[0].lstrip("# ")
        self.description = self.fields.get("description") or first_line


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
    for folder, is_projects in folders(app, "skills", ".agents"):
        for path in () if is_projects else skill_files(folder):
            app.allow_read(path.parent)
            if path.is_symlink() and os.path.realpath(path).endswith(".md"):
                app.allow_read(path)
    add_commands(app)


def folders(app: App, kind: str, *parents: str) -> Iterator[tuple[Path, bool]]:
    """The folders that exist, strongest first, each with whether the project controls its content."""
    for folder in (app.project / parent / kind for parent in parents):
        if os.path.isdir(folder):
            yield folder, True
    for folder in (app.config_folder / kind, Path.home() / ".agents" / kind):
        if os.path.isdir(folder):
            # The project may be the home folder, or the dotfiles to which the user's folder is linked.
            real = folder.resolve()
            places = (folder.parent.parent.resolve(), folder.parent.resolve(), real)
            is_inside = any(place.is_relative_to(app.project) for place in places)
            yield folder, is_inside and not real.is_relative_to(app.config_folder)


def load(app: App, path: Path, is_projects: bool) -> Document:
    real = Path(os.path.realpath(path))
    if is_projects and not real.is_relative_to(app.project):
        raise UserError("a link leads out of the project")
    if real.suffix != ".md" or not real.is_file():  # A link must not bring in a key file, say.
        raise UserError("it is not a Markdown file")
    return Document(path)


# ---- Skills ----


def skill_files(folder: Path) -> list[Path]:
    """The SKILL.md of each skill in a folder, or in a folder that groups skills."""
    direct = sorted(folder.glob("[!.]*/SKILL.md"))
    skills = {path.parent for path in direct}
    grouped = [path for path in folder.glob("[!.]*/[!.]*/SKILL.md") if path.parent.parent not in skills]
    return direct + sorted(grouped)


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


# ---- Commands ----


def add_commands(app: App) -> None:
    added: set[str] = set()
    for folder, is_projects in folders(app, "commands", ".nanocode", ".agents"):
        for path in sorted([*folder.glob("[!.]*.md"), *folder.glob("[!.]*/[!.]*.md")]):
            name = re.sub(r"[^\w:-]+", "-", ":".join(path.relative_to(folder).with_suffix("").parts))
            if name in added or path.stem == "README":
                continue
            try:
                if app.has_command(name):
                    raise UserError(f"/{name} is built in. Rename the file")
                app.command(name, markdown_command(app, path, is_projects))
                added.add(name)
            except (UserError, OSError) as error:
                app.notify(f"Skipped the command {path}: {error}.")


def markdown_command(app: App, path: Path, is_projects: bool) -> Callable[[Agent, str], None]:
    def command(agent: Agent, argument: str) -> None:
        try:  # Loaded again, so that an edit counts at once and a link put in its place is noticed.
            document = load(app, path, is_projects)
        except (UserError, OSError) as error:
            raise UserError(f"Cannot use {path}: {error}.") from None
        agent.run(with_arguments(document.body or document.description, argument))

    first = load(app, path, is_projects)
    command.__doc__ = ": ".join(filter(None, [first.fields.get("argument-hint"), first.description]))
    return command


def with_arguments(text: str, arguments: str) -> str:
    if "$ARGUMENTS" in text:
        return text.replace("$ARGUMENTS", arguments)
    return f"{text}\n\n{arguments}".rstrip()
