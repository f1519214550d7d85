import json
from dataclasses import asdict

from shop.models import Bundle, Product, Supplier


def dumps(product):
    return json.dumps(asdict(product))


def loads(text):
    fields = json.loads(text)
    fields["supplier"] = Supplier(**fields["supplier"])
    return (Bundle if "size" in fields else Product)(**fields)
