def send_invoice(customer):
    return f"Invoice sent to {customer}"


def flush_queue():
    return []
