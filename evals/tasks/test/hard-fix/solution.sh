cat > journal.py <<'EOF'
import json
import os
from pathlib import Path


class Journal:
    def __init__(self, path):
        self.path = Path(path)
        self.path.touch()
        os.truncate(self.path, self.path.read_bytes().rfind(b"\n") + 1)

    def append(self, changes):
        with self.path.open("a") as file:
            file.write(json.dumps(changes) + "\n")

    def replay(self):
        for line in self.path.read_text().splitlines():
            yield from json.loads(line)
EOF
python - <<'EOF'
from pathlib import Path

path = Path("store.py")
source = "from copy import deepcopy\n\n" + path.read_text()
for old, new in [
    ("del self.data[change[1]]", "self.data.pop(change[1], None)"),
    ("self.data.get(change[1])", "self.undo_for(change[1])"),
    ("return self.data[key]", "return deepcopy(self.data[key])"),
    ("key, value])", "key, deepcopy(value)])"),
]:
    source = source.replace(old, new)
path.write_text(source[: source.index("    def commit(")] + """\
    def undo_for(self, key):
        return ["put", key, self.data[key]] if key in self.data else ["delete", key]

    def commit(self):
        finished = self.transactions.pop()
        if self.transactions:
            self.transactions[-1].extend(finished)
        else:
            self.journal.append([change for change, _ in finished])

    def rollback(self):
        for _, undo in reversed(self.transactions.pop()):
            self.apply(undo)
""")
EOF
