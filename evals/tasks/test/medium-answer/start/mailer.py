import smtplib

import settings


def connect(host):
    config = settings.load()
    own = config["mailer"]
    milliseconds = own.get("timeout_ms", config["timeout_ms"]) * own["slow_factor"]
    return smtplib.SMTP(host, timeout=min(milliseconds / 1000, 120))
