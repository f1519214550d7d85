"""Whole HTTP responses that hold one tool call or the final answer, in each agent's wire format."""

import json
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

__all__ = ["MODEL", "Call", "Wire", "chat", "chat_stream", "responses_stream"]

Json = dict[str, Any]
MODEL = "scripted"
ANSWER = "Done."
CHAT_USAGE = {"prompt_tokens": 1000, "completion_tokens": 10, "total_tokens": 1010}


class Call(NamedTuple):
    name: str
    arguments: Json


Wire = Callable[[int, Call | None], bytes]  # From a step's number and its call; None is the final answer.


def response(media_type: str, text: str) -> bytes:
    body = text.encode()
    head = f"HTTP/1.1 200 OK\r\nContent-Type: {media_type}\r\nContent-Length: {len(body)}\r\n\r\n"
    return head.encode() + body


def stream(events: Iterable[str]) -> bytes:
    return response("text/event-stream", "".join(f"{event}\n\n" for event in events))


def function_of(call: Call) -> Json:
    return {"name": call.name, "arguments": json.dumps(call.arguments)}


def chat_message(number: int, call: Call | None) -> Json:
    if not call:
        return {"role": "assistant", "content": ANSWER}
    made = {"index": 0, "id": f"call_{number}", "type": "function", "function": function_of(call)}
    return {"role": "assistant", "content": None, "tool_calls": [made]}


def completion(number: int, kind: str, choice: Json, **more: object) -> str:
    about = {"id": f"chat_{number}", "object": kind, "created": 1, "model": MODEL}
    return json.dumps({**about, "choices": [{"index": 0, **choice}], **more})


def chat(number: int, call: Call | None) -> bytes:
    choice = {"message": chat_message(number, call), "finish_reason": "tool_calls" if call else "stop"}
    return response("application/json", completion(number, "chat.completion", choice, usage=CHAT_USAGE))


def chat_stream(number: int, call: Call | None) -> bytes:
    kind = "chat.completion.chunk"
    end: Json = {"delta": {}, "finish_reason": "tool_calls" if call else "stop"}
    first = completion(number, kind, {"delta": chat_message(number, call), "finish_reason": None})
    return stream(
        f"data: {data}" for data in (first, completion(number, kind, end, usage=CHAT_USAGE), "[DONE]")
    )


def responses_stream(number: int, call: Call | None) -> bytes:
    if call:
        item: Json = {"type": "function_call", "call_id": f"call_{number}", **function_of(call)}
    else:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": ANSWER}]}
    usage = {"input_tokens": 1000, "output_tokens": 10, "total_tokens": 1010}
    events: list[Json] = [
        {"type": "response.created", "response": {"id": f"resp_{number}"}},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": {"id": f"resp_{number}", "usage": usage}},
    ]
    return stream(f"event: {event['type']}\ndata: {json.dumps(event)}" for event in events)
