echo 91
