"""One very long turn in a small window, against a server that refuses any request that overflows it."""

import json
import subprocess
from pathlib import Path
from typing import Any

from .harness import Figures, fake, program, require, scratch_project

TASK = "Port every module, and never touch the database."
ALLOWED_GROWTH_MB = 5  # From the first quarter's end to the last step.


def step(number: int) -> Any:
    name = f"module_{number // 4}.py"
    calls = [
        ("write", {"path": name, "content": f"first = {number}\n" + "value = 1\n" * 150}),
        ("read", {"path": name}),
        ("edit", {"path": name, "old_text": "first", "new_text": "ported"}),
        ("bash", {"command": f"seq {number} {number + 1000}"}),
    ]
    return fake.Reply(f"Step {number}. " + "word " * 60, "hm", [calls[number % 4]], piece=2000)


def megabytes_used(pid: int) -> float:
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(pid)])) / 1024


def run(folder: Path, steps: int = 2000, window: int = 32_000) -> Figures:
    memory: list[float] = []
    done = summaries = 0

    def script(body: object) -> Any:
        nonlocal done, summaries
        del server.requests[:], server.raw_requests[:]
        if "Write the notes now" in (text := json.dumps(body)):
            summaries += 1
            return "Porting goes on."
        require(TASK in text, f"step {done} lacks the task")
        if done and done % (steps // 4) == 0:
            memory.append(megabytes_used(process.pid))
        done += 1
        return step(done - 1) if done <= steps else "Finished."

    with scratch_project(folder) as project, fake.FakeProvider(script, context_window=window) as server:
        argv = program(server, "custom", window, "--json", "--max-steps", str(steps + 1), "-p", TASK)
        with subprocess.Popen(argv, cwd=project, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
            events = [json.loads(line) for line in process.communicate()[0].splitlines()]
    require(not server.refusals, f"refused: {server.refusals[:3]}")
    require(events[-1]["answer"] == "Finished.", f"the task ended with {events[-1]}")
    ported = sum(path.read_text().startswith("ported") for path in project.glob("*.py"))
    require(ported == steps // 4, f"only {ported} modules were ported")
    require(max(memory) - memory[0] <= ALLOWED_GROWTH_MB, f"memory grew: {memory} MB")
    compactions = sum(event.get("text", "").startswith("Compacted") for event in events)
    figures: Figures = {"steps": steps, "compactions": compactions, "summaries": summaries}
    return figures | {f"MB at step {steps // 4 * at}": used for at, used in enumerate(memory, 1)}
