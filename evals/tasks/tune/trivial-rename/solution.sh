sed -i.bak 's/calc/rectangle_area/' shapes.py && rm shapes.py.bak
