import sys

from evals.checks import lines, only_changed, run, text


def output(*flags, status=0):
    return lines(run(sys.executable, "wordcount.py", "sample.txt", *flags, status=status).stdout)


everything = ["2 apple", "2 fig", "2 pear", "1 Fig", "1 kiwi"]
assert output() == output("--top", "50") == everything
assert output("--top", "2") == everything[:2]
assert output("--top", "1", "--ignore-case") == ["3 fig"]
for bad in ("0", "-1", "many"):
    assert output("--top", bad, status=2) == []
assert all(part in text("README.md") for part in ("--top", "--ignore-case", "# wordcount"))
only_changed("wordcount.py", "README.md")
