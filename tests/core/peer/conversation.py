"""The conversation: thinking, parallel calls, a failed call, images, and a compaction."""

import json
import re

from fake_provider import FakeProvider, Reply
from support import model_flags

import nanocode

MODELS = {
    "anthropic": "claude-sonnet-5-5",
    "openai": "gpt-6.2-sol",
    "deepseek": "deepseek-flash",
    "openrouter": "anthropic/claude-sonnet-5.5",
    "groq": "openai/gpt-oss-120b",
    "gemini": "gemini-3.8-flash",
    "ollama": "qwen3",
    "lmstudio": "local-model",
    "llamacpp": "local-model",
    "custom": "local-model",
}
KEY = "sk-the-key"
EFFORT = "high"
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
IMAGE = {"type": "image/png", "data": PNG}
REPLIES = [
    Reply(
        "Looking.", "Both at once.", [("look", {"at": "text"}, "call_a"), ("look", {"at": "gone"}, "call_b")]
    ),
    Reply(thinking="Now the picture.", calls=[("look", {"at": "picture"}, "call_c")]),
    Reply("They match.", "That is all."),
    Reply("The notes."),
    Reply("Yes.", "Still so."),
]
# What the server makes up anew for each reply, or derives from the prompt.
MADE_UP = r"(?<=\b(?:rs|fc)_)\w{16,}|(?<=\bmsg_)\w{16}"
MADE_UP += r"|\b[0-9a-f]{24}\.[0-9a-f]{24}\b|(?<=_content\": \")[0-9a-f]{24}"


def look(ctx: nanocode.Context, at: str, closely: bool = False) -> str | nanocode.Result:
    """Look at a thing."""
    if at == "gone":
        raise nanocode.ToolError("It is gone.")
    return nanocode.Result("A dot.", [IMAGE]) if at == "picture" else "alpha"


def new_server(provider):
    flavour = None if provider in ("anthropic", "openai", "ollama", "custom") else provider
    return FakeProvider(list(REPLIES), flavour=flavour, capabilities=["tools", "thinking", "vision"])


def through_nanocode(provider, project):
    """The requests, and the texts of nanocode's own that a client needs to send the same."""
    with new_server(provider) as server:
        _, name, _, url = model_flags(server, provider, MODELS[provider])
        settings = {nanocode.PROVIDERS[provider].key_variable: KEY}
        brain = nanocode.HttpBrain(name, settings, url, window=100_000, effort=EFFORT)
        agent = nanocode.Agent(brain, project=project, tools={"look": look}, approve=lambda question: True)
        asked = []
        think = brain.think
        brain.think = lambda system, messages, *rest: (
            asked.append([system, messages]) or think(system, messages, *rest)
        )
        agent.handle_input("Compare them.", images=[IMAGE])
        agent.handle_input("/compact")
        kept = len(agent.messages) - 1
        assert agent.handle_input("Sure?") == "Yes." and server.refusals == []
        agent.close()
    texts = {
        "SYSTEM": asked[0][0],
        "SUMMARY_SYSTEM": asked[3][0],
        "SUMMARY_TASK": asked[3][1][0]["content"],
        "NOTES": asked[4][1][0]["content"],
    }
    return sent_to(server, texts), {"kept": kept, "tools": agent.session.tools}


def sent_to(server, texts=None):
    """Each request with the headers that matter, and with names for the texts that vary."""
    wanted = ("authorization", "x-api-key", "anthropic-version", "anthropic-beta")
    requests = [
        {"path": path, "headers": {name: headers[name] for name in wanted if name in headers}, **body}
        for path, headers, body in zip(server.paths, server.headers, server.requests, strict=True)
    ]
    text = json.dumps(requests)
    for name, value in (texts or {}).items():
        text = text.replace(json.dumps(value)[1:-1], name)
    return json.loads(re.sub(MADE_UP, "MADE_UP", text))
