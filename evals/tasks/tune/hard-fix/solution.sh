python - <<'EOF'
from pathlib import Path

path = Path("formula.py")
path.write_text(path.read_text().replace("[A-Z][0-9]", "[A-Z]+[0-9]+"))
path = Path("sheet.py")
source = path.read_text()
path.write_text(source[: source.index("    def set(")] + """\
    def set(self, name, content):
        self.clear(name)
        self.cells[name] = content
        for source in formula.references(content):
            self.readers[source].add(name)

    def clear(self, name):
        for source in formula.references(self.cells.pop(name, 0)):
            self.readers[source].discard(name)
        self.invalidate(name, set())

    def invalidate(self, name, seen):
        if name not in seen:
            seen.add(name)
            self.cache.pop(name, None)
            for reader in self.readers[name]:
                self.invalidate(reader, seen)

    def get(self, name):
        content = self.cells.get(name, 0)
        if not isinstance(content, str):
            return content
        if name not in self.cache:
            if name in self.visiting:
                raise CycleError(name)
            self.visiting.add(name)
            self.evaluations += 1
            try:
                self.cache[name] = formula.evaluate(content, self.get)
            finally:
                self.visiting.remove(name)
        return self.cache[name]
""")
EOF
