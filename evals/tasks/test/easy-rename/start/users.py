USERS = {1: "ana", 2: "bo"}


def get_usr(user_id):
    return USERS[user_id]
