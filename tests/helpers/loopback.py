"""Fixtures for tests that reach a model over HTTP, and only ever one that they started."""

import contextlib
import os
import signal
import socket

import pytest
from fake_provider import FakeProvider


@pytest.fixture(autouse=True)
def closed_port(scratch_home, monkeypatch):
    """A URL where nothing listens. The local providers point at it, so no real server is found."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        for name in ("OLLAMA_HOST", "LMSTUDIO_BASE_URL", "LLAMACPP_BASE_URL"):
            monkeypatch.setenv(name, url)
        yield url


@pytest.fixture(autouse=True)
def sigint_works():
    """A shell starts a background job with SIGINT ignored, which the program under test would inherit."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def serve():
    """Start fake providers. Each must end with no refusal that the test did not take off its list."""
    servers = []
    with contextlib.ExitStack() as stack:

        def start(*script, **options):
            servers.append(stack.enter_context(FakeProvider(list(script), **options)))
            return servers[-1]

        yield start
    assert [refusal for server in servers for refusal in server.refusals] == []


def has_ended(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False
