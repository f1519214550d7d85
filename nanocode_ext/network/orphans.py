"""Keeps background jobs readable where Yama, as on Ubuntu, opens a process's memory only to its ancestors.

When a command's shell exits, what it left running would pass to init. It passes to nanocode instead, which
must then collect its exit status.
"""

from __future__ import annotations

import os
import subprocess
import weakref
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from nanocode_ext.network.processes import Process, find_process, read_field
from nanocode_ext.network.seccomp import call_libc

if TYPE_CHECKING:
    from nanocode import Job

SET_CHILD_SUBREAPER = 36
CAP_SYS_PTRACE = 1 << 19
# Every agent's sandboxed jobs, by their marks: each has a `Popen` that waits for it.
JOBS: weakref.WeakValueDictionary[str, Job] = weakref.WeakValueDictionary()


def who_may_read_memory() -> str:
    """`anyone` of the same user, only `ancestors`, or `nobody`."""
    try:
        level = int(Path("/proc/sys/kernel/yama/ptrace_scope").read_text())
    except OSError:
        return "anyone"
    is_privileged = int(read_field("/proc/self/status", "CapEff")[0], 16) & CAP_SYS_PTRACE
    if level == 0 or (is_privileged and level < 3):
        return "anyone"
    return "ancestors" if level == 1 else "nobody"


def adopt_orphans() -> None:
    call_libc("prctl", SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def reap_orphans() -> None:
    with suppress(OSError):
        if os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            for pid in Path(f"/proc/self/task/{os.getpid()}/children").read_text().split():
                if (child := find_process(int(pid))) and child.is_zombie and is_adopted(child):
                    os.waitpid(child.pid, os.WNOHANG)


def is_adopted(child: Process) -> bool:
    """A child that nanocode started is in its session or leads one, and someone else wants its status."""
    if child.session != child.pid:
        return child.session != os.getsid(0)
    started: list[subprocess.Popen[bytes] | None] = [getattr(job, "process", None) for job in JOBS.values()]
    if any(process is None or process.pid == child.pid for process in started):
        return False
    filters = [read_field(f"/proc/{pid}/status", "Seccomp_filters") for pid in (child.pid, os.getpid())]
    return filters[0] != filters[1]
