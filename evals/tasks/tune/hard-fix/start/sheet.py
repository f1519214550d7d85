from collections import defaultdict

import formula


class CycleError(Exception):
    pass


class Sheet:
    def __init__(self):
        self.cells = {}
        self.cache = {}
        self.readers = defaultdict(set)
        self.visiting = set()
        self.evaluations = 0

    def set(self, name, content):
        self.cells[name] = content
        for source in formula.references(content):
            self.readers[source].add(name)
        self.invalidate(name)

    def clear(self, name):
        self.cells.pop(name, None)
        self.cache.pop(name, None)

    def invalidate(self, name):
        self.cache.pop(name, None)
        for reader in self.readers[name]:
            self.cache.pop(reader, None)

    def get(self, name):
        content = self.cells.get(name, 0)
        if not isinstance(content, str):
            return content
        if not self.cache.get(name):
            if name in self.visiting:
                raise CycleError(name)
            self.visiting.add(name)
            self.evaluations += 1
            self.cache[name] = formula.evaluate(content, self.get)
            self.visiting.remove(name)
        return self.cache[name]
