"""Editors want a file's text before and after. The agent gives a unified diff, and one side is on disk."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

__all__ = ["file_diff"]

FILE_LIMIT = 1 << 20


def file_diff(project: Path, diff: str, is_applied: bool) -> dict[str, Any] | None:
    """The protocol's diff content, or None for a file that is binary, very large or gone."""
    if not (header := re.match(r"--- (.*)\n\+\+\+ b/(.*)\n", diff)):
        return None
    path, is_new = project / header[2], header[1] == "/dev/null"
    data = b""
    if is_applied or not is_new:
        try:
            with path.open("rb") as file:
                data = file.read(FILE_LIMIT + 1)
        except OSError:
            return None
    if max(len(data), len(diff)) > FILE_LIMIT:
        return None
    on_disk = data.decode("utf-8", "replace")
    other = other_side(on_disk, diff[header.end() :], "+" if is_applied else "-")
    old, new = (other, on_disk) if is_applied else (on_disk, other)
    return {"type": "diff", "path": str(path), "oldText": None if is_new else old, "newText": new}


def lines_of(text: str) -> list[str]:
    return re.findall(r".*\n|.+", text)


def other_side(text: str, hunks: str, sign: str) -> str:
    """Given the side whose lines have this sign, return the other."""
    lines, result, at = lines_of(text), [], 0
    for row in re.findall(r"(.*\n)(\\ No newline.*\n)?", hunks):
        line = row[0].removesuffix("\n") if row[1] else row[0]
        if line.startswith("@@"):
            start = max(int(re.findall(rf"\{sign}(\d+)", line)[0]) - 1, 0)
            result += lines[at:start]
            at = start
        elif line.startswith(" "):
            result += lines[at : at + 1]
            at += 1
        elif line.startswith(sign):
            at += 1
        else:
            result.append(line[1:])
    return "".join(result + lines[at:])
