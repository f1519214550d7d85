"""Reading .mcp.json, and checking one server's entry."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from nanocode import App

__all__ = ["Spec", "parse_entry", "read_entries"]

FILE_LIMIT = 1 << 20
DEFAULT_TIMEOUT = 120
TRANSPORTS = {"stdio": "stdio", "http": "http", "streamable-http": "http", "sse": "sse"}


class Spec(NamedTuple):
    """How to reach a server, with every variable filled in."""

    transport: str
    argv: list[str]
    env: dict[str, str]
    cwd: Path
    url: str
    headers: dict[str, str]
    timeout: float


def read_entries(app: App) -> dict[str, Any]:
    """The user's servers, and over them those of a trusted project. A bad file is reported and skipped."""
    entries: dict[str, Any] = {}
    for folder in (app.config_folder, app.project):
        if not (path := folder / ".mcp.json").is_file():
            continue
        try:
            with path.open("rb") as file:
                content = file.read(FILE_LIMIT + 1)
            found = parse_file(content)
        except (OSError, ValueError, RecursionError) as error:
            app.notify(f"Ignored {path}: {error}")
            continue
        if found and (folder == app.config_folder or app.trusts(".mcp.json", content)):
            entries |= found
    return {
        name: entry
        for name, entry in entries.items()
        if not (isinstance(entry, dict) and entry.get("disabled") is True)
    }


def parse_file(content: bytes) -> dict[str, Any]:
    if len(content) > FILE_LIMIT:
        raise ValueError("it is over 1 MB.")
    document = json.loads(content)
    servers = document.get("mcpServers") if isinstance(document, dict) else None
    if not isinstance(servers, dict):
        raise ValueError('it needs the shape {"mcpServers": {"NAME": {"command": ...}}}.')
    return servers


def parse_entry(entry: Any, variables: Mapping[str, str], project: Path) -> Spec:
    """Raises ValueError, naming the field that is wrong."""
    if not isinstance(entry, dict):
        raise ValueError("its entry must be a JSON object.")

    def text(field: str, value: Any) -> str:
        if type(value) not in (str, int, float):
            raise ValueError(f"`{field}` must hold text, not {json.dumps(value)}.")
        return expand(str(value), variables)

    def table(field: str) -> dict[str, str]:
        if not isinstance(values := entry.get(field, {}), dict):
            raise ValueError(f"`{field}` must be a JSON object.")
        return {name: text(field, value) for name, value in values.items()}

    transport = TRANSPORTS.get(str(entry.get("type", "http" if "url" in entry else "stdio")))
    if not transport:
        raise ValueError("`type` must be stdio, http or sse.")
    command, url, cwd = (text(field, entry.get(field, "")) for field in ("command", "url", "cwd"))
    if transport == "stdio" and not command:
        raise ValueError("it needs a `command` or a `url`.")
    if transport != "stdio" and not url.startswith(("http://", "https://")):
        raise ValueError("`url` must start with http:// or https://.")
    if not isinstance(args := entry.get("args", []), list):
        raise ValueError("`args` must be a list.")
    timeout = entry.get("timeout", DEFAULT_TIMEOUT)
    if type(timeout) not in (int, float) or not 0 < timeout < 1e9:
        raise ValueError("`timeout` must be a number of seconds above zero.")
    argv = [command, *(text("args", arg) for arg in args)]
    return Spec(transport, argv, table("env"), project / cwd, url, table("headers"), timeout)


def expand(text: str, variables: Mapping[str, str]) -> str:
    """Fill in ${NAME} and ${NAME:-default}."""

    def value(match: re.Match[str]) -> str:
        found = variables.get(match[1]) or match[2]
        if found is None:
            raise ValueError(f"the variable {match[1]} is not set.")
        return found

    return re.sub(r"\$\{(\w+)(?::-([^}]*))?\}", value, text)
