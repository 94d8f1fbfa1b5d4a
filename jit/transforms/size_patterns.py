"""A graph with dynamic sizes, made simpler for the calls whose sizes follow one pattern.

Where two sizes differ in form, the graph has to allow for either being 1 and broadcast, and a slice has to allow for an
axis that is too short. That costs strides that only a run knows, and a sum in each gradient, and it keeps loops from
fusing. Knowing which sizes are equal, and which are not small, settles most such doubts. A Fourier transform has
machine code only for a fixed length, so a pattern also gives the sizes that such a length depends on.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import Node, Region, Value
from oarlock.runtime.ir.symbolic import (
    COMPARISONS,
    Int,
    Sym,
    atoms_in,
    bounds,
    compute,
    kind_of,
    known,
    substitute,
)
from oarlock.runtime.ir.types import SIZE
from oarlock.runtime.ops import fourier

from .cloning import SizeFixingCloner, ValueMap
from .gradient_flow import closure
from .simplify import simplify

_LOWER_BOUNDS = (64, 8, 2, 0)  # few, so that sizes which keep changing still come in few patterns
_CHOICES = ("select", "min", "max")


class SizeFact(NamedTuple):
    first: int  # the place of the first size that equals this one
    least: int
    is_fixed: bool = False  # at `least`


SizePattern = tuple[SizeFact, ...]


def pattern_of(sizes: Sequence[int], are_lengths: Sequence[bool]) -> SizePattern:
    lengths = set(itertools.compress(sizes, are_lengths))
    bound = lambda size: size if size in lengths else next(least for least in _LOWER_BOUNDS if size >= least)
    return tuple(SizeFact(sizes.index(size), bound(size), size in lengths) for size in sizes)


def size_params(graph: Region) -> dict[int, bool]:
    """The place of each parameter that is a size which the graph names, and whether it decides a transform's length."""
    named = _named_sizes(graph).union(*(value.sizes() for value in graph.params))
    lengths = closure(_transformed_lengths(graph), _operands)
    return {at: v in lengths for at, v in enumerate(graph.params) if v.type == SIZE and v in named}


def doubts(graph: Region) -> int:
    """How many of its sizes are a choice between others, or the length of a transform."""
    makers = [size.producer for size in _named_sizes(graph)]
    choices = sum(n is not None and n.op is ins.SCALAR and n.attrs["function"] in _CHOICES for n in makers)
    return choices + len(_transformed_lengths(graph))


def _transformed_lengths(graph: Region) -> set[Value]:
    transforms = [node for node in graph.walk() if node.op in (fourier.fft, fourier.rfft, fourier.irfft)]
    lengths = [v.tensor_type.shape[n.attrs["axis"]] for n in transforms for v in (*n.inputs, n.result)]
    return set(atoms_in(lengths))


def _operands(size: Value) -> list[Value]:
    return size.producer.inputs if size.producer is not None and size.producer.op is ins.SCALAR else []


def _named_sizes(graph: Region) -> set[Value]:
    return {size for node in graph.walk() for size in node.sizes}


def specialized(graph: Region, pattern: SizePattern) -> Region:
    """A graph with the same parameters and results, for sizes that follow the pattern."""
    builder = Builder()
    cloner, new = _Specializer(builder), builder.region
    with builder.activated():
        new.params = cloner.fresh(graph.params)
        sizes = [graph.params[at] for at in size_params(graph)]
        for size, fact in zip(sizes, pattern):
            if fact.is_fixed:
                cloner.value_map[size] = fact.least
            else:
                cloner.value_map[size] = symbol = cloner.value_map[sizes[fact.first]]
                cloner.shifted[symbol.atom] = symbol + fact.least
        for old, param in zip(graph.params, new.params):
            param.type = cloner.type(old.type)
        cloner.nodes(graph.nodes)
        new.results = cloner.values(graph.results)
    return simplify(new)


class _Specializer(SizeFixingCloner):
    def __init__(self, builder: Builder) -> None:
        super().__init__(builder)
        # What holds of `n + least` for every `n >= 0` holds of a size `n` that is at least `least`.
        self.shifted = ValueMap()

    def node(self, node: Node) -> None:
        function = node.attrs["function"] if node.op is ins.SCALAR else None
        args = [self.value_map[value] for value in node.inputs]
        if function not in (*COMPARISONS, "min", "max", "floordiv") or {*map(kind_of, args)} != {int}:
            return super().node(node)
        a, b = (substitute(arg, self.shifted) for arg in args)
        if function == "floordiv":
            super().node(node)
            self._bound_quotient(self.value_map[node.result], a, b)
        elif function in COMPARISONS and type(truth := compute(function, a, b)) is bool:
            self.value_map[node.result] = truth
        elif function not in COMPARISONS and (known(a <= b) or known(b <= a)):
            smaller, larger = args if known(a <= b) else args[::-1]
            self.value_map[node.result] = larger if function == "max" else smaller
        else:
            super().node(node)

    def _bound_quotient(self, quotient: Int, dividend: Int, divisor: Int) -> None:
        low = bounds(dividend)[0]
        if type(quotient) is Sym and (atom := quotient.atom) and type(divisor) is int and 0 < divisor <= low:
            if atom.producer is not None and atom.producer.attrs.get("function") == "floordiv":
                atom.type = SIZE
                self.shifted[atom] = quotient + int(low) // divisor
