sort -u orders.csv | awk -F, '$3 == "paid" {sum[$2] += $4} END {for (name in sum) print sum[name], name}' |
    sort -rn | awk 'NR == 1 {print $2}'
