"""Small bugs to put into Python source: each changes one line, and leaves all else as it was."""

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

__all__ = ["Mutation", "mutations"]

OPERATORS = {
    **{"<": "<=", "<=": "<", ">": ">=", ">=": ">", "==": "!=", "!=": "=="},
    **{"in": "not in", "not in": "in", "is": "is not", "is not": "is", "and": "or", "or": "and"},
    **{"+": "-", "-": "+", "*": "+", "/": "*", "//": "*", "%": "//", "+=": "-=", "-=": "+=", "*=": "+="},
}
OPPOSITES = {"min": "max", "max": "min", "any": "all", "all": "any", "lower": "upper", "upper": "lower"}


class Mutation(NamedTuple):
    function: str  # such as `parse` or `Parser.feed`
    kind: str
    source: bytes


class Edit(NamedTuple):
    kind: str
    start: int
    end: int
    text: str


class Source:
    """Bytes, as that is what the columns of a syntax tree count."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self._lines = [0, *(match.end() for match in re.finditer(rb"\n", data))]

    def start(self, node: ast.expr) -> int:
        return self._lines[node.lineno - 1] + node.col_offset

    def end(self, node: ast.expr) -> int:
        return self._lines[(node.end_lineno or 0) - 1] + (node.end_col_offset or 0)

    def text(self, start: int, end: int) -> str:
        return self.data[start:end].decode()


def _operator(source: Source, kind: str, left: ast.expr, right: ast.expr) -> Iterator[Edit]:
    start, end = source.end(left), source.start(right)
    between = source.text(start, end)
    if (old := between.strip("() \r\n")) in OPERATORS:
        start += between.index(old)
        yield Edit(kind, start, start + len(old), OPERATORS[old])


def _call(source: Source, call: ast.Call) -> Iterator[Edit]:
    end = source.end(call.func)
    if (name := source.text(source.start(call.func), end).rpartition(".")[2]) in OPPOSITES:
        yield Edit("opposite", end - len(name), end, OPPOSITES[name])
    if len(call.args) == 2 and not any(isinstance(argument, ast.Starred) for argument in call.args):
        a, b, c, d = (edge(argument) for argument in call.args for edge in (source.start, source.end))
        if source.text(b, c).strip() == ",":
            yield Edit("arguments", a, d, source.text(c, d) + source.text(b, c) + source.text(a, b))


def _edits(source: Source, node: ast.AST) -> Iterator[Edit]:
    match node:
        case ast.Compare(left=left, comparators=[right, *_]):
            yield from _operator(source, "comparison", left, right)
        case ast.BinOp(left=left, right=right) | ast.AugAssign(target=left, value=right):
            yield from _operator(source, "arithmetic", left, right)
        case ast.BoolOp(values=[left, right, *_]):
            yield from _operator(source, "boolean", left, right)
        case ast.UnaryOp(op=ast.Not()):
            start = source.start(node)
            yield Edit("not", start, start + (4 if source.data.startswith(b"not ", start) else 3), "")
        case ast.Constant(value=bool(value)):
            yield Edit("boolean", source.start(node), source.end(node), str(not value))
        case ast.Constant(value=int(value)):
            yield Edit("constant", source.start(node), source.end(node), str(0 if value == 1 else value + 1))
        case ast.Call():
            yield from _call(source, node)


def _nodes(node: ast.AST) -> Iterator[ast.AST]:
    if not isinstance(node, ast.JoinedStr):  # positions in an f-string depend on Python's version
        yield node
        for child in ast.iter_child_nodes(node):
            yield from _nodes(child)


def _functions(body: list[ast.stmt], prefix: str = "") -> Iterator[tuple[str, ast.FunctionDef]]:
    for node in body:
        if isinstance(node, ast.FunctionDef):
            yield prefix + node.name, node
        elif isinstance(node, ast.ClassDef):
            yield from _functions(node.body, f"{prefix}{node.name}.")


def mutations(data: bytes) -> Iterator[Mutation]:
    """Every mutation of the module's functions and methods, in the order of the source."""
    source = Source(data)
    for name, function in _functions(ast.parse(data).body):
        nodes = (node for statement in function.body for node in _nodes(statement))
        for edit in (edit for node in nodes for edit in _edits(source, node)):
            changed = data[: edit.start] + edit.text.encode() + data[edit.end :]
            if changed != data and b"\n" not in data[edit.start : edit.end]:
                yield Mutation(name, edit.kind, changed)
