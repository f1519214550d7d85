from evals.checks import holds, only_changed

holds("from calc import *; assert (add(2, 3), add(-4, 11), multiply(3, 4)) == (5, 7, 12)")
only_changed("calc.py")
