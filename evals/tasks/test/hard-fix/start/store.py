from journal import Journal


class Store:
    def __init__(self, path):
        self.journal = Journal(path)
        self.data = {}
        self.transactions = []
        for change in self.journal.replay():
            self.apply(change)

    def apply(self, change):
        if change[0] == "put":
            self.data[change[1]] = change[2]
        else:
            del self.data[change[1]]

    def change(self, change):
        if self.transactions:
            self.transactions[-1].append((change, self.data.get(change[1])))
        else:
            self.journal.append([change])
        self.apply(change)

    def get(self, key):
        return self.data[key]

    def put(self, key, value):
        self.change(["put", key, value])

    def delete(self, key):
        self.change(["delete", key])

    def begin(self):
        self.transactions.append([])

    def commit(self):
        self.journal.append([change for change, _ in self.transactions.pop()])

    def rollback(self):
        for change, old in self.transactions.pop():
            self.apply(["delete", change[1]] if old is None else ["put", change[1], old])
