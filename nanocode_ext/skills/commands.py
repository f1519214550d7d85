"""Markdown files as slash commands."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path

from nanocode import Agent, App, UserError
from nanocode_ext.skills.documents import folders, load, with_arguments

__all__ = ["add_commands"]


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
