python - <<'EOF'
from pathlib import Path


def edit(name, old, new):
    path = Path("shop", name)
    path.write_text(path.read_text().replace(old, new))


edit("models.py", "name: str\n    price", "title: str\n    price")
edit("models.py", "self.name", "self.title")
edit("row.txt", "{p.name}", "{p.title}")
edit("storage.py", "return json.dumps(asdict(product))", 'fields = asdict(product)\n    return json.dumps({"name": fields.pop("title"), **fields})')
edit("storage.py", "json.loads(text)", 'json.loads(text)\n    fields["title"] = fields.pop("name")')
edit("views.py", "attrgetter(sort)", 'attrgetter("title" if sort == "name" else sort)')
edit("views.py", 'getattr(hit, "name", "")', "(hit.title if hit in products else hit.name)")
edit("views.py", 'name=f"Copy of {product.name}', 'title=f"Copy of {product.title}')
EOF
