def open_account(name):
    return {"name": name}
