python - <<'EOF'
from pathlib import Path

path = Path("inventory.py")
head = "    def remove(self, item, quantity):\n"
guard = "        if quantity > self.count(item):\n            raise OutOfStock(item)\n"
path.write_text("class OutOfStock(ValueError):\n    pass\n\n\n" + path.read_text().replace(head, head + guard))
EOF
cat > orders.py <<'EOF'
from inventory import OutOfStock


def ship(inventory, order):
    """Take the (item, quantity) lines out of stock and return the number of units shipped."""
    for item, _ in order:
        if sum(quantity for other, quantity in order if other == item) > inventory.count(item):
            raise OutOfStock(item)
    for item, quantity in order:
        inventory.remove(item, quantity)
    return sum(quantity for _, quantity in order)
EOF
