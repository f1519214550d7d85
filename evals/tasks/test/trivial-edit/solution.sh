sed -i.bak 's/= 30/= 60/' settings.py && rm settings.py.bak
