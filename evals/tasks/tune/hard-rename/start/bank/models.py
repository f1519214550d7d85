class Account:
    def __init__(self, owner):
        self.owner = owner
        self.active = True
        self.frozen = False

    def freeze(self):
        self.frozen = True

    def close(self):
        self.active = False


class JointAccount(Account):
    def close(self):
        super().close()
        self.frozen = True


class Ticket:
    open = True

    def close(self):
        self.open = False
