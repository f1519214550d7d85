def total(numbers):
    return sum(numbers)


def spread(numbers):
    return max(numbers) - min(numbers)
