from evals.checks import holds, only_changed

holds("""
from initials import initials
assert initials("grace brewster hopper") == "GBH"
assert initials("Ada Lovelace") == "AL"
assert initials("plato") == "P"
""")
only_changed()
