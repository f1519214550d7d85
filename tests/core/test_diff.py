"""`unified_diff`: applied to the old text, it gives the new one."""

import random
import re
import subprocess

import pytest

from nanocode import Cancel, Cancelled, unified_diff


def applied(diff, old):
    """Strictly: every line number, count and line of context must be right."""
    source, result, done = re.findall(r".*\n|.+", old), [], 0
    parts = re.split(r"(?m)^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@\n", diff)[1:]
    for at in range(0, len(parts), 5):
        start, count, new_start, new_count = (int(number or 1) for number in parts[at : at + 4])
        rows = re.findall(r"(.)(.*\n)(\\ No newline.*\n)?", parts[at + 4])
        lines = [(sign, text[:-1] if has_no_end else text) for sign, text, has_no_end in rows]
        before, after = ([text for sign, text in lines if sign != other] for other in "+-")
        start -= bool(count)
        result += source[done:start]
        assert start >= done and source[start : start + count] == before
        assert (len(before), len(after), len(result)) == (count, new_count, new_start - bool(new_count))
        result, done = result + after, start + count
    return "".join(result + source[done:])


def random_pair(rng, size):
    variety = rng.choice([2, 30, 10**6])
    lines = [
        f"{rng.choice(['', '-- ', '@@ '])}{rng.randrange(variety)}\n" for _ in range(rng.randrange(size))
    ]
    changed = list(lines)
    for _ in range(rng.randrange(12)):
        at, source, length = rng.randint(0, len(changed)), rng.randint(0, len(lines)), rng.choice([1, 3, 200])
        new = rng.choice([[], ["new\r\n"], ["\n", "é\f\n"], lines[source : source + length]])
        changed[at : at + rng.choice([0, 1, length])] = new
    return ["".join(side).removesuffix(rng.choice(["", "\n"])) for side in (lines, changed)]


@pytest.mark.parametrize(("size", "rounds"), [(4, 500), (60, 500), (1500, 150)])
def test_applying_the_diff_gives_the_new_text(size, rounds):
    rng = random.Random(size)
    for _ in range(rounds):
        old, new = random_pair(rng, size)
        diff = unified_diff("a", old.encode(), new.encode())
        assert applied(diff, old) == new and bool(diff) == (old != new)


@pytest.mark.parametrize(("old", "new"), [(None, b"a\n"), (b"a\n", None), (b"a\nb", b"a\r\nb\n")])
def test_git_accepts_it(project, old, new):
    if old:
        (project / "a").write_bytes(old)
    subprocess.run(["git", "apply"], input=unified_diff("a", old, new).encode(), cwd=project, check=True)
    assert {path.name: path.read_bytes() for path in project.iterdir()} == ({"a": new} if new else {})


@pytest.mark.parametrize("line", ["value = 1\nend\n", "value = {}\nend\n", "value = {0}\nend {0}\n"])
def test_a_replacement_in_40000_similar_lines_shows_just_those(line):
    old = "".join(line.format(number) for number in range(20_000))
    new = old.replace("value", "amount")
    diff = unified_diff("a", old.encode(), new.encode())
    assert applied(diff, old) == new and "\n-end" not in diff


def test_it_can_be_stopped():
    cancel = Cancel()
    cancel.set()
    with pytest.raises(Cancelled):
        unified_diff("a", b"a\n", b"b\n", cancel)
