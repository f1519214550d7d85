python - <<'EOF'
from pathlib import Path


def edit(name, old, new, count=1):
    Path(name).write_text(Path(name).read_text().replace(old, new, count))


edit("README.md", "account.close", "account.deactivate")
edit("bank/models.py", "close", "deactivate", 3)
edit("bank/audit.py", "__name__}\")", "__name__.replace('deactivate', 'close')}\")")
edit("bank/rules.py", "import audit", "import audit\nfrom bank.models import Account")
edit("bank/rules.py", 'rule["action"]', '"deactivate" if isinstance(target, Account) and rule["action"] == "close" else rule["action"]')
module = "bank/offboarding.py"
edit(module, "from contextlib import closing\n", "")
edit(module, "for item in [*accounts, *tickets]", "expire(accounts)\n    for item in tickets")
edit(module, '"close"', '"deactivate"')
edit(module, "with closing(account)", "try")
edit(module, "return use(account)", "return use(account)\n    finally:\n        account.deactivate()")
EOF
