"""An MCP server made with the official SDK: python mcp_server.py [many|stubborn|http|sse].

Over HTTP it prints its loopback port, and wants the header `Authorization: Bearer open-sesame-1`.
"""

import base64
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import anyio
import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Image
from mcp.server.mcpserver.exceptions import ToolError
from starlette.responses import PlainTextResponse

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
server = MCPServer("sample", instructions="Numbers are whole.", log_level="ERROR")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool()
def variable(name: str) -> str:
    return os.environ.get(name, "unset")


@server.tool()
def picture() -> Image:
    return Image(data=base64.b64decode(PIXEL), format="png")


@server.tool()
def long_text(size: int) -> str:
    return "x" * size


@server.tool()
def refuse() -> str:
    raise ToolError("not today")


@server.tool()
async def hang(ctx: Context) -> str:
    try:
        await ctx.report_progress(1, 2, "halfway")
        await anyio.sleep_forever()
    finally:
        Path("cancelled").touch()


@server.tool()
def die() -> str:
    os.write(2, b"out of cheese\n")
    os._exit(1)


@server.tool()
def flood() -> str:
    for _ in range(50):
        os.write(2, b"noise\n" * 200_000)
    return "survived"


@server.tool()
def start_child() -> int:
    return subprocess.Popen(["sleep", "300"], stdin=subprocess.DEVNULL).pid


def add_many_tools():
    def widget(identifier: str, colour: str = "red", count: int = 1) -> str:
        return identifier

    for number in range(100):
        server.add_tool(widget, f"widget_{number}", description=f"Handles topic{number}x. " + "More. " * 60)


def serve_http(app):
    async def guarded(scope, receive, send):
        is_refused = (
            scope["type"] == "http" and (b"authorization", b"Bearer open-sesame-1") not in scope["headers"]
        )
        await (PlainTextResponse("no", 401) if is_refused else app)(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(guarded, log_level="critical")).run([listener])


if __name__ == "__main__":
    kind = sys.argv[1] if sys.argv[1:] else ""
    if kind in ("http", "sse"):
        serve_http(server.sse_app() if kind == "sse" else server.streamable_http_app())
        sys.exit()
    if kind == "many":
        add_many_tools()
    if kind == "stubborn":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    server.run()
    if kind == "stubborn":
        time.sleep(300)
