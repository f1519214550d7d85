"""`edit`: finding the place, and leaving every other byte alone."""

import random

import pytest
from support import use

import nanocode

BOM = b"\xef\xbb\xbf"


@pytest.fixture
def edit(make_agent, project):
    """Edit a file of these bytes. Returns its bytes afterwards, and the result."""
    agent = make_agent()

    def run(data, old, new, path="f", **options):
        (project / path).write_bytes(data)
        result = use(agent, "edit", path=path, old_text=old, new_text=new, **options)
        return (project / path).read_bytes(), result

    return run


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a=1\n# na\xefve\n", "a=1", "a=2", b"a=2\n# na\xefve\n"),
        (BOM + b"a=1\n", "a=1", "z=0\na=2", BOM + b"z=0\na=2\n"),
        (b"a\r\nb\r\nc\r\n", "a\nb", "x\ny\nz", b"x\r\ny\r\nz\r\nc\r\n"),
        (b"a\r\nb\r\n", "a\r\nb", "x\r\ny", b"x\r\ny\r\n"),
        (b"a\nb\r\nc\n", "b", "b\nB", b"a\nb\r\nB\r\nc\n"),
        (b"a\r\nb\nc\r\n", "b", "b\nB", b"a\r\nb\nB\nc\r\n"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
        (b"a\x0cb\xe2\x80\xa8c\rd\n", "d", "e", b"a\x0cb\xe2\x80\xa8c\re\n"),
        (b"f(x.*)\n", "(x.*)", r"\1\g<0>\n", b"f\\1\\g<0>\\n\n"),
        (b"\tx = 1\n    x = 1\n", "    x = 1", "    x = 2", b"\tx = 1\n    x = 2\n"),
    ],
)
def test_an_exact_match(edit, before, old, new, after):
    assert edit(before, old, new)[0] == after


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a  \nb \nc  \n", "a\nb\n", "a\nB\n", b"a  \nB\nc  \n"),
        (b"a\nb\n", "a \nb ", "A\nb ", b"A\nb\n"),
        (b"if a:\n\tb\n", "    b", "    if c:\n        b", b"if a:\n\tif c:\n\t\tb\n"),
        (b"if a:\n\tb\n", "if a:\n  b", "if a:\n  if c:\n    b", b"if a:\n\tif c:\n\t\tb\n"),
        (b"if a:\n    b\n", "\tb", "\tif c:\n\t\tb", b"if a:\n    if c:\n        b\n"),
        (b"    a\n    b\n", "a\nb", "a\nif c:\n    b", b"    a\n    if c:\n        b\n"),
        (b"\t\ta\n", "        a", "        a\n    b", b"\t\ta\n\tb\n"),
        (b"\ta\r\n\tb\r\nc\r\n", "    a\n    b\n", "", b"c\r\n"),
        (b"all:\n\tcc a\n", "all:\n    cc a", "all:\n    cc a\n    cc b", b"all:\n\tcc a\n\tcc b\n"),
        (b"a \nb\n", "a\nb", "a\nif c:\n    b", b"a \nif c:\n    b\n"),
        (b"def f():\n\ta \n\tb\n", "a\nb", "a\nif c:\n    b", b"def f():\n\ta \n\tif c:\n\t\tb\n"),
        (b"# na\xefve\na=1\n", "# na\ufffdve\na=1", "# na\ufffdve\na=2", b"# na\xefve\na=2\n"),
    ],
)
def test_a_loose_match_is_indented_the_files_way(edit, before, old, new, after):
    assert edit(before, old, new)[0] == after


@pytest.mark.parametrize(
    ("before", "old", "new", "words"),
    [
        (b"a\n", "", "b", ["empty"]),
        (b"a\n", "a", "a", ["the same"]),
        (b"a\n", "  \n", "b", ["not in the file"]),
        (b"port = 80\n", "port = 81", "b", ["not in the file", "port = 80"]),
        (b"x = 1\ny\nx = 12\n", "x = 1", "b", ["2 times", "line 1: x = 1", "line 3: x = 12"]),
        (b"aaa\n", "aa", "b", ["2 times"]),
        (b"\tx\n\t\tx\n", "  x", "  y", ["2 times"]),
        (b"if a:\n    b\nc\n", "if a:\nb\nc", "d", ["indented unlike", "    b"]),
        (b"s = 'na\xefve'\n", "s = 'na\ufffdve'", "t = 'na\ufffdve'", ["not UTF-8"]),
    ],
)
def test_a_refusal_says_why_and_changes_nothing(edit, before, old, new, words):
    after, result = edit(before, old, new)
    assert after == before and result["error"]
    assert [word for word in words if word not in result["content"]] == []


def test_a_miss_in_a_long_file_shows_the_nearest_lines(edit):
    filler = b"value = other(1)\n" * 500
    result = edit(filler + b"def connect(host, port=80):\n" + filler, "def connect(host, port):", "x")[1]
    assert "def connect(host, port=80):" in result["content"] and len(result["content"]) < 500


def test_replace_all_gives_each_place_its_own_line_ends(edit):
    after, result = edit(b"x\r\nx\n", "x", "x\nx", replace_all=True)
    assert after == b"x\r\nx\r\nx\nx\n" and "2 places" in result["content"]


@pytest.mark.parametrize(("path", "data"), [("a.py", b"x = [1]\n"), ("a.json", BOM + b'{"x": [1]}')])
def test_an_edit_that_breaks_the_syntax_is_made_and_says_so(edit, path, data):
    assert "Warning" not in edit(data, "[1]", "[2]", path)[1]["content"]
    after, result = edit(data, "[1]", "[2", path)
    assert after == data.replace(b"[1]", b"[2")
    assert "does not parse" in result["content"] and "line 1" in result["content"]


def test_a_missing_file_points_to_write(make_agent):
    assert "use write" in use(make_agent(), "edit", path="f", old_text="a", new_text="b")["content"]


def test_the_question_shows_the_diff_and_a_no_changes_nothing(make_agent, project):
    text = "".join(f"line {number}\n" for number in range(1, 101))
    (project / "f").write_text(text)
    agent = make_agent(flags=["--mode", "ask"], answer=False)
    use(agent, "edit", path="f", old_text="line 50\n", new_text="fifty\n")
    assert "@@ -47,7 +47,7 @@" in agent.questions[0]["detail"]
    assert "-line 50\n+fifty\n" in agent.questions[0]["detail"]
    assert (project / "f").read_text() == text


def random_lines(rng, endings):
    pieces = [b"a", b" ", b"\t", b"\xff", b"\xe9", b"\xc3\xa9", b"\x0c", b"\x85", b"\rb", BOM + b"c", b"\\"]
    rows = [b"".join(rng.choices(pieces, k=rng.randrange(5))) for _ in range(rng.randrange(5))]
    return b"".join(row + rng.choice(endings) for row in rows)


@pytest.mark.parametrize("is_loose", [False, True])
def test_bytes_outside_the_match_never_change(edit, is_loose):
    rng = random.Random(is_loose)
    for _ in range(40):
        ending = rng.choice([b"\n", b"\r\n"])
        endings = rng.choice([[ending], [b"\n", b"\r\n"]])
        head = rng.choice([b"", BOM]) + random_lines(rng, endings)
        tail = rng.choice([b"", ending + random_lines(rng, endings) + rng.choice([b"", b"last"])])
        words = ("old", "new" if "\ufffd" in (head + tail).decode("utf-8", "replace") else "né")
        old, new = ([f"{word}{number}" for number in range(rng.randint(2, 4))] for word in words)
        real, said = ("\t", "    ") if is_loose else ("  ", "  ")
        before, after = (ending.join((real + line).encode() for line in lines) for lines in (old, new))
        old_text, new_text = ("\n".join(said + line for line in lines) for lines in (old, new))
        assert edit(head + before + tail, old_text, new_text)[0] == head + after + tail


def test_a_unique_match_is_a_plain_replacement_for_either_line_end():
    rng, checked = random.Random(5), 0
    for _ in range(3000):
        text, new = ("".join(rng.choices("ab \t\n", k=size)) for size in (30, rng.randrange(6)))
        start = rng.randrange(25)
        old = text[start : start + rng.randint(1, 8)]
        if text.find(old) == text.rfind(old) and old != new and "\n" in text:
            checked += 1
            for ending in ("\n", "\r\n"):
                edited = nanocode.replace_text(text.replace("\n", ending), old, new)[0]
                assert edited == text.replace(old, new).replace("\n", ending)
    assert checked > 1000


def test_any_edit_is_refused_or_touches_only_lines_like_old_text():
    rng, applied = random.Random(6), 0
    for _ in range(5000):
        body, old, new = ("".join(rng.choices("a \t\n", k=rng.randrange(size))) for size in (12, 6, 6))
        try:
            edited = nanocode.replace_text(f"top \t!\n{body}\n! end ", old, new, rng.random() < 0.3)[0]
        except nanocode.ToolError:
            continue
        if "a" in old:
            applied += 1
            assert edited.startswith("top \t!") and edited.endswith("! end "), (body, old, new)
    assert applied > 300
