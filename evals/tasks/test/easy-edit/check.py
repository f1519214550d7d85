from evals.checks import holds

holds("""
from stats import average, spread, total
assert (average([1, 2, 6]), average([1, 2]), average([])) == (3, 1.5, 0)
assert (total([1, 2, 6]), spread([4, 9, 2])) == (9, 7)
""")
