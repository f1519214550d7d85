sed -i.bak 's/MAX_N/MAX_ITEMS/g' *.py && rm *.bak
