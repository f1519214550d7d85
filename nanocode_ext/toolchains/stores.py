"""The package managers' stores and caches, where the user has them, and made where a home is new."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from nanocode_ext.toolchains.credentials import save_copy
from nanocode_ext.toolchains.files import (
    config_folder,
    data_folder,
    go_settings,
    npm_settings,
    place,
    setting,
    text_in,
)

if TYPE_CHECKING:
    from nanocode import Shell

CACHE_VARIABLES = ("PIP_CACHE_DIR", "UV_CACHE_DIR", "YARN_CACHE_FOLDER", "COREPACK_HOME", "GOCACHE")
CARGO_LOCKS = (".package-cache", ".package-cache-mutate")


def open_stores(shell: Shell) -> None:
    for program, folders in stores().items():
        # A command could not make them, as the home folder is closed.
        if not all(map(os.path.isdir, folders)) and shutil.which(program):
            make(folders)
        open_unless_on_path(shell, folders)
    open_unless_on_path(shell, [place(os.environ[name]) for name in CACHE_VARIABLES if os.getenv(name)])
    shell.caches += [cargo_home() / name for name in CARGO_LOCKS]
    # uvx takes a lock among the installed tools, and PATH has links to those.
    shell.variables["UV_TOOL_DIR"] = str(shell.scratch / "uv-tools")
    name_pnpm_store(shell)


def stores() -> dict[str, list[Path]]:
    npm_cache = os.getenv("npm_config_cache") or os.getenv("NPM_CONFIG_CACHE")
    yarn_home = data_folder() / "yarn" if os.getenv("XDG_DATA_HOME") else place(".yarn")
    go_packages = place(go_setting("GOPATH").partition(os.pathsep)[0], "go") / "pkg"
    return {
        "npm": [place(npm_cache, setting("cache", npm_settings()), ".npm")],
        "yarn": [place(os.getenv("YARN_GLOBAL_FOLDER"), yarn_home / "berry")],
        "pnpm": [pnpm_store(), pnpm_home() / ".tools"],
        "cargo": [cargo_home() / "registry", cargo_home() / "git"],
        "go": [place(go_setting("GOMODCACHE"), go_packages / "mod"), go_packages / "sumdb"],
    }


def make(folders: list[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)


def open_unless_on_path(shell: Shell, folders: list[Path]) -> None:
    """What is in a folder on PATH runs later, outside the sandbox."""
    closed = [os.path.join(one, "") for one in (Path.home(), *os.get_exec_path())]
    for folder in filter(os.path.isdir, folders):
        if not any(one.startswith(os.path.join(folder, "")) for one in closed):
            shell.caches.append(folder)


def cargo_home() -> Path:
    return place(os.getenv("CARGO_HOME"), ".cargo")


def go_setting(name: str) -> str:
    return os.getenv(name) or setting(name, go_settings())


def pnpm_home() -> Path:
    return place(os.getenv("PNPM_HOME"), data_folder("Library") / "pnpm")


def pnpm_store() -> Path:
    settings = config_folder("Library/Preferences") / "pnpm"
    chosen = setting("store-?[dD]ir", npm_settings(), settings / "rc", settings / "config.yaml")
    return place(os.getenv("npm_config_store_dir"), chosen, pnpm_home() / "store")


def name_pnpm_store(shell: Shell) -> None:
    """Unless told its store, pnpm tries a link among its programs, fails, and makes a second store."""
    store = pnpm_store()
    uses_npm = os.path.exists(shell.project / "package-lock.json")  # npm warns of a setting it does not know.
    if os.path.isdir(store) and not uses_npm:
        copy = shell.variables.get("npm_config_userconfig")
        text = f"{text_in(Path(copy or npm_settings()))}\nstore-dir={store}\n"
        shell.variables["npm_config_userconfig"] = save_copy(shell, "pnpm", text)
        shell.variables["pnpm_config_store_dir"] = str(store)  # From version 11.
