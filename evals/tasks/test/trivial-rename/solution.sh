sed -i.bak 's/conv/to_fahrenheit/' temperature.py && rm temperature.py.bak
