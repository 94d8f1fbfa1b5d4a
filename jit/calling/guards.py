"""Reads a capture's generated guard back: what it demands in the user's names, and which demand a call fails.

It works on the very lines that each call runs, so it cannot leave one out. A test of a form that it does not know
is shown as it is, with the names replaced.
"""

from __future__ import annotations

import ast
import enum
import functools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from oarlock.eager.core.generator import generator
from oarlock.eager.core.mode import settings, state

from ..capture.core.values import fingerprint
from ..capture.outside.state import Basis
from ..wording import instance_of, shown

_FAILS = ": return MISS"
_MEMBER = re.compile(r"\._(?:parameters|sub_layers|buffers)\['([^'\\]*)'\]")
_ARGUMENT = re.compile(r"(?:(?<=[(=])|(?<=, ))[vc]\d+(?=[,)][^']*$)")  # in the path of a cached call's result
_OPPOSITES = {ast.NotEq: "==", ast.IsNot: "is", ast.Is: "is not", ast.In: "not in"}
_FAILURES = {
    "not in": "`{1}` now has {0}",
    "is not": "`{0}` and `{1}` are now one object",
    "has": "the content of `{0}` has changed",
    "are": "a class or a tensor function of oarlock has been patched",
}
_GLOBAL_STATE = {
    (id(state), "grad_enabled"): "is_grad_enabled()",
    (id(settings), "default_dtype"): "get_default_dtype()",
    (id(settings), "device"): "set_device",
    (id(generator), "key"): "random_key",
    (id(generator), "draws"): "random_draws",
}


class Topic(enum.Enum):
    TENSOR = "Tensors"
    VALUE = "Values"
    MODE = "Modes and the form of the call"
    STRUCTURE = "Code, classes, identities and absent names"


class Guard(NamedTuple):
    """`subject relation expected` must hold. `probe` is an expression for what the subject is in a given call."""

    topic: Topic
    subject: str
    relation: str = ""
    expected: str = ""
    probe: str | None = None

    def __str__(self) -> str:
        return f"{self.subject} {self.relation} {self.expected}".strip()


class Trial(NamedTuple):
    """`scope` has the guard's variables, so it holds the call's arguments."""

    lines_passed: int
    failure: str | None
    scope: dict[str, Any]


def _member(match: re.Match[str]) -> str:
    name = match[1]
    return f".{name}" if name.isidentifier() else f"[{name}]" if name.isdigit() else f"[{name!r}]"


def _parsed(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


class _Renamer(ast.NodeTransformer):
    def __init__(self, guards: Guards) -> None:
        self.guards = guards

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Name(self.guards.variable(node.id))

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        if known := _GLOBAL_STATE.get((id(self.guards.constant(node.value)), node.attr)):
            return ast.Name(known)
        owner = self.visit(node.value)
        return (
            owner
            if node.attr == "_data"
            else ast.Attribute(owner, {"_grad": "grad"}.get(node.attr, node.attr))
        )


class Guards:
    def __init__(self, basis: Basis) -> None:
        self.basis, self._lines = basis, basis.guard.split("\n")
        self._bound = dict(line.split(" = ", 1) for line in self._lines if not line.startswith("if "))

    # Names

    @functools.cached_property
    def _cells(self) -> list[str]:
        """The paths of closure variables, such as `scale in f`, longest first."""
        closures = {name for name, text in self._bound.items() if text.endswith(".__closure__")}
        names = [name for name, text in self._bound.items() if text.partition("[")[0] in closures]
        return sorted((self.basis.paths.get(name, name) for name in names), key=len, reverse=True)

    def path(self, path: str) -> str:
        """A path of the capture's, as the user would write it in the function."""
        if path.endswith("."):
            return f"vars({self.path(path[:-1])})"
        for cell in self._cells:
            if path.startswith(cell) and path[len(cell) :][:1] in ".[":
                path = cell.partition(" in ")[0] + path[len(cell) :]
                break
        else:
            own = next(iter(self.basis.converted.values()), {}).get("__name__")
            path = path.removeprefix(f"{own}.").removeprefix("__main__.")
        return _MEMBER.sub(_member, _ARGUMENT.sub(lambda match: self.variable(match[0]), path))

    def variable(self, name: str) -> str:
        if name in self.basis.paths:
            return self.path(self.basis.paths[name])
        if name in self._bound:
            return self.name(self._bound[name])
        return shown(self.basis.constants[name]) if name in self.basis.constants else name

    def name(self, expression: str | ast.expr) -> str:
        text = expression if isinstance(expression, str) else ast.unparse(expression)
        if text.isidentifier():
            return self.variable(text)
        return _MEMBER.sub(_member, ast.unparse(_Renamer(self).visit(_parsed(text))))

    def input_name(self, expression: str) -> str:
        """For a parameter of the graph, without the helper that makes it from the user's object."""
        match _parsed(expression):
            case ast.Call(ast.Name("int"), [ast.Compare(grad)]):
                return f"{self.name(grad)}.is_cleared"
            case ast.Call(_, [ast.Call(ast.Attribute(array, "copy"))]) | ast.Call(_, [array]):
                return self.name(array)
        return self.name(expression)

    def constant(self, node: ast.expr) -> Any:
        return self.basis.constants.get(node.id) if isinstance(node, ast.Name) else None

    # Demands

    def __iter__(self) -> Iterator[Guard]:
        for line in self._lines:
            if line.startswith("if "):
                yield from (guard for _, guard in self._clauses(line))

    def _clauses(self, line: str) -> Iterator[tuple[str, Guard]]:
        """Each test that fails the line, with what it demands."""
        test = _parsed(line[3 : -len(_FAILS)])
        match test:
            case ast.BoolOp(
                ast.Or(), [ast.Compare(ast.Call(ast.Name("type"))), ast.Compare(_, [ast.NotEq()]) as value]
            ):
                yield ast.unparse(test), self._demand(value)
            case ast.BoolOp(ast.Or(), clauses):
                yield from ((ast.unparse(clause), self._demand(clause)) for clause in clauses)
            case _:
                yield ast.unparse(test), self._demand(test)

    def _demand(self, failing: ast.expr) -> Guard:
        match failing:
            case ast.Name("kwargs"):
                return Guard(Topic.MODE, "keywords of the call", "==", "[]", "[*kwargs]")
            case ast.BoolOp(ast.And(), [_, ast.Call(ast.Attribute(_, "is_outdated"))]):
                return Guard(Topic.STRUCTURE, "oarlock's classes and tensor functions", "are", "as they were")
            case ast.Compare(ast.IfExp(ast.Compare(ast.Attribute(x))) as edge, [relation]):
                subject, stops = f"{self.name(x)}.stop_gradient", isinstance(relation, ast.IsNot)
                return Guard(Topic.TENSOR, subject, "is", str(stops), f"({ast.unparse(edge)}) is None")
            case ast.Compare(ast.Call(_, [ast.Attribute(x, "_edge")]), [relation]):
                subject, is_leaf = f"{self.name(x)}.is_leaf", isinstance(relation, ast.IsNot)
                return Guard(Topic.TENSOR, subject, "is", str(is_leaf), str(not is_leaf))
            case ast.Compare(ast.Call(ast.Name("len"), [ast.Set([ast.Starred(ast.Call(_, [_, objects]))])])):
                return Guard(Topic.STRUCTURE, f"{self.name(objects)[1:-1]} are distinct objects")
            case ast.Compare(ast.Call(ast.Attribute(array, "tobytes"))):
                return Guard(Topic.VALUE, self.name(array), "has", "the same content")
            case ast.Compare(left, [ast.NotEq() | ast.IsNot() as relation], [right]):
                return self._comparison(left, _OPPOSITES[type(relation)], right)
            case ast.Call(ast.Attribute(_, "__contains__"), [owner, key]) | ast.Compare(
                key, [ast.In()], [ast.Call(_, [owner])]
            ):
                return Guard(Topic.STRUCTURE, self.name(key), "not in", self.name(owner))
            case ast.Compare(left, [relation], [right]) if type(relation) in _OPPOSITES:
                return Guard(Topic.STRUCTURE, self.name(left), _OPPOSITES[type(relation)], self.name(right))
            case ast.BoolOp(ast.And(), [ast.Compare(ast.Attribute(x, "_grad")), _]):
                probe = f"{ast.unparse(x)}._grad"
                return Guard(Topic.TENSOR, f"{self.name(x)}.grad", "is", "None or cleared", probe)
            case ast.BoolOp(ast.And(), [ast.Attribute(x, "_parked"), _]):
                return Guard(Topic.STRUCTURE, f"{self.name(x)} has no past on the tape")
        negated = isinstance(failing, ast.UnaryOp)
        match failing.operand if isinstance(failing, ast.UnaryOp) else failing:
            case ast.Attribute(ast.Attribute(x) | ast.Call(_, [ast.Attribute(x)]), "hooks"):
                return Guard(Topic.STRUCTURE, f"{self.name(x)} has {'a' if negated else 'no'} gradient hook")
            case ast.Call(_, [ast.Tuple() as written, ast.Tuple()]):
                names, how = self.name(written)[1:-1].rstrip(","), "some" if negated else "no"
                return Guard(
                    Topic.STRUCTURE, f"{names}, written in place, share memory with {how} other tensor"
                )
        return Guard(Topic.STRUCTURE, f"not ({self.name(failing)})")

    def _comparison(self, left: ast.expr, relation: str, right: ast.expr) -> Guard:
        probe, subject = ast.unparse(left), self.name(left)
        is_fixed = all(
            not isinstance(part, ast.Name) or part.id in self.basis.constants or part.id in ("int", "float")
            for part in ast.walk(right)
        )
        value = eval(ast.unparse(right), dict(self.basis.constants)) if is_fixed else None
        expected = shown(value) if is_fixed else self.name(right)
        match left:
            case ast.Call(ast.Name("type"), [ast.Attribute(x, "_data")]):
                device = "a CPU" if value.__module__ == "numpy" else "a GPU"
                return Guard(Topic.TENSOR, f"{self.name(x)}.place", "is", device, f"{ast.unparse(x)}.place")
            case ast.Call(ast.Name("type"), [x]) if isinstance(value, type):
                topic = Topic.VALUE if value in (int, float) else Topic.STRUCTURE
                return Guard(topic, self.name(x), "is", instance_of(value), ast.unparse(x))
            case ast.Call(function, [x]) if self.constant(function) is fingerprint and value:
                return Guard(Topic.VALUE, self.name(x), "==", value[1], ast.unparse(x))
            case ast.Call(ast.Name("len"), [ast.Name("args")]):
                return Guard(Topic.MODE, "positional arguments of the call", "==", expected, probe)
            case ast.List([ast.Starred(ast.Name("kwargs"))]):
                return Guard(Topic.MODE, "keywords of the call", "==", expected, probe)
            case ast.List([ast.Starred(keys)]):
                subject = f"list({self.name(keys)})"
            case ast.Attribute(owner, attribute) if (id(self.constant(owner)), attribute) in _GLOBAL_STATE:
                return Guard(Topic.MODE, subject, relation, expected, probe)
        if "._data." in probe or probe.endswith("._strided"):
            return Guard(Topic.TENSOR, subject, relation, expected, probe)
        is_value = relation == "==" or (is_fixed and (value is None or type(value) is bool))
        if not is_value and is_fixed and expected in (subject, instance_of(type(value))):
            expected = "the same object"
        is_internal = re.search(r"\._forward_\w+_hooks|\.__\w+__", subject)
        topic = Topic.VALUE if is_value and not is_internal else Topic.STRUCTURE
        return Guard(topic, subject, relation, expected, probe)

    # A call

    def trial(self, function: Any, args: Any, kwargs: Any) -> Trial:
        """Goes through the guard as a call does. It stops at the first failure, as later lines rely on each."""
        scope = self.basis.constants | {"function": function, "args": args, "kwargs": kwargs}
        for at, line in enumerate(self._lines):
            if not line.startswith("if "):
                name = line.partition(" = ")[0]
                try:
                    scope[name] = eval(self._bound[name], scope)
                except Exception:
                    return Trial(at, f"`{self.variable(name)}` is no longer there", scope)
            elif _fails(line[3 : -len(_FAILS)], scope):
                guard = next((guard for test, guard in self._clauses(line) if _fails(test, scope)), None)
                return Trial(at, _failure(guard, scope), scope)
        return Trial(len(self._lines), None, scope)


def _fails(test: str, scope: dict[str, Any]) -> bool:
    try:
        return bool(eval(test, scope))
    except Exception:
        return True


def _failure(guard: Guard | None, scope: dict[str, Any]) -> str:
    if guard is None:
        return "something that the function reads is being changed by another thread"
    if guard.probe is None:
        return _FAILURES.get(guard.relation, "`{0}` no longer holds").format(guard.subject, guard.expected)
    try:
        now = shown(eval(guard.probe, scope))
    except Exception:
        return f"`{guard}` no longer holds"
    if now == guard.expected or guard.expected == "the same object":
        return f"`{guard.subject}` is now another object ({now})"
    if guard.subject.endswith(" of the call"):
        return f"the {guard.subject} were {guard.expected}, and are now {now}"
    return f"`{guard.subject}` was {guard.expected}, and is now {now}"
