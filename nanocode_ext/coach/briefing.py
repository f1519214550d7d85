"""Finding and showing the files that a request is about, as a small model edits without looking."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterable
from pathlib import Path

from nanocode import Agent, Context, Json, Message, fenced, some_paths

FILE_NAME = r"\w[\w./-]*\.(py|[jt]sx?|json|md|txt|sh|toml|ya?ml|ini|cfg|html|css|csv|[ch]|cpp|go|rs|java|rb)"


def words_in(text: str) -> list[str]:
    """Each word or path once, without the @attachments."""
    return list(dict.fromkeys(word.rstrip(".") for word in re.findall(r"(?<![@\w./-])[\w./-]+", text)))


def identifiers_in(text: str) -> list[str]:
    """The words in snake_case or camelCase."""
    return [word for word in words_in(text) if re.fullmatch(r"\w*([^\W_]_[^\W_]|[a-z][A-Z])\w*", word)]


class Briefer:
    FILES_SHOWN = 3
    ENTRIES_SEARCHED = 5000

    def __init__(self, agent: Agent, request: str) -> None:
        self.agent, self.project, self.request = agent, agent.project, request
        self.wants_fix = bool(re.search(r"(?im)(^|[.,:;!] |\b(and|then|please) )(fix|repair)\b", request))

    def briefing(self, evidence: str = "") -> str:
        """The short files that the request is about, and those that `evidence` points at."""
        text = f"{evidence} {self.request}".replace(os.path.join(self.project, ""), "")
        located = dict.fromkeys(self.locate(word) for word in words_in(text) if not os.path.isabs(word))
        paths = list(filter(None, located)) or self.files_holding(identifiers_in(text))
        files = self.read(paths)
        if self.wants_fix:  # The fault often lies in a file that the named one imports.
            stems = [(Path(path), stem) for path in files for stem in re.findall(r"\w+", files[path])]
            siblings = dict.fromkeys((path.parent / (stem + path.suffix)).as_posix() for path, stem in stems)
            files |= self.read([path for path in siblings if path not in files], len(files))
        missing = [f"{word} does not exist yet." for word in words_in(self.request) if self.is_new_file(word)]
        return "\n\n".join([*files.values(), *missing])

    def _look(self, tool: str, arguments: Json) -> Message:
        """A read or a grep on the model's behalf, through the gate. Empty if it fails."""
        if tool not in self.agent.tools:
            return {}
        result = Context(self.agent).result_of(tool, **arguments)
        return {} if result["error"] else result

    @functools.cached_property
    def _all_paths(self) -> list[str]:
        return some_paths(self.project, self.agent.workspace.shell.hidden, self.ENTRIES_SEARCHED)

    def locate(self, word: str) -> str:
        """The one file that a word names, if there is one. People often leave out its folder."""
        if os.path.isfile(self.project / word):
            return word
        paths = self._all_paths if re.fullmatch(FILE_NAME, word) else []
        namesakes = [path for path in paths if path.endswith(f"/{word}")]
        return namesakes[0] if len(namesakes) == 1 else ""

    def is_new_file(self, word: str) -> bool:
        is_product = re.fullmatch(r"[A-Z]\w+\.js", word)  # Such as Node.js.
        if is_product or not re.fullmatch(FILE_NAME, word) or os.path.lexists(self.project / word):
            return False
        is_complete = len(self._all_paths) < self.ENTRIES_SEARCHED
        return is_complete and not any(path.endswith((f"/{word}", f" {word}")) for path in self._all_paths)

    def _is_short_file(self, name: str) -> bool:
        path = self.project / name
        return os.path.isfile(path) and os.path.getsize(path) < self.agent.window // 3

    def files_holding(self, names: Iterable[str]) -> list[str]:
        choices = "|".join(sorted(names))
        found = self._look("grep", {"pattern": rf"\b({choices})\b"}) if choices else {}
        return list(found.get("details", {}).get("matched", ()))

    def read(self, paths: list[str], already_shown: int = 0) -> dict[str, str]:
        chosen = [path for path in paths if self._is_short_file(path)][: self.FILES_SHOWN - already_shown]
        texts = {path: self._look("read", {"path": path}).get("content") for path in chosen}
        return {path: f"{path}:\n{fenced(text.rstrip())}" for path, text in texts.items() if text}
