"""What the checks share: a scratch project and home, the real program, and the tests' fake provider."""

import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

ROOT = Path(__file__).resolve().parents[2]
Figures = dict[str, float]

sys.path.append(str(ROOT / "tests/helpers"))
fake: Any = importlib.import_module("fake_provider")


class Violation(Exception):
    """nanocode broke a promise."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise Violation(problem)


@contextmanager
def scratch_project(folder: Path) -> Iterator[Path]:
    """An empty project, and an environment with none of the user's settings or keys."""
    project, home = folder / "scratch-project", folder / "scratch-home"
    project.mkdir(parents=True)
    home.mkdir()
    keys = dict.fromkeys(("ANTHROPIC_API_KEY", "OPENAI_API_KEY"), "key-for-the-fake-server")
    with mock.patch.dict(os.environ, {"PATH": os.environ["PATH"], "HOME": str(home), **keys}, clear=True):
        yield project.resolve()


def program(server: Any, provider: str, window: int, *flags: str) -> list[str]:
    url = server.url if provider in ("anthropic", "ollama") else f"{server.url}/v1"
    model = ["--model", f"{provider}/test-model", "--base-url", url, "--context-window", str(window)]
    return [sys.executable, str(ROOT / "nanocode.py"), *model, "--yes", *flags]
