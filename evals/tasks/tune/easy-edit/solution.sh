sed -i.bak 's/"Hello,/"{greeting},/; s/greet(name)/greet(name, greeting="Hello")/' greetings.py && rm greetings.py.bak
