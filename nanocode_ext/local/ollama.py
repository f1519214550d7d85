"""Ollama's API for managing models, and its library's list of a model's parts."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import requests

from nanocode import UserError
from nanocode_ext.local.progress import Progress

__all__ = ["Download", "LibraryError", "Ollama", "library_size", "server_url"]

LIBRARY_URL = "https://registry.ollama.ai"
THIS_MACHINE = ("localhost", "127.0.0.1", "::1", "0.0.0.0", "::")
WORK_TIMEOUT = (10, 3600)  # Converting a large model is silent for minutes.


class LibraryError(UserError):
    """Ollama's library is out of reach, or lacks the model."""


class Download(NamedTuple):
    name: str
    path: Path
    sha256: str


def server_url(address: str) -> str:
    """OLLAMA_HOST may be a URL, a host, a host and port, or just :port."""
    url = address.strip().rstrip("/")
    if "://" not in url:
        host = "127.0.0.1" + url if url[:1] in ("", ":") else url
        url = f"http://{host}" if re.search(r":\d+$", host) else f"http://{host}:11434"
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    except ValueError:
        pass
    raise UserError(f"'{address}' is no address for Ollama. OLLAMA_HOST takes HOST:PORT or a URL.")


def library_size(name: str) -> int:
    *place, model = name.split("/")
    library, owner = (f"https://{place[0]}", place[1]) if place else (LIBRARY_URL, "library")
    model, _, tag = model.partition(":")
    url = f"{library}/v2/{owner}/{model}/manifests/{tag or 'latest'}"
    accept = {"Accept": "application/vnd.docker.distribution.manifest.v2+json"}
    try:
        reply = requests.get(url, headers=accept, timeout=(5, 30))
        if reply.status_code == 404:
            raise LibraryError(f"Ollama's library has no model {name}.")
        reply.raise_for_status()
        return sum(layer["size"] for layer in reply.json()["layers"] or ())
    except (requests.RequestException, LookupError, TypeError) as error:
        raise LibraryError(f"Ollama's library is out of reach, so {name} cannot be fetched.") from error


class Ollama:
    def __init__(self, url: str, key: str = "") -> None:
        self.url = url
        self.is_on_this_machine = urlsplit(url).hostname in THIS_MACHINE
        self._http = requests.Session()
        self._http.trust_env = not self.is_on_this_machine  # A proxy cannot reach this machine's loopback.
        if key:
            self._http.headers["Authorization"] = f"Bearer {key.strip()}"

    def is_running(self) -> bool:
        try:
            self._http.get(f"{self.url}/api/version", timeout=(5, 30), allow_redirects=False)
        except requests.ConnectionError:
            return False
        except requests.RequestException as error:
            raise UserError(f"Ollama at {self.url} does not answer: {error}") from error
        return True

    def installed(self) -> dict[str, str]:
        """Each model's name, by its lower-case form: Ollama ignores case."""
        try:
            reply = self._http.get(f"{self.url}/api/tags", timeout=30, allow_redirects=False)
            reply.raise_for_status()
            names = [model["name"].removesuffix(":latest") for model in reply.json()["models"] or ()]
        except (requests.RequestException, LookupError, TypeError) as error:
            raise UserError(
                f"The server at {self.url} does not answer as Ollama does ({error}). "
                "Set OLLAMA_HOST to another port."
            ) from error
        return {name.lower(): name for name in names}

    def pull(self, name: str) -> None:
        self._work("pull", {"model": name})

    def create(self, name: str, downloads: Sequence[Download], quantize: str) -> None:
        """Over the API and not with `ollama create`, so that a server in a container or elsewhere works."""
        files = {download.name: f"sha256:{download.sha256}" for download in downloads}
        with Progress() as progress:
            progress.show("Copying the files to Ollama")
            for download in downloads:
                self._upload(download.path, f"{self.url}/api/blobs/{files[download.name]}")
        self._work("create", {"model": name, "files": files, "quantize": quantize})

    def weights_file(self, name: str) -> Path | None:
        """Where Ollama keeps a model's weights, if this user can read them."""
        with suppress(requests.RequestException, LookupError, TypeError):
            modelfile = self._http.post(f"{self.url}/api/show", json={"model": name}, timeout=30).json()
            path = Path(re.findall(r"(?m)^FROM (.+)$", modelfile["modelfile"])[0])
            if self.is_on_this_machine and os.access(path, os.R_OK):
                return path
        return None

    def _upload(self, path: Path, url: str) -> None:
        try:
            if self._http.head(url, timeout=30).ok:
                return
            with path.open("rb") as file:
                reply = self._http.post(url, file, timeout=WORK_TIMEOUT, allow_redirects=False)
        except requests.RequestException as error:
            raise UserError(f"The copy to Ollama broke off ({error}). The download is kept.") from error
        if not reply.ok:
            raise UserError(f"Ollama refused a file: {reply.text[:500]}")

    def _work(self, action: str, body: dict[str, Any]) -> None:
        failure = f"Ollama could not {action} {body['model']}"
        url = f"{self.url}/api/{action}"
        try:
            with (
                Progress() as progress,
                self._http.post(url, json=body, stream=True, timeout=WORK_TIMEOUT) as reply,
            ):
                for event in map(json.loads, filter(None, reply.iter_lines())):
                    if event.get("error"):
                        raise UserError(f"{failure}: {event['error']}")
                    if event.get("status") == "success":
                        return
                    status = re.sub(r" sha256:\w+", "", event.get("status", "")).capitalize()
                    progress.show(status, event.get("completed", 0), event.get("total", 0))
        except (requests.RequestException, ValueError) as error:
            raise UserError(f"{failure}: its reply broke off. Run this again to go on.") from error
        raise UserError(f"{failure}: its reply ended early. Run this again to go on.")
