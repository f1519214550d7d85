"""The history and the tools as a small model is shown them. The history itself is never changed."""

from __future__ import annotations

import itertools

from nanocode import Json, Message, is_request, text_of
from nanocode_ext.until.history import start_of_request, without_failed_tries


def view_of(history: list[Message]) -> list[Message]:
    """A small model heeds most what it read last, so the request comes after the notes that belong to it."""
    view: list[Message] = []
    for message in without_failed_tries(history):
        if "mode" in message and view and is_request(view[-1]):
            view.insert(start_of_request(view, len(view) - 1), message)
        else:
            view.append(message)
    return view


def narrowed(tools: list[Json], messages: list[Message]) -> list[Json]:
    """The tools, marked with the arguments that the next reply needs."""
    news = list(itertools.takewhile(lambda one: one["role"] == "tool" or one.get("note"), reversed(messages)))
    marked = []
    for tool in tools:
        schema = tool["parameters"]
        # A small model fills optional ones with nonsense. Results name them in time: "Go on with offset=9".
        names = [name for name in schema["properties"] if name in schema["required"] or name in text_of(news)]
        marked.append({**tool, "allowed_arguments": names})
    return marked
