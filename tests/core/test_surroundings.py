"""A machine or a project that lacks something gets a notice or one clear line, and never a traceback."""

import ast
import os
import subprocess
import sys

import pytest
from fake_provider import FakeProvider, Reply
from support import PROGRAM, ROOT, model_flags, notices, run_program, use


@pytest.mark.parametrize(
    "name", [".env", ".env.local", "AGENTS.md", ".gitignore", ".nanocode/memory.md", ".mcp.json"]
)
def test_an_unreadable_file_does_not_stop_the_turn(make_agent, project, name):
    (project / ".nanocode").mkdir()
    (project / name).write_text("A=1")
    (project / name).chmod(0)
    if os.access(project / name, os.R_OK):
        pytest.skip("root can read any file")
    agent = make_agent()
    assert use(agent, "bash", command="echo ran # .env")["content"] == "ran"
    assert not use(agent, "grep", pattern="A")["error"]
    assert name in (".env.local", ".gitignore") or os.path.basename(name) in notices(agent)


@pytest.mark.parametrize("closing", ["<&-", ">&-", "2>&-", "<&- >&- 2>&-"])
@pytest.mark.parametrize("flags", [[], ["-p", "Hi."]])
def test_a_closed_stream_is_taken_as_empty(project, closing, flags):
    with FakeProvider(["Hello."]) as server:
        argv = ["sh", "-c", f'"$@" {closing}', "sh", *PROGRAM, *model_flags(server), *flags]
        done = subprocess.run(argv, cwd=project, input="", capture_output=True, text=True, timeout=120)
    assert done.returncode == 0 and "Traceback" not in done.stderr


def test_an_old_python_gets_one_line():
    ast.parse((ROOT / "nanocode.py").read_bytes(), feature_version=(3, 9))
    script = "import runpy, sys; sys.version_info = (3, 9); runpy.run_path(sys.argv[1])"
    done = subprocess.run([sys.executable, "-c", script, PROGRAM[1]], capture_output=True, text=True)
    assert done.stderr.startswith("nanocode needs Python 3.10") and done.stderr.count("\n") == 1


def test_without_bash_both_the_user_and_the_model_are_told(project):
    with FakeProvider([Reply(calls=[("bash", {"command": "true"})]), "Done."]) as server:
        done = run_program(
            project, *model_flags(server), "--yes", stdin="Go.\n!true\n", env={"PATH": "/none"}
        )
    assert (done.returncode, done.stderr) == (0, "") and "bash is not installed" in done.stdout
    assert "bash was not found" in server.requests[-1]["messages"][-1]["content"]
