"""The public surface of 0.1.0, as data. A later version may add to it, so nothing here is ever taken out."""

import importlib
import inspect
import json
import operator
import re
import signal
import subprocess
import threading
from contextlib import closing
from types import SimpleNamespace

import pytest
from fake_provider import HttpError, Reply, rate_limit
from loopback import closed_port, serve
from support import PROGRAM, call, model_flags, notices, run_program, use, wait_until
from web_client import web_starter

import nanocode

__all__ = ["closed_port", "serve"]

NAMES = """TOOLS Agent AgentStop Answer App Cancelled Context Result ToolError UserError clean_output
    describe_call main one_line"""
EXCEPTIONS = "AgentStop Cancelled ToolError UserError"
EXTENSIONS = "acp browse local mcp recall repl skills subagent web"


def agent_constructor(
    brain=None,
    *,
    project=None,
    mode="act",
    approve=None,
    on_event=None,
    tools=None,
    max_steps=None,
    max_cost=None,
): ...


# A default of ... stands for any. Only nanocode makes a Context, so its constructor is not here.
SIGNATURES = {
    "nanocode.Agent": agent_constructor,
    "nanocode.Answer": lambda allow, always=False, reason="": ...,
    "nanocode.App": lambda argv=(), project=".", *, confirm=None, notify=None: ...,
    "nanocode.Result": lambda text, images=(): ...,
    "nanocode.clean_output": lambda data: ...,
    "nanocode.describe_call": lambda name, arguments: ...,
    "nanocode.main": lambda argv=None: ...,
    "nanocode.one_line": lambda text, limit=70: ...,
    "tools.read": lambda ctx, path, offset=1, limit=2000: ...,
    "tools.write": lambda ctx, path, content: ...,
    "tools.edit": lambda ctx, path, old_text, new_text, replace_all=False: ...,
    "tools.bash": lambda ctx, command, timeout=120, access="sandbox": ...,
    "tools.grep": lambda ctx, pattern, path=".", glob="": ...,
    "app.tool": lambda function, *, effect="change", when=...: ...,
    "app.command": lambda name, function: ...,
    "app.has_command": lambda name: ...,
    "app.prompt": lambda text: ...,
    "app.before_tool": lambda hook: ...,
    "app.after_tool": lambda hook: ...,
    "app.turn_end": lambda hook: ...,
    "app.flag": lambda name, *, front_end=None, **options: ...,
    "app.on_start": lambda hook: ...,
    "app.on_close": lambda cleanup: ...,
    "app.allow_read": lambda folder: ...,
    "app.trusts": lambda name, content: ...,
    "app.logs": lambda: ...,
    "app.models": lambda: ...,
    "app.new_agent": lambda brain=None, *, approve=None, on_event=None: ...,
    "app.start": lambda: ...,
    "app.close": lambda: ...,
    "agent.handle_input": lambda text, *, context="", images=(): ...,
    "agent.run": lambda prompt: ...,
    "agent.stop": lambda: ...,
    "agent.steer": lambda text: ...,
    "agent.take_steering": lambda: ...,
    "agent.spawn": lambda *, read_only=False, on_event=None: ...,
    "agent.notify": lambda text: ...,
    "agent.emit": lambda event: ...,
    "agent.on_close": lambda cleanup: ...,
    "agent.close": lambda: ...,
    "agent.sessions": lambda: ...,
    "agent.turns": lambda: ...,
    "agent.resume": lambda session_id: ...,
    "ctx.path": lambda name, writing=False: ...,
    "ctx.call": lambda name, /, **arguments: ...,
    "ctx.start": lambda argv, **options: ...,
    "ctx.kill": lambda process: ...,
    "ctx.progress": lambda text: ...,
    "ctx.confirm": lambda title, detail, scope: ...,
    "ctx.cancel.check": lambda: ...,
    "ctx.cancel.sleep": lambda seconds: ...,
}
ATTRIBUTES = {
    "nanocode": "__version__",
    "app": "project config_folder state_folder project_state_folder options argv settings notify confirm",
    "agent": "state messages tools commands mode model window usage session_id parent project",
    "agent.usage": "tokens cost",
    "ctx": "agent project call_id read_only limit cancel",
}
SESSION_FIELDS = "id time title path"
TURN_FIELDS = "id number prompt current depth branches_off"

# The required arguments of each tool, and then the optional ones.
TOOL_ARGUMENTS = {
    "read": ("path", "offset limit"),
    "write": ("path content", ""),
    "edit": ("path old_text new_text", "replace_all"),
    "bash": ("command", "timeout access"),
    "grep": ("pattern", "path glob"),
    "browse": ("query", "offset"),
    "mcp": ("server", "tool arguments"),
    "python": ("code", "timeout"),
    "recall": ("query", ""),
    "task": ("prompt", "read_only"),
}

# What is typed, where it lands in `app.options`, its value then, and its value without the flag.
FLAGS = [
    ("-p hello", "task", "hello", None),
    ("--json", "json", True, False),
    ("--model custom/a", "model", "custom/a", None),
    ("--base-url http://127.0.0.1:1", "base_url", "http://127.0.0.1:1", None),
    ("--context-window 9000", "context_window", 9000, None),
    ("--constrained", "constrained", True, False),
    ("--mode plan", "mode", "plan", "act"),
    ("--mode ask", "mode", "ask", "act"),
    ("--mode act", "mode", "act", "act"),
    ("--tools read,grep", "tools", "read,grep", None),
    ("--yes", "yes", True, False),
    ("--trust", "trust", True, False),
    ("--network", "network", True, False),
    ("--allow-write a --allow-write b", "allow_write", ["a", "b"], []),
    ("--no-sandbox", "no_sandbox", True, False),
    ("-c", "continue_latest", True, False),
    ("--resume", "resume", "", None),
    ("--resume abc", "resume", "abc", None),
    ("--max-steps 3", "max_steps", 3, None),
    ("--max-cost 0.5", "max_cost", 0.5, None),
    ("--local", "local", "", None),
    ("--local qwen3", "local", "qwen3", None),
    ("--web", "web", True, False),
    ("--web-port 8765", "web_port", 8765, 0),
    ("--web-no-open", "web_no_open", True, False),
]

# In an order in which each has something to work on.
COMMANDS = """/help; /mode; /mode act; /model; /cost; /diff; /diff last; /undo; /redo; /tree; /rewind 0 files;
    /rewind 1; /remember Be brief.; /export; /export talk.md; /search file; /fork; /compact the file; /new;
    /sessions; /resume 2; /extensions; /reload; /mcp; /skill"""
QUIT_COMMANDS = ["/exit", "/q", "/quit"]

EVENTS = {
    "turn": "text",
    "request": "",
    "thinking": "text",
    "text": "text",
    "retry": "text",
    "reply": "text final",
    "tool_call": "id name arguments",
    "tool_output": "id text",
    "diff": "id path text",
    "tool_result": "id name content error",
    "steering": "text",
    "notice": "text",
    "info": "text kind",
    "error": "text",
    "session": "id",
    "done": "reason answer problem session steps usage cost files window_used",
}
USAGE_FIELDS = "input cached output"
QUESTION_FIELDS = "id title detail kind scope"

WRITE = ("write", {"path": "new.txt", "content": "made\n"})
LOOK = Reply(calls=[("read", {"path": "."})], usage=(100_000, 10))
# The model's replies, further flags, and the exit status, by the reason in `done`.
ENDINGS = {
    "done": (["Done."], [], 0),
    "error": ([HttpError(400, "No.")], [], 1),
    "max_steps": ([LOOK], ["--max-steps", "1"], 3),
    "max_cost": ([LOOK], ["--max-cost", "0.01"], 3),
    "loop": ([LOOK] * 20, [], 3),
}
SIGNAL_STATUSES = {"SIGINT": 130, "SIGHUP": 129, "SIGTERM": 143}

PAGES = {
    "/": "text/html",
    "/index.html": "text/html",
    "/app.js": "text/javascript",
    "/style.css": "text/css",
    "/icon.svg": "image/svg+xml",
}


def missing(names, present):
    return sorted(set(names.split()) - set(present))


# ---- Python ----


def breaks(old, new):
    """The parameters of `new` at which a call that suited `old` would fail, or mean something else."""
    before, after = (inspect.signature(function).parameters for function in (old, new))

    def is_kept(position, was):
        if (now := after.get(was.name)) is None:
            return False
        is_widened = now.kind is now.POSITIONAL_OR_KEYWORD and was.kind is was.KEYWORD_ONLY
        is_in_place = was.kind > was.POSITIONAL_OR_KEYWORD or list(after).index(was.name) == position
        has_default = now.default is not now.empty if was.default is ... else now.default == was.default
        return (
            (now.kind is was.kind or is_widened) and is_in_place and (was.default is was.empty or has_default)
        )

    def is_required(now):
        return now.default is now.empty and now.kind not in (now.VAR_POSITIONAL, now.VAR_KEYWORD)

    changed = [was.name for position, was in enumerate(before.values()) if not is_kept(position, was)]
    return changed + [name for name, now in after.items() if name not in before and is_required(now)]


@pytest.mark.parametrize(
    ("new", "broken"),
    [
        (lambda a, b=1, more=0, *, c=2, extra=0: ..., []),
        (lambda a, b=1, c=2: ..., []),
        (lambda a, more=0, b=1, *, c=2: ..., ["b"]),
        (lambda a, b=5, *, c=2: ..., ["b"]),
        (lambda a, *, b=1, c=2: ..., ["b"]),
        (lambda z, b=1, *, c: ..., ["a", "c", "z"]),
    ],
)
def test_the_comparison_of_signatures(new, broken):
    assert breaks(lambda a, b=1, *, c=2: ..., new) == broken


@pytest.fixture
def live(make_agent):
    """The objects that a program or an extension gets, after one turn."""
    agent, contexts = make_agent(), []
    agent.app.before_tool(lambda ctx, name, arguments: contexts.append(ctx))
    use(agent, "read", path=".")
    tools = SimpleNamespace(**nanocode.TOOLS)
    return SimpleNamespace(nanocode=nanocode, tools=tools, app=agent.app, agent=agent, ctx=contexts[0])


def test_names():
    assert missing(NAMES, nanocode.__all__) == missing(NAMES, dir(nanocode)) == []
    assert all(issubclass(getattr(nanocode, name), Exception) for name in EXCEPTIONS.split())


def test_signatures(live):
    found = {name: breaks(old, operator.attrgetter(name)(live)) for name, old in SIGNATURES.items()}
    assert {name: broken for name, broken in found.items() if broken} == {}


def test_attributes(live):
    for owner, names in ATTRIBUTES.items():
        assert [name for name in names.split() if not hasattr(operator.attrgetter(owner)(live), name)] == []
    assert isinstance(live.ctx, nanocode.Context) and isinstance(live.agent, nanocode.Agent)
    assert missing(SESSION_FIELDS, live.agent.sessions()[0]) == []
    assert missing(TURN_FIELDS, live.agent.turns()[0]) == []
    assert type(live.agent.messages) is list
    assert all(type(one) is dict and {"role", "content"} <= one.keys() for one in live.agent.messages)


def test_result_and_answer_unpack():
    result, answer = nanocode.Result("seen", [{}]), nanocode.Answer(False, True, "why")
    assert [*result] == [result.text, result.images] == ["seen", [{}]]
    assert [*answer] == [answer.allow, answer.always, answer.reason] == [False, True, "why"]


@pytest.mark.parametrize("name", EXTENSIONS.split())
def test_each_bundled_extension_has_its_setup(name):
    assert breaks(lambda app: ..., importlib.import_module(f"nanocode_ext.{name}").setup) == []


def test_tools_and_their_arguments(make_agent, project):
    (project / ".mcp.json").write_text(json.dumps({"mcpServers": {"unused": {"command": "true"}}}))
    agent = make_agent("Hello.", flags=["--trust"])
    agent.run("Hi.")
    schemas = {tool["name"]: tool["parameters"] for tool in agent.brain.requests[0]["tools"]}
    for name, (required, optional) in TOOL_ARGUMENTS.items():
        assert missing(f"{required} {optional}", schemas[name]["properties"]) == []
        assert set(schemas[name]["required"]) <= set(required.split())


def test_questions(make_agent):
    asked = [call(WRITE[0], **WRITE[1]), call("bash", command="true"), call("browse", query="words")]
    agent = make_agent(asked, "Refused.", flags=["--mode", "ask"], answer=False)
    agent.run("Try.")
    assert [question["kind"] for question in agent.questions] == ["diff", "command", "text"]
    assert [missing(QUESTION_FIELDS, question) for question in agent.questions] == [[], [], []]


def test_events(serve, project):
    def nested(ctx):
        """Calls another tool."""
        ctx.progress("Working.")
        ctx.agent.notify("Note this.")
        ctx.agent.steer("And this.")
        return ctx.call("read", path="new.txt")

    first = Reply("Writing.", thinking="Easy.", calls=[WRITE, ("nested", {}, "outer")])
    server, events = serve(rate_limit(), first, "Made."), []
    with closing(nanocode.App(model_flags(server, "anthropic", "claude-sonnet-5-6"), project)) as app:
        app.tool(nested, effect="gated")
        agent = app.new_agent(on_event=events.append)
        for line in ("Make it.", "/diff", "!true", "/absent", "/new"):
            agent.handle_input(line)

    def of(kind):
        return [event for event in events if event["type"] == kind]

    assert missing(" ".join(EVENTS), [event["type"] for event in events]) == []
    assert [event for event in events if missing(EVENTS.get(event["type"], ""), event)] == []
    for kind in ("tool_call", "tool_result"):
        parents = {event["name"]: event["parent"] for event in of(kind) if "parent" in event}
        assert parents == {"read": "outer"}
    assert any("text" in event for event in of("request"))
    assert {"text", "diff"} <= {event["kind"] for event in of("info")}
    assert missing(USAGE_FIELDS, of("done")[0]["usage"]) == []


# ---- What the user types ----


@pytest.mark.parametrize(("typed", "destination", "value", "default"), FLAGS)
def test_flags(project, typed, destination, value, default):
    for argv, expected in ((typed.split(), value), ([], default)):
        with closing(nanocode.App(argv, project)) as app:
            assert getattr(app.options, destination) == expected


def test_the_acp_flag(project, scratch_home):
    """In a process of its own, as it takes over stdin and stdout."""
    folder = scratch_home / ".config/nanocode/extensions"
    folder.mkdir(parents=True)
    hook = "lambda app: app.notify(f'acp is {app.options.acp}')"
    (folder / "tell.py").write_text(f"def setup(app): app.on_start({hook})")
    assert "acp is True" in run_program(project, "--acp").stderr
    assert "acp is False" in run_program(project).stderr


@pytest.mark.parametrize("flag", ["--version", "-h", "--help"])
def test_flags_that_print_and_exit(project, flag):
    done = run_program(project, flag)
    assert done.returncode == 0
    assert (f"nanocode {nanocode.__version__}" if flag == "--version" else "--model") in done.stdout


def test_slash_commands(make_agent):
    agent = make_agent(call(WRITE[0], **WRITE[1]), "Made.", "A summary.")
    agent.run("Make a file.")
    for line in re.split(r";\s+", COMMANDS):
        assert line[1:].split()[0] in agent.commands
        agent.handle_input(line)
        assert [event for event in agent.events if event["type"] == "error"] == [], line
    assert "failed" not in notices(agent)
    for line in QUIT_COMMANDS:
        with pytest.raises(nanocode.AgentStop):
            agent.handle_input(line)


def test_the_terminals_edit_command(serve, project):
    terminals = pytest.importorskip("pseudo_terminal", reason="needs pyte and termios")
    command = [*PROGRAM, *model_flags(serve())]
    with closing(terminals.PseudoTerminal(command, project, {"EDITOR": "echo edited >"})) as terminal:
        terminal.ready()
        terminal.type("/edit\r")
        assert terminal.see("❯ edited").endswith("edited")


def test_attaching_a_file_and_running_a_command(make_agent, project):
    (project / "a.txt").write_text("attached words\n")
    agent = make_agent("Seen.")
    assert agent.handle_input("!echo own words").strip() == "own words"
    agent.handle_input("See @a.txt")
    assert "attached words" in agent.brain.requests[0]["messages"][-1]["content"]


# ---- Exit statuses ----


@pytest.mark.parametrize("reason", ENDINGS)
def test_the_status_of_a_turn(serve, project, reason):
    replies, flags, status = ENDINGS[reason]
    model = model_flags(serve(*replies), "anthropic", "claude-sonnet-5-6")
    done = run_program(project, *model, *flags, "--json", "-p", "Go.")
    last = json.loads(done.stdout.splitlines()[-1])
    assert (done.returncode, last["type"], last["reason"]) == (status, "done", reason)
    assert missing(EVENTS["done"], last) == []


@pytest.mark.parametrize("flags", [["--no-such-flag"], ["--json", "-p", "There is no model."]])
def test_the_status_of_wrong_usage(project, flags):
    done = run_program(project, *flags)
    assert (done.returncode, done.stdout) == (2, "") and done.stderr


@pytest.mark.parametrize("name", SIGNAL_STATUSES)
def test_the_status_after_a_signal(serve, project, name):
    server = serve(Reply("Never sent.", hold=threading.Event()))
    command = [*PROGRAM, *model_flags(server), "--json", "-p", "Go."]
    process = subprocess.Popen(command, cwd=project, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    try:
        wait_until(server.holding.is_set)
        process.send_signal(getattr(signal, name))
        events = map(json.loads, process.communicate(timeout=60)[0].splitlines())
    finally:
        process.kill()
    reasons = [event["reason"] for event in events if event["type"] == "done"]
    assert (process.returncode, reasons) == (
        SIGNAL_STATUSES[name],
        ["interrupted"] if name == "SIGINT" else [],
    )


# ---- The page ----


def test_web_routes(project):
    pytest.importorskip("markdown_it")
    with web_starter(project) as start:
        web = start(
            Reply(calls=[WRITE]), "Made.", Reply("Held.", hold=threading.Event()), flags=["--mode", "ask"]
        )
        for path, media_type in PAGES.items():
            response = web.request("GET", path)
            assert (response.status, response.headers.get_content_type()) == (200, media_type)
        web.token = web.post("enter", code=web.code)["token"]

        def facts():
            changes = web.post("changes", since=0, wait=False)
            assert missing("version items facts", changes) == []
            return changes["facts"]

        web.post("send", text="Make it.", echo=True)
        number = wait_until(lambda: facts()["question"])["number"]
        web.post("answer", number=number, allow=True, always=False, reason="")
        wait_until(lambda: not facts()["busy"])
        assert (project / "new.txt").read_text() == "made\n"
        web.post("send", text="Wait.", echo=True)
        wait_until(web.provider.holding.is_set)
        web.post("stop")
        wait_until(lambda: not facts()["busy"])
