from basket import basket_total, item_count


def test_total():
    assert basket_total([(2, 3), (5, 1)]) == 11


def test_count():
    assert item_count([(2, 3), (5, 1)]) == 4
