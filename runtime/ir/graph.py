"""Values, nodes and regions. Each value is defined once, before its uses, and nodes stand in program order.

A region may use values of the regions around it. Sizes in types and attributes name integer values, which
count as uses like any operand.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, final

import numpy as np

from .primitive import Effect, Primitive
from .symbolic import atoms_in, substitute
from .types import ListType, ScalarType, TensorType, Type

_ids = itertools.count()


def next_value_id() -> int:
    """A point in time: every value that exists has a smaller `id`, and every later one a greater."""
    return next(_ids)


class Location(NamedTuple):
    """A line of the user's code."""

    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}, in {self.function}"


class GradientLocation(Location):
    """Of a node that works out the gradient of this line."""

    __slots__ = ()


def gradient_of(location: Location | None) -> Location | None:
    return location and GradientLocation(*location)


@final
class Value:
    """The result of a node, or a parameter of a region (then `producer` is None).

    Code that knows which kind of value it has reads `tensor_type`, `scalar_type` or `list_type`, which check that.
    """

    __slots__ = ("type", "producer", "id")

    def __init__(self, type: Type) -> None:
        self.type = type
        self.producer: Node | None = None
        self.id = next(_ids)

    @property
    def tensor_type(self) -> TensorType:
        assert isinstance(self.type, TensorType), f"{self} is not a tensor"
        return self.type

    @property
    def scalar_type(self) -> ScalarType:
        assert isinstance(self.type, ScalarType), f"{self} is not a number"
        return self.type

    @property
    def list_type(self) -> ListType:
        assert isinstance(self.type, ListType), f"{self} is not a list"
        return self.type

    @property
    def dtype(self) -> np.dtype:
        """The NumPy dtype of a tensor value, as an array in its place would give it."""
        return self.tensor_type.dtype.numpy

    def sizes(self) -> Iterable[Value]:
        """The integer values that this value's shape names."""
        if type(self.type) is TensorType:
            for size in self.type.shape:
                if type(size) is not int:
                    return atoms_in(self.type.shape)
        return ()

    def __repr__(self) -> str:
        return f"%{self.id}: {self.type}"


class Region:
    """A whole graph, a branch or a loop body."""

    __slots__ = ("params", "nodes", "results")

    def __init__(self, params: Iterable[Value] = ()) -> None:
        self.params = list(params)
        self.nodes: list[Node] = []
        self.results: list[Value] = []

    def walk(self) -> Iterator[Node]:
        """Every node, those of nested regions too."""
        for node in self.nodes:
            yield node
            for region in node.regions:
                yield from region.walk()

    def defined(self) -> set[Value]:
        """The values defined directly in this region."""
        return {*self.params, *(value for node in self.nodes for value in node.results)}

    def free(self) -> list[Value]:
        """The values from outside that this region uses, in order of first use."""
        used = dict.fromkeys(size for value in self.params for size in value.sizes())
        for node in self.nodes:
            used.update(dict.fromkeys(node.uses()))
        for value in self.results:
            used.update(dict.fromkeys((value, *value.sizes())))
        defined = self.defined()
        return [value for value in used if value not in defined]


def region_of(nodes: list[Node], results: Iterable[Value] = (), params: Iterable[Value] = ()) -> Region:
    """A region around nodes that exist. It shares their list."""
    region = Region(params)
    region.nodes, region.results = nodes, list(results)
    return region


class Node:
    """One use of an op. `recorded` says that gradients were enabled where it ran.

    Its `effects` are those that its op declares and those that it is given. Those of its regions' nodes are apart.
    """

    __slots__ = ("op", "inputs", "attrs", "results", "regions", "recorded", "location", "effects", "sizes")

    def __init__(
        self,
        op: Primitive,
        inputs: Iterable[Value],
        attrs: dict[str, Any],
        results: Iterable[Value],
        regions: Iterable[Region] = (),
        recorded: bool = False,
        location: Location | None = None,
        effects: Effect = Effect.NONE,
    ) -> None:
        declared = op.effects_with(attrs)
        self.effects = declared if effects is Effect.NONE or effects is declared else declared | effects
        self.op, self.attrs, self.recorded, self.location = op, attrs, recorded, location
        self.inputs, self.results, self.regions = list(inputs), list(results), tuple(regions)
        for value in self.results:
            value.producer = self
        named = [*atoms_in(tuple(attrs.values()))] if attrs else []
        for value in self.inputs + self.results:
            named += value.sizes()
        self.sizes = [size for size in dict.fromkeys(named) if size.producer is not self] if named else named

    @property
    def result(self) -> Value:
        return self.results[0]

    def attrs_with(self, numbers: Mapping[Value, object]) -> dict[str, Any]:
        """Its attributes, with these plain or symbolic numbers for the values that they name."""
        if not self.sizes:
            return self.attrs
        return {name: substitute(item, numbers) for name, item in self.attrs.items()}

    @property
    def tensors(self) -> list[Value]:
        """The results of an op, without the sizes that follow them. For an instruction, its first result."""
        return self.results[: self.op.result_count]

    def uses(self) -> list[Value]:
        """Every value that must exist before this node runs."""
        used = self.inputs + self.sizes
        for region in self.regions:
            used += region.free()
        return used
