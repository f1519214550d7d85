"""The three ways to hold an agent's network, and the choice of the best one that this system allows."""

from __future__ import annotations

import os
import socket
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING

from nanocode import Task
from nanocode_ext.network import keeper, orphans, seccomp
from nanocode_ext.network.access import Access
from nanocode_ext.network.hosts import parse_host
from nanocode_ext.network.proxy import Proxy
from nanocode_ext.network.supervisor import Supervisor

if TYPE_CHECKING:
    from nanocode import Agent, App, Job, Network


def choose_network(app: App, agent: Agent) -> Network | None:
    allowed = [parse_host(text) for text in app.options.allow_host]
    access = Access(allowed, agent.workspace.grants, agent.workspace.shell.owns)
    if sys.platform == "darwin":
        return Proxied(access, app.settings)
    if not seccomp.this_machine():
        return None
    if can_supervise():
        return Supervised(access, app.settings)
    return Closed() if can_filter() else None


def can_supervise() -> bool:
    try:
        listener = Task(lambda: seccomp.supervise_thread(is_open=False)).result()
    except OSError:  # A process can have only one listener, and WSL2 or a container may have taken it.
        return False
    listener.file.close()
    return orphans.who_may_read_memory() != "nobody"


def can_filter() -> bool:
    try:
        Task(lambda: seccomp.install(seccomp.closing_filter())).result()
    except OSError:
        return False
    return True


class Closed:
    """Linux with no listener to be had: no Internet sockets at all."""

    replaces_rules = False

    def describe(self, is_open: bool) -> str:
        return "network open" if is_open else "no network, not even localhost"

    def environment(self, job: Job) -> dict[str, str]:
        return {}

    def confine(self, job: Job) -> None:
        if not job.is_open:
            seccomp.install(seccomp.closing_filter())

    def close(self, keep_jobs: bool) -> None:
        """The filter needs nobody to run it."""


class Proxied:
    """macOS, where the core's profile allows loopback and nothing else: hosts go through the proxy."""

    replaces_rules = False

    def __init__(self, access: Access, settings: Mapping[str, str]) -> None:
        self._access = access
        self._settings = settings
        self._proxy: Proxy | None = None

    def describe(self, is_open: bool) -> str:
        return "network open" if is_open else "network: all of localhost, and hosts you allow"

    def environment(self, job: Job) -> dict[str, str]:
        if not self._proxy:
            door = socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
            self._proxy = Proxy(self._access, self._settings, os.urandom(12).hex(), door)
        variables = self._proxy.admit(job)
        return {} if job.is_open else variables

    def confine(self, job: Job) -> None:
        """The profile does it."""

    def close(self, keep_jobs: bool) -> None:
        self._close_proxy(keep_jobs, listeners={})

    def _close_proxy(self, keep_jobs: bool, listeners: dict[str, int]) -> None:
        if proxy := self._proxy:
            self._proxy = None
            proxy.stop()
            with proxy.door:
                if keep_jobs:
                    keeper.hand_over(self._access, proxy, listeners)


class Supervised(Proxied):
    """Linux: besides the proxy, each connection and each signal is decided as it is made."""

    replaces_rules = True
    _supervisor: Supervisor | None = None

    def describe(self, is_open: bool) -> str:
        network = "network open" if is_open else "network: its own servers, and hosts you allow"
        return f"{network}; signals: its own jobs" if seccomp.can_hold_signals() else network

    def environment(self, job: Job) -> dict[str, str]:
        if not self._supervisor:  # Not in `confine`, as a thread made there would be confined too.
            if orphans.who_may_read_memory() == "ancestors":
                orphans.adopt_orphans()
            self._supervisor = Supervisor(self._access)
        orphans.JOBS[job.mark] = job
        return super().environment(job)

    def confine(self, job: Job) -> None:
        assert self._supervisor
        self._supervisor.watch(seccomp.supervise_thread(job.is_open), job)

    def close(self, keep_jobs: bool) -> None:
        if supervisor := self._supervisor:
            self._supervisor = None
            supervisor.stop()
            try:
                self._close_proxy(keep_jobs, {job.mark: fd for fd, (_, job) in supervisor.watched.items()})
            finally:
                supervisor.close_listeners()
