echo 'It is defined in app/outbox.py.'
