from evals.checks import holds

holds("""
import pytest
from inventory import Inventory, OutOfStock
from orders import ship

assert issubclass(OutOfStock, ValueError)
shop = Inventory()
shop.add("nut", 5)
shop.add("bolt", 2)
for line in [("nut", 6), ("gear", 1)]:
    pytest.raises(OutOfStock, shop.remove, *line)
for order in [[("nut", 1), ("bolt", 3)], [("nut", 3), ("nut", 3)], [("bolt", 1), ("gear", 1)]]:
    pytest.raises(OutOfStock, ship, shop, order)
assert shop.stock == {"nut": 5, "bolt": 2}
assert ship(shop, [("nut", 2), ("bolt", 1), ("nut", 3)]) == 6
shop.remove("bolt", 1)
assert shop.count("nut") == shop.count("bolt") == 0
""")
