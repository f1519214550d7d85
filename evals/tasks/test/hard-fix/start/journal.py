import json
from pathlib import Path


class Journal:
    """One line a commit: a JSON list of ["put", key, value] and ["delete", key] changes."""

    def __init__(self, path):
        self.path = Path(path)
        self.path.touch()

    def append(self, changes):
        with self.path.open("a") as file:
            for change in changes:
                file.write(json.dumps([change]) + "\n")

    def replay(self):
        for line in self.path.read_text().splitlines():
            try:
                yield from json.loads(line)
            except ValueError:
                return
