sed -i.bak 's/total = price/total += price/' basket.py && rm basket.py.bak
