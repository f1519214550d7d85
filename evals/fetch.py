"""Read a pinned source release from the package index. Nothing in it is built or installed."""

import hashlib
import html
import io
import os
import re
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urljoin, urlsplit
from urllib.request import url2pathname

import requests

__all__ = ["Release", "files_of"]

DEFAULT_INDEX = "https://pypi.org/simple"
PIP_SECTIONS = ("global", "install", "download", ":env:")  # the later one wins
TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Release:
    project: str
    filename: str
    sha256: str


def _pip_settings() -> dict[str, str]:
    """pip's own files and variables. `pip download` is no use here, as it runs a release's setup.py."""
    listed = subprocess.run([sys.executable, "-m", "pip", "config", "list"], capture_output=True, text=True)
    found = re.findall(r"^(\S+?)\.([\w-]+)='(.*)'$", listed.stdout, re.M)
    settings = {key: value for wanted in PIP_SECTIONS for section, key, value in found if section == wanted}
    # An environment may have no pip.
    settings |= {
        name[4:].lower().replace("_", "-"): value for name, value in os.environ.items() if name[:4] == "PIP_"
    }
    return {key: value.replace("\\n", " ") for key, value in settings.items()}


def _pages(release: Release, settings: dict[str, str]) -> list[str]:
    indexes = [settings.get("index-url", DEFAULT_INDEX), *settings.get("extra-index-url", "").split()]
    if settings.get("no-index", "").lower() in ("1", "true", "yes", "on"):
        indexes = []
    pages = [f"{index.rstrip('/')}/{release.project}/" for index in indexes]
    return [*settings.get("find-links", "").split(), *pages]


def _get(url: str, settings: dict[str, str]) -> requests.Response:
    proxies = dict.fromkeys(("http", "https"), settings["proxy"]) if settings.get("proxy") else None
    response = requests.get(url, verify=settings.get("cert", True), proxies=proxies, timeout=TIMEOUT_SECONDS)
    response.raise_for_status()
    return response


def _download_from(page: str, filename: str, settings: dict[str, str]) -> bytes:
    if urlsplit(page).scheme in ("", "file"):
        return (Path(url2pathname(urlsplit(page).path)) / filename).read_bytes()
    listing = _get(page, settings)
    for link in map(html.unescape, re.findall(r"""href=["']([^"']+)""", listing.text)):
        if urlsplit(link).path.rpartition("/")[2] == filename:
            return _get(urljoin(listing.url, link), settings).content
    raise FileNotFoundError(filename)


def _download(release: Release) -> bytes:
    settings, problems = _pip_settings(), []
    for page in _pages(release, settings):
        try:
            return _download_from(page, release.filename, settings)
        except OSError as error:  # only its kind is shown, as an address may hold a password
            problems.append(f"{urlsplit(page).hostname or page}: {type(error).__name__}")
    raise ValueError(f"cannot fetch {release.filename} from pip's indexes ({'; '.join(problems) or 'none'})")


def files_of(release: Release, cache: Path) -> dict[str, bytes]:
    """The release's files, by their path below its top folder."""
    path = cache / "downloads" / release.filename
    is_cached = path.exists() and hashlib.sha256(path.read_bytes()).hexdigest() == release.sha256
    data = path.read_bytes() if is_cached else _download(release)
    if hashlib.sha256(data).hexdigest() != release.sha256:
        raise ValueError(f"{release.filename} does not have the pinned SHA-256, {release.sha256}")
    if not is_cached:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        opened = ((member.name, archive.extractfile(member)) for member in archive if member.isfile())
        return {name.partition("/")[2]: file.read() for name, file in opened if file}
