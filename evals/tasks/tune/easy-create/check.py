from evals.checks import holds, only_changed

holds("""
from palindrome import is_palindrome
assert all(map(is_palindrome, ["Never odd or even", "Level", "a", "top spot"]))
assert not any(map(is_palindrome, ["python", "ab", "Never again", "abca"]))
""")
only_changed()
