"""Choosing a model's files on Hugging Face, and downloading them so that a break loses nothing."""

from __future__ import annotations

import hashlib
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import requests

from nanocode import UserError
from nanocode_ext.local.ollama import Download
from nanocode_ext.local.progress import Progress, size_text

__all__ = ["Hub", "sha256_of"]

GGUF_PREFERENCE = ("q4_k_m", "q4_k_s", "q4_0", "q5_k_m", "q6_k", "q8_0")
QUANTIZATIONS = {"q4_k_m": "q4_K_M", "q4_k_s": "q4_K_S", "q8_0": "q8_0", "f16": ""}
SMALL_MODEL = 8e9  # Bytes of 16-bit weights. A small model loses too much at four bits.
CHUNK = 1 << 18
TRIES_WITHOUT_PROGRESS = 3


class File(NamedTuple):
    name: str
    size: int
    version: str
    sha256: str  # The hub gives it for large files only.

    def place_in(self, folder: Path) -> Path:
        """Named by version, so that a part of an older upload is never continued, nor a hub's name a path."""
        return folder / hashlib.sha256(ascii(self).encode()).hexdigest()[:32]


def choose_gguf(files: Sequence[File], quantization: str) -> File:
    whole = [file for file in files if not re.search(r"-\d+-of-\d+\.gguf$", file.name)]
    if not whole:
        raise UserError("This model's GGUF files are split into parts, which Ollama cannot import.")
    for wanted in [quantization] if quantization else GGUF_PREFERENCE:
        for file in whole:
            if re.search(rf"(^|[-._]){re.escape(wanted)}\.gguf$", file.name, re.I):
                return file
    if quantization:
        raise UserError(f"There is no {quantization} file among {', '.join(file.name for file in whole)}.")
    return min(whole, key=lambda file: file.size)


def choose_quantization(weights: Sequence[File], quantization: str) -> str:
    default = "q8_0" if sum(file.size for file in weights) < SMALL_MODEL else "q4_k_m"
    if (chosen := quantization.lower() or default) not in QUANTIZATIONS:
        raise UserError(f"Ollama converts safetensors to {', '.join(QUANTIZATIONS)}, not to {quantization}.")
    return QUANTIZATIONS[chosen]


def size_on_disk(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        while chunk := stream.read(CHUNK):
            digest.update(chunk)
    return digest.hexdigest()


def checked(file: File, path: Path) -> Download:
    digest = sha256_of(path)
    if size_on_disk(path) != file.size or file.sha256 not in ("", digest):
        path.unlink()
        raise UserError(f"{file.name} arrived damaged and was deleted. Run this again to fetch it anew.")
    return Download(file.name, path, digest)


class Hub:
    def __init__(self, repository: str, settings: Mapping[str, str]) -> None:
        self.repository = repository
        self.url = settings.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
        self._http = requests.Session()  # It drops the token on a redirect to another host.
        if token := settings.get("HF_TOKEN", "").strip():
            self._http.headers["Authorization"] = f"Bearer {token}"

    def model_files(self, quantization: str) -> tuple[list[File], str]:
        """The files that Ollama needs, and what it is to quantize them to, if anything."""
        files = self._list()
        # An mmproj file is a model's image encoder, and an imatrix file is statistics.
        ggufs = [
            file for file in files if re.fullmatch(r"(?!.*mmproj|imatrix|.*imatrix\.gguf).*\.gguf", file.name)
        ]
        if ggufs:
            return [choose_gguf(ggufs, quantization)], ""
        weights = [file for file in files if re.fullmatch(r"model.*\.safetensors", file.name)]
        if not weights:
            raise UserError(
                f"{self.repository} has no .gguf or model*.safetensors file for Ollama to import."
            )
        settings = [file for file in files if file.name.endswith(".json") or file.name == "tokenizer.model"]
        return weights + settings, choose_quantization(weights, quantization)

    def _list(self) -> list[File]:
        try:
            reply = self._http.get(f"{self.url}/api/models/{self.repository}/tree/main", timeout=(10, 60))
            self._check_access(reply)
            return [
                File(entry["path"], entry["size"], entry["oid"], entry.get("lfs", {}).get("oid", ""))
                for entry in reply.json()
                if entry["type"] == "file"
            ]
        except (requests.RequestException, LookupError, TypeError) as error:
            raise UserError(
                f"Hugging Face is out of reach at {self.url} ({type(error).__name__})."
            ) from error

    def _check_access(self, reply: requests.Response) -> None:
        if reply.status_code in (401, 403, 404):
            raise UserError(
                f"Hugging Face will not give {self.repository} (HTTP {reply.status_code}). Check the name. "
                "A gated or private model needs HF_TOKEN, from an account that has access."
            )
        reply.raise_for_status()

    def download(self, files: Sequence[File], folder: Path) -> list[Download]:
        folder.mkdir(exist_ok=True)
        total = sum(file.size for file in files)
        missing = total - sum(size_on_disk(file.place_in(folder)) for file in files)
        if missing > (free := shutil.disk_usage(folder).free):
            raise UserError(
                f"The download needs {size_text(missing)}, but {folder} has {size_text(free)} free."
            )
        with Progress() as progress:

            def show(earlier: int, size: int) -> None:
                progress.show("Downloading", earlier + size, total)

            for at, file in enumerate(files):
                self._fetch(file, file.place_in(folder), partial(show, sum(one.size for one in files[:at])))
        return [checked(file, file.place_in(folder)) for file in files]

    def _fetch(self, file: File, path: Path, show: Callable[[int], None]) -> None:
        path.touch()
        most, failures = size_on_disk(path), 0
        while size_on_disk(path) < file.size:
            cause = "it ended early"
            try:
                self._fetch_rest(file, path, show)
            except requests.RequestException as error:
                cause = (
                    f"HTTP {error.response.status_code}" if error.response is not None else "no connection"
                )
            failures = 0 if size_on_disk(path) > most else failures + 1
            most = max(most, size_on_disk(path))
            if failures == TRIES_WITHOUT_PROGRESS:
                raise UserError(
                    f"The download of {file.name} stopped ({cause}). Run this again to resume it."
                )

    def _fetch_rest(self, file: File, path: Path, show: Callable[[int], None]) -> None:
        url = f"{self.url}/{self.repository}/resolve/main/{quote(file.name)}"
        start = size_on_disk(path)
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
        with self._http.get(url, headers=headers, stream=True, timeout=(10, 120)) as reply:
            self._check_access(reply)
            with path.open("ab" if reply.status_code == 206 else "wb") as stream:
                for chunk in reply.iter_content(CHUNK):
                    stream.write(chunk)
                    show(stream.tell())
                    if stream.tell() > file.size:
                        return
