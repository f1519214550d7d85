def is_even(n):
    return n % 2 == 1


def half(n):
    return n // 2
