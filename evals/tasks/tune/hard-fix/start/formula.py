import re

REFERENCE = re.compile(r"[A-Z][0-9]")


def references(content):
    return set(REFERENCE.findall(content)) if isinstance(content, str) else set()


def evaluate(content, lookup):
    values = {name: lookup(name) for name in sorted(set(re.findall(r"[A-Z]+[0-9]+", content)))}
    return eval(content[1:], {"__builtins__": {}}, values)
