"""What outlasts a turn and its session: the user's grants, and background jobs."""

from __future__ import annotations

from nanocode import Agent, Job, Json, UserError

__all__ = ["standing_facts", "stop_job"]


def standing_facts(agent: Agent) -> Json:
    workspace = agent.workspace
    return {
        "grants": [{"scope": one, "is_saved": workspace.grants.is_saved(one)} for one in workspace.grants],
        "flags": list(workspace.granting_flags),
        "jobs": [
            {
                "id": job.process.pid,
                "command": agent.mask(job.command),
                "output": agent.mask(job.output.ends.latest()) if job.output else "",
            }
            for job in background_jobs(agent)
        ],
    }


def background_jobs(agent: Agent) -> list[Job]:
    return [job for job in list(agent.workspace.shell.jobs.values()) if job.is_in_background]


def stop_job(agent: Agent, job_id: int) -> None:
    if not (job := next((job for job in background_jobs(agent) if job.process.pid == job_id), None)):
        raise UserError("That job has ended already.")
    agent.workspace.shell.kill(job.process)
