from contextlib import closing
from operator import methodcaller


def offboard(accounts, tickets, report):
    for item in [*accounts, *tickets]:
        item.close()
    report.close()


def expire(accounts):
    list(map(methodcaller("close"), accounts))


def trial(account, use):
    """Lend an account for one call, and shut it whatever happens."""
    with closing(account):
        return use(account)
