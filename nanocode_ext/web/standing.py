"""What outlasts a turn and its session: the user's grants, and background jobs."""

from __future__ import annotations

import importlib
from importlib.util import find_spec

from nanocode import Agent, Json, UserError

__all__ = ["grants_of", "jobs_of", "stop_job"]

JOBS = "nanocode_ext.jobs"  # Without that extension, the page shows none.


def grants_of(agent: Agent) -> list[Json]:
    grants = agent.workspace.grants
    return [{"scope": scope, "is_saved": grants.is_saved(scope)} for scope in grants]


def jobs_of(agent: Agent) -> list[Json]:
    has_run_commands = agent.workspace.shell.has_scratch
    return importlib.import_module(JOBS).list_jobs(agent) if has_run_commands and find_spec(JOBS) else []


def stop_job(agent: Agent, mark: str) -> None:
    if mark not in (job["mark"] for job in jobs_of(agent)):
        raise UserError("That job has ended already.")
    importlib.import_module(JOBS).stop_job(agent, mark)
