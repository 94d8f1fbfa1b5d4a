"""Rewrites expressions into calls of the runtime, which is `rt` in these examples."""

from __future__ import annotations

import ast
import copy
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from .trees import (
    Quotable,
    closes_over,
    invoke,
    literal,
    load,
    member,
    target_names,
    thunk,
    unpacking,
    yields,
)

OPERATORS = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.MatMult: "matmul", ast.Div: "truediv",
    ast.FloorDiv: "floordiv", ast.Mod: "mod", ast.Pow: "pow", ast.LShift: "lshift", ast.RShift: "rshift",
    ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor", ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert",
    ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
    ast.Is: "is", ast.IsNot: "is not", ast.In: "in", ast.NotIn: "not in",
}  # fmt: skip
# Each link of a chain of `elif`, `and` or `or` nests one level deeper. A longer chain is given a shallow form.
LONG_CHAIN = 16


class Unconvertible(Exception):
    pass


@dataclass
class FunctionNames:
    """What each name in a function refers to. One that is in none of these sets is global."""

    runtime: str
    owner: str
    first_argument: str | None
    local: set[str]
    free: set[str]
    always_bound: set[str]
    taken: set[str] = field(default_factory=set)
    private: set[str] = field(default_factory=set)  # the variables that no closure shares
    evaluates_annotations: bool = False  # a `def` does, as it runs
    simple_reads: set[ast.AST] = field(default_factory=set)
    pieces: dict[str, ast.FunctionDef] = field(default_factory=dict)  # those that a graph break has made
    _numbers: dict[str, Iterator[int]] = field(default_factory=dict)  # for each stem of a fresh name

    def mangled(self, name: str) -> str:
        private = name.startswith("__") and not name.endswith("__") and self.owner.strip("_")
        return f"_{self.owner.lstrip('_')}{name}" if private else name

    def fresh(self, stem: str) -> str:
        numbers = self._numbers.setdefault(stem, itertools.count(1))
        name = next(name for n in numbers if (name := f"{stem}_{n}") not in self.taken)
        self.taken.add(name)
        return name


_FOLDABLE = (ast.Constant, ast.Tuple, ast.UnaryOp, ast.BinOp, ast.unaryop, ast.operator, ast.Load)


def _folded_set(node: ast.expr) -> frozenset[object] | None:
    """The members of a set display, if Python's compiler works them all out."""
    if not isinstance(node, ast.Set) or not all(
        isinstance(part, _FOLDABLE) for part in ast.walk(node) if part is not node
    ):
        return None
    test = ast.Expression(ast.Compare(ast.Constant(0), [ast.In()], [node]))
    constants = compile(ast.fix_missing_locations(test), "<set>", "eval").co_consts
    return next((constant for constant in constants if type(constant) is frozenset), None)


def _has_star(nodes: list[ast.expr]) -> bool:
    return any(isinstance(node, ast.Starred) for node in nodes)


class Rewritten(ast.expr):
    """Holds an expression that needs no more rewriting."""

    def __init__(self, expression: ast.expr | None = None) -> None:
        super().__init__()
        self.expression = expression


class ExpressionRewriter(ast.NodeTransformer):
    def __init__(self, names: FunctionNames) -> None:
        self.names = names
        self.inner: list[str] = []  # the variables of the comprehensions around this point

    def visit(self, node: ast.AST) -> Any:
        result = super().visit(node)
        for part in result if isinstance(result, list) else [result]:
            if part is not None and not hasattr(part, "lineno") and hasattr(node, "lineno"):
                ast.copy_location(part, node)
        return result

    def of_runtime(self, path: str) -> ast.expr:
        found: ast.expr = load(self.names.runtime)
        for name in path.split("."):
            found = member(found, name)
        return found

    def rt(self, function: str, *args: Quotable) -> ast.Call:
        return invoke(self.of_runtime(function), *map(literal, args))

    def later(self, node: ast.expr) -> ast.Lambda:
        return thunk(self.visit(node))

    def test(self, node: ast.expr) -> ast.expr:
        """An expression of which only the truth is wanted: `a and b` -> `rt.and_(rt.truth(a), lambda: ...)`"""
        if isinstance(node, ast.BoolOp) and not yields(node):
            return ast.copy_location(self._chain(node.op, [self.test(value) for value in node.values]), node)
        return ast.copy_location(self.rt("truth", self.visit(node)), node)

    def is_local(self, name: str) -> bool:
        return name in self.inner or name in self.names.local

    def place(self, name: str) -> ast.expr:
        """An object whose attribute `value` is the global or nonlocal variable."""
        if self.names.mangled(name) in self.names.free or name in self.names.local:
            return self.rt("cell", thunk(load(name)))
        return self.rt("global_", self.names.mangled(name))

    def visit_Rewritten(self, node: Rewritten) -> ast.expr | None:
        return node.expression

    def visit_Name(self, node: ast.Name) -> ast.expr:
        """`x` -> `x`, `rt.local(lambda: x)` if only some paths assign it, or `rt.global_("x").value`"""
        if not self.is_local(node.id):
            return ast.Attribute(self.place(node.id), "value", node.ctx)
        certain = node.id in self.inner or node.id in self.names.always_bound
        return node if certain or not isinstance(node.ctx, ast.Load) else self.rt("local", thunk(node))

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.expr:
        """`(x := v)` -> `rt.cell(lambda: x).assign(v)`, which means the same inside a lambda"""
        return invoke(member(self.place(node.target.id), "assign"), self.visit(node.value))

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        """`a.b` -> `rt.attribute(a, "b")`; as a target, `rt.member(a, "b").value`"""
        args = self.visit(node.value), self.names.mangled(node.attr)
        if isinstance(node.ctx, ast.Load):
            return self.rt("attribute", *args)
        return ast.Attribute(self.rt("member", *args), "value", node.ctx)

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        """`a[k]` -> `rt.item(a, k)`; as a target, `rt.entry(a, k).value`"""
        args = self.visit(node.value), self.visit(node.slice)
        if isinstance(node.ctx, ast.Load):
            return self.rt("item", *args)
        return ast.Attribute(self.rt("entry", *args), "value", node.ctx)

    def visit_Slice(self, node: ast.Slice) -> ast.expr:
        return self.rt("slice", *[part and self.visit(part) for part in (node.lower, node.upper, node.step)])

    def _spread(self, kind: str, node: ast.expr, later: Sequence[ast.AST]) -> ast.expr:
        """What stands after `*` or `**`. Python takes its items at once, before it evaluates what comes `later`."""
        may_wait = all(map(self._is_inert, later))
        return self.visit(node) if may_wait else self.rt("collect", kind, self.visit(node))

    def _is_inert(self, node: ast.AST) -> bool:
        """Whether evaluating this has no effect, and no other code can change its value."""
        if isinstance(node, ast.Starred | ast.keyword):
            return self._is_inert(node.value)
        return node.id in self.names.private if isinstance(node, ast.Name) else isinstance(node, ast.Constant)

    def _marked(self, nodes: list[ast.expr], later: Sequence[ast.AST] = ()) -> list[tuple[str, ast.expr]]:
        return [
            ("*", self._spread("tuple", node.value, [*nodes[at + 1 :], *later]))
            if isinstance(node, ast.Starred)
            else ("", self.visit(node))
            for at, node in enumerate(nodes)
        ]

    def visit_List(self, node: ast.List | ast.Tuple) -> ast.AST:
        """`[a, *b]` -> `rt.sequence_of("list", ("", a), ("*", b))`"""
        if isinstance(node.ctx, ast.Load) and _has_star(node.elts):
            return self.rt("sequence_of", type(node).__name__.lower(), *self._marked(node.elts))
        return self.generic_visit(node)

    visit_Tuple = visit_List

    def visit_Call(self, node: ast.Call) -> ast.expr:
        """`f(a, k=b)` -> `rt.call(f, a, k=b)`, and `f(*a, k=b)` -> `rt.call_spread(f, ("*", a), ("k", b))`"""
        if isinstance(node.func, ast.Name) and node.func.id == "super" and not node.args:
            if self.names.first_argument is None or "__class__" not in self.names.free:
                raise Unconvertible("super() without arguments is used outside a method")
            node.args = [load("__class__"), load(self.names.first_argument)]
        function = self.visit(node.func)
        args = self._marked(node.args, node.keywords if len(node.args) > 1 else ())
        keywords = [
            (part.arg, self.visit(part.value))
            if part.arg
            else ("**", self._spread("dict", part.value, node.keywords[at + 1 :]))
            for at, part in enumerate(node.keywords)
        ]
        if _has_star(node.args) or "**" in dict(keywords):
            return self.rt("call_spread", function, *args, *keywords)
        call = self.rt(
            "read" if node in self.names.simple_reads else "call", function, *(value for _, value in args)
        )
        call.keywords = [ast.keyword(name, value) for name, value in keywords]
        return call

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        """`a + b` -> `rt.binary("add", a, b)`"""
        return self.rt("binary", OPERATORS[type(node.op)], self.visit(node.left), self.visit(node.right))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if isinstance(node.op, ast.Not):
            return self.rt("not_", self.test(node.operand))
        if isinstance(node.operand, ast.Constant):
            return node
        return self.rt("unary", OPERATORS[type(node.op)], self.visit(node.operand))

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        """`a < b < c` -> `rt.compare(a, "lt", b, ("lt", lambda: c))`"""
        (first, *ops), (second, *rest) = [OPERATORS[type(op)] for op in node.ops], node.comparators
        if yields(*rest):
            raise Unconvertible("`yield` stands inside a chained comparison")
        return self.rt(
            "compare", self.visit(node.left), first, self.visit(second), *zip(ops, map(self.later, rest))
        )

    def _chain(self, op: ast.boolop, values: list[ast.expr]) -> ast.expr:
        if len(values) == 1:
            return values[0]
        cut = len(values) // 2 if len(values) > LONG_CHAIN else 1
        name = "and_" if isinstance(op, ast.And) else "or_"
        return self.rt(name, self._chain(op, values[:cut]), thunk(self._chain(op, values[cut:])))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        """`a and b` -> `rt.and_(a, lambda: b)`"""
        if yields(*node.values[1:]):
            raise Unconvertible("`yield` stands after `and` or `or`")
        return self._chain(node.op, [self.visit(value) for value in node.values])

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        """`a if test else b` -> `rt.choose(rt.truth(test), lambda: a, lambda: b)`"""
        links = [node]
        while isinstance(links[-1].orelse, ast.IfExp):
            links.append(links[-1].orelse)
        if len(links) > LONG_CHAIN and not yields(node):
            cases = [(thunk(self.test(link.test)), self.later(link.body)) for link in links]
            return self.rt("first_of", cases, self.later(links[-1].orelse))
        if yields(node.body, node.orelse):
            return ast.IfExp(
                self.rt("concrete", self.test(node.test)), self.visit(node.body), self.visit(node.orelse)
            )
        return self.rt("choose", self.test(node.test), self.later(node.body), self.later(node.orelse))

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        """A nested function stays as it is, so that it works wherever it ends up. It is converted when called."""
        self.convert_defaults(node.args)
        return node

    def convert_defaults(self, args: ast.arguments) -> None:
        args.defaults = [self.visit(default) for default in args.defaults]
        args.kw_defaults = [default and self.visit(default) for default in args.kw_defaults]

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        """`f"a{b!r:c}"` -> `rt.joined("a", rt.formatted(b, "r", rt.joined("c")))`"""
        parts = [
            part for part in node.values if getattr(part, "value", None) != ""
        ]  # Python 3.12.1 adds these
        return self.rt("joined", *map(self.visit, parts))

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.expr:
        conversion = chr(node.conversion) if node.conversion > 0 else None
        return self.rt(
            "formatted", self.visit(node.value), conversion, self.visit(node.format_spec or literal(""))
        )

    def visit_Dict(self, node: ast.Dict) -> ast.expr:
        """`{k: v, **m}` -> `rt.dict_of((k, v), (m,))`, unless every key is a constant"""
        if all(isinstance(key, ast.Constant) for key in node.keys):
            return ast.Dict(node.keys, [self.visit(value) for value in node.values])
        pairs = list(zip(node.keys, node.values))
        parts = [
            [self.visit(key), self.visit(value)]
            if key
            else [self._spread("dict", value, [part for pair in pairs[at + 1 :] for part in pair if part])]
            for at, (key, value) in enumerate(pairs)
        ]
        return self.rt("dict_of", *parts)

    def visit_Set(self, node: ast.Set) -> ast.expr:
        if _folded_set(node) is not None:
            return node  # Python builds a set of constants in a way of its own, which decides its order
        if _has_star(node.elts):
            return self.rt("set_of", *self._marked(node.elts))
        return self.rt("collect", "set", self.visit(ast.List(node.elts, ast.Load())))

    def iterable(self, node: ast.expr) -> ast.expr:
        """What a `for` goes through. Python puts a frozenset in the place of a set of constants."""
        members = _folded_set(node)
        return self.visit(node) if members is None else ast.Constant(members)  # type: ignore[arg-type]

    def visit_YieldFrom(self, node: ast.YieldFrom) -> ast.expr:
        return ast.YieldFrom(self.rt("iteration.delegate", self.visit(node.value)))

    def visit_Await(self, node: ast.Await) -> ast.expr:
        raise Unconvertible("`await` is not supported")

    def unpacked(self, value: ast.expr, target: ast.AST) -> ast.expr:
        form = unpacking(target)
        return self.rt("unpack", value, form) if form is not None else value

    def _comprehension(self, node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp) -> ast.expr:
        """`[e for x in xs if t]` -> `rt.collect("list", rt.GeneratorExpression(xs, pulled, pushed))`

        `pulled` makes an ordinary generator. `pushed` gives each element to a function instead, and so can
        become a branch or a loop of the graph.
        """
        element = literal((node.key, node.value)) if isinstance(node, ast.DictComp) else node.elt
        clauses, depth = node.generators, len(self.inner)
        first = self.iterable(clauses[0].iter)
        source, emit = self.names.fresh("source"), self.names.fresh("emit")
        names = [target_names(clause.target) for clause in clauses]
        if any(clause.is_async for clause in clauses) or None in names:
            raise Unconvertible("a comprehension is asynchronous, or assigns to something other than names")
        # Closures share the loop's one variable, where `pushed` would give each a variable of its own.
        own = {name for bound in names for name in bound or ()}
        parts = [
            element,
            *(clause.iter for clause in clauses[1:]),
            *(t for clause in clauses for t in clause.ifs),
        ]
        used_up = [clause.iter for clause in clauses]
        closes = any(closes_over(part, own, used_up) for part in parts)
        iterables, tests = [], []
        for clause, bound in zip(clauses, names):
            iterables.append(load(source) if clause is clauses[0] else self.iterable(clause.iter))
            self.inner += bound or ()
            tests.append([self.test(test) for test in clause.ifs])
        element = self.visit(element)
        del self.inner[depth:]
        pushed = None if closes else self._pushed(clauses, *copy.deepcopy((iterables, tests, element)), emit)
        loops = [
            ast.comprehension(
                c.target, self.rt("iterate", it, unpacking(c.target)), [self.rt("concrete", t) for t in ts], 0
            )
            for c, it, ts in zip(clauses, iterables, tests)
        ]
        pulled = thunk(ast.GeneratorExp(element, loops), [source])
        made = self.rt("GeneratorExpression", first, pulled, pushed and thunk(pushed, [source, emit]))
        kind = {ast.ListComp: "list", ast.SetComp: "set", ast.DictComp: "dict"}.get(type(node))
        return self.rt("collect", kind, made) if kind else made

    def _pushed(
        self,
        clauses: Sequence[ast.comprehension],
        iterables: list[ast.expr],
        tests: list[list[ast.expr]],
        element: ast.expr,
        emit: str,
    ) -> ast.expr:
        body: ast.expr = invoke(load(emit), element)
        for clause, iterable, conditions in reversed(list(zip(clauses, iterables, tests))):
            for condition in reversed(conditions):
                body = self.rt("if_", condition, thunk(body))
            names = target_names(clause.target) or []
            names = [
                self.names.fresh("_") if name in names[at + 1 :] else name for at, name in enumerate(names)
            ]
            body = self.rt("each", iterable, unpacking(clause.target), thunk(body, names))
        return body

    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp = _comprehension
