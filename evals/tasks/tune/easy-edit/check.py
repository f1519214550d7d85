from evals.checks import holds

holds("""
from greetings import farewell, greet
assert greet("Ana") == "Hello, Ana!"
assert greet("Bo", "Hi") == greet("Bo", greeting="Hi") == "Hi, Bo!"
assert farewell("Cy") == "See you, Cy."
""")
