"""Paddle's programs and predictors give a flat list of tensors, where a closed function's results have any form."""

from __future__ import annotations

import dataclasses

from oarlock.eager.core import trees
from oarlock.runtime.dtypes import DType, bool_, float32, int64
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import Region, Value, region_of
from oarlock.runtime.ir.symbolic import Sym, is_number, kind_of
from oarlock.runtime.ir.types import ScalarType, TensorType
from oarlock.runtime.ops import sources

from ..errors import ExportError
from ..function.closed import ClosedFunction
from ..function.structure import Either, Slot, leaves

_DTYPES: dict[type, DType] = {bool: bool_, int: int64, float: float32}


def settled(tree: object, graph: Region, target: str) -> object:
    """The results, with the option taken wherever the graph fixes it, as whether a gradient is None."""

    def settle(leaf: object) -> object:
        if type(leaf) is not Either:
            return leaf
        tag = graph.results[leaf.tag.index].producer
        if tag is None or tag.op is not ins.LITERAL:
            cause = f"the form of the function's result depends on the data, and {target}'s outputs are fixed"
            raise ExportError(cause, None if tag is None else tag.location)
        return settled(leaf.options[tag.attrs["value"]], graph, target)

    return trees.map_leaves(settle, tree)


def with_flat_tensors(function: ClosedFunction) -> tuple[ClosedFunction, list[Value]]:
    """The function with a list of tensors as its result, and their values. A number becomes one, and None goes."""
    graph = region_of(list(function.graph.nodes), function.graph.results, function.graph.params)
    builder, slots = Builder(graph), []
    for leaf in leaves(settled(function.outputs, graph, "Paddle")):
        value = graph.results[leaf.index] if type(leaf) is Slot else leaf
        if isinstance(value, Value) and type(value.type) is TensorType:
            slots.append(leaf)
        elif value is not None:
            number = Sym.of(value) if isinstance(value, Value) and type(value.type) is ScalarType else value
            if not is_number(number):
                what = "a list whose length depends on the data" if isinstance(value, Value) else repr(value)
                raise ExportError(f"the function returns {what}, and Paddle's outputs are tensors")
            with builder.activated():
                attrs = {"shape": (), "value": number, "dtype": _DTYPES[kind_of(number)]}
                graph.results.append(builder.apply(sources.full, [], attrs))
            slots.append(Slot(len(graph.results) - 1))
    values = [graph.results[slot.index] for slot in slots]  # type: ignore[attr-defined]
    return dataclasses.replace(function, graph=graph, outputs=slots), values
