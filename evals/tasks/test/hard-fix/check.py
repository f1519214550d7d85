from evals.checks import holds, only_changed

holds(r"""
import random, tempfile
from pathlib import Path
from store import Store

folder = Path(tempfile.mkdtemp())

def contents(store):
    found = {}
    for key in "abc":
        try:
            found[key] = store.get(key)
        except KeyError:
            pass
    return found

for seed in range(20):
    rng, path = random.Random(seed), folder / str(seed)
    store, levels = Store(path), [{}]
    for _ in range(40):
        action, key = rng.choice(["put", "put", "delete", "begin", "commit", "rollback"]), rng.choice("abc")
        if action == "put":
            levels[-1][key] = rng.choice([None, 0, 1, "x"])
            store.put(key, levels[-1][key])
        elif action == "delete":
            levels[-1].pop(key, None)
            store.delete(key)
        elif action == "begin":
            levels.append(dict(levels[-1]))
            store.begin()
        elif len(levels) > 1:
            del levels[-2 if action == "commit" else -1]
            getattr(store, action)()
        assert (contents(store), contents(Store(path))) == (levels[-1], levels[0]), seed

path = folder / "old"
path.write_text('[["put", "a", 1]]\n[["delete", "c"]]\n')
store, value = Store(path), [[1]]
store.begin()
store.put("b", value)
store.put("a", 2)
value[0].append(2)
store.get("b")[0].append(3)
store.commit()
assert contents(store) == contents(Store(path)) == {"a": 2, "b": [[1]]}
path.write_bytes(path.read_bytes()[:-4])
store = Store(path)
assert contents(store) == {"a": 1}
store.put("c", 5)
assert contents(Store(path)) == {"a": 1, "c": 5}
""")
only_changed("store.py", "journal.py", "test_store.py", "README.md")
