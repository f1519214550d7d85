"""The fake provider is true to the formats, and each of its faults and refusals can fire."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from fake_provider import (
    FORMATS,
    FakeProvider,
    HttpError,
    Reply,
    overflow,
    overloaded,
    rate_limit,
    spent_quota,
)

PATHS = {wire: path for path, wire in reversed(FORMATS.items())}
TEXT = "Caf\u00e9 \u2705 one\u2028line, in several pieces"
CALLS = [("read", {"path": "a b.txt"}), ("list", {})]
FULL = Reply(TEXT, thinking="let me look first", calls=CALLS, usage=(100, 20, 60))
USER = {"role": "user", "content": "hi"}
SAID = {"role": "assistant", "content": "hello"}
EMPTY = {"role": "user", "content": ""}
MARKED = {"type": "text", "text": "hi", "cache_control": {"type": "ephemeral"}}
TOOL = {"name": "read", "input_schema": {"type": "object"}}
CHAT_TOOLS = [{"type": "function", "function": {"name": "read", "parameters": {}}}]
ENDINGS = {"anthropic": "message_stop", "responses": "response.completed", "chat": "[DONE]"}
ENDINGS["ollama"] = '"done": true'
every_wire = pytest.mark.parametrize("wire", PATHS)


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def post(server, wire, history=(USER,), *, client=requests, headers=None, lazy=False, **fields):
    body = {"model": "m", "stream": True, "input" if wire == "responses" else "messages": list(history)}
    body.update({"anthropic": {"max_tokens": 2000}, "responses": {"store": False}}.get(wire, {}), **fields)
    headers = {"anthropic-version": "2023-06-01", **(headers or {})}
    return client.post(server.url + PATHS[wire], json=body, headers=headers, stream=lazy, timeout=60)


def call(wire, call_id="a", arguments=None):
    as_object = {} if arguments is None else arguments
    function = {"name": "read", "arguments": as_object if wire == "ollama" else arguments or "{}"}
    if wire == "anthropic":
        block = {"type": "tool_use", "id": call_id, "name": "read", "input": as_object}
        return {"role": "assistant", "content": [block]}
    if wire == "responses":
        return {"type": "function_call", "call_id": call_id, **function}
    return {"role": "assistant", "tool_calls": [{"id": call_id, "type": "function", "function": function}]}


def result(wire, call_id="a", **fields):
    if wire == "anthropic":
        block = {"type": "tool_result", "tool_use_id": call_id, "content": "ok", **fields}
        return {"role": "user", "content": [block]}
    if wire == "responses":
        return {"type": "function_call_output", "call_id": call_id, "output": "ok"}
    return {"role": "tool", "tool_call_id": call_id, "content": "ok"}


def assert_refused(server, response, reason):
    assert response.status_code == 400
    assert reason in response.text
    assert reason in server.refusals[-1]


def anthropic_message(server):
    anthropic = pytest.importorskip("anthropic")
    with (
        anthropic.Anthropic(base_url=server.url, api_key="k", max_retries=0) as client,
        client.messages.stream(model="m", max_tokens=2000, messages=[USER]) as stream,
    ):
        return stream.get_final_message()


def openai_client(server):
    return pytest.importorskip("openai").OpenAI(base_url=server.url + "/v1", api_key="k", max_retries=0)


def test_anthropic_sdk_reads_the_stream():
    with FakeProvider([FULL, Reply("a", stop="length"), Reply(stop="refusal")], key="k") as server:
        message, cut, refused = (anthropic_message(server) for _ in range(3))
    thinking, text, *calls = message.content
    assert (thinking.thinking, text.text) == (FULL.thinking, TEXT)
    assert [(each.name, each.input) for each in calls] == CALLS
    usage = message.usage
    assert (usage.input_tokens, usage.output_tokens, usage.cache_read_input_tokens) == (40, 20, 60)
    assert [each.stop_reason for each in (message, cut, refused)] == ["tool_use", "max_tokens", "refusal"]


def test_openai_sdk_reads_the_responses_stream():
    with FakeProvider([FULL], key="k") as server, openai_client(server) as client:
        with client.responses.stream(model="m", input="hi", store=False) as stream:
            deltas = [event.delta for event in stream if event.type == "response.output_text.delta"]
            response = stream.get_final_response()
        reasoning, _, *calls = response.output
    assert response.output_text == "".join(deltas) == TEXT
    assert reasoning.summary[0].text == FULL.thinking
    assert [(each.name, json.loads(each.arguments)) for each in calls] == CALLS
    assert (response.usage.input_tokens, response.usage.input_tokens_details.cached_tokens) == (100, 60)


def events_of(response):
    return [json.loads(line[6:]) for line in response.content.splitlines() if line.startswith(b"data: {")]


@pytest.mark.parametrize(
    "reply", [FULL, Reply(stop="refusal"), Reply("a", stop="length"), Reply(fault="error")]
)
def test_responses_events_pass_the_sdk_schema(reply):
    types = pytest.importorskip("openai.types.responses")
    schema = pytest.importorskip("pydantic").TypeAdapter(types.ResponseStreamEvent)
    with FakeProvider([reply]) as server:
        events = [schema.validate_python(event) for event in events_of(post(server, "responses"))]
    usual = "response.incomplete" if reply.stop == "length" else "response.completed"
    assert events[-1].type == (reply.fault or usual)


@pytest.mark.parametrize("flavour", [None, "deepseek", "openrouter"])
def test_openai_sdk_reads_the_chat_stream(flavour):
    request = {"model": "m", "messages": [USER], "stream_options": {"include_usage": True}}
    with (
        FakeProvider([FULL], flavour=flavour) as server,
        openai_client(server) as client,
        client.chat.completions.stream(**request) as stream,
    ):
        completion = stream.get_final_completion()
    message = completion.choices[0].message
    assert (message.content, completion.choices[0].finish_reason) == (TEXT, "tool_calls")
    assert getattr(message, "reasoning_content" if flavour == "deepseek" else "reasoning") == FULL.thinking
    assert [(each.function.name, json.loads(each.function.arguments)) for each in message.tool_calls] == CALLS
    assert (completion.usage.prompt_tokens, completion.usage.completion_tokens) == (100, 20)


def test_gemini_quirks_and_signature():
    with FakeProvider([Reply(calls=CALLS[:1], quirks=["no_id"]), "ok"], flavour="gemini") as server:
        _, piece, last = (event["choices"][0] for event in events_of(post(server, "chat")))
        (sent,) = piece["delta"]["tool_calls"]
        assert (sent.keys(), last["finish_reason"]) == ({"type", "function", "extra_content"}, "stop")
        replayed = {"role": "assistant", "tool_calls": [{**sent, "id": "a"}]}
        assert post(server, "chat", [USER, replayed, result("chat")]).ok


def test_ollama_stream():
    with FakeProvider([FULL]) as server:
        *lines, last = map(json.loads, post(server, "ollama").content.splitlines())
    messages = [line["message"] for line in lines]
    functions = [each["function"] for message in messages for each in message.get("tool_calls", [])]
    assert "".join(message["content"] for message in messages) == TEXT
    assert [(each["name"], each["arguments"]) for each in functions] == CALLS
    assert (last["done"], last["prompt_eval_count"], last["eval_count"]) == (True, 100, 20)


@every_wire
def test_script_grows_on_one_connection(wire):
    with FakeProvider(["one"]) as server, requests.Session() as client:
        assert "one" in post(server, wire, [USER, call(wire), result(wire)], client=client).text
        assert_refused(server, post(server, wire, client=client), "no more replies")
        server.script.append(Reply(raw=["tw", b"o"]))
        assert post(server, wire, client=client).text == "two"
        assert (server.connections, len(server.requests)) == (1, 3)
        assert [json.loads(raw) for raw in server.raw_requests] == server.requests


def test_script_as_a_function():
    with FakeProvider(lambda body: body["messages"][1]["content"].upper()) as server:
        assert "HI" in post(server, "chat", [USER, USER]).text
        assert_refused(server, post(server, "chat"), "IndexError")


@every_wire
def test_stream_faults(wire):
    faults = [Reply("part", fault=fault) for fault in (None, "unfinished", "error", "cut", "pings")]
    with FakeProvider(faults) as server:
        whole, unfinished, failed = (post(server, wire).text for _ in range(3))
        assert [ENDINGS[wire] in text for text in (whole, unfinished, failed)] == [True, False, False]
        assert '"error"' in failed and '"part"' in unfinished
        with pytest.raises(requests.exceptions.ChunkedEncodingError):
            post(server, wire)
        with post(server, wire, lazy=True) as response:
            chunks = response.iter_content(None)
            assert next(chunks) == next(chunks) == next(chunks)


def test_holds():
    start, finish = threading.Event(), threading.Event()
    with (
        ThreadPoolExecutor() as pool,
        FakeProvider([Reply("part", hold=start, hold_midway=finish)]) as server,
    ):
        pending = pool.submit(post, server, "ollama", lazy=True)
        assert server.holding.wait(60) and not pending.done()
        start.set()
        chunks = pending.result().iter_content(None)
        assert b"part" in next(chunks)
        rest = pool.submit(list, chunks)
        assert server.holding.wait(60) and not rest.done()
        finish.set()
        assert json.loads(rest.result()[0])["done"]


@pytest.mark.parametrize(
    ("wire", "entry", "status", "words"),
    [
        ("anthropic", rate_limit(), 429, "rate_limit_error"),
        ("anthropic", spent_quota(), 429, "enforced_spend_limit_reached"),
        ("anthropic", overflow(9, 8), 400, "prompt is too long: 9 tokens > 8 maximum"),
        ("anthropic", overloaded(), 529, "overloaded_error"),
        ("responses", spent_quota(), 429, "insufficient_quota"),
        ("chat", overflow(), 400, "context_length_exceeded"),
        ("ollama", overflow(), 400, "longer than the context length"),
        ("chat", HttpError(502, "<h1>Bad</h1>", {"Retry-After": 0}), 502, "<h1>"),
    ],
)
def test_http_errors(wire, entry, status, words):
    with FakeProvider([entry]) as server:
        response = post(server, wire)
    assert (response.status_code, server.refusals) == (status, [])
    assert words in response.text
    assert ("retry-after" in response.headers) == bool(entry.headers)


def refusal_cases():
    """Yield the format, the reason, the history, further request fields and the server's options."""
    for wire in PATHS:
        pair = [call(wire), result(wire)]
        yield wire, "without a result", [USER, call(wire)], {}, {}
        yield wire, "without a result", [USER, call(wire), USER, result(wire)], {}, {}
        yield wire, "follows no call", [USER, result(wire)], {}, {}
        yield wire, "non-empty", [EMPTY], {}, {}
        yield wire, "surrogate", [{**USER, "content": "\udc80"}], {}, {}
        yield wire, "wrong type", [{}] if wire != "anthropic" else [{**USER, "content": [{}]}], {}, {}
        yield wire, "object", [USER, call(wire, arguments="[]"), result(wire)], {}, {}
        yield wire, "only streams", [USER], {"stream": False}, {}
        yield wire, "does not support tools", [USER], {"tools": CHAT_TOOLS}, {"tools": False}
        if wire != "ollama":
            yield wire, "unique", [USER, *pair, *pair], {}, {}
            yield wire, "does not match", [USER, call(wire, "a" * 65), result(wire, "a" * 65)], {}, {}
            yield wire, "prefill", [USER, SAID], {}, {}
    for wire in ("responses", "chat"):
        yield wire, "invalid JSON", [USER, call(wire, arguments="{"), result(wire)], {}, {}
    image = {"type": "image", "source": {}}
    called = [USER, call("anthropic")]
    for reason, history in [
        ("does not match", [USER, call("anthropic", "a.b"), result("anthropic", "a.b")]),
        ("must be non-empty", [{**USER, "content": " "}]),
        ("cannot be empty", [*called, result("anthropic", content="", is_error=True)]),
        ("only text", [*called, result("anthropic", content=[image], is_error=True)]),
        ("maximum of 4", [{**USER, "content": [MARKED] * 5}]),
        ("unexpected role", [{**USER, "role": "system"}]),
        ("unexpected message fields", [{**USER, "id": 1}]),
        ("unexpected image block", [USER, {**SAID, "content": [image]}, USER]),
    ]:
        yield "anthropic", reason, history, {}, {}
    for wire, reason, fields in [
        ("anthropic", "temperature", {"temperature": 0}),
        ("anthropic", "max_tokens", {"max_tokens": None}),
        ("anthropic", "tool_choice", {"tool_choice": {"type": "any"}}),
        ("anthropic", "tool name does not", {"tools": [{**TOOL, "name": "a.b"}]}),
        ("anthropic", "names must be unique", {"tools": [TOOL, TOOL]}),
        ("anthropic", "union", {"tools": [{**TOOL, "input_schema": {"anyOf": []}}]}),
        ("anthropic", "budget_tokens", {"thinking": {"type": "enabled", "budget_tokens": 2000}}),
        ("anthropic", "beta header", {"thinking": {"type": "adaptive", "block_binding": {}}}),
        ("responses", "top_p", {"top_p": 1}),
        ("responses", "store", {"store": True}),
        ("responses", "strict", {"tools": [{"type": "function", "name": "read"}]}),
        ("responses", "16 or more", {"max_output_tokens": 1}),
        ("ollama", "support thinking", {"think": True}),
        ("ollama", "silently", {"options": {"num_ctx": 5}}),
    ]:
        yield wire, reason, [USER], fields, {}
    info = {"max_tokens": 2000, "capabilities": {"thinking": {"types": {"adaptive": {"supported": False}}}}}
    yield "anthropic", "too high", [USER], {"max_tokens": 2001}, {"models": {"m": info}}
    yield "anthropic", "type adaptive", [USER], {"thinking": {"type": "adaptive"}}, {"models": {"m": info}}
    yield "anthropic", "image input", [{**USER, "content": [image]}], {}, {"images": False}
    yield "ollama", "image input", [{**USER, "images": ["AAAA"]}], {}, {"images": False}
    yield "ollama", "base64", [{**USER, "images": ["data:image/png;base64,AAAA"]}], {}, {}
    yield "responses", "unexpected text part", [{**USER, "content": [MARKED]}], {}, {}
    yield "responses", "begins with 'fc'", [USER, {**call("responses"), "id": "x"}], {}, {}
    unsigned = {"reasoning_details": [{"type": "reasoning.text", "text": "hm"}]}
    for flavour, reason, history, fields in [
        (None, "empty array", [USER, {**SAID, "tool_calls": []}, USER], {}),
        (None, "in a user message", [USER, {**result("chat"), "content": [{"type": "image_url"}]}], {}),
        ("deepseek", "reasoning_content", [USER, SAID, USER], {"tools": CHAT_TOOLS}),
        ("gemini", "thought_signature", [USER, call("chat"), result("chat")], {}),
        ("gemini", "Unknown name", [USER], {"store": False}),
        ("groq", "unsupported", [USER, {**SAID, "reasoning_content": ""}, USER], {}),
        ("openrouter", "Invalid signature", [USER, {**SAID, **unsigned}, USER], {}),
    ]:
        yield "chat", reason, history, fields, {"flavour": flavour}


@pytest.mark.parametrize(("wire", "reason", "history", "fields", "options"), list(refusal_cases()))
def test_refusals(wire, reason, history, fields, options):
    with FakeProvider(["unused"], **options) as server:
        assert_refused(server, post(server, wire, history, **fields), reason)
        assert "unused" in post(server, wire).text


def test_thinking_is_signed_and_bound_to_its_prefix():
    with FakeProvider([Reply("hello", thinking="hm", redacted=True)]) as server:
        thinking, *rest = (block.model_dump(exclude_none=True) for block in anthropic_message(server).content)

    with FakeProvider(lambda body: "ok") as server:

        def replay(first=USER, block=thinking, **fields):
            return post(server, "anthropic", [first, {**SAID, "content": [block, *rest]}, USER], **fields)

        assert replay().ok and replay({**USER, "content": [MARKED]}).ok
        for change in ({"thinking": "other"}, {"signature": ""}):
            assert_refused(server, replay(block={**thinking, **change}), "Invalid `signature`")
        assert_refused(server, replay(block={**thinking, "cache_control": {}}), "cannot be set")
        for change in ({"system": "new"}, {"tools": [TOOL]}, {"first": {**USER, "content": "other"}}):
            assert_refused(server, replay(**change), "bound to a different conversation")


def test_responses_call_needs_its_reasoning():
    with FakeProvider(lambda body: Reply(thinking="", calls=[("read", {}, "a")])) as server:
        reasoning, made = events_of(post(server, "responses"))[-1]["response"]["output"]
        answer = result("responses")
        assert post(server, "responses", [USER, reasoning, made, answer]).ok
        assert_refused(server, post(server, "responses", [USER, made, answer]), "'reasoning' item")
        assert_refused(server, post(server, "responses", [USER, reasoning, USER]), "following item")
        response = post(server, "responses", [USER, reasoning, made, answer], model="other")
        assert_refused(server, response, "could not be verified")


@every_wire
def test_key_and_window(wire):
    fields = {"headers": {"authorization": "Bearer k"}, "truncate": False}
    with FakeProvider(["ok"], key="k", context_window=100) as server:
        assert post(server, wire).status_code == 401
        assert post(server, wire, [{**USER, "content": "x" * 400}], **fields).status_code == 400
        assert post(server, wire, **fields).ok
    assert [reason.split()[0] for reason in server.refusals] == ["missing", "overflow:"]


def test_information_pages():
    with FakeProvider(models={"a/b": {"max_tokens": 7}}, pages={"/props": {"n": 1}}, tools=False) as server:

        def page(path, method="GET"):
            return requests.request(method, server.url + path, timeout=60).json()

        assert page("/v1/models")["data"] == [page("/v1/models/a%2Fb")]
        assert page("/v1/models/a/b")["max_tokens"] == 7
        assert page("/api/tags")["models"][0]["name"] == "a/b"
        assert page("/props") == {"n": 1} and "error" in page("/api/v1/models")
        assert page("/api/show", "POST")["capabilities"] == ["completion", "vision"]
        server.capabilities = ["tools"]
        assert page("/api/show", "POST")["capabilities"] == ["tools"]
        assert server.requests == []
