import json
import os
from pathlib import Path


def merge(parent, child):
    merged = dict(parent)
    for key, value in child.items():
        merged[key] = merge(parent.get(key, {}), value) if isinstance(value, dict) else value
    return merged


def load(name=None):
    name = name or os.environ.get("APP_ENV", "base")
    own = json.loads((Path(__file__).parent / "config" / f"{name}.json").read_text())
    return merge(load(own["extends"]), own) if "extends" in own else own
