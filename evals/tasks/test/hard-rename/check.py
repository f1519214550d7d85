from evals.checks import holds, only_changed

holds("""
import json
from pathlib import Path
import pytest
from shop import storage, views
from shop.models import Bundle, Product, Supplier

acme, zest = Supplier(name="Acme"), Supplier(name="Zest lamps")
lamp, cups = Product(title="Lamp", price=30, supplier=acme), Bundle("Cup", 40, zest, 6)
assert not hasattr(lamp, "name") and not hasattr(acme, "title")
assert cups.label() == "6 x Cup"
saved = Path("data/lamp.json").read_text()
assert storage.loads(saved) == lamp and storage.loads(storage.dumps(cups)) == cups
assert json.loads(storage.dumps(lamp)) == json.loads(saved)
assert set(json.loads(storage.dumps(cups))) == {"name", "price", "supplier", "size"}
rows = ["Cup by Zest lamps: 40", "Lamp by Acme: 30"]
assert views.listing([lamp, cups]) == views.listing([lamp, cups], "name") == rows
assert views.listing([cups, lamp], "supplier.name") == views.listing([cups, lamp], "price") == rows[::-1]
pytest.raises(ValueError, views.listing, [lamp], "title")
assert views.search("lamp", [lamp, cups], [acme, zest]) == [lamp, zest]
assert views.duplicate(cups) == Bundle("Copy of Cup", 40, zest, 6)
""")
only_changed("shop/*")
