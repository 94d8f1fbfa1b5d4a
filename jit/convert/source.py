"""Finds the syntax tree of a code object, and makes sure that it is the source of that very code."""

from __future__ import annotations

import ast
import dis
import functools
import linecache
import weakref
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

Definition = ast.FunctionDef | ast.Lambda
# Instructions that differ with where a function was compiled (a module, a notebook cell), not with what it says.
_INCIDENTAL = {"PUSH_NULL", "PRECALL", "NOP", "EXTENDED_ARG", "RESUME"}

# Functions defined inside converted code, whose source was checked with that of the function around them.
nested: weakref.WeakValueDictionary[int, CodeType] = weakref.WeakValueDictionary()


def is_nested(code: CodeType) -> bool:
    return id(code) in nested


class NoSource(Exception):
    pass


class Found(NamedTuple):
    node: Definition
    owner: str  # the innermost class around it, whose name private names are mangled with


def code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from code_objects(constant)


class _File:
    def __init__(self, text: str, filename: str) -> None:
        self.tree, self.filename = ast.parse(text, filename), filename

    def definitions(self, name: str, line: int) -> list[Found]:
        """Those of this name that start on this line."""
        found = []
        pending: list[tuple[Any, str]] = [(self.tree, "_")]
        while pending:
            node, owner = pending.pop()
            first = min(
                getattr(part, "lineno", line) for part in (node, *getattr(node, "decorator_list", ()))
            )
            if not first <= line <= getattr(node, "end_lineno", line):
                continue
            if isinstance(node, Definition) and (getattr(node, "name", "<lambda>"), first) == (name, line):
                found.append(Found(node, owner))
            owner = node.name if isinstance(node, ast.ClassDef) else owner
            pending += [(child, owner) for child in ast.iter_child_nodes(node)]
        return found

    @functools.cached_property
    def compiled(self) -> list[CodeType]:
        module = compile(self.tree, self.filename, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        return list(code_objects(module))

    def holds(self, code: CodeType) -> bool:
        twins = [
            c for c in self.compiled if (c.co_name, c.co_firstlineno) == (code.co_name, code.co_firstlineno)
        ]
        return code in twins or _meaning(code) in map(_meaning, twins)


_parse = functools.lru_cache(maxsize=64)(_File)


def _meaning(code: CodeType) -> list[Any]:
    def operand(step: dis.Instruction) -> Any:
        if isinstance(step.argval, CodeType):
            return _meaning(step.argval)
        return None if step.opcode in dis.hasjrel else step.argval

    steps = [step for step in dis.get_instructions(code) if step.opname not in _INCIDENTAL]
    return [(step.opname.replace("METHOD", "ATTR"), repr(operand(step))) for step in steps]


def _contains(node: ast.expr, code: CodeType) -> bool:
    start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
    spans = [((line, column), (last, stop)) for line, last, column, stop in code.co_positions() if stop]
    return all(start <= first and last <= end for first, last in spans)


def find(code: CodeType, namespace: dict[str, Any]) -> Found:
    """The tree is shared: copy it before changing it."""
    filename = code.co_filename
    if filename.startswith("<frozen "):
        filename = namespace.get("__file__", filename)
    for _ in range(2):
        try:
            file = _parse("".join(linecache.getlines(filename, namespace)), filename)
        except SyntaxError:
            file = _parse("", filename)
        candidates = file.definitions(code.co_name, code.co_firstlineno)
        if code.co_name == "<lambda>" and len(candidates) > 1:
            candidates = [found for found in candidates if _contains(found.node.body, code)]  # type: ignore[arg-type]
            candidates.sort(key=lambda found: -found.node.col_offset)
        # pytest compiles a test's `assert` statements from a tree of its own.
        rewritten = any("@pytest_ar" in inner.co_names for inner in code_objects(code))
        if candidates and (is_nested(code) or rewritten or file.holds(code)):
            return candidates[0]
        linecache.checkcache(filename)  # the file may have been edited and imported again
    is_its_file = file.tree.body and filename != "<string>"  # from Python 3.13, `python -c` has that name too
    cause = "has changed since it was imported" if is_its_file else "cannot be found"
    raise NoSource(f"the source of `{code.co_qualname}` {cause}")
