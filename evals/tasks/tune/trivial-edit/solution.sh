sed -i.bak 's/recieve/receive/' README.md && rm README.md.bak
