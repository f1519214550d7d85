sed -i.bak 's/== 1/== 0/' parity.py && rm parity.py.bak
