def ship(inventory, order):
    """Take the (item, quantity) lines out of stock and return the number of units shipped."""
    for item, quantity in order:
        inventory.remove(item, quantity)
    return sum(quantity for _, quantity in order)
