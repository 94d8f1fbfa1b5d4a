"""From a function to its converted twin, which keeps the real globals, cells and line numbers."""

from __future__ import annotations
import __future__

import ast
import copy
import inspect
import operator
import sys
from collections.abc import Callable, Collection
from types import CellType, CodeType, FunctionType
from typing import Any

from .. import building
from . import source
from .expressions import FunctionNames, Unconvertible
from .statements import StatementRewriter
from .trees import (
    bound_names,
    definition,
    drop_defaults,
    invoke,
    literal,
    member,
    own_nodes,
    simple_reads,
)

Rewrite = Callable[[ast.FunctionDef, FunctionNames, CodeType], None]
_RUNTIME = "<the runtime of a fallback>"


def for_capture(function: ast.FunctionDef, names: FunctionNames, code: CodeType) -> None:
    """`def f(x): a` -> `def f(x): def body(): a; return rt.function(body)`"""
    _rewrite_body(function, StatementRewriter(names, bool(code.co_flags & inspect.CO_GENERATOR)))


def for_pushing(function: ast.FunctionDef, names: FunctionNames, code: CodeType) -> None:
    """A generator becomes a function that gives its elements to a new first parameter."""
    emit = names.fresh("emit")
    statements = {node.value for node in own_nodes(function.body) if isinstance(node, ast.Expr)}
    if any(
        isinstance(n, ast.Yield | ast.YieldFrom) and n not in statements for n in own_nodes(function.body)
    ):
        raise Unconvertible("the value of a `yield` is used")
    function.args.posonlyargs.insert(0, ast.arg(emit))
    _rewrite_body(function, StatementRewriter(names, False, emit))


def _rewrite_body(function: ast.FunctionDef, rewriter: StatementRewriter) -> None:
    names = rewriter.names
    variables = [name for name in bound_names(function.body) if name in names.local]
    if rewriter.in_place:
        function.body = rewriter.block(function.body)
    else:
        statements, function.body = function.body, []
        body = rewriter.outline("body", statements, function.body)
        function.body.append(ast.Return(rewriter.rt("function", body, sorted(names.private))))
    function.body += declare_variables(variables)


def declare_variables(variables: list[str]) -> list[ast.stmt]:
    """A statement that never runs, but makes these the function's own variables."""
    mention = ast.Delete([ast.Name(name, ast.Del()) for name in variables])
    return [ast.If(literal(False), [mention], [])] if variables else []


def for_fallback(function: ast.FunctionDef, names: FunctionNames, code: CodeType) -> None:
    """`f(a)` -> `rt.callee(f)(a)`, and nothing else: the function runs eagerly, but its callees may be captured.

    Here `rt` is a constant of the code, which `with_runtime` fills in. A variable would show in `locals()`.
    """
    calls_through_runtime(function.body)


def call_of_runtime(method: str, *args: ast.expr) -> ast.Call:
    return invoke(member(literal(_RUNTIME), method), *args)


def calls_through_runtime(body: list[ast.stmt], but: Collection[ast.AST] = ()) -> None:
    for node in list(own_nodes(body)):
        if isinstance(node, ast.Call) and node not in but:
            node.func = ast.copy_location(call_of_runtime("callee", node.func), node.func)


def with_runtime(code: CodeType, runtime: object) -> CodeType:
    """Completes code from `for_fallback`."""

    def filled(constant: object) -> object:
        if isinstance(constant, CodeType):
            return with_runtime(constant, runtime)
        return runtime if type(constant) is str and constant == _RUNTIME else constant

    constants = tuple(map(filled, code.co_consts))
    is_same = all(map(operator.is_, constants, code.co_consts))  # a nested function must keep its identity
    return code if is_same else code.replace(co_consts=constants)


def _names(function: ast.FunctionDef, owner: str, code: CodeType) -> FunctionNames:
    args = function.args
    ordered = [arg.arg for arg in (*args.posonlyargs, *args.args)]
    given = {*ordered, *(arg.arg for arg in (*args.kwonlyargs, args.vararg, args.kwarg) if arg)}
    nodes = list(own_nodes(function.body))
    outer = {name for node in nodes if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}
    deleted = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Del)}
    deleted |= {node.name for node in nodes if isinstance(node, ast.ExceptHandler) and node.name}
    certain, seen = set(given), set[str]()
    for statement in function.body:  # bound for good by an assignment that every path runs before any other
        if isinstance(statement, ast.Assign | ast.FunctionDef):
            targets = getattr(statement, "targets", [statement])  # a `:=` in the value may be skipped
            certain.update(set(bound_names(targets)) - seen)
        seen.update(bound_names([statement]))
    taken = {getattr(node, "id", None) or getattr(node, "arg", None) or "" for node in ast.walk(function)}
    taken |= {*seen, *code.co_freevars}
    first, local = next(iter(ordered), None), (given | seen) - outer
    names = FunctionNames("rt", owner, first, local, set(code.co_freevars), certain - deleted, taken)
    # From Python 3.12, a comprehension's variables are among `co_varnames`, and may have the names of free ones.
    names.private = set(code.co_varnames) - {*code.co_cellvars, *code.co_freevars}
    is_postponed = code.co_flags & __future__.annotations.compiler_flag or sys.version_info >= (3, 14)
    names.evaluates_annotations = not is_postponed
    names.simple_reads = simple_reads(function)
    if "rt" in taken:
        names.runtime = names.fresh("rt")
    return names


def _rewritten(
    code: CodeType, found: source.Found, rewrite: Rewrite
) -> tuple[ast.FunctionDef, FunctionNames, set[str]]:
    """The converted tree, its names, and those among them that conversion made up."""
    if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise Unconvertible(f"`{code.co_qualname}` is asynchronous")
    node = copy.deepcopy(found.node)
    if isinstance(node, ast.Lambda):
        body: list[ast.stmt] = [ast.copy_location(ast.Return(node.body), node.body)]
    else:
        body = node.body
    drop_defaults(node.args)
    for arg in ast.walk(node.args):
        if isinstance(arg, ast.arg):
            arg.annotation = None
    tree = ast.copy_location(definition(getattr(node, "name", "lambda_"), node.args, body), node)
    names = _names(tree, found.owner, code)
    written = set(names.taken)
    rewrite(tree, names, code)
    for part in ast.walk(ast.fix_missing_locations(tree)):
        # Python puts a method call on the last line of its attribute, which here would be that of a whole statement.
        if isinstance(part, ast.Attribute):
            part.end_lineno, part.end_col_offset = part.lineno, part.col_offset
    return tree, names, names.taken - written


class Converted:
    """The converted form of one code object. Only its pieces keep their syntax trees, which take far more memory."""

    def __init__(self, code: CodeType, namespace: dict[str, Any], rewrite: Rewrite) -> None:
        found = source.find(code, namespace)
        tree, names, generated = _rewritten(code, found, rewrite)
        self._runtime = names.runtime
        twin = source.compiled_like(code, tree, names.owner, self._runtime)
        self.code = _renamed(_with_sets_of(twin, code), code.co_name, code.co_qualname, generated)
        self.has_pieces = bool(names.pieces)
        for inner, as_compiled in zip(source.code_objects(self.code), source.code_objects(twin)):
            source.note_nested(inner, found.text)
            if as_compiled.co_name in names.pieces:
                source.note_piece(inner, found._replace(node=names.pieces[as_compiled.co_name]))

    def bind(self, function: FunctionType, runtime: object) -> FunctionType:
        return with_code(function, self.code, {self._runtime: CellType(runtime)})


def with_code(function: FunctionType, code: CodeType, more_cells: dict[str, CellType]) -> FunctionType:
    """A function that runs `code` with the globals, cells and defaults of `function`."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ())) | more_cells
    closure = tuple(cells.get(name) or CellType() for name in code.co_freevars)
    twin = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
    twin.__kwdefaults__, twin.__qualname__ = function.__kwdefaults__, function.__qualname__
    return twin


def converted_text(code: CodeType, namespace: dict[str, Any]) -> str:
    """The converted source. astor lays it out better, but does not know all of Python's syntax."""
    tree, _, _ = _rewritten(code, source.find(code, namespace), for_capture)
    plain = ast.unparse(tree)
    try:
        import astor

        pretty = astor.to_source(tree)
        return pretty if ast.unparse(ast.parse(pretty)) == plain else plain
    except (ImportError, AttributeError, SyntaxError):
        return plain


def _with_sets_of(code: CodeType, original: CodeType) -> CodeType:
    """A constant set has another order if it comes from a `.pyc` file, so this takes the original's own."""
    constants = list(code.co_consts)
    for at, constant in enumerate(constants):
        if isinstance(constant, CodeType):
            constants[at] = _with_sets_of(constant, original)
        elif type(constant) is frozenset:
            others = (other for inner in source.code_objects(original) for other in inner.co_consts)
            same = (o for o in others if type(o) is frozenset and {*map(repr, o)} == {*map(repr, constant)})
            constants[at] = next(same, constant)
    return code.replace(co_consts=tuple(constants))


def _renamed(code: CodeType, name: str, qualname: str, generated: set[str]) -> CodeType:
    """Gives the blocks of a function the function's own name, which is what a traceback should show.

    What is defined in them gets the qualified name that it has in the original.
    """
    is_class = not code.co_flags & inspect.CO_OPTIMIZED
    prefix = f"{qualname}." if is_class else f"{qualname}.<locals>."

    def renamed(constant: object) -> object:
        if not isinstance(constant, CodeType):
            return (
                qualname if is_class and type(constant) is str and constant == code.co_qualname else constant
            )
        if constant.co_name in generated:
            return _renamed(constant, name, qualname, generated)
        return _renamed(constant, constant.co_name, prefix + constant.co_name, generated)

    return code.replace(co_consts=tuple(map(renamed, code.co_consts)), co_name=name, co_qualname=qualname)


_converted: dict[tuple[CodeType, str, Rewrite], Converted] = {}
_MOST_CONVERTED = 4096
_FRAMES = 30_000  # several for each level of the deepest expression that Python compiles


def converted(function: FunctionType, rewrite: Rewrite = for_capture) -> Converted:
    """Raises `NoSource` or `Unconvertible`."""
    key = function.__code__, function.__code__.co_filename, rewrite
    if key not in _converted:
        if len(_converted) >= _MOST_CONVERTED:
            _converted.clear()
        try:
            with building.compile_lock(), building.recursion_limit(_FRAMES):
                _converted[key] = Converted(function.__code__, function.__globals__, rewrite)
        except RecursionError:
            raise Unconvertible(f"the code of `{function.__qualname__}` is nested too deeply") from None
    return _converted[key]
