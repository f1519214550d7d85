"""Run one agent on one task in a scratch copy, judge it, and keep the record."""

import itertools
import json
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from bench import peers
from evals import agents
from evals.catalog import REPOSITORY, TASKS, Task
from evals.processes import can_confine, confined, supervise

__all__ = ["Result", "Run", "judge"]

Result = dict[str, Any]
CHECK_SECONDS = 120


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""


@contextmanager
def _scratch_folder() -> Iterator[Path]:
    """The first free numbered folder.

    Agents put the path in their prompt, so a random one would defeat the server's prompt cache
    and change the replies from run to run.
    """
    for number in itertools.count(1):
        folder = Path(tempfile.gettempdir()).resolve() / f"eval-{number}"
        with suppress(FileExistsError):
            folder.mkdir(mode=0o700)
            break
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def judge(task: Task, scratch: Path, answer: str) -> str | None:
    """Run the task's check on scratch/project, and return why it failed, or None for a pass."""
    command = [sys.executable, str(task.folder / "check.py")]
    if can_confine():  # the check runs code that the model wrote
        command = confined(command, scratch, hidden=[], network=False)
    env = peers.scratch_environment(scratch / "check-home")
    # Bytecode from the agent's runs can outlive an edit made in the same second.
    env |= {"PYTHONPATH": str(REPOSITORY), "PYTHONDONTWRITEBYTECODE": "1"}
    for stale in (scratch / "project").rglob("__pycache__/*.pyc"):
        stale.unlink()
    deadline = time.monotonic() + CHECK_SECONDS
    with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as log:
        stdin.write(answer.encode(errors="replace"))
        stdin.seek(0)
        process = subprocess.Popen(
            command,
            cwd=scratch / "project",
            env=env,
            stdin=stdin,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        if supervise(process, lambda: "timeout" if time.monotonic() > deadline else None):
            return f"the check took more than {CHECK_SECONDS} s"
        log.seek(0)
        output = log.read().decode(errors="replace")
    return None if process.returncode == 0 else output[-2000:] or f"exit status {process.returncode}"


@dataclass(frozen=True)
class Run:
    """One agent and model, with a folder for its records. Setting `cancel` stops the tasks under way."""

    settings: agents.Settings
    out: Path
    peers_dir: Path = peers.DEFAULT_DIR
    cancel: threading.Event = field(default_factory=threading.Event)

    def saved(self, task: Task) -> Result | None:
        path = self.out / task.name / "result.json"
        return json.loads(_read(path)) if path.exists() else None

    def attempt(self, task: Task) -> Result | None:
        """Run and judge a task. A cancelled one leaves no result, so a resumed run does it again."""
        if self.cancel.is_set():
            return None
        record = self.out / task.name
        record.mkdir(parents=True, exist_ok=True)
        with _scratch_folder() as scratch:
            task.copy_to(scratch / "project")
            started = time.monotonic()
            outcome = self._run_agent(task, scratch, record)
            seconds = round(time.monotonic() - started, 1)
            if self.cancel.is_set():
                return None
            failure = judge(task, scratch, outcome.answer)
        result = {"task": task.name, "level": task.level, "passed": failure is None, "seconds": seconds}
        result |= {**asdict(outcome), "failure": failure}
        partial = record / "result.partial"
        partial.write_text(json.dumps(result, indent=2), encoding="utf-8")
        partial.replace(record / "result.json")
        return result

    def _run_agent(self, task: Task, scratch: Path, record: Path) -> agents.Outcome:
        agent, home = self.settings.agent, scratch / "home"
        # The repository's history and earlier records give the checks away too.
        hidden = [folder for folder in (TASKS, REPOSITORY / ".git", self.out) if folder.is_dir()]
        launch = agents.launch(self.settings, task.prompt, home, hidden, self.peers_dir)
        command = (
            launch.command if agent == "nanocode" else confined(launch.command, scratch, hidden, network=True)
        )
        log = record / "log.txt"
        transcript = record / (peers.MINI_TRAJECTORY if agent == "mini" else "transcript.jsonl")
        deadline = time.monotonic() + self.settings.timeout
        with log.open("wb") as stderr, transcript.open("wb") as stdout:
            process = subprocess.Popen(
                command,
                cwd=scratch / "project",
                env=launch.env,
                stdin=subprocess.DEVNULL,
                stdout=stderr if agent == "mini" else stdout,
                stderr=stderr,
                start_new_session=True,
            )
            live = home / peers.MINI_TRAJECTORY if agent == "mini" else transcript
            limit = supervise(
                process, lambda: self._limit_reached(deadline, live), interrupt=agent == "nanocode"
            )
        if live != transcript:
            transcript.write_text(_read(live), encoding="utf-8")
        outcome = agents.read_outcome(agent, _read(transcript))
        if limit and outcome.reason != "done":
            outcome.reason = limit
        return outcome

    def _limit_reached(self, deadline: float, transcript: Path) -> str | None:
        if self.cancel.is_set():
            return "interrupted"
        if time.monotonic() > deadline:
            return "timeout"
        return (
            None if self.settings.agent == "nanocode" else agents.peer_limit(self.settings, _read(transcript))
        )
