"""The top-level text fields of a Markdown file's front matter.

This is looser than YAML on purpose: `description: Use when: ...` is common, and a YAML parser rejects it.
"""

from __future__ import annotations

import json
import re
from contextlib import suppress

__all__ = ["split_front_matter"]


def split_front_matter(text: str) -> tuple[dict[str, str], str]:
    """The fields, each value on one line, and the text after them."""
    lines = text.strip().split("\n")
    fences = [at for at, line in enumerate(lines) if line.rstrip() in ("---", "...")]
    if len(fences) < 2 or fences[0] != 0:
        return {}, text.strip()
    raw: dict[str, list[str]] = {}
    value: list[str] = []
    for line in lines[1 : fences[1]]:
        if field := re.fullmatch(r"""["']?([\w-]+)["']? *:(?!//)(.*)""", line):
            value = raw[field[1].lower()] = [field[2]]
        elif not line.startswith("#"):
            value.append(line)
    if value and not raw:  # Prose between two horizontal rules.
        return {}, text.strip()
    fields = {name: " ".join(scalar(parts).split()) for name, parts in raw.items()}
    return fields, "\n".join(lines[fences[1] + 1 :]).strip()


def scalar(lines: list[str]) -> str:
    if re.fullmatch(r"[|>][-+\d]*(\s+#.*)?", lines[0].strip()):
        return " ".join(lines[1:])
    text = " ".join(line.strip() for line in lines).strip()
    if quoted := re.fullmatch(r"'((?:[^']|'')*)'(\s+#.*)?", text):
        return quoted[1].replace("''", "'")
    if quoted := re.fullmatch(r'"((?:[^"\\]|\\.)*)"(\s+#.*)?', text):
        with suppress(ValueError):
            return str(json.loads(f'"{quoted[1]}"', strict=False))
        return quoted[1]
    # A comment needs a space after its #, so that "fixes #12" stays whole.
    return " ".join(line.partition(" # ")[0] for line in lines)
