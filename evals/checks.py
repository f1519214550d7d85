"""What a task's check.py is written with.

A check runs in the agent's finished workspace, with the agent's answer on stdin, and fails by raising.
The agent's code runs only in child processes, so it cannot end the check early with a clean status.
"""

import os
import re
import subprocess
import sys
from fnmatch import fnmatch
from pathlib import Path

__all__ = [
    "PYTEST",
    "answer_is",
    "holds",
    "lines",
    "only_changed",
    "original",
    "passed_count",
    "run",
    "suite_passes",
    "text",
    "word_gone",
]

BY_PRODUCTS = {"__pycache__", ".pytest_cache", ".git", ".nanocode"}
FINISHED = "every assertion ran"
PYTEST = ("-m", "pytest", "-q", "-c", os.devnull, "--rootdir", ".", "-p", "no:cacheprovider")


def _start() -> Path:
    return Path(sys.argv[0]).parent / "start"


def _files(root: Path) -> list[Path]:
    paths = (path.relative_to(root) for path in root.rglob("*") if path.is_file())
    return [path for path in paths if not BY_PRODUCTS.intersection(path.parts)]


def text(path: str | Path) -> str:
    """A file in the workspace."""
    return Path(path).read_text(encoding="utf-8-sig")


def original(path: str | Path) -> str:
    """A file as it was at the start."""
    return text(_start() / path)


def lines(content: str) -> list[str]:
    """The lines that are not blank, without trailing spaces."""
    return [line.rstrip() for line in content.splitlines() if line.strip()]


def only_changed(*patterns: str) -> None:
    """Every starting file that matches no pattern is as it was. New files are allowed."""
    for path in _files(_start()):
        if not any(fnmatch(path.as_posix(), pattern) for pattern in patterns):
            assert path.is_file(), f"{path} is gone"
            assert path.read_bytes() == (_start() / path).read_bytes(), f"{path} was changed"


def word_gone(word: str, *paths: str) -> None:
    """None of these files has the word any more."""
    for path in paths:
        assert not re.search(rf"\b{re.escape(word)}\b", text(path)), f"{path} still has {word}"


def run(
    *command: str, stdin: str = "", status: int | None = 0, seconds: int = 30
) -> subprocess.CompletedProcess[str]:
    """Run a program, which must exit with `status` unless that is None."""
    done = subprocess.run(
        command, input=stdin, capture_output=True, encoding="utf-8", errors="replace", timeout=seconds
    )
    assert status in (None, done.returncode), f"exit status {done.returncode}: {done.stderr.strip()[-400:]}"
    return done


def holds(code: str) -> None:
    """Python code, which can import from the workspace, runs to its end."""
    done = run(sys.executable, "-c", f"{code}\nprint({FINISHED!r})")
    assert FINISHED in done.stdout, "the code exited early"


def passed_count(output: str) -> int:
    """How many tests passed, by pytest's last line."""
    counts = re.findall(r"(\d+) passed", output)
    return int(counts[-1]) if counts else 0


def suite_passes(count: int, *files: str) -> None:
    """All `count` tests in these files pass: none is skipped, and nothing ends pytest early."""
    done = run(sys.executable, *PYTEST, "-x", "--tb=short", *files, status=None, seconds=100)
    assert done.returncode == 0, done.stdout[-1200:]
    assert passed_count(done.stdout) == count, f"not all {count} tests ran"


def answer_is(right: str, *decoys: str) -> None:
    """The answer matches `right`, and no file changed.

    Decoys are patterns for the text around the fact. A good answer may mention one in passing;
    a pasted file or a list of guesses has more.
    """
    answer = sys.stdin.read()
    found = [
        pattern for pattern in (right, *decoys) if re.search(rf"(?<!\w)(?:{pattern})(?!\w)", answer, re.I)
    ]
    assert right in found, "the answer is wrong or missing"
    assert len(found) <= 2, "the answer lists several candidates"
    only_changed()
