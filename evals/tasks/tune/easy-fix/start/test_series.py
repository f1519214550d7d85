from series import squares, sum_up_to


def test_sum_up_to():
    assert sum_up_to(4) == 10


def test_squares():
    assert squares(3) == [0, 1, 4]
