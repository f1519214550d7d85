"""Turns a scripted reply into the chunks of each wire format."""

import json
import secrets

from fake_errors import error_for, overloaded
from fake_rules import digest, merged_turns, prefix_digest

FLAVOUR_QUIRKS = {
    None: set(),
    "deepseek": {"reasoning_content"},
    "gemini": {"no_index", "whole_calls", "stop_with_calls", "extra_content"},
    "groq": set(),
    "openrouter": {"reasoning_details", "comments"},
    "llamacpp": {"reasoning_content"},
    "lmstudio": set(),
}
QUIRKS = {"no_id", "no_usage", "no_finish", "parts"}.union(*FLAVOUR_QUIRKS.values())
PINGS = {
    "anthropic": 'event: ping\ndata: {"type": "ping"}\n\n',
    "responses": ": keep-alive\n\n",
    "chat": ": keep-alive\n\n",
    "ollama": "\n",
}


def render(wire, reply, body, flavour):
    """Return the chunks before the reply's midway point, and those after it."""
    if reply.raw is not None:
        content, ending = list(reply.raw), []
    elif wire == "chat":
        content, ending = chat_stream(reply, body, flavour)
    else:
        streams = {"anthropic": anthropic_stream, "responses": responses_stream, "ollama": ollama_stream}
        content, ending = streams[wire](reply, body)
    if reply.midway is not None:
        chunks = content + ending
        content, ending = chunks[: reply.midway], chunks[reply.midway :]
    if reply.error:
        return content, [failure_chunk(wire, reply.error)]
    if reply.fault == "error":
        return content, [error_chunk(wire, len(content))]
    return content, [] if reply.fault else ending


def error_chunk(wire, position):
    body = error_for(overloaded(), wire).body
    if wire == "anthropic":
        return event(body)
    if wire == "responses":
        return event({**body["error"], "type": "error", "param": None, "sequence_number": position})
    return line(body) if wire == "ollama" else data(body)


def failure_chunk(wire, error):
    if wire == "responses":
        return event({"type": "response.failed", "response": {"status": "failed", "error": error}})
    if wire == "anthropic":
        return event({"type": "error", "error": {"type": error["code"], "message": error["message"]}})
    return line({"error": error["message"]}) if wire == "ollama" else data({"error": error})


def line(value):
    return json.dumps(value, ensure_ascii=False) + "\n"


def data(value):
    return f"data: {line(value)}\n"


def event(value):
    return f"event: {value['type']}\n{data(value)}"


def pieces(text, reply):
    return [text[start : start + reply.piece] for start in range(0, len(text or ""), reply.piece)]


def new_id(prefix):
    return f"{prefix}_{secrets.token_hex(8)}"


def calls_of(reply, id_prefix):
    """Yield the id, name and argument text of each call."""
    for name, arguments, *chosen_id in reply.calls:
        text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
        yield chosen_id[0] if chosen_id else new_id(id_prefix), name, text


def anthropic_blocks(reply, body):
    """Yield each block as it opens, with its deltas."""
    prefix = prefix_digest(body, merged_turns(body["messages"]))
    if reply.thinking is not None:
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces(reply.thinking, reply)]
        deltas.append({"type": "signature_delta", "signature": f"{digest(reply.thinking)}.{prefix}"})
        yield {"type": "thinking", "thinking": "", "signature": ""}, deltas
    if reply.redacted:
        yield {"type": "redacted_thinking", "data": f"{digest(None)}.{prefix}"}, []
    if reply.text:
        deltas = [{"type": "text_delta", "text": piece} for piece in pieces(reply.text, reply)]
        yield {"type": "text", "text": ""}, deltas
    for call_id, name, arguments in calls_of(reply, "toolu"):
        parts = [""] if arguments == "{}" else ["", *pieces(arguments, reply)]
        deltas = [{"type": "input_json_delta", "partial_json": part} for part in parts]
        yield {"type": "tool_use", "id": call_id, "name": name, "input": {}}, deltas


def anthropic_stream(reply, body):
    usage = {
        "input_tokens": reply.usage["input"] - reply.usage["cached"],
        "cache_read_input_tokens": reply.usage["cached"],
        "cache_creation_input_tokens": 0,
        "output_tokens": 1,
    }
    message = {"id": new_id("msg"), "type": "message", "role": "assistant", "model": body["model"]}
    message.update(content=[], stop_reason=None, stop_sequence=None, usage=usage)
    events = [{"type": "message_start", "message": message}, {"type": "ping"}]
    for index, (block, deltas) in enumerate(anthropic_blocks(reply, body)):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    reasons = {None: "tool_use" if reply.calls else "end_turn", "length": "max_tokens"}
    delta = {"stop_reason": reasons.get(reply.stop, reply.stop), "stop_sequence": None}
    if reply.stop == "refusal":
        delta["stop_details"] = {"type": "refusal", "category": "cyber", "explanation": "Declined."}
    totals = {**usage, "input_tokens": None, "output_tokens": reply.usage["output"]}
    ending = [{"type": "message_delta", "delta": delta, "usage": totals}, {"type": "message_stop"}]
    return list(map(event, events)), list(map(event, ending))


def part_events(part_kind, text_kind, part, field, place, reply):
    """The events that stream one part of a Responses item, whose text is part[field]."""
    deltas = [{"type": f"{text_kind}.delta", "delta": piece} for piece in pieces(part[field], reply)]
    texts = [*deltas, {"type": f"{text_kind}.done", field: part[field]}]
    if part["type"] == "output_text":
        texts = [{**text, "logprobs": []} for text in texts]
    added = {"type": f"{part_kind}.added", "part": {**part, field: ""}}
    return [{**each, place: 0} for each in (added, *texts, {"type": f"{part_kind}.done", "part": part})]


def responses_items(reply, body):
    """Yield each finished item, the fields that differ while it is open, and its events."""
    reasoning_id = None
    if reply.thinking is not None:
        reasoning_id = new_id("rs")
        part = {"type": "summary_text", "text": reply.thinking}
        kinds = "reasoning_summary_part", "reasoning_summary_text"
        events = part_events(*kinds, part, "text", "summary_index", reply) if reply.thinking else []
        item = {"type": "reasoning", "id": reasoning_id, "summary": [part] if reply.thinking else []}
        item["encrypted_content"] = digest(reasoning_id, body["model"])
        yield item, {"summary": [], "encrypted_content": None}, events
    if reply.text or reply.stop == "refusal":
        part, field = {"type": "output_text", "text": reply.text, "annotations": []}, "text"
        if reply.stop == "refusal":
            part, field = {"type": "refusal", "refusal": reply.text or "Declined."}, "refusal"
        item = {"type": "message", "id": new_id("msg"), "role": "assistant", "status": "completed"}
        item.update(content=[part], phase="commentary" if reply.calls else "final_answer")
        events = part_events("content_part", part["type"], part, field, "content_index", reply)
        yield item, {"content": [], "status": "in_progress"}, events
    for number, (call_id, name, arguments) in enumerate(calls_of(reply, "call"), 1):
        # The id names the reasoning item, so that the rules need no memory to miss it.
        item_id = f"{new_id('fc')}_{reasoning_id}" if reasoning_id else new_id("fc")
        was_cut = reply.stop == "length" and number == len(reply.calls)
        item = {"type": "function_call", "id": item_id, "call_id": call_id, "name": name}
        item.update(arguments=arguments, status="incomplete" if was_cut else "completed")
        events = [{"type": "function_call_arguments.delta", "delta": p} for p in pieces(arguments, reply)]
        events.append({"type": "function_call_arguments.done", "arguments": arguments, "name": name})
        yield item, {"arguments": "", "status": "in_progress"}, events


def responses_stream(reply, body):
    response = {"id": new_id("resp"), "object": "response", "created_at": 0, "model": body["model"]}
    response.update(output=[], status="in_progress", parallel_tool_calls=True, tool_choice="auto", tools=[])
    events, output = [{"type": "created", "response": response}], []
    for index, (item, while_open, inner) in enumerate(responses_items(reply, body)):
        events.append({"type": "output_item.added", "output_index": index, "item": {**item, **while_open}})
        events += [{**each, "output_index": index, "item_id": item["id"]} for each in inner]
        events.append({"type": "output_item.done", "output_index": index, "item": item})
        output.append(item)
    usage = {
        "input_tokens": reply.usage["input"],
        "input_tokens_details": {"cached_tokens": reply.usage["cached"], "cache_write_tokens": 0},
        "output_tokens": reply.usage["output"],
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": reply.usage["input"] + reply.usage["output"],
    }
    final = {**response, "output": output, "usage": usage, "status": "completed"}
    if reply.stop not in (None, "refusal"):
        reason = "max_output_tokens" if reply.stop == "length" else reply.stop
        final.update(status="incomplete", incomplete_details={"reason": reason})
    events.append({"type": final["status"], "response": final})
    chunks = [
        event({**each, "type": f"response.{each['type']}", "sequence_number": number})
        for number, each in enumerate(events)
    ]
    return chunks[:-1], chunks[-1:]


def chat_reasoning_deltas(reply, quirks):
    detail = {"type": "reasoning.text", "index": 0, "format": "anthropic-claude-v1"}
    for piece in pieces(reply.thinking, reply):
        delta = {
            "content": None,
            "reasoning_content" if "reasoning_content" in quirks else "reasoning": piece,
        }
        if "reasoning_details" in quirks:
            delta["reasoning_details"] = [{**detail, "text": piece}]
        yield delta
    if reply.thinking is not None and "reasoning_details" in quirks:
        yield {"reasoning_details": [{**detail, "signature": digest(reply.thinking)}]}


def chat_call_deltas(reply, quirks):
    for index, (call_id, name, arguments) in enumerate(calls_of(reply, "call")):
        place = {} if "no_index" in quirks else {"index": index}
        first, *rest = [arguments] if "whole_calls" in quirks else ["", *pieces(arguments, reply)]
        call = {**place, "type": "function", "function": {"name": name, "arguments": first}}
        if "no_id" not in quirks:
            call["id"] = call_id
        if "extra_content" in quirks and index == 0:  # Gemini signs only the first of parallel calls.
            call["extra_content"] = {"google": {"thought_signature": digest(name)}}
        yield {"tool_calls": [call]}
        yield from ({"tool_calls": [{**place, "function": {"arguments": piece}}]} for piece in rest)


def chat_parts(delta):
    """Mistral's content: a list of parts, with thinking as a list inside one."""
    if "reasoning" in delta:
        return [{"type": "thinking", "thinking": [{"type": "text", "text": delta["reasoning"]}]}]
    return [{"type": "text", "text": delta["content"]}]


def chat_stream(reply, body, flavour):
    quirks = FLAVOUR_QUIRKS[flavour] | set(reply.quirks)
    head = {"id": new_id("chatcmpl"), "object": "chat.completion.chunk", "created": 0, "model": body["model"]}

    def chunk(delta, finish=None, **extra):
        return data({**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}], **extra})

    deltas = [{"role": "assistant", "content": ""}, *chat_reasoning_deltas(reply, quirks)]
    deltas += [{"content": piece} for piece in pieces(reply.text, reply)]
    if "parts" in quirks:
        deltas = [{"content": chat_parts(delta)} for delta in deltas]
    deltas += chat_call_deltas(reply, quirks)
    comment = ": OPENROUTER PROCESSING\n\n" if "comments" in quirks else ""
    usual = "tool_calls" if reply.calls and "stop_with_calls" not in quirks else "stop"
    finish = {None: "" if "no_finish" in quirks else usual, "refusal": "content_filter"}.get(
        reply.stop, reply.stop
    )
    usage = {"prompt_tokens": reply.usage["input"], "completion_tokens": reply.usage["output"]}
    usage["total_tokens"] = sum(usage.values())
    if flavour == "gemini":  # Thinking is in the total alone.
        usage["completion_tokens"] -= min(len(reply.thinking or "") // 4, reply.usage["output"])
    if flavour == "deepseek":
        usage["prompt_cache_hit_tokens"] = reply.usage["cached"]
    else:
        usage["prompt_tokens_details"] = {"cached_tokens": reply.usage["cached"]}
    if "no_usage" in quirks or not body.get("stream_options", {}).get("include_usage"):
        ending = [chunk({}, finish)]
    elif flavour == "groq":
        ending = [chunk({}, finish, x_groq={"usage": usage})]
    else:
        ending = [chunk({}, finish), data({**head, "choices": [], "usage": usage})]
    return [comment + chunk(delta) for delta in deltas], [*ending, "data: [DONE]\n\n"]


def ollama_stream(reply, body):
    def chunk(fields, **extra):
        message = {"role": "assistant", "content": "", **fields}
        head = {"model": body["model"], "created_at": "2026-01-01T00:00:00Z"}
        return line({**head, "message": message, "done": False, **extra})

    content = [chunk({"thinking": piece}) for piece in pieces(reply.thinking, reply)]
    content += [chunk({"content": piece}) for piece in pieces(reply.text, reply)]
    for index, (call_id, name, arguments) in enumerate(calls_of(reply, "call")):
        try:
            function = {"index": index, "name": name, "arguments": json.loads(arguments)}
        except ValueError:  # Ollama parses calls itself, so broken JSON never reaches a client as a call.
            if reply.stop == "length":
                break
            return content, [line({"error": f"error parsing tool call: raw={arguments!r}"})]
        call = {"function": function} if "no_id" in reply.quirks else {"id": call_id, "function": function}
        content.append(chunk({"tool_calls": [call]}))
    reason = "stop" if reply.stop in (None, "refusal") else reply.stop
    counts = {"prompt_eval_count": reply.usage["input"], "eval_count": reply.usage["output"]}
    return content, [chunk({}, done=True, done_reason=reason, **counts)]
