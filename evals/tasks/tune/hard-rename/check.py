from evals.checks import holds, only_changed, text

holds("""
import io
import pytest
from bank import offboarding, rules
from bank.models import Account, JointAccount, Ticket

assert not hasattr(Account("a"), "close") and not hasattr(JointAccount("a"), "close")
assert not hasattr(Ticket(), "deactivate")
joint = JointAccount("a")
joint.deactivate()
assert joint.frozen and not joint.active

a, b, c, d, e, f = (Account(owner) for owner in "abcdef")
ticket, report = Ticket(), io.StringIO()
offboarding.offboard([a], [ticket], report)
assert report.closed and not ticket.open
offboarding.expire([b])
assert offboarding.trial(c, lambda account: account.active) is True
pytest.raises(ZeroDivisionError, offboarding.trial, d, lambda account: 1 / 0)
log, ticket, joint = [], Ticket(), JointAccount("g")
for action, target in [("close", e), ("close", joint), ("close", ticket), ("freeze", f)]:
    rules.apply({"action": action}, target, log)
assert log == ["Account:close", "JointAccount:close", "Ticket:close", "Account:freeze"]
assert not any(account.active for account in (a, b, c, d, e, joint))
assert f.active and f.frozen and not ticket.open
""")
readme = text("README.md")
assert "account.deactivate()" in readme and "ticket.close()" in readme
only_changed("bank/*", "README.md")
