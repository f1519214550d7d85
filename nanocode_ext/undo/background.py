"""Work for while the model thinks. Nothing waits for it: it is stopped, and done again if need be."""

import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import NamedTuple

from nanocode import Cancelled, Task
from nanocode_ext.undo.scanner import Tick

DELAY = 0.02  # The request goes out first, and a reply that comes at once finds nothing begun.


class Job(NamedTuple):
    due: float
    work: Callable[[Tick], None]


class Background:
    """One job at a time, under `lock`. Quick steps share a thread, as starting one would slow each."""

    def __init__(self, lock: AbstractContextManager[object]) -> None:
        self._lock = lock
        self._job: Job | None = None
        self._has_thread = False
        self._guard = threading.Lock()

    def start(self, work: Callable[[Tick], None]) -> None:
        with self._guard:
            self._job = Job(time.monotonic() + DELAY, work)
            if not self._has_thread:
                self._has_thread = True
                Task(self._run)

    def stop(self) -> None:
        self._job = None

    def _run(self) -> None:
        job = None
        while job := self._job_after(job):
            with suppress(Cancelled, OSError):
                self._do(job)

    def _job_after(self, last: Job | None) -> Job | None:
        with self._guard:
            job = None if self._job is last else self._job
            self._has_thread = job is not None
            return job

    def _do(self, job: Job) -> None:
        def check() -> None:
            if self._job is not job:
                raise Cancelled

        time.sleep(max(job.due - time.monotonic(), 0))
        check()
        with self._lock:
            check()
            job.work(check)
