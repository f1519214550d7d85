"""Session logs as a trajectory in ATIF, Harbor's format."""

from __future__ import annotations

from datetime import datetime, timezone

from harbor.models.trajectories import Trajectory

from nanocode import Entry, Json, Message
from nanocode_harbor.record import Record

NOTES = (
    "The totals include sub-agents, and the requests for summaries and blank replies, which are not steps. "
    "A system step with `note` went to the model in the user's role. Images are counted, not copied."
)


def extra_of(message: Message, *names: str) -> Json | None:
    images = {"images": len(message["images"])} if message.get("images") else {}
    return {name: message[name] for name in names if message.get(name)} | images or None


def reply_step(message: Message) -> Json:
    usage = message.get("usage", {})
    calls = [
        {"tool_call_id": call["id"], "function_name": call["name"], "arguments": call["arguments"]}
        for call in message.get("calls", ())
    ]
    names = {"prompt_tokens": "input", "cached_tokens": "cached", "completion_tokens": "output"}
    metrics = {theirs: usage.get(ours) for theirs, ours in (names | {"cost_usd": "cost"}).items()}
    return {
        "source": "agent",
        "message": message["content"],
        "reasoning_content": message.get("thinking"),
        "tool_calls": calls or None,
        "metrics": metrics if usage else None,
        "llm_call_count": 1,
        "extra": extra_of(message, "cut"),
    }


def message_step(message: Message) -> Json:
    if message["role"] == "assistant":
        return reply_step(message)
    extra = extra_of(message, "note", "new_try", "briefing")
    return {
        "source": "system" if message.get("note") else "user",
        "message": message["content"],
        "extra": extra,
    }


def context_step(entry: Entry) -> Json:
    """The first has only the prompt. A later one holds all that the model sees from then on."""
    step = {"source": "system", "message": entry.get("system", "")}
    if kept := [{"content": one["content"], "extra": {"role": one["role"]}} for one in entry["messages"]]:
        boundary = {"context_management": {"type": "compaction", "boundary": "replace"}}
        step |= {"observation": {"results": kept}, "extra": boundary}
    return step


def result_for(step: Json, call_id: str | None) -> Json:
    """A call's result, made blank if it is not there yet."""
    results: list[Json] = step.setdefault("observation", {"results": []})["results"]
    if call_id not in [result["source_call_id"] for result in results]:
        results.append({"source_call_id": call_id})
    return next(result for result in results if result["source_call_id"] == call_id)


def timestamp(entry: Entry) -> str:
    return datetime.fromtimestamp(entry["time"], timezone.utc).isoformat(timespec="milliseconds")


def steps_of(entries: list[Entry]) -> list[Json]:
    steps: list[Json] = []
    callers: dict[str, Json] = {}
    for entry in entries:
        message = entry["message"] if entry["type"] == "message" else {}
        if message.get("role") == "tool":
            if caller := callers.get(message["call_id"]):
                extra = extra_of(message, "error", "details")
                result_for(caller, message["call_id"]).update(content=message["content"], extra=extra)
        elif message or entry["type"] == "context":
            step = message_step(message) if message else context_step(entry)
            steps.append(step | {"step_id": len(steps) + 1, "timestamp": timestamp(entry)})
            callers |= {call["tool_call_id"]: steps[-1] for call in step.get("tool_calls") or ()}
    return steps


def link(parent: list[Json], name: str, child: list[Json]) -> None:
    """A sub-agent belongs to the last reply before it, and there to a free call with its prompt, if any."""
    before = [
        step for step in parent if step.get("tool_calls") and step["timestamp"] <= child[0]["timestamp"]
    ]
    if not before:
        return
    step, prompts = before[-1], [one["message"] for one in child if one["source"] == "user"][:1]
    ids = [call["tool_call_id"] for call in step["tool_calls"] if call["arguments"].get("prompt") in prompts]
    free = (one for one in ids if "subagent_trajectory_ref" not in result_for(step, one))
    result_for(step, next(free, None)).setdefault("subagent_trajectory_ref", []).append(
        {"trajectory_id": name}
    )


def document(name: str, entries: list[Entry], agent: Json) -> Json:
    tools: list[Json] = next((entry["tools"] for entry in entries if entry.get("tools")), [])
    definitions = [{"type": "function", "function": tool} for tool in tools]
    return {
        "trajectory_id": name,
        "agent": agent | {"tool_definitions": definitions},
        "steps": steps_of(entries),
    }


def trajectory_of(record: Record, agent: Json) -> Trajectory | None:
    """None if the turn never began."""
    documents = [document(name, entries, agent) for name, entries in record.sessions.items()]
    documents = sorted(
        (one for one in documents if one["steps"]), key=lambda one: one["steps"][0]["timestamp"]
    )
    children = [one for one in documents if one["trajectory_id"].startswith("task-")]
    if not (root := next((one for one in documents if one not in children), None)):
        return None
    for child in children:
        link(root["steps"], child["trajectory_id"], child["steps"])
    totals = {
        "total_prompt_tokens": record.usage.tokens["input"],
        "total_cached_tokens": record.usage.tokens["cached"],
        "total_completion_tokens": record.usage.tokens["output"],
        "total_cost_usd": record.usage.cost,
        "total_steps": len(root["steps"]),
    }
    whole = {"session_id": root["trajectory_id"], "notes": NOTES, "final_metrics": totals}
    whole |= {
        "subagent_trajectories": children or None,
        "extra": {"done": record.done} if record.done else None,
    }
    return Trajectory.model_validate(root | whole)
