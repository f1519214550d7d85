"""What a tool call says that it will change. A change to one of its targets is known to be the agent's."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from nanocode import EXPANSION, ShellParser, glob_to_regex, unwrap
from nanocode_ext.undo.entries import folders_above
from nanocode_ext.undo.journal import Call

CHANGE_ALL_ARGUMENTS = {"rm", "rmdir", "mv", "mkdir", "touch", "chmod", "tee", "truncate", "unlink"}
PLACE_AT_LAST_ARGUMENT = {"cp", "ln", "mv", "install"}
COMPRESSORS = {"gzip": ".gz", "bzip2": ".bz2", "xz": ".xz", "zstd": ".zst"}
OUTSIDE = ("/", "../", f"{EXPANSION}HOME")
GIT_REWRITERS = {
    *("reset", "restore", "stash", "checkout", "switch", "apply"),
    *("merge", "rebase", "cherry-pick", "revert", "pull", "am"),
}
STAGING_COMMANDS = {"add", "mv", "rm", *GIT_REWRITERS}
FORMATTERS = {"ruff", "black", "isort", "prettier", "eslint", "biome", "gofmt", "rustfmt", "clang-format"}
RUNNERS = r"(?:npx|bunx|uvx|(?:uv|poetry) run|python[\d.]* -m) "
PACKAGE_FILES = {
    "npm|pnpm|yarn|bun": ("package.json", "package-lock.json", "pnpm-lock.yaml", "yarn.lock", "node_modules"),
    "uv|poetry": ("pyproject.toml", "uv.lock", "poetry.lock", ".venv"),
    "cargo": ("Cargo.toml", "Cargo.lock"),
    "go": ("go.mod", "go.sum"),
}
PACKAGE_COMMANDS = {
    "install",
    "i",
    "ci",
    "add",
    "remove",
    "uninstall",
    "update",
    "sync",
    "lock",
    "get",
    "mod",
}


def call_of_write(name: str) -> Call:
    with_its_folders = (one for one in (name, *folders_above(name)) if one)
    return Call(targets="|".join(map(re.escape, with_its_folders)), is_command=False)


def call_of_command(script: str, project: Path) -> Call:
    globs: set[str] = set()
    stages = moves_in = False
    rewriting = []
    for command in ShellParser(script).parse():
        words = [word.removeprefix(f"{project}/") for word in unwrap(command.words)[1]] or [""]
        stages |= words[0] == "git" and not STAGING_COMMANDS.isdisjoint(words)
        moves_in |= words[0] == "mv" and any(word.startswith(OUTSIDE) for word in words[:-1])
        if words[0] not in ("cd", "set", "echo", "head", "tail"):
            rewriting.append(is_rewriter(words))
        for word in (*command.writes_to, *targets_of(words)):
            path = re.sub(r"^(\.\./|/)+", "", os.path.normpath(word).removeprefix(f"{project}/"))
            globs.update((path, *folders_above(path)))
    # After a `cd`, a target may be in any folder.
    targets = "|".join(f"(?:.*/)?{glob_to_regex(glob)}" for glob in sorted(globs) if glob)
    return Call(targets=targets, stages=stages, moves_in=moves_in, rewrites=set(rewriting) == {True})


def is_rewriter(words: list[str]) -> bool:
    program, *arguments = re.sub(f"^{RUNNERS}", "", " ".join(words)).split(" ")
    if program == "git":
        return not GIT_REWRITERS.isdisjoint(arguments[:1])
    return os.path.basename(program) in FORMATTERS or arguments[:1] == ["fmt"]


def targets_of(words: list[str]) -> Iterator[str]:
    program, *arguments = words
    paths = [word for word in arguments if not word.startswith("-")]
    if program == "git" and paths[:1] in (["mv"], ["rm"]):
        yield from targets_of(paths)
    is_in_place = any(re.match(r"-\w*i|--in-place", word) for word in arguments)
    if program in CHANGE_ALL_ARGUMENTS or (program in ("sed", "perl") and is_in_place):
        yield from paths
    if program in PLACE_AT_LAST_ARGUMENT and paths:
        yield paths[-1]
        yield from (os.path.join(paths[-1], os.path.basename(path.rstrip("/"))) for path in paths[:-1])
    for managers, files in PACKAGE_FILES.items():
        if re.fullmatch(managers, program) and not PACKAGE_COMMANDS.isdisjoint(paths[:1]):
            yield from files
    if program in COMPRESSORS:
        yield from (path + ending for path in paths for ending in ("", COMPRESSORS[program]))
