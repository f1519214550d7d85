import sys

from evals.checks import holds, run, word_gone

holds("from users import get_user; assert get_user(1) == 'ana'")
assert run(sys.executable, "main.py").stdout == "Bo\n"
word_gone("get_usr", "users.py", "main.py")
