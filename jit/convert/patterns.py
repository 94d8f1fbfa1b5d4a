"""Rewrites the patterns of `match` into the tuples that `jit.capture.python.patterns` tests."""

from __future__ import annotations

import ast

from .expressions import ExpressionRewriter
from .trees import Quotable, literal, thunk


class PatternRewriter(ast.NodeVisitor):
    def __init__(self, expressions: ExpressionRewriter) -> None:
        self._expressions = expressions

    def _each(self, patterns: list[ast.pattern]) -> list[Quotable]:
        return [self.visit(pattern) for pattern in patterns]

    def _place(self, name: str | None) -> ast.expr | None:
        return thunk(self._expressions.place(name)) if name else None

    def visit_MatchValue(self, node: ast.MatchValue) -> Quotable:
        return "compared", "eq", self._expressions.later(node.value)

    def visit_MatchSingleton(self, node: ast.MatchSingleton) -> Quotable:
        return "compared", "is", thunk(literal(node.value))

    def visit_MatchAs(self, node: ast.MatchAs) -> Quotable:
        return "named", self.visit(node.pattern) if node.pattern else None, self._place(node.name)

    def visit_MatchStar(self, node: ast.MatchStar) -> Quotable:
        return "named", None, self._place(node.name)

    def visit_MatchOr(self, node: ast.MatchOr) -> Quotable:
        return "either", *self._each(node.patterns)

    def visit_MatchSequence(self, node: ast.MatchSequence) -> Quotable:
        stars = [at for at, pattern in enumerate(node.patterns) if isinstance(pattern, ast.MatchStar)]
        return "sequence", self._each(node.patterns), stars[0] if stars else None

    def visit_MatchMapping(self, node: ast.MatchMapping) -> Quotable:
        keys = self._expressions.later(literal(node.keys))
        return "mapping", keys, self._each(node.patterns), self._place(node.rest)

    def visit_MatchClass(self, node: ast.MatchClass) -> Quotable:
        patterns = self._each(node.patterns + node.kwd_patterns)
        return "instance", self._expressions.later(node.cls), patterns, node.kwd_attrs
