from evals.checks import lines, original, text

assert lines(text("README.md")) == lines(original("README.md").replace("recieve", "receive"))
