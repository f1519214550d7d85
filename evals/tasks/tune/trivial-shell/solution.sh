mv report.csv archive/
