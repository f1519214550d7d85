import sys

from evals.checks import only_changed, run

assert run(sys.executable, "hello.py").stdout.strip().lower().rstrip("!") == "hello, world"
only_changed()
