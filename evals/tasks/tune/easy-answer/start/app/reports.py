def revenue(fees):
    return sum(fees)
