"""A sample program, written for nanocode 0.1.0. Run it in an empty folder; it prints each part that held.

It stands for the programs that users have written, so it never changes.
"""

from contextlib import closing
from pathlib import Path

import nanocode
from nanocode import TOOLS, Agent, AgentStop, Answer, App, Result, UserError


class Brain:
    name = "sample/brain"
    window = 50_000

    def __init__(self, *replies):
        self.replies = list(replies)

    def think(self, system, messages, tools, emit, cancel):
        cancel.check()
        self.system, self.messages, self.tools = system, list(messages), [tool["name"] for tool in tools]
        reply = self.replies.pop(0)
        return reply() if callable(reply) else reply


def say(text):
    return {"content": text}


def call(name, **arguments):
    return {"calls": [{"name": name, "arguments": arguments}]}


def raises(kind, function):
    try:
        function()
    except kind:
        return True
    return False


def no_brain():
    agent = Agent()
    assert "hello" in agent.handle_input("hello")
    assert agent.handle_input("  ") == ""
    assert raises(AgentStop, lambda: agent.handle_input("/q"))
    assert raises(UserError, lambda: Agent(mode="reckless"))


def the_loop_alone():
    def double(ctx, number: int) -> Result:
        """Double a number."""
        return Result(str(number * 2))

    Path("notes.txt").write_text("blue\n")
    brain = Brain(call("read", path="notes.txt"), call("double", number=21), say("Blue, 42."))
    events = []
    tools = {"read": TOOLS["read"], "double": double}
    agent = Agent(brain, project=".", mode="act", on_event=events.append, tools=tools, max_cost=1.0)
    assert agent.handle_input("Look.", context="/not a command") == "Blue, 42."
    assert brain.tools == ["read", "double"] == list(agent.tools)
    assert isinstance(agent.messages, list) and "/not a command" in agent.messages[0]["content"]
    read, doubled = [message["content"] for message in agent.messages if message["role"] == "tool"]
    assert "blue" in read and doubled == "42"
    assert (events[-1]["type"], events[-1]["reason"], events[-1]["steps"]) == ("done", "done", 3)
    assert (agent.model, agent.window, agent.mode, agent.parent) == ("sample/brain", 50_000, "act", None)
    agent.close()


def approvals():
    questions = []
    answers = [Answer(False, reason="Not that one."), Answer(True, always=True)]

    def approve(question):
        questions.append(question)
        return answers.pop(0)

    brain = Brain(*(call("write", path=name, content="x\n") for name in "abc"), say("Written."))
    with closing(Agent(brain, mode="ask", approve=approve)) as agent:
        agent.run("Write three files.")
        assert any("Not that one." in message["content"] for message in agent.messages)
    assert [Path(name).exists() for name in "abc"] == [False, True, True]
    assert [question["kind"] for question in questions] == ["diff", "diff"]
    with closing(Agent(Brain(call("bash", command="touch unasked"), say("Refused.")))) as agent:
        assert agent.run("Try.") == "Refused." and not Path("unasked").exists()


def steering_stopping_and_limits():
    def steer():
        agent.steer("Mind the tests.")
        return call("read", path=".")

    def stop():
        agent.stop()
        return call("write", path="late", content="x\n")

    events = []
    brain = Brain(steer, say("Minded."), stop, call("read", path="."), call("read", path="notes.txt"))
    agent = Agent(brain, on_event=events.append, max_steps=2)
    assert agent.run("/taken as it stands") == "Minded."
    assert any("Mind the tests." in message["content"] for message in brain.messages)
    agent.steer("Too late.")
    assert agent.take_steering() == ["Too late."]
    agent.run("Stop.")
    assert events[-1]["reason"] == "interrupted" and not Path("late").exists()
    assert agent.run("Go on.") == events[-1]["problem"] and events[-1]["reason"] == "max_steps"
    agent.close()


def a_whole_app():
    events, closed = [], []
    with closing(App(["--mode", "ask"], ".")) as app:
        app.start()
        app.on_close(lambda: closed.append("app"))
        brain = Brain(
            call("write", path="kept", content="x\n"),
            say("Kept."),
            call("write", path="undone", content="x\n"),
            say("Made."),
        )
        agent = app.new_agent(brain, approve=lambda question: True, on_event=events.append)
        agent.on_close(lambda: closed.append("agent"))
        assert agent.handle_input("Keep a file.") == "Kept."
        assert (events[-1]["files"], events[-1]["session"]) == (["kept"], agent.session_id)
        agent.handle_input("Make another.")
        assert [turn["prompt"] for turn in agent.turns()] == ["Keep a file.", "Make another."]
        assert "undo" in agent.commands and Path("undone").exists()
        agent.handle_input("/undo")
        assert Path("kept").exists() and not Path("undone").exists()
        session = agent.session_id
    assert sorted(closed) == ["agent", "app"]

    with closing(App([], Path.cwd())) as app:
        agent = app.new_agent(Brain(say("A pixel.")))
        assert [one["id"] for one in agent.sessions()] == [session] and len(app.logs()) == 1
        agent.resume(session)
        assert agent.messages[-1]["content"] == "Kept."
        image = {"type": "image/png", "data": "AAAA"}
        assert agent.handle_input("And this?", images=[image]) == "A pixel."
        assert [message["images"] for message in agent.messages if message.get("images")] == [[image]]


def helpers():
    text, images = Result("text")
    allow, always, reason = Answer(True)
    assert (text, list(images), allow, always, reason) == ("text", [], True, False, "")
    assert nanocode.one_line("two\n lines") == "two lines" and len(nanocode.one_line("x" * 99, 10)) == 10
    assert nanocode.clean_output(b"\x1b[31mred\x1b[0m") == "red"
    assert nanocode.describe_call("read", {"path": "a.py"}) == "a.py"
    assert nanocode.main(["--json"]) == 2


for part in (no_brain, the_loop_alone, approvals, steering_stopping_and_limits, a_whole_app, helpers):
    part()
    print(part.__name__)
