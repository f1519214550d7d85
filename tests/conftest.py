"""Fixtures for the tests in this folder. Every test gets a scratch home and no keys."""

import signal

from support import make_agent, project, scratch_home

__all__ = ["make_agent", "project", "scratch_home"]

# A shell starts a background job with Ctrl-C ignored, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
