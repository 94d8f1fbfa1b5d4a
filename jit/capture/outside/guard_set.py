"""All that one capture assumes of a call, in the order in which it has to be checked.

Each step may rely on those before it: `x.shape` is read only once `x` is known to be a tensor. The set holds no
object of the call that the generated check does not hold anyway.
"""

from __future__ import annotations

import itertools
import types
from collections.abc import Callable, Iterable
from typing import NamedTuple

from oarlock.runtime import generated
from oarlock.runtime.ir.graph import Value

from .access import Access
from .guards import Demand, Guard

MISS = object()  # what a call gives when its guards fail


class Binding(NamedTuple):
    """Reads a value once, for the later steps to use."""

    variable: str
    access: Access


class Trial(NamedTuple):
    """How far a call gets. `variables` holds the call's arguments, and what was read from them."""

    steps_passed: int
    failure: str | None
    variables: dict[str, object]


class GuardSet:
    def __init__(self) -> None:
        self.constants: dict[str, object] = {"__name__": __name__, "MISS": MISS}
        self.inputs: dict[Value, Access] = {}  # where each parameter of the graph comes from
        self.varying: dict[Value, Access] = {}  # those of them that are numbers which were not fixed
        # The code of each converted function, with its globals.
        self.converted: dict[types.CodeType, dict[str, object]] = {}
        self.steps: dict[str, Binding | Guard] = {}  # by their code, so that none is repeated
        self._constant_names: dict[int, str] = {}
        self._variables: dict[str, str] = {}

    def constant(self, obj: object) -> str:
        """An expression for this very object."""
        if type(obj) in (str, int, bool, type(None)):
            return repr(obj)
        name = self._constant_names.setdefault(id(obj), f"c{len(self._constant_names)}")
        self.constants[name] = obj
        return name

    def add(self, guard: Guard) -> None:
        self.steps.setdefault(guard.failing(self.constant), guard)

    def bind(self, access: Access) -> Access:
        """The same value, from a variable."""
        if access.code.isidentifier():
            return access
        if access.code not in self._variables:
            variable = self._variables[access.code] = f"v{len(self._variables)}"
            self.steps[f"{variable} = {access.code}"] = Binding(variable, access)
        return access.with_code(self._variables[access.code])

    def check_lines(self, count: int | None = None) -> list[str]:
        """The fast check, for the body of a function of `function, args, kwargs`. It may also fail by raising.

        With a `count`, it has only so many steps.
        """
        steps = itertools.islice(self.steps.items(), count)
        return [code if type(step) is Binding else f"if {code}: return MISS" for code, step in steps]

    def compiled(self, signature: str, lines: Iterable[str]) -> Callable[..., object]:
        """A function with this body, which may name the constants."""
        return generated.function(signature, lines, self.constants)

    def demands(self) -> list[Demand]:
        return list(dict.fromkeys(step.demand() for step in self.steps.values() if isinstance(step, Guard)))

    def trial(self, function: object, args: tuple[object, ...], kwargs: dict[str, object]) -> Trial:
        """Goes through the steps as a call does, and says what is wrong at the first that fails."""
        variables = self.constants | {"function": function, "args": args, "kwargs": kwargs}
        evaluate = lambda code: eval(code, variables)
        for passed, (code, step) in enumerate(self.steps.items()):
            if isinstance(step, Binding):
                try:
                    variables[step.variable] = evaluate(step.access.code)
                except Exception:
                    return Trial(passed, f"`{step.access.label}` is no longer there", variables)
            else:
                try:
                    if evaluate(code):
                        return Trial(passed, step.failure(evaluate), variables)
                except Exception:
                    return Trial(passed, Guard.failure(step, evaluate), variables)
        return Trial(len(self.steps), None, variables)
