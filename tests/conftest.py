"""Fixtures for the tests in this folder. Every test gets a scratch home and no keys."""

import os
import signal

from support import make_agent, project, scratch_home

__all__ = ["make_agent", "project", "scratch_home"]

# These would lead out of the scratch home, to the tester's own set-up.
for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "PI_CODING_AGENT_DIR"):
    os.environ.pop(name, None)

# A shell starts a background job with Ctrl-C ignored, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
