"""Rewrites statements. A block becomes a nested function over the same variables, which the runtime calls.

In a generator, a statement that yields or jumps cannot move into another function. It stays, and its test must
then be known during capture.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence

from .expressions import LONG_CHAIN, OPERATORS, ExpressionRewriter, FunctionNames, Rewritten, Unconvertible
from .patterns import PatternRewriter
from .trees import (
    SCOPES,
    Quotable,
    assign,
    bound_names,
    definition,
    invoke,
    is_plain_class,
    jumps_out,
    literal,
    load,
    member,
    parameters,
    thunk,
    unpacking,
    yields,
)

Replacement = ast.stmt | list[ast.stmt]  # what takes the place of a statement


class _Suspending(ast.NodeTransformer):
    """Tells a `Watch` of each `yield`."""

    def __init__(self, watch: str) -> None:
        self._watch = watch

    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, SCOPES):
            return node
        self.generic_visit(node)
        if not isinstance(node, ast.Yield):
            return node
        node.value = invoke(member(load(self._watch), "suspended"), node.value or literal(None))
        return invoke(member(load(self._watch), "resumed"), node)


class StatementRewriter(ExpressionRewriter):
    def __init__(self, names: FunctionNames, is_generator: bool, emit: str | None = None) -> None:
        super().__init__(names)
        self.emit = emit  # the function that takes what a generator would have yielded
        self.in_place = is_generator  # these statements still stand directly in a generator

    def block(self, body: Sequence[ast.stmt]) -> list[ast.stmt]:
        """After each of many early exits comes `rt.flatten(depth)`, or the code after them would nest as deep."""
        exits = {s for s in body if jumps_out(s)} if len(body) > LONG_CHAIN and not self.in_place else set()
        depth = self.names.fresh("depth") if len(exits) > LONG_CHAIN else None
        parts: list[Replacement] = [assign(depth, self.rt("depth"))] if depth else []
        for statement in body:
            parts.append(self.visit(statement))
            if depth and statement in exits:
                parts.append(ast.copy_location(self._do("flatten", load(depth)), statement))
        return [s for part in parts for s in (part if isinstance(part, list) else [part])]

    def outline(
        self, stem: str, body: Sequence[ast.stmt], out: list[ast.stmt], *args: str
    ) -> ast.expr | None:
        """Appends a function for `body` to `out`, and gives its name."""
        if not body:
            return None
        in_place, self.in_place = self.in_place, False
        self.inner += args
        shared = [name for name in bound_names(body) if name in self.names.local]
        statements = [*([ast.Nonlocal(shared)] if shared else []), *self.block(body)]
        del self.inner[len(self.inner) - len(args) :]
        self.in_place = in_place
        name = self.names.fresh(stem)
        out.append(definition(name, parameters(args), statements))
        return load(name)

    def _stays(self, node: ast.stmt) -> bool:
        return self.in_place and (yields(node) or jumps_out(node))

    def _do(self, function: str, *args: Quotable) -> ast.stmt:
        return ast.Expr(self.rt(function, *args))

    @staticmethod
    def _binding(target: ast.expr | None, name: str, at: ast.AST) -> list[ast.stmt]:
        return [ast.copy_location(ast.Assign([target], load(name)), at)] if target else []

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        """To push a generator: `yield v` -> `emit(v)`, and `yield from vs` -> `rt.each(vs, None, emit)`"""
        if self.emit is None or not isinstance(node.value, ast.Yield | ast.YieldFrom):
            return self.generic_visit(node)
        value = self.visit(node.value.value or literal(None))
        if isinstance(node.value, ast.YieldFrom):
            return self._do("each", value, None, load(self.emit))
        return ast.Expr(invoke(load(self.emit), value))

    def visit_If(self, node: ast.If) -> Replacement:
        """`if test: a else: b` -> `rt.if_(rt.truth(test), then, otherwise)`"""
        links = [node]
        while len(links[-1].orelse) == 1 and isinstance(links[-1].orelse[0], ast.If):
            links.append(links[-1].orelse[0])
        if len(links) > LONG_CHAIN and not self._stays(node):
            return self._long_if(links)
        test = self.test(node.test)
        if self._stays(node):
            return ast.If(
                self.rt("concrete", test), self.block(node.body) or [ast.Pass()], self.block(node.orelse)
            )
        out: list[ast.stmt] = []
        call = self._do(
            "if_", test, self.outline("then", node.body, out), self.outline("otherwise", node.orelse, out)
        )
        return [*out, call]

    def _long_if(self, links: list[ast.If]) -> list[ast.stmt]:
        """`if t: a elif u: b else: c` -> `rt.first_of(((lambda: rt.truth(t), a), (lambda: rt.truth(u), b)), c)`"""
        out: list[ast.stmt] = []
        cases = [(thunk(self.test(link.test)), self.outline("then", link.body, out)) for link in links]
        call = self._do("first_of", cases, self.outline("otherwise", links[-1].orelse, out))
        return [*out, call]

    def visit_While(self, node: ast.While) -> Replacement:
        """`while test: a else: b` -> `rt.while_(lambda: rt.truth(test), turn, otherwise)`"""
        test = self.test(node.test)
        if self._stays(node):
            return ast.While(self.rt("concrete", test), self.block(node.body), self.block(node.orelse))
        out: list[ast.stmt] = []
        blocks = self.outline("turn", node.body, out), self.outline("otherwise", node.orelse, out)
        return [*out, self._do("while_", thunk(test), *blocks)]

    def visit_For(self, node: ast.For) -> Replacement:
        """`for x in xs: a else: b` -> `rt.for_(xs, turn, otherwise)`, where `turn(item)` begins `x = item`"""
        items = self.iterable(node.iter)
        if self._stays(node):
            items = self.rt("iterate", items, unpacking(node.target))
            return ast.For(self.visit(node.target), items, self.block(node.body), self.block(node.orelse))
        out: list[ast.stmt] = []
        item = self.names.fresh("item")
        turn = self.outline("turn", self._binding(node.target, item, node) + node.body, out, item)
        otherwise = self.outline("otherwise", node.orelse, out)
        return [*out, self._do("for_", items, turn, otherwise)]

    def visit_Return(self, node: ast.Return) -> ast.stmt:
        value = node.value and self.visit(node.value)
        return ast.Return(value) if self.in_place else self._do("return_", value)

    def visit_Break(self, node: ast.Break) -> ast.stmt:
        return node if self.in_place else self._do("break_")

    def visit_Continue(self, node: ast.Continue) -> ast.stmt:
        return node if self.in_place else self._do("continue_")

    def visit_Raise(self, node: ast.Raise) -> Replacement:
        """`raise e from c` -> `rt.raise_(e, c)`"""
        parts = [self.visit(part) for part in (node.exc, node.cause) if part]
        return self._do("raise_", *parts) if parts else [self._do("guard_handled_error"), node]

    def visit_Assert(self, node: ast.Assert) -> Replacement:
        """`assert test, message` -> `def fail(): rt.failure(message)`, and `rt.assert_(rt.truth(test), fail)`"""
        if not __debug__:
            return ast.Pass()
        message = [self.visit(node.msg)] if node.msg else []
        fail = definition(self.names.fresh("fail"), parameters(), [self._do("failure", *message)])
        return [fail, self._do("assert_", self.test(node.test), load(fail.name))]

    def visit_Try(self, node: ast.Try) -> Replacement:
        """`try: a except E as e: b else: c finally: d` -> `rt.try_(attempt, ((lambda: E, handle),), c, d)`"""
        if self._stays(node):
            body, node.body = self._watched(node.body), []
            self.generic_visit(node)
            signals = ast.ExceptHandler(self.of_runtime("generators.SIGNALS"), None, [ast.Raise()])
            return ast.Try(body, [signals, *node.handlers], node.orelse, node.finalbody)
        out: list[ast.stmt] = []
        attempt, handlers = self.outline("attempt", node.body, out), []
        for handler in node.handlers:
            error, body = self.names.fresh("error"), handler.body
            if handler.name:  # the name is deleted when the clause ends
                bind = lambda: self._binding(ast.Name(handler.name, ast.Store()), error, handler)  # noqa: B023
                unbind = ast.copy_location(ast.Delete([ast.Name(handler.name, ast.Del())]), handler)
                body = [*bind(), *body, *bind(), unbind]
            handlers.append(
                (handler.type and self.later(handler.type), self.outline("handle", body, out, error))
            )
        rest = self.outline("otherwise", node.orelse, out), self.outline("finish", node.finalbody, out)
        return [*out, self._do("try_", attempt, handlers, *rest)]

    def _watched(self, body: Sequence[ast.stmt]) -> list[ast.stmt]:
        """`yield v` -> `with rt.generators.Watch() as watch: watch.resumed((yield watch.suspended(v)))`"""
        name = self.names.fresh("watch")
        item = ast.withitem(self.rt("generators.Watch"), ast.Name(name, ast.Store()))
        statements = self.block(body)
        for statement in statements:
            _Suspending(name).visit(statement)
        return [ast.With([item], statements)]

    def visit_With(self, node: ast.With) -> Replacement:
        """`with m as x: a` -> `rt.with_(m, inside)`, where `inside(entered)` begins `x = entered`"""
        first, *rest = node.items
        body: list[ast.stmt] = [ast.copy_location(ast.With(rest, node.body), node)] if rest else node.body
        manager = self.visit(first.context_expr)
        if self._stays(node):
            target = first.optional_vars and self.visit(first.optional_vars)
            return ast.With([ast.withitem(self.rt("Managed", manager), target)], self._watched(body))
        out: list[ast.stmt] = []
        entered = self.names.fresh("entered")
        inside = self.outline(
            "inside", self._binding(first.optional_vars, entered, node) + body, out, entered
        )
        return [*out, self._do("with_", manager, inside)]

    def visit_Match(self, node: ast.Match) -> Replacement:
        """`match v: case p if guard: a` -> `subject = v; if rt.fits(p, subject) and guard: a`"""
        subject, chain = self.names.fresh("subject"), list[ast.stmt]()
        first = assign(subject, self.visit(node.subject))
        for case in reversed(node.cases):
            fits = self.rt("fits", PatternRewriter(self).visit(case.pattern), load(subject))
            test: ast.expr = ast.copy_location(Rewritten(fits), case.pattern)
            if case.guard:
                test = ast.copy_location(ast.BoolOp(ast.And(), [test, case.guard]), case.pattern)
            chain = [ast.copy_location(ast.If(test, case.body, chain), case.pattern)]
        return [first, *self.block(chain)]

    def visit_Assign(self, node: ast.Assign) -> Replacement:
        """`a, b = v` -> `a, b = rt.unpack(v, (None, None))`"""
        if len(node.targets) == 1:
            return ast.Assign(
                [self.visit(node.targets[0])], self.unpacked(self.visit(node.value), node.targets[0])
            )
        value = self.names.fresh("value")
        steps = [
            ast.Assign([self.visit(target)], self.unpacked(load(value), target)) for target in node.targets
        ]
        return [assign(value, self.visit(node.value)), *steps]

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Replacement:
        return self.visit_Assign(ast.Assign([node.target], node.value)) if node.value else ast.Pass()

    def visit_AugAssign(self, node: ast.AugAssign) -> Replacement:
        """`a.b += v` -> `place = rt.member(a, "b"); place.value = rt.augmented("add", place.value, v)`"""
        op, target, out = OPERATORS[type(node.op)], self.visit(node.target), []
        if isinstance(target, ast.Name):
            current = self.visit(ast.copy_location(load(target.id), node))
        else:
            place = self.names.fresh("place")
            out.append(assign(place, target.value))
            target, current = (ast.Attribute(load(place), "value", ctx) for ctx in (ast.Store(), ast.Load()))
        return [*out, ast.Assign([target], self.rt("augmented", op, current, self.visit(node.value)))]

    def visit_Import(self, node: ast.Import) -> Replacement:
        """For a global or nonlocal name: `import m` -> `import m as module; m = module`"""
        if self.names.local.issuperset(bound_names([node])):
            return node
        module, out = self.names.fresh("module"), list[ast.stmt]()
        for alias in node.names:
            name = alias.asname or alias.name.partition(".")[0]
            # `import a.b` loads `a.b`, but binds `a`.
            paths = dict.fromkeys([alias.name] if alias.asname else [alias.name, name])
            out.append(ast.Import([ast.alias(path, module) for path in paths]))
            out.append(ast.Assign([self.visit(ast.Name(name, ast.Store()))], load(module)))
        return out

    def visit_ImportFrom(self, node: ast.ImportFrom) -> Replacement:
        """`from m import a` -> `a = rt.imported("m", 0, "a")`"""
        targets = [self.visit(ast.Name(alias.asname or alias.name, ast.Store())) for alias in node.names]
        values = [self.rt("imported", node.module or "", node.level, alias.name) for alias in node.names]
        return [ast.Assign([target], value) for target, value in zip(targets, values)]

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.stmt:
        if node.name not in self.names.local:
            raise Unconvertible(f"the global or nonlocal name `{node.name}` is bound by a definition")
        self._convert_header(node)
        return node

    def _convert_header(self, node: ast.FunctionDef) -> None:
        self.convert_defaults(node.args)
        if self.names.evaluates_annotations and not getattr(node, "type_params", None):
            for arg in ast.iter_child_nodes(node.args):
                if isinstance(arg, ast.arg) and arg.annotation:
                    arg.annotation = self.visit(arg.annotation)
            node.returns = node.returns and self.visit(node.returns)
        node.decorator_list = self._decorators(node.decorator_list)

    def _decorators(self, nodes: list[ast.expr]) -> list[ast.expr]:
        return [ast.copy_location(self.rt("decorator", self.visit(node)), node) for node in nodes]

    def visit_Global(self, node: ast.stmt) -> ast.stmt:
        return ast.Pass()  # such names are reached through the runtime

    visit_Nonlocal = visit_Global

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.stmt:
        """`class C(B): k = v` -> `class C(B, metaclass=rt.define_class): k = v`, if it has only definitions"""
        if node.keywords or node.name not in self.names.local or not is_plain_class(node):
            return self._unsupported(node, "has keywords, or more than plain definitions")
        node.decorator_list = self._decorators(node.decorator_list)
        node.bases = [self.visit(base) for base in node.bases]
        node.keywords = [ast.keyword("metaclass", self.of_runtime("define_class"))]
        depth = len(self.inner)
        for statement in node.body:
            if isinstance(statement, ast.FunctionDef):
                self._convert_header(statement)
            elif isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
                statement.value = self.visit(statement.value)
            if isinstance(statement, ast.AnnAssign) and self.names.evaluates_annotations:
                statement.annotation = self.visit(statement.annotation)
            if not isinstance(statement, ast.AnnAssign) or statement.value:
                self.inner += bound_names([statement])
        del self.inner[depth:]
        return node

    def _unsupported(
        self, node: ast.stmt, what: str = "is a kind of statement that is not captured"
    ) -> ast.stmt:
        """Refused only if the line is reached."""
        first = next(line for line in ast.unparse(node).splitlines() if not line.startswith("@"))
        return self._do("unsupported", f"`{first}` {what}")

    visit_TryStar = visit_AsyncFunctionDef = _unsupported
