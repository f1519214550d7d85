def monthly_fee(plan):
    return 9 if plan == "basic" else 29
