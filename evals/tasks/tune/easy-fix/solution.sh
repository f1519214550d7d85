sed -i.bak 's/range(1, n)/range(1, n + 1)/' series.py && rm series.py.bak
