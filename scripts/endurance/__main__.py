"""Run the endurance checks at full size, print their figures, and fail on any violation."""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from . import kills, long_task, resume_time, undo_sequences
from .harness import Figures, Violation

CHECKS: dict[str, Callable[[Path, int], Figures]] = {
    "kills": lambda folder, seed: kills.run(folder, seed=seed),
    "long-task": lambda folder, seed: long_task.run(folder),
    "undo": lambda folder, seed: undo_sequences.run(folder, seed=seed),
    "resume": lambda folder, seed: resume_time.run(folder),
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m scripts.endurance", description=__doc__)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"{', '.join(CHECKS)}; by default all")
    parser.add_argument("--seed", type=int, default=0, help="for kills and undo")
    options = parser.parse_args()
    if unknown := set(options.checks) - set(CHECKS):
        parser.error(f"there is no check '{min(unknown)}'; choose from {', '.join(CHECKS)}")
    failed = False
    for name in options.checks or CHECKS:
        with tempfile.TemporaryDirectory() as folder:
            try:
                figures = CHECKS[name](Path(folder), options.seed)
                outcome = "ok" + "".join(
                    f"\n  {label}: {round(value, 2):,}" for label, value in figures.items()
                )
            except Violation as violation:
                outcome, failed = f"FAILED: {violation}", True
        print(f"{name}: {outcome}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
