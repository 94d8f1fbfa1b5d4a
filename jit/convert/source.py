"""Finds the syntax tree of a code object, and makes sure that it is the source of that very code."""

from __future__ import annotations
import __future__

import ast
import bisect
import copy
import dis
import functools
import inspect
import linecache
import os
import time
import weakref
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

from .trees import assign, definition, drop_defaults, literal, parameters

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
# Instructions that differ with where a function was compiled (a module, a notebook cell), not with what it says.
_INCIDENTAL = {"PUSH_NULL", "PRECALL", "NOP", "EXTENDED_ARG", "RESUME"}
_CALLING_FLAGS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR | inspect.CO_COROUTINE
_IMPORTED_AT = time.time()

# For each function defined inside converted code, by the id of its code: the text that it was converted from.
_nested: dict[int, str] = {}
_pieces: dict[int, Found] = {}


def note_nested(code: CodeType, text: str) -> None:
    _nested[id(code)] = text
    weakref.finalize(code, _nested.pop, id(code), None).atexit = False


def note_piece(code: CodeType, found: Found) -> None:
    """A piece of a function that has a graph break stands in no file as such."""
    _pieces[id(code)] = found
    weakref.finalize(code, _pieces.pop, id(code), None).atexit = False


def is_piece(code: object) -> bool:
    return id(code) in _pieces


def is_nested(code: CodeType) -> bool:
    return id(code) in _nested


class NoSource(Exception):
    pass


class Found(NamedTuple):
    node: Definition
    owner: str  # the innermost class around it, whose name private names are mangled with
    text: str  # of the whole file


def code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from code_objects(constant)


def compiled_like(code: CodeType, statement: ast.stmt, owner: str, *more_free: str) -> CodeType:
    """The function that `statement` makes, in scopes like those that `code` was compiled in."""
    # The class gives private names their meaning; the function around it makes the free variables free.
    scope = ast.parse(f"class {owner}: pass").body[0]
    assert isinstance(scope, ast.ClassDef)
    scope.body = [statement]
    outer: list[ast.stmt] = [assign(name, literal(None)) for name in (*more_free, *code.co_freevars)]
    if owner not in code.co_freevars:
        outer.append(ast.Global([owner]))
    module = ast.Module([definition("outer", parameters(), [*outer, scope])], [])
    flags = code.co_flags & __future__.annotations.compiler_flag
    compiled = compile(ast.fix_missing_locations(module), code.co_filename, "exec", flags, dont_inherit=True)
    return list(code_objects(compiled))[3]  # after the module, `outer` and the class


class _File:
    def __init__(self, text: str, filename: str) -> None:
        self.text, self.filename, self.tree = text, filename, ast.parse(text, filename)

    def definitions(self, name: str, line: int) -> list[Found]:
        """Those of this name that start on this line."""
        found = []
        pending: list[tuple[ast.AST, str]] = [(self.tree, "_")]
        while pending:
            node, owner = pending.pop()
            first = min(
                getattr(part, "lineno", line) for part in (node, *getattr(node, "decorator_list", ()))
            )
            if not first <= line <= getattr(node, "end_lineno", line):
                continue
            if isinstance(node, Definition) and (getattr(node, "name", "<lambda>"), first) == (name, line):
                found.append(Found(node, owner, self.text))
            owner = node.name if isinstance(node, ast.ClassDef) else owner
            pending += [(child, owner) for child in ast.iter_child_nodes(node)]
        return found

    @functools.cached_property
    def compiled(self) -> list[CodeType]:
        module = compile(self.text, self.filename, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        return list(code_objects(module))

    def twin(self, code: CodeType) -> CodeType | None:
        """The code in this file that starts on the same line as `code` and does the same."""
        start = code.co_name, code.co_firstlineno
        alike = [other for other in self.compiled if (other.co_name, other.co_firstlineno) == start]
        if code in alike:
            return code
        meaning = _meaning(code)
        return next((other for other in alike if _meaning(other) == meaning), None)


_parse = functools.lru_cache(maxsize=64)(_File)


def _meaning(code: CodeType) -> tuple[object, ...]:
    """The parameters, instructions and exception handlers. A place in the code is a count of instructions."""
    bytecode = dis.Bytecode(code)
    steps = [step for step in bytecode if step.opname not in _INCIDENTAL]
    place = functools.partial(bisect.bisect_left, [step.offset for step in steps])

    def operand(step: dis.Instruction) -> object:
        if step.opcode in dis.hasjrel:
            return place(step.argval)
        value = code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
        return _meaning(value) if isinstance(value, CodeType) else repr(value)

    counts, flags = (code.co_posonlyargcount, code.co_argcount), code.co_flags & _CALLING_FLAGS
    instructions = [(step.opname.replace("METHOD", "ATTR"), operand(step)) for step in steps]
    entries = bytecode.exception_entries  # type: ignore[attr-defined]
    handlers = [(place(entry.start), place(entry.end), place(entry.target)) for entry in entries]
    return inspect.getargs(code), counts, flags, instructions, handlers


def _may_be_lambda(found: Found, code: CodeType) -> bool:
    """Columns tell lambdas apart. There are none under `-X no_debug_ranges`, or for `lambda: 1` in Python 3.12."""
    node = found.node
    assert isinstance(node, ast.Lambda)
    if spans := [((line, column), (last, stop)) for line, last, column, stop in code.co_positions() if stop]:
        start, end = (
            (node.body.lineno, node.body.col_offset),
            (node.body.end_lineno, node.body.end_col_offset),
        )
        return all(start <= first and last <= end for first, last in spans)
    node = copy.deepcopy(node)
    drop_defaults(node.args)
    return _meaning(compiled_like(code, ast.Expr(node), found.owner)) == _meaning(code)


def _is_unedited_test(code: CodeType) -> bool:
    """pytest compiles a test's `assert` statements from a tree of its own, so only the file's age can tell."""
    if not any("@pytest_ar" in inner.co_names for inner in code_objects(code)):
        return False
    is_file = os.path.exists(code.co_filename)
    return is_file and not _IMPORTED_AT < os.path.getmtime(code.co_filename) <= time.time()


def find(code: CodeType, namespace: dict[str, Any]) -> Found:
    """The tree is shared: copy it before changing it."""
    if id(code) in _pieces:
        return _pieces[id(code)]
    filename = code.co_filename
    if filename.startswith("<frozen "):
        filename = namespace.get("__file__", filename)
    for _ in range(2):
        try:
            file = _parse(_nested.get(id(code)) or "".join(linecache.getlines(filename, namespace)), filename)
        except SyntaxError:
            file = _parse("", filename)
        candidates = file.definitions(code.co_name, code.co_firstlineno)
        twin = code if not candidates or is_nested(code) or _is_unedited_test(code) else file.twin(code)
        if twin is not None and code.co_name == "<lambda>" and len(candidates) > 1:
            candidates = [found for found in candidates if _may_be_lambda(found, twin)]
            candidates.sort(key=lambda found: -found.node.col_offset)
        if twin is not None and candidates:
            return candidates[0]
        linecache.checkcache(filename)  # the file may have been edited and imported again
    is_its_file = file.tree.body and filename != "<string>"  # from Python 3.13, `python -c` has that name too
    cause = "has changed since it was imported" if is_its_file else "cannot be found"
    raise NoSource(f"the source of `{code.co_qualname}` {cause}")
