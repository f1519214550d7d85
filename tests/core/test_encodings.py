"""Files that are not UTF-8: nothing is mixed, and the cause is named."""

import pytest
from set_ups import lay_out, system_prompt
from support import notices, use

KEY = "sk-0123456789abcdef"
SHIFT_JIS = "# 設定\nname = 1\n".encode("shift_jis")


@pytest.mark.parametrize("data", [SHIFT_JIS, "# café\nname = 1\n".encode("cp1252")])
def test_an_edit_adds_no_second_encoding(make_agent, project, data):
    lay_out(project, {"a.txt": data})
    agent = make_agent()
    result = use(agent, "edit", path="a.txt", old_text="name = 1", new_text="name = '名前é'")
    assert result["error"] and "not UTF-8" in result["content"] and (project / "a.txt").read_bytes() == data
    use(agent, "edit", path="a.txt", old_text="name = 1", new_text="name = 2")
    assert (project / "a.txt").read_bytes() == data.replace(b"= 1", b"= 2")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_a_utf_16_env_file_is_named_and_its_keys_stay_masked(make_agent, project, encoding):
    lay_out(project, {".env": f"OPENAI_API_KEY={KEY}\r\nA_TOKEN='{KEY[::-1]}'\r\n".encode(encoding)})
    agent = make_agent()
    assert ".env" in notices(agent) and "UTF-16" in notices(agent)
    assert "OPENAI_API_KEY" not in agent.app.settings
    shown = use(agent, "bash", command="cat .env")["content"]
    assert "[secret:OPENAI_API_KEY]" in shown and "[secret:A_TOKEN]" in shown and KEY not in shown


@pytest.mark.parametrize("name", ["AGENTS.md", "CLAUDE.md", ".nanocode/memory.md"])
def test_utf_16_instructions_are_left_out_with_one_notice(make_agent, project, name):
    lay_out(project, {name: "RULE".encode("utf-16")})
    agent = make_agent()
    assert "\0" not in system_prompt(agent) and notices(agent).count("UTF-16") == 1


def test_remember_adds_no_second_encoding(make_agent, project):
    lay_out(project, {".nanocode/memory.md": (data := "- old\n".encode("utf-16"))})
    assert "UTF-16" in make_agent().handle_input("/remember tabs")
    assert (project / ".nanocode/memory.md").read_bytes() == data
