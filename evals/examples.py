"""Find the examples that a problem's text shows, as assertions."""

import ast
import re

__all__ = ["assertions"]

ARROW = re.compile(r"\s*#?\s*(?:==>|=>|->|➞|==|=|should return|returns?)\s*(.+)")
NOT_A_LITERAL = (ValueError, SyntaxError, TypeError)


def _literal(text: str) -> str | None:
    text = text.strip()
    for form in (text, text.rstrip(".,"), text.rstrip(".,").capitalize()):  # some write `true`
        try:
            value = ast.literal_eval(form)
        except NOT_A_LITERAL:
            continue
        if not form.endswith((".", ",")):  # the sentence's punctuation makes no float or tuple
            return repr(value)
    return None


def _split_call(text: str) -> tuple[str, str] | None:
    """The call with literal arguments that starts `text`, and what follows it."""
    for bracket in re.finditer(r"\)", text):
        try:
            call = ast.parse(text[: bracket.end()], mode="eval").body
            if isinstance(call, ast.Call):
                for argument in (*call.args, *(keyword.value for keyword in call.keywords)):
                    ast.literal_eval(argument)
                return ast.unparse(call), text[bracket.end() :]
        except NOT_A_LITERAL:
            continue
    return None


def _assertion(function: str, line: str, next_line: str) -> str | None:
    start = re.search(rf"\b{re.escape(function)}\s*\(", line)
    if not start or not (parts := _split_call(line[start.start() :])):
        return None
    call, rest = parts
    if arrow := ARROW.match(rest):
        expected = _literal(arrow[1])
    else:
        expected = (
            _literal(next_line) if line[: start.start()].strip() == ">>>" and not rest.strip() else None
        )
    return f"assert {call} == {expected}" if expected else None


def assertions(function: str, text: str) -> list[str]:
    """One for each doctest, and each line such as `f(1) == 2` or `f(1) => 2`, whose values are literals."""
    lines = text.splitlines()
    found = (_assertion(function, *pair) for pair in zip(lines, [*lines[1:], ""], strict=False))
    return list(dict.fromkeys(filter(None, found)))
