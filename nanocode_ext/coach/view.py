"""The history and the tools as a small model is shown them. The history itself is never changed."""

from __future__ import annotations

import itertools

from nanocode import Json, Message, is_request, note, text_of


def last_request(messages: list[Message]) -> int | None:
    return next((at for at in reversed(range(len(messages))) if is_request(messages[at])), None)


def view_of(history: list[Message]) -> list[Message]:
    """A small model heeds most what it read last, so the request comes after the notes that belong to it."""
    view: list[Message] = []
    for message in without_failed_tries(history):
        if "mode" in message and view and is_request(view[-1]):
            view.insert(start_of_request(view, len(view) - 1), message)
        else:
            view.append(message)
    return view


def without_failed_tries(history: list[Message]) -> list[Message]:
    """A model copies its own mistakes, so a note can replace all that it did for the current request.

    A `fresh_start` note becomes the request's briefing, and a `new_try` note follows the request.
    """
    view: list[Message] = []
    for message in history:
        if "fresh_start" in message and (at := last_request(view)) is not None:
            briefing = note(message["content"], briefing=True)
            replacement = [*lasting(view[at:]), briefing, view[at], *message["fresh_start"]]
            view[start_of_request(view, at) :] = replacement
        elif "new_try" in message and (at := last_request(view)) is not None:
            view[at + 1 :] = [*lasting(view[at:]), note(message["content"])]
        elif message.get("note") and view and view[-1].get("briefing"):  # That stays next to its request.
            view.insert(-1, message)
        else:
            view.append(message)
    return view


def lasting(tried: list[Message]) -> list[Message]:
    return [message for message in tried if "mode" in message or message.get("steering")]


def start_of_request(view: list[Message], at: int) -> int:
    return at - 1 if at and view[at - 1].get("briefing") else at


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
