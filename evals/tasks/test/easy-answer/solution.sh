echo 'It is 86, in service/limits.py.'
