"""What the tests of the page do and look at."""

import json
import shutil

import pytest
from web_client import calls

playwright = pytest.importorskip("playwright.sync_api")
if not shutil.which("chromium"):
    pytest.skip("chromium is not on PATH", allow_module_level=True)
expect = playwright.expect
expect.set_options(timeout=30_000)

ASK = ["--mode", "ask"]
EDIT = calls("edit", path="sum.py", old_text="a - b", new_text="a + b")
BROKEN = "def add(a, b):\n    return a - b\n"
PHONE = {"width": 360, "height": 700}


def box(page):
    return page.get_by_label("Message")


def say(page, text):
    box(page).fill(text)
    page.keyboard.press("Enter")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def press(page, name):
    button(page, name).click()


def finish(page, turns=1):
    expect(page.locator(".item-summary")).to_have_count(turns)
    expect(page.locator("#stop")).to_be_hidden()


def converse(page, *texts):
    for count, text in enumerate(texts, 1):
        say(page, text)
        finish(page, count)


def new_session(page):
    press(page, "New session")
    expect(page.locator("#welcome")).to_be_visible()


def second_tab(page, web):
    tab = page.context.new_page()
    tab.goto(web.address)
    return tab


def last_request(web):
    return json.dumps(web.provider.requests[-1]["messages"])
