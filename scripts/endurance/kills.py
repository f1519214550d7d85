"""Kill the program at random moments. Each run resumes the one before, on a provider chosen at random."""

import json
import random
import re
import subprocess
import threading
import time
from collections import Counter
from pathlib import Path
from typing import Any

from .harness import Figures, fake, program, require, scratch_project

PROVIDERS = ("anthropic", "openai", "custom", "ollama")
KILLS_PER_SESSION = 20
WINDOW = 1_000_000  # No compaction, so every message has to be there.


def markers(text: str) -> list[str]:
    """Each prompt, reply and command output holds a word that nothing else does."""
    return re.findall(r"(?:prompt|reply|output)-\d+-\d+", text)


def step(run: int, number: int) -> Any:
    calls = [
        ("write", {"path": f"{run}-{number}.txt", "content": "text\n" * 200}),
        ("bash", {"command": f"printf 'output-%s' {run}-{number}"}),
        ("read", {"path": f"{run}-{number}.txt"}),
    ]
    return fake.Reply(f"reply-{run}-{number}", thinking="hm", calls=calls, piece=400)


def one_run(project: Path, run: int, dice: random.Random, kill: bool) -> tuple[list[list[str]], list[str]]:
    """Returns the markers in each request, and those of the replies that the program reported."""
    fatal_request, reached = dice.randint(0 if run else 1, 3), threading.Event()

    def script(body: object) -> Any:
        if len(server.requests) >= fatal_request:
            reached.set()
        return step(run, len(server.requests)) if kill else "Finished."

    with fake.FakeProvider(script) as server, (project.parent / "events").open("w+") as events:
        flags = ["--json", "-p", f"prompt-{run}-0", *(["-c"] if run else [])]
        argv = program(server, dice.choice(PROVIDERS), WINDOW, *flags)
        quiet = subprocess.DEVNULL
        with subprocess.Popen(argv, cwd=project, stdin=quiet, stdout=events, stderr=quiet) as process:
            try:
                if kill:
                    require(not fatal_request or reached.wait(120), f"run {run} stopped making requests")
                    time.sleep(dice.uniform(0, 0.08 if fatal_request else 0.5))
                    require(process.poll() is None, f"run {run} ended by itself")
                else:
                    require(process.wait(120) == 0, "the last resume failed")
            finally:
                process.kill()
        events.seek(0)
        reported = [json.loads(line) for line in events if line.endswith("\n")]
        # A kill while a request is being sent leaves the server with part of one.
        whole = [body for body in server.requests if body is not None]
        require(len(server.refusals) <= len(server.requests) - len(whole), f"refused: {server.refusals}")
    replies = [word for event in reported if event["type"] == "reply" for word in markers(event["text"])]
    return [markers(json.dumps(body)) for body in whole], replies


def one_session(project: Path, kills: int, dice: random.Random) -> Counter[str]:
    sent: list[str] = []
    reported: set[str] = set()
    for run in range(kills + 1):
        requests, replies = one_run(project, run, dice, kill=run < kills)
        for request in requests:
            require(request[: len(sent)] == sent, f"run {run} lost or reordered messages sent before")
            require(reported <= set(request), f"run {run} lacks {reported - set(request)}")
            require(len(set(request)) == len(request), f"run {run} sent a message twice")
            sent = request
        reported.update(replies)
    [log] = (project / ".nanocode/sessions").glob("*.jsonl")
    cut_off = log.read_bytes().count(b"Interrupted: this call")
    return Counter({"kills": kills, "messages checked": len(sent), "calls cut off": cut_off})


def run(folder: Path, count: int = 200, seed: int = 0) -> Figures:
    dice, totals = random.Random(seed), Counter[str]()
    for done in range(0, count, KILLS_PER_SESSION):
        with scratch_project(folder / str(done)) as project:
            totals.update(one_session(project, min(KILLS_PER_SESSION, count - done), dice))
    return dict(totals)
