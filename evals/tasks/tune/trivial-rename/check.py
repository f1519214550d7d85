from evals.checks import holds, word_gone

holds("from shapes import *; assert (rectangle_area(3, 5), perimeter(3, 5)) == (15, 16)")
word_gone("calc", "shapes.py")
