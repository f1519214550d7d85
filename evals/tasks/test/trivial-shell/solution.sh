cp notes.txt notes.bak
