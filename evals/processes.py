"""Run a program that a model steers: confined to a scratch folder, and stopped at its limits."""

import contextlib
import os
import shutil
import signal
import subprocess
from collections.abc import Callable
from functools import cache
from pathlib import Path

__all__ = ["can_confine", "confined", "supervise"]

POLL_SECONDS = 0.25
GRACE_SECONDS = 5
ISOLATION = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--unshare-pid", "--unshare-ipc"]
ISOLATION += ["--cap-drop", "ALL", "--die-with-parent"]


@cache
def can_confine() -> bool:
    """Whether bubblewrap is installed and allowed to make namespaces."""
    bwrap = shutil.which("bwrap")
    return (
        bwrap is not None and subprocess.run([bwrap, *ISOLATION, "true"], capture_output=True).returncode == 0
    )


def confined(command: list[str], writable: Path, hidden: list[Path], network: bool) -> list[str]:
    """Wrap a command so that it can write only in `writable`, and finds the `hidden` folders empty."""
    flags = [*ISOLATION] if network else [*ISOLATION, "--unshare-net"]
    for folder in hidden:
        flags += ["--tmpfs", str(folder)]
    return ["bwrap", *flags, "--bind", str(writable), str(writable), "--", *command]


def supervise(
    process: subprocess.Popen[bytes], limit_reached: Callable[[], str | None], interrupt: bool = False
) -> str | None:
    """Wait for a session leader to exit or reach a limit, end its group, and name the limit if any."""
    limit = None
    try:
        while process.poll() is None and not (limit := limit_reached()):
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(POLL_SECONDS)
        if limit and interrupt:
            # An interrupt lets the agent end its own commands and report what it has used.
            process.send_signal(signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_SECONDS)
    finally:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    return limit
