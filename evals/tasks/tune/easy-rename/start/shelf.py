from limits import MAX_N


def is_full(items):
    return len(items) >= MAX_N
