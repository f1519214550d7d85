"""A sample extension, written for nanocode 0.1.0.

It stands for the extensions that users have written, so it never changes.
"""

import json
import shlex
import subprocess
from typing import Literal

import nanocode
from nanocode import Cancelled, Result, ToolError, UserError

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def count(ctx, path: str, unit: Literal["words", "lines"] = "words", unique: bool = False) -> str:
    """Count the words or the lines of a file."""
    file = ctx.path(path)
    if not file.is_file():
        raise ToolError(f"{path} is not a file.")
    parts = file.read_text().split() if unit == "words" else file.read_text().splitlines()
    return str(len(set(parts) if unique else parts))


def kinds(ctx, whole: int, part: float, items: list, table: dict) -> str:
    """Give the arguments back."""
    return json.dumps([whole, part, items, table])


def picture(ctx) -> Result:
    """Show one pixel."""
    return Result("One pixel.", [{"type": "image/png", "data": PIXEL}])


def stamp(ctx, path: str, dry: bool = False) -> str:
    """Write a stamp into a file."""
    if not dry:
        ctx.path(path, writing=True).write_text("stamped\n")
    return f"dry={dry} read_only={ctx.read_only}"


def shout(ctx, word: str) -> str:
    """Have a process say a word."""
    ctx.progress("Starting.")
    script = 'printf "\\033[1m%s\\033[0m\\n" "$WORD"; exec sleep 600'
    process = ctx.start(["sh", "-c", script], env={"WORD": word}, stdout=subprocess.PIPE)
    with process.stdout:
        line = process.stdout.readline()
        ctx.kill(process)
    process.wait()
    return nanocode.clean_output(line).strip().upper()[: ctx.limit]


def copy(ctx, source: str, target: str) -> str:
    """Copy a file, through other tools."""
    ctx.confirm("Copy it?", f"{source} to {target}", "copies")
    try:
        ctx.call("read", path=source)
    except ToolError:
        return "There is nothing to copy."
    ctx.call("bash", command=shlex.join(["cp", source, target]))
    return "Copied."


def delegate(ctx, job: str) -> str:
    """Ask a sub-agent."""
    events = []
    child = ctx.agent.spawn(read_only=True, on_event=events.append)
    try:
        report = child.run(job)
    finally:
        child.close()
    return f"{report} {child.mode} {child.parent is ctx.agent} {events[-1]['reason']}"


def give_up(ctx) -> str:
    """Stop the turn."""
    ctx.cancel.check()
    ctx.agent.stop()
    try:
        ctx.cancel.sleep(600)
    except Cancelled:
        ctx.agent.notify("The sample saw the stop.")
        raise
    return "Slept."


def fetch(ctx) -> str:
    """Stands for a tool that reads from the network."""
    return f"call {ctx.call_id} in {ctx.project.name}"


def publish(ctx) -> str:
    """Stands for a tool that acts beyond the sandbox."""
    return "Published."


def never(ctx) -> str:
    """No agent gets this."""
    return "Reached."


def guard(ctx, name, arguments):
    if arguments.get("path") == "locked.txt":
        return "The sample keeps locked.txt shut."


def remark(ctx, name, arguments, result):
    ctx.agent.state.setdefault("sample", []).append(nanocode.describe_call(name, arguments))
    if name == "count":
        return f"The sample saw {result}."


def insist(ctx, answer):
    if answer == "Half done.":
        return "The sample wants all of it."


def ask(agent, argument):
    """TEXT: ask the model"""
    if not argument:
        raise UserError("The sample needs a text.")
    agent.emit({"type": "sample", "text": nanocode.one_line(argument, 20)})
    agent.run(argument)


def seen(agent, argument):
    """List the calls so far"""
    return ", ".join(agent.state.get("sample", []))


def report(app):
    """A front end: one turn, and then what it knows as JSON."""
    events = []
    agent = app.new_agent(approve=lambda question: True, on_event=events.append)
    agent.on_close(lambda: print("agent closed"))
    facts = {
        "answer": agent.handle_input(app.options.sample_report),
        "reason": events[-1]["reason"],
        "model": agent.model,
        "has_key": "openai" in {name.partition("/")[0] for name in app.models()},
        "logs": len(app.logs()),
        "setting": app.settings.get("SAMPLE_SETTING"),
        "argv": "--sample-report" in app.argv,
        "can_confirm": app.confirm is not None,
        "trusted": app.trusts("sample.txt", b"sample"),
        "project": app.project.name,
        "state_inside": app.project_state_folder.is_relative_to(app.state_folder),
    }
    print(json.dumps(facts))
    app.on_close(lambda: print("app closed"))
    return 7


def greet(app):
    if app.options.sample_greeting:
        app.notify(app.options.sample_greeting)


def setup(app):
    for tool in (count, kinds, picture, never):
        app.tool(tool, effect="read", when=lambda agent, tool=tool: tool is not never)
    app.tool(stamp, effect=lambda arguments: "read" if arguments.get("dry") is True else "change")
    app.tool(shout, effect="run")
    app.tool(copy, effect="gated")
    app.tool(delegate, effect="gated", when=lambda agent: agent.parent is None)
    app.tool(give_up)
    app.tool(fetch, effect="network")
    app.tool(publish, effect="outside")
    app.command("ask", ask)
    if app.has_command("help") and not app.has_command("seen"):
        app.command("seen", seen)
    app.prompt("The sample is loaded.")
    app.prompt(lambda agent: "Use count to count." if "count" in agent.tools else "")
    app.before_tool(guard)
    app.after_tool(remark)
    app.turn_end(insist)
    app.flag("--sample-greeting", metavar="TEXT", help="say this at the start")
    app.flag("--sample-report", front_end=report, metavar="TEXT", help="do one task and report")
    app.on_start(greet)
    app.allow_read(app.project.parent / "library")
