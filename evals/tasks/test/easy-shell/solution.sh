sort -u guests.txt > sorted.txt
