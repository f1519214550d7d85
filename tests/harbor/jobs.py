"""Tasks with a scripted model, and running them through the real `harbor run`."""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from fake_provider import FakeProvider, Reply
from support import ROOT

KEY = "sk-test-7Hq2Lw9Zx4Vb"
USAGE = (1000, 100, 400)  # Input, output and cached, for each reply that `says` and `calls` make.


def times(replies):
    return tuple(replies * tokens for tokens in USAGE)


def says(text="Done."):
    return Reply(text, usage=USAGE)


def calls(name, **arguments):
    return Reply(calls=[(name, arguments)], usage=USAGE)


def runs(command):
    return calls("bash", command=command)


@dataclass
class Task:
    script: list  # The model's replies. A function is called with the request, and gives one.
    verifier: str = "true"  # The reward is 1 if this script exits 0.
    instruction: str = "Do the work."
    files: dict = field(default_factory=dict)  # Under environment/.
    config: str = ""

    def save(self, folder):
        test = "bash -ex /tests/check.sh; echo $(($? == 0)) > /logs/verifier/reward.txt"
        files = {f"environment/{name}": text for name, text in {"Dockerfile": "", **self.files}.items()}
        files |= {"tests/test.sh": f"#!/bin/bash\n{test}\n", "tests/check.sh": self.verifier}
        files |= {"instruction.md": f"{self.instruction} [task {folder.name}]", "task.toml": self.config}
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
            (folder / name).chmod(0o755)


class Trial:
    def __init__(self, folder, requests):
        self.folder, self.requests = folder, requests
        self.result = json.loads((folder / "result.json").read_text())
        self.context = self.result["agent_result"]
        self.error = self.result["exception_info"] or {}

    @property
    def outcome(self):
        """The error's type and the reward. What explains them is printed, for a test that fails."""
        for name in ("verifier/test-stdout.txt", "exception.txt", "agent/output.txt"):
            print(*(path.read_text() for path in self.folder.glob(name)))
        rewards = (self.result["verifier_result"] or {}).get("rewards", {})
        return self.error.get("exception_type"), rewards.get("reward")

    @property
    def tokens(self):
        return tuple(self.context[f"n_{kind}_tokens"] for kind in ("input", "output", "cache"))

    @property
    def trajectory(self):
        from harbor.utils.trajectory_validator import TrajectoryValidator

        validator, path = TrajectoryValidator(), self.folder / "agent/trajectory.json"
        assert validator.validate(path), validator.get_errors()
        return json.loads(path.read_text())

    @property
    def results(self):
        steps = [step for step in self.trajectory["steps"] if step["source"] == "agent"]
        return [result for step in steps for result in step.get("observation", {}).get("results", ())]


def harbor_run(folder, *flags, **variables):
    """With no settings of the tester's but those for the package index, and no call to Harbor's makers."""
    kept = {name: value for name, value in os.environ.items() if re.match("PATH$|UV_|SSL_|TMPDIR", name)}
    quiet = {"HARBOR_TELEMETRY": "off", "LITELLM_LOCAL_MODEL_COST_MAP": "True", "COLUMNS": "500"}
    environment = {**kept, **quiet, "HOME": str(folder), "PYTHONPATH": str(ROOT), **variables}
    command = [Path(sys.executable).with_name("harbor"), "run", "--agent", "nanocode_harbor:Nanocode"]
    command += ["--env", "tests.harbor.bubblewrap:Bubblewrap", "--path", "tasks", "--job-name", "job"]
    options = {"capture_output": True, "text": True, "timeout": 600, "stdin": subprocess.DEVNULL}
    return subprocess.run([*command, "--yes", *flags], cwd=folder, env=environment, **options)


def run_job(folder, tasks, *flags, model="anthropic/claude-sonnet-5-6", **variables):
    """Run all the tasks at once. Returns each one's trial, by name."""
    requests = {name: [] for name in tasks}

    def reply(request):
        name = re.search(r"\[task ([\w-]+)\]", json.dumps(request))[1]
        entry = tasks[name].script[len(requests[name])]
        requests[name].append(request)
        return entry(request) if callable(entry) else entry

    for name, task in tasks.items():
        task.save(folder / "tasks" / name)
    provider = model.partition("/")[0]
    with FakeProvider(reply, key=KEY) as server:
        url = server.url if provider == "anthropic" else f"{server.url}/v1"
        flags = ["--model", model, "--base-url", url, "--n-concurrent", str(len(tasks)), *flags]
        done = harbor_run(folder, *flags, **{f"{provider.upper()}_API_KEY": KEY}, **variables)
    assert (done.returncode, server.refusals) == (0, []), done.stdout + done.stderr
    assert KEY not in done.stdout + done.stderr
    return {name: Trial(next(folder.glob(f"jobs/job/{name}__*")), requests[name]) for name in tasks}
