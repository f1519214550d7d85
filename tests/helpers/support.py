"""What the tests share: the helpers of test_nanocode.py, and the real program as a process."""

import os
import subprocess
import sys
from pathlib import Path

from test_nanocode import (
    ScriptedBrain,
    call,
    make_agent,
    needs_sandbox,
    notices,
    project,
    results,
    scratch_home,
    use,
    wait_until,
)

__all__ = [
    "ScriptedBrain",
    "call",
    "make_agent",
    "needs_sandbox",
    "notices",
    "project",
    "results",
    "scratch_home",
    "use",
    "wait_until",
]

HELPERS = Path(__file__).resolve().parent
ROOT = HELPERS.parent.parent
PROGRAM = [sys.executable, str(ROOT / "nanocode.py")]


def bundled_extensions():
    """The file that holds each bundled extension's `setup`, by name, in the order of loading."""
    folder = ROOT / "nanocode_ext"
    found = {path.stem: path for path in folder.glob("[!_]*.py")}
    found |= {path.parent.name: path for path in folder.glob("[!_]*/__init__.py")}
    assert found.keys() >= {
        "acp",
        "browse",
        "coach",
        "local",
        "mcp",
        "recall",
        "repl",
        "skills",
        "subagent",
        "terminal",
        "undo",
        "web",
    }
    return dict(sorted(found.items()))


def run_program(project, *flags, stdin="", env=None):
    environment = {**os.environ, **(env or {})}
    options = {"capture_output": True, "text": True, "timeout": 120}
    return subprocess.run([*PROGRAM, *flags], cwd=project, input=stdin, env=environment, **options)


def model_flags(server, provider="custom", name="test-model"):
    url = server.url if provider in ("anthropic", "ollama") else f"{server.url}/v1"
    return ["--model", f"{provider}/{name}", "--base-url", url]
