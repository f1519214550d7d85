from store import Store


def test_rollback_restores_the_first_value(tmp_path):
    store = Store(tmp_path / "journal")
    store.put("a", 1)
    store.begin()
    store.put("a", 2)
    store.put("a", 3)
    store.rollback()
    assert store.get("a") == 1
