"""The kernel names a denied file only to root, so paths are held against the sandbox's policy instead."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from nanocode import FILE_DENIAL, UNKNOWN, CommandJudge, Policy, ShellParser, within

FULL_ACCESS = 'call again with access="full"'
PATH_IN_LINE = (  # The surest first.
    r"""(?<!\w)['"‘`]([^'"‘’`]*/[^'"‘’`]*)['"’`]""",
    r": (/[^:]+):",
    r"""[^\s:'"‘’`(),=]*/[^\s:'"‘’`(),]*""",
    r"""([^\s:'"‘’`]+)['"’`]?(?:: (?:Permission|Operation|Read-only)|$(?<=['"’`]))""",
)


def denied_paths(
    command: str, policy: Policy, environment: Mapping[str, str], project: Path, output: str, has_failed: bool
) -> list[str]:
    """Of the paths that a command or its complaints name, those that only the sandbox keeps from it."""
    complaints = complaints_in(output)
    if not (complaints or has_failed or "/dev/null" in command):
        return []
    judge = CommandJudge(project, environment, ())
    named, redirected = paths_in_script(judge, command)
    last_folder = Path(judge.variables["PWD"])
    refused = paths_in_text("\n".join(complaints), last_folder)
    mentioned = [*refused, *named, *(paths_in_text(output[-2000:], last_folder) if has_failed else ())]
    hidden = [path for path in mentioned if hides(policy, path) and os.path.lexists(path)]
    is_planning = not lets_write(policy, project)
    closed = [path for path in (*redirected, *refused) if is_closed(path, policy, named)]
    sentences = [f"The sandbox hides {path}. If it is needed, {FULL_ACCESS}." for path in hidden]
    for path in closed:
        folder = shlex.quote(str(nearest_folder(path)))
        advice = f"Work in the project, ask the user for --add-dir {folder}, or {FULL_ACCESS}."
        if is_planning:
            advice = "The project is read-only in plan mode."
        sentences.append(f"The sandbox denied access to {path}. {advice}")
    return list(dict.fromkeys(sentences))[:3]


def complaints_in(output: str) -> list[str]:
    return [line[:1000] for line in output.split("\n") if re.search(FILE_DENIAL, line, re.I)][:20]


def paths_in_text(text: str, folder: Path) -> list[Path]:
    words: list[str] = []
    for line in text.split("\n"):
        words += next(filter(None, (re.findall(pattern, line) for pattern in PATH_IN_LINE)), [])
    return [Path(os.path.realpath(folder / os.path.expanduser(word))) for word in words]


def nearest_folder(path: Path) -> Path:
    return next(one for one in (path, *path.parents) if os.path.isdir(one))


def is_closed(path: Path, policy: Policy, named: Sequence[Path]) -> bool:
    """Whether the user could write there, and a command cannot. A program is named for other reasons."""
    is_program = os.path.isfile(path) and os.access(path, os.X_OK) and path not in named
    if is_program or lets_write(policy, path) or hides(policy, path) or path.is_relative_to("/proc"):
        return False
    return os.access(path if os.path.lexists(path) else nearest_folder(path), os.W_OK)


def paths_in_script(judge: CommandJudge, text: str) -> tuple[list[Path], list[Path]]:
    """What a script's words would be as paths, and the files that it redirects output to."""
    named, redirected = [], []
    with suppress(RecursionError, ValueError):
        for command in ShellParser(text).parse():
            words = judge.expand(command.words)
            judge.remember(words)
            named += [judge.locate(word) for word in words[1:] if "/" in word]
            targets = [word for word in judge.expand(command.writes_to) if UNKNOWN not in word]
            redirected += [judge.locate(word) for word in targets if not re.match(r"/dev/|[\d-]$", word)]
    return named, redirected


def hides(policy: Policy, path: Path) -> bool:
    return within(path, policy.hidden) and not within(path, policy.readable)


def lets_write(policy: Policy, path: Path) -> bool:
    return any(
        path.is_relative_to(folder)
        and not within(path, (hole for hole in holes if hole.is_relative_to(folder)))
        for folder, holes in policy.writable
    )
