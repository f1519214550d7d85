from app.outbox import send_invoice


def nightly(customers):
    return [send_invoice(customer) for customer in customers]
