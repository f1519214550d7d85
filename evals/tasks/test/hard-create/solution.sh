cat > ignore.py <<'EOF'
import re

TOKEN = re.compile(r"\\.|(?<![^/])\*\*(?:/|$)|\[[!^]?\]?[^]]*\]|.")
WILDCARDS = {"**/": "(?:.+/)?", "**": ".+", "*": "[^/]*", "?": "[^/]"}


def translate(token):
    if token[0] == "[" and len(token) > 1:
        return "(?!/)" + re.sub(r"^\[!", "[^", token)
    return WILDCARDS.get(token) or re.escape(token[-1])


def excluded(rules, path, is_directory):
    verdict = False
    for line in rules.splitlines():
        line = re.sub(r"(?<!\\) +$", "", line)
        if not line or line[0] == "#" or (line[-1] == "/" and not is_directory):
            continue
        pattern = line.removeprefix("!").removesuffix("/")
        pattern = pattern.removeprefix("/") if "/" in pattern else "**/" + pattern
        if re.fullmatch("".join(map(translate, TOKEN.findall(pattern))), path):
            verdict = line[0] != "!"
    return verdict


def is_ignored(rules, path):
    parts = path.rstrip("/").split("/")
    return any(
        excluded(rules, "/".join(parts[:depth]), depth < len(parts) or path.endswith("/"))
        for depth in range(1, len(parts) + 1)
    )
EOF
