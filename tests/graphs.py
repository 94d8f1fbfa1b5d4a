"""Graphs from text in the printer's form, for table tests: `from graphs import assert_prints_as, parse`.

A value may have any name. An op whose name ends in `!` is recorded. A tensor op may leave out its result's type.
"""

import re
import textwrap
from types import SimpleNamespace

from oarlock.runtime import devices, dtypes
from oarlock.runtime.ir import instructions
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import Node, Region, Value, region_of
from oarlock.runtime.ir.primitive import Effect
from oarlock.runtime.ir.printer import graph_text
from oarlock.runtime.ir.symbolic import Sym
from oarlock.runtime.ir.types import ACCUMULATOR, BOOL, FLOAT, INT, OBJECT, SIZE, ListType, TensorType
from oarlock.runtime.ir.verifier import verify
from oarlock.runtime.ops.op import REGISTRY

INSTRUCTIONS = {
    item.name: item for item in vars(instructions).values() if isinstance(item, instructions.Instruction)
}
_TYPES = {"int": INT, "size": SIZE, "float": FLOAT, "bool": BOOL, "object": OBJECT, "cell": ACCUMULATOR}
_DTYPES = {item.label: item for item in vars(dtypes).values() if isinstance(item, dtypes.DType)}

# For a `call`: it takes a float32[2], and gives one.
_ROUTINE = SimpleNamespace(graph=region_of([], (_pair := [Value(TensorType((2,), dtypes.float32))]), _pair))


def callback(*args):
    """For the `function` of a host call."""


class Parser:
    """`values` has each value by its name."""

    def __init__(self, text):
        self.lines = [line for line in textwrap.dedent(text).splitlines() if line.strip()]
        self.values = {}
        with Builder().activated():  # takes the checks that shape rules emit
            self.graph = self._region()

    def _evaluate(self, text):
        names = {"sym": lambda name: Sym.of(self.values[name]), "callback": callback, "routine": _ROUTINE}
        return eval(re.sub(r"\B%(\w+)", r"sym('\1')", text), {**names, **_DTYPES, **Effect.__members__})

    def _type(self, text):
        if text.startswith("list<"):
            return ListType(self._type(text[5:-1]))
        if tensor := re.fullmatch(r"(\w+)(\[.*\])(?:@(.*))?", text):
            device = devices.Place("gpu", 0) if tensor[3] else devices.CPU
            return TensorType(tuple(self._evaluate(tensor[2])), _DTYPES[tensor[1]], device)
        return _TYPES[text]

    def _define(self, text):
        """A shape may name a number that the same line defines later."""
        declared = re.findall(r"%(\w+): ((?:[^,\[]|\[.*?\])+)", text)
        for name, kind in sorted(declared, key=lambda pair: "[" in pair[1]):
            self.values[name] = Value(self._type(kind))
        return [self.values[name] for name, _ in declared]

    def _used(self, text):
        return [self.values[name] for name in re.findall(r"%(\w+)", text)]

    def _region(self):
        region = Region(self._define(re.fullmatch(r"\s*\w+\((.*)\):", self.lines.pop(0))[1]))
        while not (line := self.lines.pop(0).strip()).startswith("yield"):
            region.nodes.append(self._node(line))
        region.results = self._used(line)
        return region

    def _node(self, line):
        pattern = r"(?:(.*?) = )?(\w+)(!?)\(((?:%\w+(?:, )?)*)(.*)\)"
        results, name, recorded, operands, attrs = re.fullmatch(pattern, line).groups("")
        op, inputs = INSTRUCTIONS.get(name) or REGISTRY[name], self._used(operands)
        attrs, regions = self._evaluate(f"dict({attrs})"), []
        effects = attrs.pop("effects", Effect.NONE)
        while self.lines[0].endswith("):"):
            regions.append(self._region())
        if results and ":" not in results:
            made = [Value(op.infer(*(value.type for value in inputs), **attrs))]
            self.values[results[1:]] = made[0]
        else:
            made = self._define(results)
        return Node(op, inputs, attrs, made, regions, bool(recorded), None, effects)


def parse(text):
    graph = Parser(text).graph
    verify(graph)
    return graph


def assert_prints_as(graph, expected):
    """The graph is well formed, and equal to `expected` but for the names of its values."""
    __tracebackhide__ = True
    verify(graph)
    actual, due = graph_text(graph), graph_text(parse(expected))
    assert actual == due, f"the graph is\n{actual}\nand not\n{due}"
