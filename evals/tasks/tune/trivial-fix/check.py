from evals.checks import holds, only_changed

holds("from parity import *; assert [n for n in range(-2, 8) if is_even(n)] == [-2, 0, 2, 4, 6]")
holds("from parity import half; assert half(9) == 4")
only_changed("parity.py")
