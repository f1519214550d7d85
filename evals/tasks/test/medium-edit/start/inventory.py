class Inventory:
    def __init__(self):
        self.stock = {}

    def add(self, item, quantity):
        self.stock[item] = self.count(item) + quantity

    def remove(self, item, quantity):
        self.stock[item] = self.count(item) - quantity

    def count(self, item):
        return self.stock.get(item, 0)
