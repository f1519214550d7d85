from dataclasses import dataclass


@dataclass(frozen=True)
class Supplier:
    name: str


@dataclass(frozen=True)
class Product:
    name: str
    price: int
    supplier: Supplier


@dataclass(frozen=True)
class Bundle(Product):
    size: int = 2

    def label(self):
        return f"{self.size} x {self.name}"
