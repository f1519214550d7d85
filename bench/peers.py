"""Install the peer agents outside the repository, and say how to start them.

python -m bench.peers [pi] [mini] [codex] [--dir DIR]
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

__all__ = [
    "DEFAULT_DIR",
    "MINI_TRAJECTORY",
    "VERSIONS",
    "Endpoint",
    "Launch",
    "PeerError",
    "codex",
    "install",
    "mini",
    "pi",
    "program",
    "scratch_environment",
]

DEFAULT_DIR = Path.home() / ".cache" / "nanocode-peers"
VERSIONS = {"pi": "1.10.0", "mini": "2.4.6", "codex": "0.177.3"}
NPM_PACKAGES = {"pi": "@earendil-works/pi-coding-agent", "codex": "@openai/codex"}
NODE_VERSION = "24"
MINI_TRAJECTORY = "trajectory.json"  # in the scratch home
# Small models label a block "bash" whatever they are told; mini's own pattern would reject it.
MINI_ACTION = r"```(?:mswea_bash_command|bash|sh|shell)\s*\n(.*?)\n```"


class PeerError(Exception):
    """A peer is missing or cannot be installed."""


@dataclass(frozen=True)
class Endpoint:
    """A Chat Completions server, or a Responses one for Codex; `base_url` ends in /v1."""

    base_url: str
    model: str
    context_window: int = 128_000
    max_output: int = 8192
    api_key: str = "none"


@dataclass(frozen=True)
class Launch:
    """A command and its whole environment."""

    command: list[str]
    env: dict[str, str]


def _program_path(peer: str, folder: Path) -> Path:
    return folder / ("npm/node_modules/.bin" if peer in NPM_PACKAGES else "mini/bin") / peer


def program(peer: str, folder: Path = DEFAULT_DIR) -> Path:
    """The executable of an installed peer."""
    path = _program_path(peer, folder)
    if not path.exists():
        raise PeerError(f"{peer} is not installed in {folder}: run `python -m bench.peers {peer}`")
    return path


def _path_with_node(folder: Path, path: str) -> str:
    return os.pathsep.join([str(folder / "node" / "bin"), path])


def _run(*command: str | Path, env: dict[str, str] | None = None) -> None:
    if subprocess.run(command, env=env).returncode:
        raise PeerError(f"this command failed: {' '.join(map(str, command))}")


def _install_node(folder: Path) -> None:
    if (folder / "node" / "bin" / "node").exists():
        return
    conda = shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")
    if not conda:
        raise PeerError(f"Node {NODE_VERSION} is needed: install micromamba, or unpack Node in {folder}/node")
    _run(conda, "create", "-y", "-q", "-p", folder / "node", "-c", "conda-forge", f"nodejs={NODE_VERSION}")


def install(peer: str, folder: Path = DEFAULT_DIR) -> None:
    """Install one peer at its pinned version; safe to repeat."""
    folder.mkdir(parents=True, exist_ok=True)
    if peer in NPM_PACKAGES:
        _install_node(folder)
        env = {**os.environ, "PATH": _path_with_node(folder, os.environ["PATH"])}
        package = f"{NPM_PACKAGES[peer]}@{VERSIONS[peer]}"
        _run("npm", "install", "--save-exact", "--no-audit", "--prefix", folder / "npm", package, env=env)
    else:
        _run(sys.executable, "-m", "venv", folder / "mini")
        _run(folder / "mini" / "bin" / "pip", "install", "-q", f"mini-swe-agent=={VERSIONS[peer]}")


def scratch_environment(home: Path) -> dict[str, str]:
    """An environment with none of the user's keys or settings, in which `python` is this Python."""
    temporary = home / "tmp"
    temporary.mkdir(parents=True, exist_ok=True)
    return {
        "HOME": str(home),
        "TMPDIR": str(temporary),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]),
        "LANG": "C.UTF-8",
        "TERM": "dumb",
        "NO_COLOR": "1",
        "DO_NOT_TRACK": "1",
    }


def _write_json(path: Path, data: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(data, indent=2), encoding="utf-8")


def pi(prompt: str, endpoint: Endpoint, home: Path, folder: Path = DEFAULT_DIR) -> Launch:
    """Configure pi in `home` for one task. It prints JSON events, and has no step limit of its own."""
    model = {
        "id": endpoint.model,
        "contextWindow": endpoint.context_window,
        "maxTokens": endpoint.max_output,
        "samplingParams": {"temperature": 0},
    }
    provider = {
        "baseUrl": endpoint.base_url,
        "api": "openai-completions",
        "apiKey": "$PEER_API_KEY",
        "compat": {"supportsDeveloperRole": False, "maxTokensField": "max_tokens"},
        "models": [model],
    }
    # pi's defaults exceed a small window, and would make it compact after every reply.
    compaction = {
        "reserveTokens": min(16_384, endpoint.context_window // 4),
        "keepRecentTokens": min(20_000, endpoint.context_window // 4),
    }
    config = home / ".pi" / "agent"
    _write_json(config / "models.json", {"providers": {"local": provider}})
    _write_json(config / "settings.json", {"compaction": compaction})
    env = scratch_environment(home)
    env["PATH"] = _path_with_node(folder, env["PATH"])
    env |= {"PI_OFFLINE": "1", "PI_SKIP_VERSION_CHECK": "1", "PEER_API_KEY": endpoint.api_key}
    flags = ["--mode", "json", "--provider", "local", "--model", endpoint.model, "-p", prompt]
    return Launch([str(program("pi", folder)), *flags], env)


def _mini_text_config(home: Path, folder: Path) -> str:
    """Copy mini's text-mode settings, with the task moved from before the instructions to after them.

    A local server can then reuse its cached prompt, and a small model reads the task last.
    """
    stock = next(folder.glob("mini/lib/*/site-packages/minisweagent/config/mini_textbased.yaml"))
    task, after_template = "    Please solve this issue: {{task}}\n", "  step_limit:"
    text = (
        stock.read_text(encoding="utf-8")
        .replace(task, "")
        .replace(after_template, f"\n{task}{after_template}")
    )
    copy = home / stock.name
    copy.write_text(text, encoding="utf-8")
    return str(copy)


def mini(
    prompt: str,
    endpoint: Endpoint,
    home: Path,
    folder: Path = DEFAULT_DIR,
    max_steps: int = 0,
    text_mode: bool = True,
) -> Launch:
    """Configure mini-swe-agent in `home` for one task. It saves MINI_TRAJECTORY after every step."""
    executable = program("mini", folder)
    model: dict[str, object] = {
        "model_class": "litellm",
        "cost_tracking": "ignore_errors",
        "model_kwargs": {"api_base": endpoint.base_url, "temperature": 0, "max_tokens": endpoint.max_output},
    }
    if text_mode:
        model |= {"model_class": "litellm_textbased", "action_regex": MINI_ACTION}
    config = home / "overrides.yaml"  # JSON is valid YAML
    _write_json(config, {"agent": {"step_limit": max_steps}, "model": model})
    env = scratch_environment(home) | {
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "MSWEA_CONFIGURED": "true",
        "MSWEA_SILENT_STARTUP": "1",
        "OPENAI_API_KEY": endpoint.api_key,
    }
    flags = ["-c", _mini_text_config(home, folder) if text_mode else "mini.yaml", "-c", str(config)]
    flags += ["--model", f"openai/{endpoint.model}", "--output", str(home / MINI_TRAJECTORY)]
    flags += ["--yolo", "--exit-immediately", "--cost-limit", "0", "--task", prompt]
    return Launch([str(executable), *flags], env)


def codex(prompt: str, endpoint: Endpoint, home: Path, folder: Path = DEFAULT_DIR) -> Launch:
    """Configure Codex CLI in `home` for one task, in its sandbox that may write to the project."""
    settings = {
        "model": endpoint.model,
        "model_provider": "local",
        "model_context_window": endpoint.context_window,
        "check_for_update_on_startup": False,
        "analytics.enabled": False,
        "feedback.enabled": False,
        "model_providers.local.name": "local",
        "model_providers.local.base_url": endpoint.base_url,
        "model_providers.local.wire_api": "responses",
        "model_providers.local.env_key": "PEER_API_KEY",
    }
    config = home / ".codex" / "config.toml"
    config.parent.mkdir(parents=True, exist_ok=True)
    lines = [f"{name} = {json.dumps(value)}\n" for name, value in settings.items()]
    config.write_text("".join(lines), encoding="utf-8")
    env = scratch_environment(home) | {"PEER_API_KEY": endpoint.api_key}
    env["PATH"] = _path_with_node(folder, env["PATH"])
    flags = ["exec", "--skip-git-repo-check", "--sandbox", "workspace-write", prompt]
    return Launch([str(program("codex", folder)), *flags], env)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.peers", description="Install the peer agents.")
    parser.add_argument("peers", nargs="*", help=f"any of {', '.join(VERSIONS)} (default: all)")
    parser.add_argument("--dir", type=Path, default=DEFAULT_DIR, help="default: %(default)s")
    args = parser.parse_args()
    if unknown := set(args.peers) - set(VERSIONS):
        parser.error(f"unknown peer {min(unknown)!r}: choose from {', '.join(VERSIONS)}")
    folder = args.dir.resolve()
    try:
        for peer in args.peers or VERSIONS:
            install(peer, folder)
            print(f"{peer} {VERSIONS[peer]}: {program(peer, folder)}")
    except (PeerError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
