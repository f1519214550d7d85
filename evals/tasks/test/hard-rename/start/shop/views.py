from dataclasses import replace
from operator import attrgetter
from pathlib import Path

SORT_VALUES = {"name", "price", "supplier.name"}


def listing(products, sort="name"):
    if sort not in SORT_VALUES:
        raise ValueError(f"cannot sort by {sort}")
    row = (Path(__file__).parent / "row.txt").read_text().strip()
    return [row.format(p=product) for product in sorted(products, key=attrgetter(sort))]


def search(query, products, suppliers):
    return [hit for hit in [*products, *suppliers] if query in getattr(hit, "name", "").lower()]


def duplicate(product):
    return replace(product, name=f"Copy of {product.name}")
