"""From the code blocks of a reply to the calls that save them. A block that fits no file is left out."""

from __future__ import annotations

import os
import re
import textwrap
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import PurePath

from nanocode import Json, new_call
from nanocode_ext.coach.splice import loose_statements, parsed, spliced

Texts = Mapping[str, str]  # By path. A file that does not exist yet is empty.

BLOCK = re.compile(r"^([ \t]*`{3,})[ \t]*([\w+#-]*)[^\n`]*\n(.*?)^\1`*[ \t]*$", re.M | re.S)
SHELLS = ("sh", "bash", "shell", "zsh")
NO_CODE = ("console", "diff", "output", "plaintext", "text")
DEFINITION = r"\b(?:def|class|function|func|fn) +(\w+) *[(:{<]"
LINES_LOST = 2  # A file that comes back shorter by more has probably been abridged.


def lost_definitions(old: str, new: str, requested: Collection[str]) -> list[str]:
    kept = {*re.findall(r"\w+", new), *requested}
    return [name for name in re.findall(DEFINITION, old) if name not in kept]


def placed(reply: str, files: Texts, requested: Collection[str]) -> dict[str, str]:
    """The new text of each file that the reply changes. The first block that changes a file counts."""
    changed: dict[str, str] = {}
    for _, language, code in BLOCK.findall(reply.replace("\r\n", "\n")):
        block = textwrap.dedent(code).strip("\n") + "\n"
        # A block that is like a file belongs to that file, also if it changes nothing there.
        ranked = sorted(files, key=lambda path: -likeness(files[path], block))
        for path in ranked[:1] if likeness(files[ranked[0]], block) > 0.6 else ranked:
            if path not in changed and suits(language.lower(), path):
                text = merged(path, files[path], block, requested)
                if text.strip() != files[path].strip():
                    changed[path] = text
                    break
    return changed


def suits(language: str, path: str) -> bool:
    return language not in NO_CODE and (language not in SHELLS or path.endswith(".sh"))


def likeness(old: str, new: str) -> float:
    """The share of words that two texts have in common, in any order."""
    before, after = (Counter(re.findall(r"\w+", text)) for text in (old, new))
    return 2 * (before & after).total() / max(before.total() + after.total(), 1)


def is_whole(old: str, block: str) -> bool:
    """Whether a block is the file once more with a change, and not a part of it."""
    before, after = ([line for line in text.split("\n") if line.strip()] for text in (old, block))
    is_abridged = len(after) < len(before) - min(LINES_LOST, len(before) // 10)
    return not is_abridged and likeness(old, block) >= 0.5 and not lost_definitions(old, block, ())


def merged(path: str, old: str, block: str, requested: Collection[str]) -> str:
    if PurePath(path).suffix != ".py":
        return block if not old.strip() or is_whole(old, block) else old
    before, after = parsed(old), parsed(block)
    if not after:
        return old
    if not old.strip():
        return block
    if not before:
        return block if is_whole(old, block) else old
    was, now = loose_statements(before), loose_statements(after)
    if was and now and was != now and is_whole(old, block):
        return block
    text = spliced(before, after, requested)
    return text if parsed(text) else old


def call_for(path: str, old: str, new: str) -> Json:
    """An edit of as few lines as are unique, so that it keeps what the user changes elsewhere meanwhile."""
    if not old:
        return new_call(None, "write", {"path": path, "content": new})
    before, after = old.splitlines(keepends=True), new.splitlines(keepends=True)
    head = len(os.path.commonprefix([before, after]))
    tail = len(os.path.commonprefix([before[head:][::-1], after[head:][::-1]]))
    while True:
        old_text, new_text = ("".join(lines[head : len(lines) - tail]) for lines in (before, after))
        if not (head or tail) or (old_text.strip() and old.find(old_text) == old.rfind(old_text)):
            return new_call(None, "edit", {"path": path, "old_text": old_text, "new_text": new_text})
        head, tail = max(head - 1, 0), max(tail - 1, 0)
