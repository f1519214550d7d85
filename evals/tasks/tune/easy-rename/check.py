from evals.checks import holds, word_gone

holds("from limits import *; assert (MAX_ITEMS, MIN_AGE) == (3, 18)")
holds("import limits; limits.MAX_ITEMS = 2; from shelf import *; assert is_full('ab') and not is_full('a')")
word_gone("MAX_N", "limits.py", "shelf.py")
