from evals.checks import holds, only_changed

holds("from series import *; assert [sum_up_to(n) for n in (1, 4, 100)] == [1, 10, 5050]")
holds("from series import *; assert squares(4) == [0, 1, 4, 9]")
only_changed("series.py")
