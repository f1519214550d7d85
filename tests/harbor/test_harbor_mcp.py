"""A task's MCP servers, whose client comes from the package index."""

import os
import subprocess
import sys

import pytest
from support import HELPERS

from tests.harbor.jobs import Task, calls, run_job, says

pytestmark = pytest.mark.skipif(
    not os.environ.get("TEST_PACKAGE_INDEX"), reason="needs the package index: set TEST_PACKAGE_INDEX=1"
)
CONFIG = """
[[environment.mcp_servers]]
name = "near"
transport = "stdio"
command = "env"
args = ["PYTHONPATH=/installed-agent/nanocode/lib", "python3", "/opt/server.py"]

[[environment.mcp_servers]]
name = "far"
transport = "streamable-http"
url = "http://127.0.0.1:PORT/mcp"
headers = { Authorization = "Bearer ${SUMS_TOKEN}" }
"""


def test_the_model_can_call_the_tasks_servers(tmp_path):
    source = HELPERS / "mcp_server.py"
    adds = [calls("mcp", server=name, tool="add", arguments={"a": 40, "b": 2}) for name in ("near", "far")]
    with subprocess.Popen([sys.executable, source, "http"], stdout=subprocess.PIPE, text=True) as server:
        try:
            config = CONFIG.replace("PORT", server.stdout.readline().strip())
            task = Task([*adds, says()], files={"root/opt/server.py": source.read_text()}, config=config)
            trial = run_job(tmp_path, {"sums": task}, SUMS_TOKEN="open-sesame-1")["sums"]
        finally:
            server.kill()
    assert trial.outcome == (None, 1)
    assert [result["content"].split()[0] for result in trial.results] == ["42", "42"]
