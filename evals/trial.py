"""Try out the files of a task that is being generated."""

import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from bench import peers
from evals.generated import write_files
from evals.processes import can_confine, confined

__all__ = ["run_python"]

# Processor time, not the clock, so that a busy machine keeps the same tasks as an idle one.
LIMITED = 'ulimit -t 8; ulimit -v 1000000; exec "$@"'
BLOCKED_SECONDS = 600


def run_python(files: Mapping[str, bytes], *arguments: str) -> subprocess.CompletedProcess[str]:
    """Run Python in a folder with these files. Code that loops or grows without end is killed."""
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name).resolve()
        write_files(scratch / "project", files)
        command = ["bash", "-c", LIMITED, "-", sys.executable, "-B", *arguments]
        env = peers.scratch_environment(scratch / "home")
        env |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONHASHSEED": "0"}
        try:
            return subprocess.run(
                confined(command, scratch, hidden=[], network=False) if can_confine() else command,
                cwd=scratch / "project",
                env=env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=BLOCKED_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return subprocess.CompletedProcess(command, -1, "", "timed out")
