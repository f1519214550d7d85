"""Fixtures for the tests in this folder. Every test gets a scratch home and no keys."""

from support import make_agent, project, scratch_home

__all__ = ["make_agent", "project", "scratch_home"]
