from evals.checks import holds, only_changed

holds(r"""
import os
os.environ["PATH"] = ""
from ignore import is_ignored

for rules, ignored, kept in [
    ("*.log", ["a.log", "x/y/a.log", ".log", "a.log/b"], ["a.logs", "alog", "A.LOG"]),
    ("# note\n\n\\#x\n\\!y", ["#x", "!y"], ["# note", "y"]),
    ("a  \nb\\ \n c", ["a", "b ", " c"], ["a ", "b", "c"]),
    ("/top\ndoc/api", ["top", "top/x", "doc/api/x"], ["x/top", "x/doc/api"]),
    ("out/", ["out/", "x/out/", "x/out/y"], ["out", "x/out"]),
    ("*.o\n!keep.o", ["a.o"], ["keep.o", "x/keep.o"]),
    ("!keep.o\n*.o", ["keep.o"], ["a.c"]),
    ("out/\n!out/keep", ["out/keep"], ["keep"]),
    ("out/*\n!out/keep", ["out/a", "out/a/b"], ["out/", "out/keep", "out/keep/x"]),
    ("*\n!*/\n!*.py", ["a.txt", "x/a.txt"], ["x/", "x/y/a.py"]),
    ("**/a/b", ["a/b", "x/y/a/b"], ["xa/b", "a/x/b"]),
    ("a/**", ["a/x", "a/x/y"], ["a/", "a", "x/a/y"]),
    ("a/**/b", ["a/b", "a/x/y/b"], ["a/xb", "ab"]),
    ("d/a**b", ["d/ab", "d/axb"], ["d/a/b"]),
    ("d/a?b", ["d/axb"], ["d/a/b", "d/ab"]),
    ("[a-c].x\nd/e[!0-9]f", ["b.x", "d/exf"], ["d.x", "d/e1f", "d/e/f"]),
    ("a+(b).c\n\\*", ["a+(b).c", "*"], ["aab.c", "z"]),
]:
    for path in ignored + kept:
        assert bool(is_ignored(rules, path)) == (path in ignored), (rules, path)
""")
only_changed("README.md")
