"""How the page shows a tool call: its subject, its diff and its output."""

from pathlib import Path

from web_client import calls

from tests.web import user
from tests.web.page import EDIT, button, expect, last_request


def test_output_that_was_cut_for_the_model_opens_whole_while_it_is_kept(visit):
    page, web = visit(calls("bash", command="seq 20000; exit 1"), "It fails.")
    user.converse(page, "Test")
    assert "\\n10000\\n" not in last_request(web)
    user.press(page, "Open whole output")
    expect(page.locator("#whole-text")).to_contain_text("9999 10000 10001")
    assert page.locator("#whole-text").evaluate("box => box.scrollTop") > 0
    page.keyboard.press("Escape")
    expect(button(page, "Open whole output")).to_be_focused()

    Path(next(item["output_file"] for item in web.state()["items"] if item["kind"] == "tool")).unlink()
    page.keyboard.press("Enter")
    expect(page.locator("#whole-problem")).to_contain_text("no longer kept")
    expect(page.locator("#whole-text")).to_contain_text("20000")


def test_what_after_edit_says_is_in_view_even_under_a_long_diff(visit):
    long = calls("write", path="long.py", content="pass\n" * 60)
    page, _ = visit(long, "Done.", flags=["--after-edit", "echo E501 in {path}; exit 1"])
    user.converse(page, "Write it")
    expect(page.locator(".feedback")).to_be_visible()
    expect(page.locator(".feedback")).to_have_text("--after-edit failed with exit status 1 E501 in long.py")


def test_a_folders_instructions_stand_apart_from_the_output_that_brought_them(visit, project):
    (project / "lib").mkdir()
    (project / "lib/AGENTS.md").write_text("Indent with tabs.")
    (project / "lib/a.txt").write_text("the end\n")
    page, _ = visit(calls("bash", command="cat lib/a.txt"), "Read.")
    user.converse(page, "Show it")
    expect(page.locator(".item-tool .output")).to_have_text("the end")
    expect(page.locator(".item-note")).to_contain_text("Indent with tabs.")


def test_a_pattern_keeps_its_spaces_and_is_told_from_its_path(visit):
    page, _ = visit(calls("grep", pattern="^    return", path="sum.py"), "Found.")
    user.converse(page, "Find it")
    assert page.locator(".item-tool .subject").inner_text() == "^    return  in sum.py"


def test_a_changed_line_marks_the_words_that_differ(visit):
    page, _ = visit(EDIT, calls("edit", path="sum.py", old_text="add", new_text="adds"), "Done.")
    user.converse(page, "Fix add")
    expect(page.locator(".removed mark")).to_have_text(["-", "add"])
    expect(page.locator(".added mark")).to_have_text(["+", "adds"])
