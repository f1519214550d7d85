import re

from evals.checks import lines, only_changed, text

wanted = [line for line in lines(text("requirements.txt")) if not line.startswith("#")]
assert sorted(re.split(r"\s*[=<>~!#]", line)[0].lower() for line in wanted) == ["flask", "redis"]
only_changed()
