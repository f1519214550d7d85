from evals.checks import holds, only_changed

holds("""
from basket import basket_total, item_count
items = [(2, 3), (5, 1), (10, 4)]
assert (basket_total(items), basket_total([]), item_count(items)) == (51, 0, 8)
""")
only_changed("basket.py")
