"""Building and inspecting syntax trees."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

_CONSUMERS = (
    "all any dict extend frozenset fsum join list max min next prod set sorted sum tuple update".split()
)
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_DEFERRING = (ast.BoolOp, ast.IfExp, ast.Compare, ast.comprehension)

# What `literal` takes: a tree, a constant, or a list or a tuple of these.
Quotable: TypeAlias = "ast.expr | str | int | Sequence[Quotable] | None"
TargetForm: TypeAlias = "str | tuple[TargetForm, ...] | None"


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def member(value: ast.expr, name: str) -> ast.Attribute:
    return ast.Attribute(value, name, ast.Load())


def invoke(function: ast.expr, *args: ast.expr) -> ast.Call:
    return ast.Call(function, list(args), [])


def literal(value: Quotable) -> ast.expr:
    if isinstance(value, ast.expr):
        return value
    if value is None or isinstance(value, str | int):
        return ast.Constant(value)
    return ast.Tuple([literal(part) for part in value], ast.Load())


def parameters(names: Iterable[str] = ()) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def drop_defaults(args: ast.arguments) -> None:
    args.defaults, args.kw_defaults = [], [None] * len(args.kwonlyargs)


def thunk(body: ast.expr, names: Iterable[str] = ()) -> ast.Lambda:
    return ast.Lambda(parameters(names), body)


def assign(name: str, value: ast.expr) -> ast.Assign:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def definition(name: str, args: ast.arguments, body: list[ast.stmt]) -> ast.FunctionDef:
    node = ast.parse("def f(): pass").body[0]  # has whatever fields this version of Python asks for
    assert isinstance(node, ast.FunctionDef)
    node.name, node.args, node.body = name, args, body or [ast.Pass()]
    for field in ("lineno", "col_offset", "end_lineno", "end_col_offset"):
        delattr(node, field)
    return node


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """These nodes and all below them, without the bodies of nested functions and classes."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        yield node
        if not isinstance(node, SCOPES):
            pending += ast.iter_child_nodes(node)


def yields(*nodes: ast.AST) -> bool:
    return any(isinstance(node, ast.Yield | ast.YieldFrom) for node in own_nodes(nodes))


def closes_over(node: ast.AST, names: set[str], used_up: Sequence[ast.AST]) -> bool:
    """Whether this makes a lambda or a generator that may read one of `names` later.

    A generator expression that is given to `sum` or the like is used up at once, as those in `used_up` are.
    """
    parts = list(ast.walk(node))
    arguments = {
        *used_up,
        *(part.args[0] for part in parts if isinstance(part, ast.Call) and part.args and _consumes(part)),
    }
    for part in parts:
        if isinstance(part, ast.Lambda):
            own = {arg.arg for arg in ast.walk(part.args) if isinstance(arg, ast.arg)}
            if _mentions(part.body, names - own):
                return True
        elif isinstance(part, ast.GeneratorExp) and part not in arguments and _mentions(part, names):
            return True
    return False


def _consumes(call: ast.Call) -> bool:
    return ast.unparse(call.func).rpartition(".")[2] in _CONSUMERS


def _mentions(node: ast.AST, names: set[str]) -> bool:
    return any(isinstance(part, ast.Name) and part.id in names for part in ast.walk(node))


def jumps_out(node: ast.AST, in_loop: bool = False) -> bool:
    """Whether a `return`, `break` or `continue` leaves this statement."""
    if isinstance(node, ast.Return) or (isinstance(node, ast.Break | ast.Continue) and not in_loop):
        return True
    if isinstance(node, ast.For | ast.While):
        return any(jumps_out(part, True) for part in node.body) or any(
            jumps_out(p, in_loop) for p in node.orelse
        )
    return not isinstance(node, SCOPES) and any(
        jumps_out(part, in_loop) for part in ast.iter_child_nodes(node)
    )


def bound_names(body: Sequence[ast.AST]) -> list[str]:
    """The names that these statements bind or delete in their own scope."""
    nodes = list(own_nodes(body))
    private = {
        name for node in nodes if isinstance(node, ast.comprehension) for name in ast.walk(node.target)
    }
    names = []
    for node in nodes:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load) and node not in private:
            names.append(node.id)
        elif isinstance(node, ast.alias):
            names.append(node.asname or node.name.partition(".")[0])
        elif not isinstance(node, ast.Name):
            names += [
                name for field in ("name", "rest") if isinstance(name := getattr(node, field, None), str)
            ]
    return sorted(set(names))


def is_plain_class(node: ast.ClassDef) -> bool:
    """Whether its body has only methods and assignments to names, whose expressions can be converted where they are.

    Conversion puts some expressions in lambdas, which do not see the names of a class.
    """
    own, bound = set(bound_names(node.body)), set[str]()
    for statement in node.body:
        if isinstance(statement, ast.FunctionDef):
            header = [*statement.decorator_list, statement.args, *filter(None, [statement.returns])]
            parts = [part for start in header for part in ast.walk(start)]
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            if not all(isinstance(target, ast.Name) for target in targets):
                return False
            parts = list(ast.walk(statement))
        elif isinstance(statement, ast.Pass) or (
            isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
        ):
            continue
        else:
            return False
        read = {part.id for part in parts if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Load)}
        words = read | {part.attr for part in parts if isinstance(part, ast.Attribute)}
        is_deferred = any(isinstance(part, _DEFERRING) for part in parts)
        if read & (own if is_deferred else own - bound) or any(isinstance(p, ast.NamedExpr) for p in parts):
            return False
        if any(word.startswith("__") and not word.endswith("__") for word in words):
            return False
        if not isinstance(statement, ast.AnnAssign) or statement.value:
            bound.update(bound_names([statement]))
    return not getattr(node, "type_params", None)


def simple_reads(function: ast.FunctionDef) -> set[ast.AST]:
    """The calls of a method `numpy` that are at once indexed, compared, tested or turned into Python numbers."""
    operands: list[ast.AST] = []
    for node in ast.walk(function):
        if isinstance(node, ast.Subscript) or (
            isinstance(node, ast.Attribute) and node.attr in ("item", "tolist")
        ):
            operands.append(node.value)
        elif isinstance(node, ast.Compare):
            operands += node.left, *node.comparators
        elif isinstance(node, ast.If | ast.While | ast.IfExp | ast.Assert):
            operands.append(node.test)
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("int", "float", "bool", "range"):
            operands += node.args
    return {
        node for node in operands if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "numpy"
    }


def unpacking(target: ast.AST) -> TargetForm:
    """The form of an assignment target: None for a single one, "*" for a starred one, else a tuple of forms."""
    if isinstance(target, ast.Tuple | ast.List):
        return tuple(unpacking(part) for part in target.elts)
    return "*" if isinstance(target, ast.Starred) else None


def target_names(target: ast.AST) -> list[str] | None:
    """The names of a target from left to right, or None if it holds anything else."""
    if isinstance(target, ast.Starred):
        return target_names(target.value)
    if not isinstance(target, ast.Tuple | ast.List):
        return [target.id] if isinstance(target, ast.Name) else None
    parts = [target_names(part) for part in target.elts]
    return None if None in parts else [name for part in parts for name in part or ()]
