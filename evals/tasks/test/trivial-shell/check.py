from evals.checks import lines, only_changed, original, text

assert lines(text("notes.bak")) == lines(original("notes.txt"))
only_changed()
