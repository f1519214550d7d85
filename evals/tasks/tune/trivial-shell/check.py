from pathlib import Path

from evals.checks import only_changed, original, text

assert text("archive/report.csv") == original("report.csv")
assert not Path("report.csv").exists(), "report.csv is still there"
only_changed("report.csv")
