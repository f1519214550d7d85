"""What the tests share: a scripted brain, a fully wired agent, and the real program as a process."""

import copy
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

import nanocode

HELPERS = Path(__file__).resolve().parent
ROOT = HELPERS.parent.parent
PROGRAM = [sys.executable, str(ROOT / "nanocode.py")]
needs_sandbox = pytest.mark.skipif(not nanocode.find_sandbox(), reason="this machine has no sandbox")


def bundled_extensions():
    """The file that holds each bundled extension's `setup`, by name, in the order of loading."""
    folder = ROOT / "nanocode_ext"
    found = {path.stem: path for path in folder.glob("[!_]*.py")}
    found |= {path.parent.name: path for path in folder.glob("[!_]*/__init__.py")}
    assert found.keys() >= {"acp", "browse", "local", "mcp", "recall", "repl", "skills", "subagent", "web"}
    return dict(sorted(found.items()))


def call(name, /, **arguments):
    return {"name": name, "arguments": arguments}


class ScriptedBrain:
    """Each reply is a text, a call, a list of calls, a whole message, an error, or a function giving one."""

    name = "mock/scripted"

    def __init__(self, *replies, window=128_000):
        self.replies, self.window, self.requests = list(replies), window, []

    def think(self, system, messages, tools, emit, cancel):
        self.requests.append({"system": system, "messages": copy.deepcopy(messages), "tools": tools})
        reply = self.replies.pop(0)
        reply = reply() if callable(reply) else reply
        if isinstance(reply, BaseException):
            raise reply
        if isinstance(reply, str):
            return {"content": reply}
        if isinstance(reply, list) or "name" in reply:
            return {"calls": reply if isinstance(reply, list) else [reply]}
        return reply


@pytest.fixture(autouse=True)
def scratch_home(tmp_path, monkeypatch):
    for name in list(os.environ):
        is_setting = name in nanocode.URL_VARIABLES or name.startswith(("NANOCODE_", "XDG_"))
        if is_setting or nanocode.is_secret_variable(name):
            monkeypatch.delenv(name)
    home = tmp_path / "home"
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    return home


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    return folder.resolve()


@pytest.fixture
def make_agent(project):
    """Make an agent as `main` does, on a scripted brain. It has `.events`, `.questions` and `.app`."""
    apps = []

    def make(*replies, flags=(), answer=True, window=128_000):
        events, questions = [], []

        def approve(question):
            questions.append(question)
            return answer(question) if callable(answer) else answer

        app = nanocode.App(
            flags, project, notify=lambda text: events.append({"type": "notice", "text": text})
        )
        apps.append(app)
        agent = app.new_agent(ScriptedBrain(*replies, window=window), approve=approve, on_event=events.append)
        agent.events, agent.questions, agent.app = events, questions, app
        return agent

    yield make
    for app in apps:
        app.close()


def use(agent, name, /, **arguments):
    """Have the model make one call in a turn of its own, and return the result message."""
    agent.brain.replies[:0] = [call(name, **arguments), "Done."]
    agent.handle_input("Go on.")
    return results(agent)[-1]


def results(agent):
    return [message for message in agent.messages if message["role"] == "tool"]


def notices(agent):
    return "\n".join(event["text"] for event in agent.events if event["type"] in ("notice", "error"))


def run_program(project, *flags, stdin="", env=None):
    environment = {**os.environ, **(env or {})}
    options = {"capture_output": True, "text": True, "timeout": 120}
    return subprocess.run([*PROGRAM, *flags], cwd=project, input=stdin, env=environment, **options)


def model_flags(server, provider="custom", name="test-model"):
    url = server.url if provider in ("anthropic", "ollama") else f"{server.url}/v1"
    return ["--model", f"{provider}/{name}", "--base-url", url]


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value
