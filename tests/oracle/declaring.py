"""What a case is, and the ways to declare one."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Case:
    """`setup()` gives the callable, which is called on `inputs`. README.md describes the options."""

    name: str
    setup: Callable
    inputs: tuple
    grad: int = 1
    rtol: float | None = None
    atol: float | None = None
    raises: type | None = None
    match: str | None = None
    calls: int = 1
    seed_state: bool = True
    eager_only: str | None = None


class Cases(dict):
    """The cases of one area, by name. `options` are defaults for all of them."""

    def __init__(self, **options):
        self.options = options

    def build(self, name, setup, *inputs, **options):
        """`setup()` gives a Layer, a callable, or `(callable, layer)`."""
        if name in self:
            raise ValueError(f"there are two cases named {name!r}")
        self[name] = Case(name, setup, inputs, **{**self.options, **options})

    def add(self, name, call, *inputs, **options):
        self.build(name, lambda: call, *inputs, **options)

    def table(self, rows, *inputs, **options):
        """`rows` maps names to callables, which take `inputs`, or to `(callable, *own_inputs)`."""
        for name, row in rows.items():
            self.add(name, *(row if isinstance(row, tuple) else (row, *inputs)), **options)

    def layers(self, rows, *inputs, **options):
        """Like `table`, with setups in the place of callables."""
        for name, row in rows.items():
            self.build(name, *(row if isinstance(row, tuple) else (row, *inputs)), **options)

    def case(self, *inputs, **options):
        """`add` as a decorator; the function's name is the case's."""
        return lambda call: self.add(call.__name__, call, *inputs, **options) or call

    def setup(self, *inputs, **options):
        """`build` as a decorator; the function's name is the case's."""
        return lambda setup: self.build(setup.__name__, setup, *inputs, **options) or setup


def areas():
    return sorted(path.stem for path in Path(__file__).with_name("cases").glob("[!_]*.py"))


def load(area):
    return importlib.import_module(f"oracle.cases.{area}").cases
