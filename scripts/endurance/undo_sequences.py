"""Random agent turns, user changes, undos, redos and restarts, checked against pictures of the project."""

import os
import random
import stat
import subprocess
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import nanocode

from .harness import Figures, Violation, require, scratch_project

Picture = dict[str, tuple[int, bytes]]
PATHS = ("a", "b", "c", "a/x", "a/y", "b/x", "a/x/z")
ACTIONS = {"agent turn": 6, "user change": 4, "undo": 5, "redo": 4, "restart": 1}
ACTIONS_PER_SEQUENCE = 30


def picture(project: Path) -> Picture:
    """Every path's mode and content, but for the session logs."""
    found = {}
    for folder, folders, files in os.walk(project):
        for path in (Path(folder, name) for name in folders + files):
            name, mode = path.relative_to(project).as_posix(), path.lstat().st_mode
            if name != ".nanocode" and not name.startswith(".nanocode/sessions"):
                link = os.fsencode(os.readlink(path)) if stat.S_ISLNK(mode) else b""
                found[name] = mode, path.read_bytes() if stat.S_ISREG(mode) else link
    return found


def while_the_model_thinks(change: Callable[[], object]) -> None:
    """File times are coarse, so a change counts as the user's only some ticks away from any tool."""
    time.sleep(0.05)
    change()
    time.sleep(0.05)


def random_command(dice: random.Random) -> str:
    """It may well fail, as when a folder is written to. That is one more kind of turn."""
    path, other, text = dice.choice(PATHS), dice.choice(PATHS), dice.getrandbits(48)
    return dice.choice(
        [
            f"echo {text} >{path}",
            f"echo {text} >>{path}",
            f"echo {text} >>notes",
            f"rm -rf {path}",
            f"rm -f {path}; mkdir -p {path}; echo {text} >{path}/x",
            f"rm -rf {path}; echo {text} >{path}",
            f"mv {path} {other}",
            f"chmod {dice.choice(['700', '755', '770'])} {path}",
            f"ln -sfn {other} {path}",
            f"ln -f {other} {path}",
        ]
    )


class Sequence:
    """One project's history. It is also the agent's brain."""

    name, window = "mock/random", 1_000_000

    def __init__(self, project: Path, dice: random.Random, figures: Counter[str]) -> None:
        self.project, self.dice, self.figures = project, dice, figures
        self.done: list[tuple[Picture, Picture]] = []
        self.undone: list[tuple[Picture, Picture]] = []
        self.before: Picture = {}
        self.steps_left = 0
        self.app = nanocode.App(["--yes"], project)
        self.agent = self.app.new_agent(self)

    def think(self, *request: Any) -> nanocode.Message:
        if self.dice.random() < 0.15:
            while_the_model_thinks(self.write_notes)
        self.steps_left -= 1
        command = f"{random_command(self.dice)}; {random_command(self.dice)}; echo {self.steps_left}"
        calls = [{"name": "bash", "arguments": {"command": command}}]
        return {"calls": calls} if self.steps_left >= 0 else {"content": "Done."}

    def write_notes(self) -> None:
        """From here on, this is the version that undo has to come back to."""
        (self.project / "notes").write_text(f"mine {self.dice.getrandbits(48)}\n")
        self.before["notes"] = picture(self.project)["notes"]
        self.figures["user change in mid-turn"] += 1

    def act(self, action: str) -> None:
        if action == "agent turn":
            self.before, self.steps_left = picture(self.project), self.dice.randint(1, 3)
            require(self.agent.handle_input("Go.") == "Done.", "the turn failed")
            self.done, self.undone = [*self.done, (self.before, picture(self.project))], []
        elif action == "user change":
            subprocess.run(["bash", "-c", random_command(self.dice)], cwd=self.project, capture_output=True)
        elif action == "undo" and self.done:
            self.undone.append(turn := self.done.pop())
            self.travel("/undo", turn[1], turn[0])
        elif action == "redo" and self.undone:
            self.done.append(turn := self.undone.pop())
            self.travel("/redo", *turn)
        elif action == "restart" and self.agent.sessions():
            self.agent.close()
            self.agent = self.app.new_agent(self)
            self.agent.handle_input("/resume 1")
        else:
            return
        self.figures[action] += 1

    def travel(self, command: str, start: Picture, goal: Picture) -> None:
        present = picture(self.project)
        report = self.agent.handle_input(command)
        result = picture(self.project)
        require(present != start or result == goal, f"{command} gave {result}, not {goal}: {report}")
        for name, state in present.items():
            if stat.S_ISDIR(state[0]):
                continue
            is_users = state != start.get(name)
            expected = state if is_users else goal.get(name)
            require(
                result.get(name) == expected, f"{command} left {name} as {result.get(name)}, not {expected}"
            )
            if start.get(name) != goal.get(name):
                self.figures["files kept" if is_users else "files restored"] += 1


def run(folder: Path, count: int = 100, seed: int = 0) -> Figures:
    figures = Counter({"sequences": count})
    for number in range(seed, seed + count):
        dice = random.Random(number)
        with scratch_project(folder / str(number)) as project:
            sequence = Sequence(project, dice, figures)
            try:
                for action in dice.choices(list(ACTIONS), list(ACTIONS.values()), k=ACTIONS_PER_SEQUENCE):
                    sequence.act(action)
            except Violation as violation:
                raise Violation(f"with seed {number}, {violation}") from None
            finally:
                sequence.app.close()
    return dict(figures)
