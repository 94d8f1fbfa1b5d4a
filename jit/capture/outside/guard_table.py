"""A long check as a table for machine code, which needs no compiling and runs several times as fast.

The steps keep their order, and their Python code stays their meaning. A row is only a shortcut: a condition under
which its step is sure to pass. Where that does not hold, or no shortcut is known, the step's own code decides.
"""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from oarlock.runtime import generated
from oarlock.runtime.cpu import objects
from oarlock.runtime.cpu.objects import Step

from ..core.values import PLAIN
from .guard_set import Binding, GuardSet
from .guards import Distinct, Guard, HasValue, Unshared

_FIRST_IN_PYTHON = 20  # steps: the modes and the first arguments, where most calls that miss do so
_FEWEST_ROWS = 40
_MOST_WITHOUT_SHORTCUT = 0.1  # of the steps. Each costs ten times what it does in straight code.
_ARGUMENTS = ("function", "args", "kwargs")

_VARIABLE = re.compile(r"\b(?:v\d+|function|args|kwargs)\b")
_NAME = r"(?:[vc]\d+|function|args|kwargs)"
_PARTS = {
    "x": rf"(?P<root>{_NAME})(?:\.(?P<outer>\w+))?(?:\.(?P<inner>\w+))?",
    "a": rf"(?P<operand>{_NAME}|None|True|False|-?\d+|'[^'\\]*')",
    "c": r"(?P<constant>c\d+)",
    "y": rf"(?P<root>{_NAME})\.(?P<outer>\w+)(?P<inner>(?!))?",  # `inner` never matches, but `_row` reads it
    "again": r"(?P=root)\.(?P=outer)",
}


def _pattern(text: str) -> re.Pattern[str]:
    """`<x>` is the subject, `<a>` the operand and `<c>` a constant. `<y>` is a subject that comes `<again>`."""
    return re.compile(re.sub(r"<(\w+)>", lambda part: _PARTS[part[1]], re.escape(text)), re.ASCII)


Row = tuple[int, int, int, int, int, int]  # as `objects.ll` describes
_READS = [(_pattern("<x>[<a>]"), Step.BIND_ITEM), (_pattern("<x>"), Step.BIND)]
# The code of a test, which is true if it fails, and a condition under which it passes. The operand is None by default.
_TESTS = [
    (_pattern(text), step)
    for text, step in (
        ("type(<x>) is not <a>", Step.HAS_CLASS),
        ("<x>.shape != <c>", Step.HAS_FORM),
        ("<x>.dtype != <c>", Step.HAS_FORM),
        ("not (not (<x> is not None and <c>(<a>)))", Step.IS),
        ("not (<x> is None)", Step.IS),
        ("<x> is not <a>", Step.IS),
        ("len(<x>) != <a>", Step.HAS_LENGTH),
        ("<a> in <x>", Step.LACKS),
        ("<x> is None", Step.IS_NOT),
        ("not (type(<x>) is <a>)", Step.HAS_CLASS),
        ("not (not <x>)", Step.IS),
        ("not (<y> is None or <again> is <c>)", Step.IS),
        ("[*<x>] != <c>", Step.HAS_KEYS),
    )
]
_SUBJECT = _pattern("<x>")
_STOP: Row = (Step.STOP, id(None), 0, 0, id(None), 0)


class _RowWriter:
    """`places` are those of the variables that are bound so far."""

    def __init__(self, constants: dict[str, Any], given: Iterable[str]) -> None:
        self.words, self.constants = objects.Words(), constants
        self.places = {name: at for at, name in enumerate(given)}
        self._operands = {name: self.words.variable(at) for name, at in self.places.items()}

    def rows(self, code: str, step: Binding | Guard) -> list[Row]:
        if type(step) is Binding:
            place = self.places[step.variable] = len(self.places)
            self._operands[step.variable] = self.words.variable(place)
            for pattern, kind in _READS:
                if found := pattern.fullmatch(step.access.code):
                    return [self._row(kind, found, self._operand(found.groupdict().get("operand")), place)]
        elif type(step) is HasValue:
            if type(step.expected) in PLAIN and (found := _SUBJECT.fullmatch(step.subject.code)):
                return [self._row(Step.IS, found, self.words.constant(step.expected), 0)]
        elif type(step) is Distinct:
            return [self._distinct([access.code for access in step.objects], None)]
        elif type(step) is Unshared:
            none_exchanged = Step.HAS_LENGTH, self.words.constant(step.exchanged), 0, 0, id(None), 0
            return [none_exchanged, self._distinct(step.tensors, "_storage")]
        else:
            for pattern, kind in _TESTS:
                if found := pattern.fullmatch(code):
                    return [self._test(kind, found)]
        return [_STOP]

    def _operand(self, text: str | None) -> int:
        if text is None:
            return id(None)
        if text not in self._operands:
            value = self.constants[text] if text in self.constants else ast.literal_eval(text)
            self._operands[text] = self.words.name(value) if text[0] == "'" else self.words.constant(value)
        return self._operands[text]

    def _row(self, kind: Step, found: re.Match[str], operand: int, detail: int) -> Row:
        root, outer, inner = found.group("root", "outer", "inner")
        if outer is None:
            return kind, self._operand(root), 0, 0, operand, detail
        return kind, self._operand(root), self.words.name(outer), self.words.name(inner), operand, detail

    def _test(self, kind: Step, found: re.Match[str]) -> Row:
        parts, none = found.groupdict(), id(None)
        if "constant" in parts:
            constant = self.constants[parts["constant"]]
            if kind is Step.HAS_KEYS:
                return self._row(kind, found, none, self.words.keys(constant))
            if kind is Step.HAS_FORM:
                form = (constant, None) if type(constant) is tuple else (None, constant)
                return self._row(kind, found, none, self.words.form(*form))
            if "operand" in parts:  # of a call, which is not made for None
                return self._row(kind, found, none, 0)
            return self._row(kind, found, none, self.words.constant(constant))
        if kind is Step.HAS_LENGTH:
            text = parts["operand"]
            return self._row(kind, found, none, int(text)) if text.isdecimal() else _STOP
        return self._row(kind, found, self._operand(parts.get("operand")), 0)

    def _distinct(self, codes: Sequence[str], attribute: str | None) -> Row:
        if not all(code in self.places or code in self.constants for code in codes):
            return _STOP
        group = self.words.group([*map(self._operand, codes)], attribute)
        return Step.DISTINCT, id(None), 0, 0, id(None), group


class GuardTable:
    """`run` takes the values of the variables `given`, and gives those of all, or None if a step fails."""

    def __init__(
        self, steps: Iterable[tuple[str, Binding | Guard]], constants: dict[str, object], given: Sequence[str]
    ) -> None:
        writer, words = _RowWriter(constants, given), list[int]()
        # For each row: its step's expression, and the variable that takes its value if it is not a test.
        self._steps: list[tuple[str, str | None]] = []
        for code, step in steps:
            for row in writer.rows(code, step):
                words += row
                self._steps.append(
                    (step.access.code, step.variable) if type(step) is Binding else (code, None)
                )
        self.without_shortcut = words[:: len(_STOP)].count(Step.STOP)
        self.places, self._words, self._constants = writer.places, writer.words, constants
        self._rows, self._advance = objects.packed([*words, *_STOP]), objects.load("advance")
        self._unbound = [None] * (len(self.places) - len(given))
        self._compiled: dict[int, Callable[[list[object]], object]] = {}

    def run(self, variables: list[object]) -> list[object] | None:
        variables += self._unbound
        at = -1
        while (at := self._advance(self._rows, variables, at + 1)) < len(self._steps):
            value, variable = self._in_python(at)(variables), self._steps[at][1]
            if variable is not None:
                variables[self.places[variable]] = value
            elif value:
                return None
        return variables

    def _in_python(self, at: int) -> Callable[[list[object]], object]:
        if at not in self._compiled:
            code = self._steps[at][0]
            names = [name for name in dict.fromkeys(_VARIABLE.findall(code)) if name in self.places]
            reads = [f"{name} = variables[{self.places[name]}]" for name in names]
            self._compiled[at] = generated.function(
                "step(variables)", [*reads, f"return {code}"], self._constants
            )
        return self._compiled[at]


def check_lines(guards: GuardSet, body: Sequence[str]) -> list[str]:
    """`guards.check_lines()`, with a table if that pays. Only the variables that `body` names are then bound."""
    lines, steps = guards.check_lines(_FIRST_IN_PYTHON), list(guards.steps.items())
    first, rest = steps[:_FIRST_IN_PYTHON], steps[_FIRST_IN_PYTHON:]
    if len(rest) < _FEWEST_ROWS:
        return guards.check_lines()
    given = dict.fromkeys([*_ARGUMENTS, *(step.variable for _, step in first if type(step) is Binding)])
    table = GuardTable(rest, dict(guards.constants), list(given))  # a copy, which does not hold the table
    if table.without_shortcut > _MOST_WITHOUT_SHORTCUT * len(rest):
        return guards.check_lines()
    lines.append(f"if (found := {guards.constant(table.run)}([{', '.join(given)}])) is None: return MISS")
    named = dict.fromkeys(_VARIABLE.findall("\n".join(body)))
    if needed := [name for name in named if name in table.places and name not in given]:
        pick = operator.itemgetter(*[table.places[name] for name in needed])
        lines.append(f"{', '.join(needed)} = {guards.constant(pick)}(found)")
    return lines
