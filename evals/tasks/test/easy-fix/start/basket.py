def basket_total(items):
    """Add up (price, quantity) pairs."""
    total = 0
    for price, quantity in items:
        total = price * quantity
    return total


def item_count(items):
    return sum(quantity for _, quantity in items)
