"""Keep generated tasks in a cache, as folders of the same form as the project's own."""

import json
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from evals.catalog import Brief, Task

__all__ = ["DEFAULT_CACHE", "SEED", "Candidate", "Draft", "first_tasks", "write_files"]

DEFAULT_CACHE = Path.home() / ".cache" / "nanocode-evals"
SEED = 1
EDITION = "tasks-1"  # raise it when a change gives other tasks, so that no cache keeps the old ones


@dataclass(frozen=True)
class Draft:
    prompt: str
    start: Mapping[str, bytes]
    check: str
    solved: bytes  # what the brief's file holds in the reference solution
    brief: Brief


Candidate = Callable[[], Draft | None]  # None if it makes no sound task


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def _save(draft: Draft, folder: Path) -> None:
    """Write the folder whole or not at all, as several runs may share the cache."""
    texts = {
        "prompt.txt": draft.prompt,
        "check.py": draft.check,
        "solution.sh": f'cp "$(dirname "$0")/solved.txt" {draft.brief.file}',
        "brief.json": json.dumps(asdict(draft.brief), indent=2),
    }
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        partial = Path(scratch) / "task"
        write_files(partial, {name: f"{text}\n".encode() for name, text in texts.items()})
        write_files(partial, {"solved.txt": draft.solved})
        write_files(partial / "start", draft.start)
        try:
            partial.rename(folder)
        except OSError:
            if not folder.is_dir():
                raise


def first_tasks(
    source: str, split: str, candidates: Iterable[Candidate], count: int, cache: Path
) -> list[Task]:
    """The first `count` sound tasks, or all there are. Each candidate is tried once, and gives its number."""
    parent = cache / EDITION / split
    parent.mkdir(parents=True, exist_ok=True)
    tasks: list[Task] = []
    for number, candidate in enumerate(candidates, 1):
        folder = parent / f"{source}-{number:03}"
        rejected = folder.with_suffix(".rejected")
        if not folder.exists() and not rejected.exists():
            if draft := candidate():
                _save(draft, folder)
            else:
                rejected.touch()
        if folder.exists():
            tasks.append(Task(folder, split, level=source, kind=source, source=source))
        if len(tasks) == count:
            break
    return tasks
