"""Measuring and breaking text by the columns that it takes on a screen."""

from __future__ import annotations

import re
import unicodedata


def width_of(text: str) -> int:
    """How many columns a text takes."""
    text = re.sub(r"\x1b\[\d+m", "", text)
    if text.isascii():
        return len(text)
    visible = (character for character in text if unicodedata.category(character) not in ("Mn", "Me", "Cf"))
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in visible)


def split_rows(text: str, columns: int) -> list[str]:
    """Break a line wherever it reaches the edge."""
    if text.isascii() and "\x1b" not in text:
        return [text[at : at + columns] for at in range(0, len(text), columns)] or [""]
    rows, used = [""], 0
    for piece in re.findall(r"\x1b\[\d+m|.", text):
        if used + width_of(piece) > columns:
            rows, used = [*rows, ""], 0
        rows[-1] += piece
        used += width_of(piece)
    return rows


def wrap_words(line: str, columns: int) -> list[str]:
    """Break prose between words, keeping a list item's indent."""
    lead = re.match(r"\s*([•*-] |\d+\. )?", line)
    indent = " " * min(lead.end() if lead else 0, columns // 2)
    rows, used = [""], 0
    for word in re.findall(r"\s*\S+", line):
        if used and used + width_of(word) > columns:
            word = indent + word.lstrip()
            rows, used = [*rows, ""], 0
        rows[-1] += word
        used += width_of(word)
    return rows
