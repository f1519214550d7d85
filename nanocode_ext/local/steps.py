"""The steps of --local: a running server, a choice of model, and the user's leave to fetch it."""

from __future__ import annotations

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from nanocode import App, UserError
from nanocode_ext.local import server
from nanocode_ext.local.gguf import copy_with_pre_tokenizer, pre_tokenizer_of
from nanocode_ext.local.hub import Hub, sha256_of
from nanocode_ext.local.ollama import Download, LibraryError, Ollama, library_size, server_url
from nanocode_ext.local.progress import size_text

__all__ = ["LocalSetup"]

GIB = 1 << 30
# The memory that each needs, with a 32,768-token window and room for the user's other programs. A machine
# reports a little less than its nominal size.
DEFAULT_MODELS = {
    "qwen3-coder:30b": 30 * GIB,
    "gpt-oss:20b": 22 * GIB,
    "qwen3.5:9b": 14 * GIB,
    "qwen3.5:4b": 7 * GIB,
    "qwen3.5:2b": 0,
}
FALLBACK_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
MODEL_NAME = r"(\w[\w.-]*(:\d+)?/\w[\w.-]*/|\w[\w.-]*/)?\w[\w.-]*(:\w[\w.-]*)?"
LONGEST_NAME = 240
CONTAINER_MEMORY_LIMIT = Path("/sys/fs/cgroup/memory.max")


def memory_size() -> int:
    sizes = []
    with suppress(AttributeError, ValueError, OSError):  # Windows has no sysconf.
        sizes.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(ValueError, OSError):
        sizes.append(int(CONTAINER_MEMORY_LIMIT.read_text()))
    return min(sizes, default=8 * GIB)


def models_that_fit(memory: int) -> list[str]:
    return [name for name, needed in DEFAULT_MODELS.items() if needed <= memory]


def checked_name(text: str) -> str:
    name = text.strip().removeprefix("https://huggingface.co/").removeprefix("ollama/")
    if text and (len(name) > LONGEST_NAME or not re.fullmatch(MODEL_NAME, name, re.ASCII)):
        raise UserError(
            f"'{text[:LONGEST_NAME]}' is no model name. --local takes an Ollama name such as qwen3.5:4b, "
            "or OWNER/REPO on Hugging Face. A task goes after -p."
        )
    return name


class LocalSetup:
    def __init__(self, app: App, folder: Path, asked_for: str, may_fetch: bool) -> None:
        self.app, self.folder, self.may_fetch = app, folder, may_fetch
        self.asked_for = checked_name(asked_for)
        address = app.options.base_url or app.settings.get("OLLAMA_HOST", "")
        self.ollama = Ollama(server_url(address), app.settings.get("OLLAMA_API_KEY", ""))

    def ready_model(self, previous: str) -> str:
        """Do whatever is still missing, and return the model's name in Ollama."""
        self.app.state_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder.mkdir(exist_ok=True)
        self._ensure_server()
        installed = self.ollama.installed()
        defaults = models_that_fit(memory_size())
        for name in [self.asked_for] if self.asked_for else [previous, *defaults]:
            if found := installed.get(name.lower().removesuffix(":latest")):
                return found
        if not self.may_fetch:
            raise UserError(f"Ollama no longer has {previous}.")
        if not self.asked_for:
            return self._fetch_default(defaults[0], installed)
        if self.asked_for.count("/") == 1:
            return self._import(self.asked_for)
        try:
            return self._pull(self.asked_for)
        except LibraryError as error:
            raise UserError(f"{error} Hugging Face is another source: --local {FALLBACK_MODEL}") from error

    def _ensure_server(self) -> None:
        can_start = self.ollama.is_on_this_machine and sys.platform != "win32"
        if can_start:  # Before looking, so that another nanocode's exit cannot stop a server just found.
            lease = server.Lease(self.folder, self.ollama)
            self.app.on_close(lease.release)
        if self.ollama.is_running():
            return
        if not can_start:
            raise UserError(f"No Ollama answers at {self.ollama.url}. Start it, or correct OLLAMA_HOST.")
        program = server.find_program(self.folder) or self._install()
        self.app.notify(f"Starting Ollama at {self.ollama.url}. It stops when nanocode ends.")
        lease.start_server(program, self.app.settings)

    def _install(self) -> str:
        installer = server.find_installer()
        if not (installer and self.may_fetch):
            raise UserError(f"Ollama is not installed. {server.HOW_TO_INSTALL}")
        package, size = server.package_for_this_machine()
        self._get_leave(
            f"Ollama is not installed. Install it from conda-forge ({size}) into {self.folder}?",
            f"Installing Ollama from conda-forge ({size}) into {self.folder}.",
        )
        return server.install(installer, package, self.folder)

    def _fetch_default(self, name: str, installed: dict[str, str]) -> str:
        if installed:
            self.app.notify(f"Ollama has {', '.join(installed.values())}. To use one: --local NAME")
        try:
            return self._pull(name)
        except LibraryError as error:
            self.app.notify(
                f"{error}\nHugging Face has {FALLBACK_MODEL}, a small model that manages simple tasks only."
            )
        return installed.get(FALLBACK_MODEL.lower()) or self._import(FALLBACK_MODEL)

    def _pull(self, name: str) -> str:
        self._get_leave_to_download(name, library_size(name), "Ollama's library")
        self.ollama.pull(name)
        return name

    def _import(self, name: str) -> str:
        repository, _, quantization = name.partition(":")
        hub = Hub(repository, self.app.settings)
        files, quantize = hub.model_files("" if quantization == "latest" else quantization)
        self._get_leave_to_download(name, sum(file.size for file in files), "Hugging Face")
        downloads = hub.download(files, self.folder / "downloads")
        self.ollama.create(name.lower(), downloads, quantize)
        for tokenizer in (one.path for one in downloads if one.name == "tokenizer.json"):
            self._correct_pre_tokenizer(name.lower(), tokenizer)
        for download in downloads:  # Ollama has its own copy now.
            download.path.unlink(missing_ok=True)
        return name.lower()

    def _correct_pre_tokenizer(self, name: str, tokenizer: Path) -> None:
        if not (right_one := pre_tokenizer_of(tokenizer)):
            return
        if not (weights := self.ollama.weights_file(name)):
            self.app.notify(
                "Ollama gave this model the wrong pre-tokenizer, and its files cannot be read "
                "for a correction. It will copy code badly; a GGUF repository of the same model will not."
            )
            return
        copy = tokenizer.with_name("corrected.gguf")
        try:
            if copy_with_pre_tokenizer(weights, copy, right_one):
                self.app.notify("Correcting the model's pre-tokenizer.")
                self.ollama.create(name, [Download(copy.name, copy, sha256_of(copy))], "")
        finally:
            copy.unlink(missing_ok=True)

    def _get_leave_to_download(self, name: str, size: int, source: str) -> None:
        what = f"{name} ({size_text(size)}) from {source}"
        self._get_leave(f"Download {what}?", f"Downloading {what}.")

    def _get_leave(self, question: str, announcement: str) -> None:
        """With nobody there to ask, naming a model counts as a yes."""
        if self.app.options.yes or (self.asked_for and not self.app.confirm):
            self.app.notify(announcement)
        elif not self.app.confirm:
            raise UserError(f"{question} There is no terminal to answer on: add --yes, or name a model.")
        elif not self.app.confirm(question):
            raise UserError("Stopped, as you answered no. --local MODEL chooses another model.")
