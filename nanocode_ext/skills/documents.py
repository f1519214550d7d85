"""What skills and commands share: the folders that they are in, and loading one safely."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from nanocode import App, UserError
from nanocode_ext.skills.front_matter import split_front_matter

__all__ = ["Document", "folders", "load", "with_arguments"]

FILE_LIMIT = 1 << 20


class Document:
    """A skill or a command: a Markdown file with optional front matter."""

    def __init__(self, path: Path) -> None:
        if path.stat().st_size > FILE_LIMIT:
            raise UserError(f"it is over {FILE_LIMIT:,} bytes")
        self.path = path
        self.fields, self.body = split_front_matter(path.read_text(encoding="utf-8-sig", errors="replace"))
        if not (self.body or self.fields):
            raise UserError("it is empty")
        first_line = self.body.partition("\n")[0].lstrip("# ")
        self.description = self.fields.get("description") or first_line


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


def with_arguments(text: str, arguments: str) -> str:
    if "$ARGUMENTS" in text:
        return text.replace("$ARGUMENTS", arguments)
    return f"{text}\n\n{arguments}".rstrip()
