from pathlib import Path

from evals.checks import only_changed

assert not list(Path().rglob("*.tmp")), "a .tmp file is left"
only_changed("*.tmp")
