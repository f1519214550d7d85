"""Record what mature clients send: pi-ai, and for Ollama's own format its official Python package.

python -m bench.peers && pip install ollama
PYTHONPATH=tests/helpers python -m tests.core.peer.record
"""

import json
import subprocess
import tempfile
from importlib.metadata import version
from pathlib import Path
from unittest import mock

from support import model_flags

from bench.peers import DEFAULT_DIR

from .conversation import EFFORT, IMAGE, KEY, MODELS, new_server, sent_to, through_nanocode

HERE = Path(__file__).parent
PI = DEFAULT_DIR / "npm/node_modules/@earendil-works/pi-ai"


def through_pi(provider, url, plan):
    plan |= {"package": str(PI), "provider": provider, "model": MODELS[provider], "url": url}
    plan |= {"key": KEY, "effort": EFFORT, "image": IMAGE}
    subprocess.run([DEFAULT_DIR / "node/bin/node", HERE / "client.mjs", json.dumps(plan)], check=True)
    return f"pi-ai {json.loads((PI / 'package.json').read_text())['version']}"


def through_ollama(provider, url, plan):
    import ollama

    client = ollama.Client(url, headers={"authorization": f"Bearer {KEY}"}, trust_env=False)
    tools = [{"type": "function", "function": tool} for tool in plan["tools"]]
    seen = {"text": {"content": "alpha"}, "gone": {"content": "It is gone."}}
    seen["picture"] = {"content": "A dot.", "images": [IMAGE["data"]]}

    def ask(system, messages, tools=None):
        messages = [{"role": "system", "content": system}, *messages]
        parts = [
            part.message
            for part in client.chat(MODELS[provider], messages, tools=tools, think=True, stream=True)
        ]
        texts = {name: "".join(part.get(name) or "" for part in parts) for name in ("content", "thinking")}
        return {
            "role": "assistant",
            **texts,
            "tool_calls": [call for part in parts for call in part.tool_calls or ()],
        }

    def turn(messages):
        while calls := (reply := ask("SYSTEM", messages, tools))["tool_calls"]:
            results = [
                {"role": "tool", "tool_name": "look", **seen[call.function.arguments["at"]]} for call in calls
            ]
            messages += [reply, *results]
        return [*messages, reply]

    history = turn([{"role": "user", "content": "Compare them.", "images": [IMAGE["data"]]}])
    ask("SUMMARY_SYSTEM", [{"role": "user", "content": "SUMMARY_TASK"}])
    turn(
        [
            {"role": "user", "content": "NOTES"},
            *history[-plan["kept"] :],
            {"role": "user", "content": "Sure?"},
        ]
    )
    return f"ollama {version('ollama')}"


def record(provider):
    with tempfile.TemporaryDirectory() as project:
        _, plan = through_nanocode(provider, project)
    # The client is recorded, not judged.
    with new_server(provider) as server, mock.patch("fake_rules.check_request"):
        play = through_ollama if provider == "ollama" else through_pi
        client = play(provider, model_flags(server, provider)[-1], plan)
    return [{"provider": provider, "client": client, "request": request} for request in sent_to(server)]


if __name__ == "__main__":
    lines = [json.dumps(entry) + "\n" for provider in MODELS for entry in record(provider)]
    (HERE / "requests.jsonl").write_text("".join(lines))
