"""The manual: its generated page is fresh, and its links lead somewhere."""

import re
from pathlib import Path
from urllib.parse import unquote

import pytest

from scripts import flag_reference

ROOT = Path(__file__).resolve().parent.parent
PLACES = ("*.md", "docs/**/*.md", "bench/*.md", "evals/*.md", "scripts/**/*.md", "nanocode_ext/**/*.md")
PAGES = sorted(page for place in PLACES for page in ROOT.glob(place))


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.M | re.S)


def anchors(page):
    """As GitHub names them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    for link in re.findall(r'(?:\]\(|src="|href=")([^)"\s]+)', text):
        if re.match(r"[a-z]+:", link):
            continue
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors(target)):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_relative_links_and_anchors_resolve(page):
    assert list(broken_links(page)) == []


def test_a_broken_link_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `real` one\n```\n# comment\n[code](no.md)\n```\n"
        "[a](#the-real-one) [b](https://example.com) [`c`](gone.md) [d](page.md#comment) "
        '<img src="gone.png">'
    )
    assert list(broken_links(page)) == ["gone.md", "page.md#comment", "gone.png"]


def test_the_readme_links_to_every_page():
    readme = prose(ROOT / "README.md")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


def test_the_flag_reference_is_fresh():
    page = flag_reference.page()
    assert "`--mode plan\\|ask\\|act`" in page and "`--local [MODEL]`" in page
    assert flag_reference.PAGE.read_text("utf-8") == page, "Run: python -m scripts.flag_reference"


def test_the_flag_reference_loads_no_extension_of_the_users_or_the_projects(tmp_path, monkeypatch):
    mark = tmp_path / "loaded"
    for folder in (".config/nanocode/extensions", "nanocode/extensions", ".nanocode/extensions"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "mine.py").write_text(f"open({str(mark)!r}, 'w').close()")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    flag_reference.page()
    assert not mark.exists()
