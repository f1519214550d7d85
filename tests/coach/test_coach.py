"""Help for models without tool calling."""

import pytest
from support import call, needs_sandbox

from nanocode import Answer
from test_nanocode import roles


def small(agent):
    agent.brain.constrained = True
    return agent


@pytest.mark.parametrize("request_text", ["What is in pay.py?", "Where is net_total?", "Who sets taxRate?"])
def test_a_small_model_is_shown_the_file_before_the_request(make_agent, project, request_text):
    (project / "pay.py").write_text("net_total = taxRate = 7\n")
    (project / "other.py").write_text("unrelated = 1\n")
    agent = small(make_agent("Seven."))
    agent.handle_input(request_text)
    shown = [message["content"] for message in agent.brain.requests[0]["messages"]]
    assert shown == ["pay.py:\n```\nnet_total = taxRate = 7\n```", request_text]


def test_a_small_model_is_not_shown_long_files_or_outside_ones(make_agent, project, scratch_home):
    (project / "long.txt").write_text("word\n" * 5000)
    (scratch_home / "diary").write_text("PRIVATE")
    agent = small(make_agent("No.", window=8192))
    agent.handle_input(f"Are long.txt and {scratch_home}/diary alike?")
    assert len(agent.brain.requests[0]["messages"]) == 1


def contents(request):
    return [message["content"] for message in request["messages"]]


def test_a_small_model_is_told_where_a_file_is_and_which_is_new(make_agent, project):
    (project / "app").mkdir()
    (project / "app/pay.py").write_text("rate = 7\n")
    agent = small(make_agent("Yes."))
    agent.handle_input("Could pay.py use math.sqrt, and move to tax.py?")
    assert (
        contents(agent.brain.requests[0])[0]
        == "app/pay.py:\n```\nrate = 7\n```\n\ntax.py does not exist yet."
    )


@pytest.mark.parametrize(
    ("first", "doubt"), [([], "used no tool"), ([call("read", path="no")], "call failed")]
)
def test_a_small_model_that_stops_too_early_is_sent_back_once(make_agent, first, doubt):
    agent = small(make_agent(*first, "Done.", "Really."))
    assert agent.handle_input("Tidy up") == "Really."
    assert doubt in agent.messages[-2]["content"]


@needs_sandbox
def test_a_small_model_starts_over_with_the_failure_and_the_code_behind_it(make_agent, project):
    (project / "check.sh").write_text(". ./sums.sh\n")
    (project / "sums.sh").write_text("echo wrong; exit 1\n")
    run = call("bash", command="sh check.sh")
    agent = small(make_agent("Hello.", run, "It fails.", "Fixed."))
    agent.handle_input("Are you there?")
    assert agent.handle_input("Fix check.sh") == "Fixed."
    *earlier, briefing, request, advice = agent.brain.requests[-1]["messages"]
    assert [message["content"] for message in earlier] == ["Are you there?", "Hello."]
    assert briefing["content"].startswith("`sh check.sh` fails:\n```\nwrong\n[exit status 1]")
    assert "sums.sh:\n```\necho wrong" in briefing["content"]
    assert (request["content"], advice["must_call"]) == ("Fix check.sh", "edit")
    agent.handle_input("/export log.md")
    assert "It fails." in (project / "log.md").read_text()


def test_a_small_model_starts_over_twice_at_most(make_agent, project):
    (project / "a.txt").write_text("one\n")
    misses = [call("edit", path="a.txt", old_text=word, new_text="2") for word in ("two", "six", "ten")]
    agent = small(make_agent(misses[0], "Done.", misses[1], "Done.", misses[2], "Done.", "Given up."))
    assert agent.handle_input("Change a.txt") == "Given up."
    assert contents(agent.brain.requests[4]) == [
        "a.txt:\n```\none\n```",
        "Change a.txt",
        "Write all of a.txt.",
    ]


MISS = call("edit", path="a.py", old_text="absent", new_text="x")
SWAP = call("edit", path="a.py", old_text="load_all", new_text="load_one")
FAILS = call("bash", command="false")


@pytest.mark.parametrize(
    ("request_text", "steps", "mode"),
    [
        (
            "Rename load_all to fetch",
            [call("edit", path="a.py", old_text="load_all", new_text="fetch")],
            "ask",
        ),
        ("Change a.py", [SWAP, MISS], "ask"),  # The user says no in these two.
        ("Plan it, then fix a.py", [MISS], "plan"),
        ("What is in a.py?", [MISS], "act"),
        ("In a.py call load_one and not load_all", [SWAP], "act"),
        ("Fix a.py", [SWAP, FAILS], "act"),
        ("Change a.py", [SWAP, SWAP], "act"),
        ("Add a row, then run a.py", [call("bash", command="echo row >> log"), FAILS], "act"),
        ("Show a.py", [call("bash", command="echo it said [exit status 2]")], "act"),
        ("Copy a.py into long.txt", [call("edit", path="long.txt", old_text="absent", new_text="x")], "act"),
    ],
)
@needs_sandbox
def test_a_small_models_try_stays_if_it_worked_or_a_new_one_could_harm(
    make_agent, project, request_text, steps, mode
):
    (project / "a.py").write_text("load_all()\n")
    (project / "lib.py").write_text("load_all = load_one = print\n")
    (project / "long.txt").write_text("word\n" * 1000)
    agent = small(
        make_agent(*steps, "Done.", "Done.", flags=["--mode", mode], answer=Answer(False), window=8192)
    )
    agent.handle_input(request_text)
    assert roles(agent).count("tool") == len(steps)
    assert not any("must_call" in message for message in agent.messages)


@needs_sandbox
def test_a_small_model_is_not_made_to_edit_unless_a_fix_was_asked_for(make_agent, project):
    (project / "a.py").write_text("x = 1\n")
    agent = small(make_agent(FAILS, "It fails.", "It fails."))
    assert agent.handle_input("Run a.py. Do not fix it") == "It fails."
    assert not any("must_call" in message for message in agent.messages)


def test_a_small_model_is_told_to_write_the_file_that_it_meant(make_agent, project):
    (project / "src").mkdir()
    (project / "src/pay.py").write_text("x = 1\n")
    agent = small(make_agent(call("edit", file_path="pay.py", old_text="1", new_text="2"), "Done.", "Done."))
    agent.handle_input("Change it")
    assert contents(agent.brain.requests[-1])[-1] == "Write all of src/pay.py."


@pytest.mark.parametrize("name", ["Node.js", "my notes.txt", "util.py", "a/util.py"])
def test_a_small_model_is_not_told_that_a_file_is_missing_when_it_may_not_be(make_agent, project, name):
    for path in ("my notes.txt", "src/a/util.py", "src/b/util.py"):
        (project / path).parent.mkdir(parents=True, exist_ok=True)
        (project / path).write_text("x = 1\n")
    (project / "loop").symlink_to("loop")
    agent = small(make_agent("Yes."))
    assert agent.handle_input(f"Do we use {name}?") == "Yes."
    shown = ["src/a/util.py:\n```\nx = 1\n```"] if name == "a/util.py" else []
    assert contents(agent.brain.requests[0])[:-1] == shown


def test_a_small_model_is_shown_what_its_rename_missed_and_undo_takes_all_back(make_agent, project):
    before = {"a.py": "old_name = 1\n", "b.py": "print(old_name)\n"}
    for name, text in before.items():
        (project / name).write_text(text)
    first, second = (call("edit", path=name, old_text="old_name", new_text="fresh") for name in before)
    agent = small(make_agent(first, "Done.", second, "All done."))
    assert agent.handle_input("Call old_name fresh") == "All done."
    assert contents(agent.brain.requests[2])[:2] == [
        "b.py:\n```\nprint(old_name)\n```",
        "Call old_name fresh",
    ]
    agent.handle_input("/undo")
    assert {name: (project / name).read_text() for name in before} == before


@pytest.mark.parametrize(
    ("damage", "refusal"),
    [
        (call("edit", path="a.py", old_text="(size)", new_text="(size"), "would not parse"),
        (call("write", path="a.py", content="def area(size):\n    return 1\n"), "would be lost"),
        (call("write", path="new.py", content="def ("), "would not parse"),
    ],
)
def test_a_small_model_cannot_break_or_gut_a_file(make_agent, project, damage, refusal):
    code = (
        "def area(size):\n    return 0\n\n\ndef label(name, unit):\n    print(name.title(), unit.lower())\n"
    )
    (project / "a.py").write_text(code)
    agent = small(make_agent(damage, "Done.", "Done.", "Given up."))
    agent.handle_input("Change a.py")
    assert refusal in contents(agent.brain.requests[1])[-1]
    assert (project / "a.py").read_text() == code


def test_a_small_model_hears_of_the_mode_before_the_request(make_agent):
    agent = small(make_agent("Yes.", flags=["--mode", "ask"]))
    agent.handle_input("Ready?")
    announcement, request = contents(agent.brain.requests[0])
    assert announcement.startswith("Mode is now ask") and request == "Ready?"


def test_a_small_model_that_did_the_work_is_believed(make_agent):
    assert small(make_agent(call("write", path="a", content="x"), "Done.")).handle_input("Make a") == "Done."


def test_a_fresh_start_only_adds_to_the_history_and_holds_after_a_resume(make_agent, project):
    (project / "a.txt").write_text("one\n")
    miss = call("edit", path="a.txt", old_text="two", new_text="2")
    first = small(make_agent(miss, miss, call("write", path="a.txt", content="2\n"), "Done."))
    first.handle_input("Change a.txt")
    assert contents(first.brain.requests[2])[1:] == ["Change a.txt", "Write all of a.txt."]
    assert roles(first).count("tool") == 3
    first.close()
    second = small(make_agent("Yes."))
    second.resume(first.session_id)
    second.handle_input("Is it done?")
    sent = first.brain.requests[-1]["messages"]
    assert second.brain.requests[0]["messages"][: len(sent)] == sent
