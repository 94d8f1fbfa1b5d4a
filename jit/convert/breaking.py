"""Graph breaks. One statement stays in Python, and each run of statements round it becomes a function: a *piece*.

A piece is an ordinary closure over the variables that it shares, so capture treats it like any other function. That
includes breaking it again, which is how a function gets more than one break.

    y = net(x)                        def piece_1(): nonlocal y; y = net(x)
    limit = np.median(y.numpy())      rt.piece(piece_1, ("x", "y"))
    return y.clip(max=limit)          limit = rt.callee(np.median)(rt.callee(y.numpy)())
                                      def piece_2(): return y.clip(max=limit)
                                      return rt.piece(piece_2, ("limit", "y"))
"""

from __future__ import annotations

import ast
import copy
import inspect
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import CodeType

from .conversion import call_of_runtime, calls_through_runtime, declare_variables
from .expressions import FunctionNames
from .trees import SCOPES, assign, bound_names, definition, literal, load, own_nodes, parameters

# A function that names one of these can tell where its variables live, and is left whole.
_INTROSPECTION = {
    *"locals vars dir eval exec breakpoint set_trace _getframe currentframe".split(),
    "UnboundLocalError",
}
_WORK = (ast.Call, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Subscript, ast.AugAssign)
_RETURN, _BREAK, _CONTINUE = range(3)


@dataclass(frozen=True)
class BreakAt:
    """A `Rewrite` like `for_fallback` that also makes pieces. They are noted in `names.pieces`."""

    line: int

    def __call__(self, function: ast.FunctionDef, names: FunctionNames, code: CodeType) -> None:
        mentions = set(_mentions(function.body))
        can_break = not code.co_flags & inspect.CO_GENERATOR and _INTROSPECTION.isdisjoint(mentions)
        if not (can_break and any(_spans(statement, self.line) for statement in function.body)):
            return calls_through_runtime(function.body)
        splitter = _Splitter(function, names, self.line)
        body = splitter.block(function.body, ends_function=True, in_loop=False)
        calls_through_runtime(body, but=splitter.calls)
        function.body = [*splitter.declarations, *body, *declare_variables(sorted(names.local))]


def _spans(statement: ast.stmt, line: int) -> bool:
    first = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
    return first <= line <= (statement.end_lineno or first)


def _defines(statement: ast.stmt, variables: list[str]) -> bool:
    definitions = [node for node in own_nodes([statement]) if isinstance(node, ast.FunctionDef | ast.Import)]
    return not set(bound_names(definitions)).isdisjoint(variables)


def _mentions(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """Every word that may name a variable. A string may too, as in pandas's `query("a > @limit")`."""
    for node in itertools.chain.from_iterable(map(ast.walk, nodes)):
        for _, value in ast.iter_fields(node):
            for text in value if isinstance(value, list) else [value]:
                if isinstance(text, str):
                    # A name may have combining marks, which `\w` does not match.
                    yield from [text] if text.isidentifier() else re.findall(r"\w+", text)


class _Plain(ast.NodeTransformer):
    """Removes what ties a statement to the function's own scope."""

    def __init__(self, names: FunctionNames) -> None:
        self.names, self.declarations = names, list[ast.Global | ast.Nonlocal]()

    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.Global | ast.Nonlocal):
            self.declarations.append(node)
            return ast.copy_location(ast.Pass(), node)
        if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
            node = ast.copy_location(
                ast.Assign([node.target], node.value) if node.value else ast.Pass(), node
            )
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "super" and not node.args:
            if self.names.first_argument and "__class__" in self.names.free:
                node.args = [load("__class__"), load(self.names.first_argument)]
        return node if isinstance(node, SCOPES) else self.generic_visit(node)


class _Jumps(ast.NodeTransformer):
    """Makes each jump out of a piece a `return (way, value)`."""

    def __init__(self) -> None:
        self.ways, self._loops = set[int](), 0

    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.Return):
            return self._jump(node, _RETURN, node.value)
        if isinstance(node, ast.Break | ast.Continue) and not self._loops:
            return self._jump(node, _BREAK if isinstance(node, ast.Break) else _CONTINUE, None)
        if isinstance(node, ast.For | ast.While):
            self._loops += 1
            node.body = self.block(node.body)
            self._loops -= 1
            node.orelse = self.block(node.orelse)
            return node
        return node if isinstance(node, SCOPES) else self.generic_visit(node)

    def block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        return list(map(self.visit, body))  # type: ignore[arg-type]

    def _jump(self, node: ast.stmt, way: int, value: ast.expr | None) -> ast.stmt:
        self.ways.add(way)
        return ast.copy_location(ast.Return(literal((way, value))), node)


class _Splitter:
    def __init__(self, function: ast.FunctionDef, names: FunctionNames, line: int) -> None:
        self.names, self.line = names, line
        self.calls: set[ast.AST] = set()  # of the pieces
        plain = _Plain(names)
        function.body = list(map(plain.visit, function.body))  # type: ignore[arg-type]
        self.mentions = Counter(_mentions([function.args, *function.body]))
        self.declarations = plain.declarations
        self._globals = {name for d in plain.declarations if isinstance(d, ast.Global) for name in d.names}

    def block(self, body: list[ast.stmt], ends_function: bool, in_loop: bool) -> list[ast.stmt]:
        runs = [(holds, list(run)) for holds, run in itertools.groupby(body, lambda s: _spans(s, self.line))]
        result = []
        for at, (holds_break, run) in enumerate(runs):
            is_last = ends_function and at == len(runs) - 1
            if holds_break:
                result += [
                    self._kept(statement, is_last and statement is run[-1], in_loop) for statement in run
                ]
            elif any(isinstance(node, _WORK) for node in own_nodes(run)):
                # Capture has been through what comes before the break, and has found no object that must live on.
                was_traced = at == 0 and len(runs) > 1 and not in_loop
                result += self._piece(run, is_last, has_own_variables=is_last or was_traced)
            else:
                result += run
        return result

    def _kept(self, statement: ast.stmt, ends_function: bool, in_loop: bool) -> ast.stmt:
        """A statement that stays in Python, with pieces in its blocks. `except` and `finally` clauses have none."""
        if isinstance(statement, SCOPES):
            return statement
        in_loop |= isinstance(statement, ast.For | ast.While)
        ends_function &= isinstance(statement, ast.If | ast.Match)
        for owner in getattr(statement, "cases", [statement]):
            for field in ("body", "orelse"):
                if body := getattr(owner, field, None):
                    setattr(owner, field, self.block(body, ends_function, in_loop))
        return statement

    def _piece(self, body: list[ast.stmt], ends_function: bool, has_own_variables: bool) -> list[ast.stmt]:
        """Its definition and its call. A variable of its own need not be a result of its graph."""
        names, mentions, jumps = self.names, Counter(_mentions(body)), _Jumps()
        is_own = lambda name: has_own_variables and mentions[name] == self.mentions[name]
        shared = [
            name
            for name in sorted(mentions.keys() - self._globals - {"__class__"})
            if (name in names.local and not is_own(name))
            or (name not in names.local and names.mangled(name) in names.free)
        ]
        if any(_defines(statement, shared) for statement in body):
            return self._round_definitions(body, shared)
        declared = (ast.Nonlocal, shared), (ast.Global, sorted(self._globals.intersection(mentions)))
        statements = [*(kind(listed) for kind, listed in declared if listed)]
        name = names.fresh("piece")
        piece = definition(name, parameters(), [*statements, *(body if ends_function else jumps.block(body))])
        call = call_of_runtime(
            "piece", load(name), literal([names.mangled(n) for n in shared if n in names.local])
        )
        self.calls.add(call)
        steps = [piece, *([ast.Return(call)] if ends_function else self._follow(call, jumps.ways))]
        for step in steps:
            ast.fix_missing_locations(ast.copy_location(step, body[0]))
        piece.end_lineno, piece.end_col_offset = body[-1].end_lineno, body[-1].end_col_offset
        names.pieces[name] = copy.deepcopy(piece)
        return steps

    def _round_definitions(self, body: list[ast.stmt], shared: list[str]) -> list[ast.stmt]:
        """Capture binds only a function's own variables by `def` or `import`, so those statements stay out."""
        result: list[ast.stmt] = []
        for defines, group in itertools.groupby(body, lambda statement: _defines(statement, shared)):
            run = list(group)
            result += run if defines else self.block(run, ends_function=False, in_loop=False)
        return result

    def _follow(self, call: ast.expr, ways: set[int]) -> list[ast.stmt]:
        """Makes the call, and then the jump that the piece has asked for."""
        if not ways:
            return [ast.Expr(call)]
        jump = self.names.fresh("jump")
        part = lambda at: ast.Subscript(load(jump), literal(at), ast.Load())
        jumps = {_RETURN: ast.Return(part(1)), _BREAK: ast.Break(), _CONTINUE: ast.Continue()}
        tests = [
            ast.If(ast.Compare(part(0), [ast.Eq()], [literal(way)]), [jumps[way]], []) for way in sorted(ways)
        ]
        return [assign(jump, call), ast.If(load(jump), [*tests], [])]
