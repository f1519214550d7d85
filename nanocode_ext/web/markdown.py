"""Markdown as a tree of plain data. The page builds elements from it, so no text is ever parsed as HTML."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token

__all__ = ["markdown_tree"]

Node = str | dict[str, Any]  # A text, or a `tag` with `children` and perhaps href, start, align or language.
LENGTH_LIMIT = 200_000  # A longer reply is shown as plain text, as it is parsed again with each new piece.


class Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        # A relative link would only lead into this server.
        return url.lower().startswith(("http://", "https://", "mailto:"))


PARSER = Parser("js-default", {"html": False, "maxNesting": 30}).disable("image")


def markdown_tree(text: str) -> list[Node]:
    if len(text) > LENGTH_LIMIT:
        return [{"tag": "pre", "children": [text], "language": ""}]
    return nodes_of(PARSER.parse(text))


def nodes_of(tokens: Sequence[Token]) -> list[Node]:
    levels: list[list[Node]] = [[]]
    for token in tokens:
        if token.hidden:  # The paragraphs of a tight list.
            continue
        if token.nesting > 0 and len(levels) > 40:  # The parser's own limit leaves out emphasis.
            levels.append(levels[-1])
        elif token.nesting > 0:
            children: list[Node] = []
            levels[-1].append({"tag": token.tag, "children": children, **attributes_of(token)})
            levels.append(children)
        elif token.nesting < 0:
            levels.pop()
        else:
            levels[-1] += leaves_of(token)
    return levels[0]


def attributes_of(token: Token) -> dict[str, Any]:
    found: dict[str, Any] = {name: token.attrs[name] for name in ("href", "start") if name in token.attrs}
    if style := token.attrs.get("style"):
        found["align"] = str(style).removeprefix("text-align:")
    return found


def leaves_of(token: Token) -> list[Node]:
    if token.type == "inline":
        return nodes_of(token.children or ())
    if token.type in ("fence", "code_block"):
        language = token.info.strip().partition(" ")[0]
        return [{"tag": "pre", "children": [token.content.removesuffix("\n")], "language": language}]
    if token.type == "code_inline":
        return [{"tag": "code", "children": [token.content]}]
    if token.tag in ("br", "hr"):  # Soft breaks too: in a chat, a new line is meant as one.
        return [{"tag": token.tag, "children": []}]
    return [token.content] if token.content else []
