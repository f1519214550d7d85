from bank import audit


def apply(rule, target, log):
    """Run a saved rule on an account or a ticket."""
    action = getattr(target, rule["action"])
    action()
    audit.record(log, action)
