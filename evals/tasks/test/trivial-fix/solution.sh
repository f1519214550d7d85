sed -i.bak 's/a - b/a + b/' calc.py && rm calc.py.bak
