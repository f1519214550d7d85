from evals.checks import lines, only_changed, original, text

assert lines(text("sorted.txt")) == sorted(set(lines(original("guests.txt"))))
only_changed()
