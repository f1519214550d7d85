def sum_up_to(n):
    """Add the whole numbers from 1 to n, inclusive."""
    return sum(range(1, n))


def squares(n):
    return [i * i for i in range(n)]
