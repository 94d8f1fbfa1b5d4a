"""A closed function as JSON data. It holds no type that a reader can infer, and no check that one can make again."""

from __future__ import annotations

import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from oarlock.eager.core import trees
from oarlock.runtime.dtypes import DType
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Node, Region, Value
from oarlock.runtime.ir.symbolic import Size, Sym, shows_symbols
from oarlock.runtime.ir.types import ListType, ScalarType, TensorType, Type
from oarlock.runtime.ops.op import Op

from ..capture.control.paths import Raised
from ..errors import ExportError
from ..execution.aliasing import Link
from ..function.closed import (
    Alias,
    ClosedFunction,
    Input,
    InputSize,
    ParamAlias,
    ParamSource,
    Random,
    ResultAlias,
    Selection,
    Weight,
)
from ..function.structure import Either, Slot
from ..transforms.gradient_flow import closure, grad_operands
from . import vocabulary

_SYMBOL = re.compile(r"\bs\d+\b")


def graph_data(
    function: ClosedFunction, weight_name: Callable[[Weight], str], array_name: Callable[[np.ndarray], str]
) -> dict[str, object]:
    """The two functions put a tensor in the file, and give its name there."""
    graph, writer = function.graph, _JsonWriter(function.graph, array_name)
    return {
        "inputs": [
            {"name": spec.name, "dtype": spec.dtype.label, "shape": list(spec.shape)}
            | {"stop_gradient": bool(spec.stop_gradient)}
            | ({"contiguous": function.contiguous[at].value} if at in function.contiguous else {})
            for at, spec in enumerate(function.inputs)
        ],
        "distinct": function.distinct,
        "ordered": function.ordered,
        "arguments": _tree(function.arguments),
        "params": [
            {"id": writer.id(value), **_source(source, weight_name)}
            for value, source in zip(graph.params, function.sources)
        ],
        **writer.region(graph),
        "outputs": _tree(function.outputs),
        "writes": [
            {
                "param": write.param,
                "value": _tree(write.value),
                "if": _tree(write.happened),
                "taped": write.on_tape,
                **({"set": True} if write.by_set_value else {}),
            }
            for write in function.writes
        ],
        "draws": _tree(function.draws),
        "aliases": [writer.alias(alias, graph) for alias in function.aliases],
        **({"selection": _selection(function.selection, array_name)} if function.selection else {}),
    }


def _selection(selection: Selection, array_name: Callable[[np.ndarray], str]) -> dict[str, object]:
    def link_data(link: Link) -> dict[str, object]:
        writer = _JsonWriter(Region(), array_name)
        writer.ids = {atom: at for at, atom in enumerate(link.atoms)}
        return {
            "numbers": len(link.atoms),
            "shape": writer.attribute(link.shape),
            "steps": [{"op": op.name, "attrs": writer.attributes(attrs)} for op, attrs in link.steps],
            "linked": link.linked,
            **({"stale": True} if link.stale else {}),
        }

    return {
        "known": [{key: _tree(item) for key, item in vars(one).items()} for one in selection.known],
        "selected": [{key: _tree(item) for key, item in vars(one).items()} for one in selection.selected],
        "links": list(map(link_data, selection.links)),
    }


def _source(source: ParamSource, weight_name: Callable[[Weight], str]) -> dict[str, object]:
    if isinstance(source, Input):
        return {"input": source.index}
    if isinstance(source, InputSize):
        return {"size": [source.index, source.axis]}
    if isinstance(source, Weight):
        return {"weight": weight_name(source)}
    assert isinstance(source, Random)
    return {"random": source.value}


def _plain(item: object) -> object:
    item = item.item() if isinstance(item, np.generic) else item
    if isinstance(item, complex):
        return {"complex": [_plain(item.real), _plain(item.imag)]}
    return {"float": str(item)} if isinstance(item, float) and not math.isfinite(item) else item


def _tree(tree: object) -> object:
    if type(tree) is Slot:
        return {"slot": tree.index}
    if type(tree) is Either:
        return {"either": list(map(_tree, tree.options)), "by": _tree(tree.tag)}
    if isinstance(tree, dict):
        return {"dict": [[_plain(key), _tree(item)] for key, item in tree.items()]}
    if isinstance(tree, tuple):
        names = (
            {"class": type(tree).__name__, "fields": list(tree._fields)} if hasattr(tree, "_fields") else {}
        )
        return {"tuple": list(map(_tree, tree)), **names}
    return list(map(_tree, tree)) if isinstance(tree, list) else _plain(tree)


def _is_undefined(value: Value) -> bool:
    return value.producer is not None and value.producer.op is ins.UNDEFINED


def _perhaps_undefined(graph: Region) -> set[Value]:
    onward = defaultdict[Value, list[Value]](list)
    for node in graph.walk():
        for region in node.regions:
            for given in (node.inputs[1:], region.results[1:]) if node.op is ins.LOOP else [region.results]:
                for at, value in enumerate(given):
                    onward[value] += [node.results[at], *region.params[at : at + 1]]
    return closure(list(filter(_is_undefined, onward)), lambda value: onward.get(value, ()))


class _JsonWriter:
    def __init__(self, graph: Region, array_name: Callable[[np.ndarray], str]) -> None:
        self.array_name, self.perhaps_undefined = array_name, _perhaps_undefined(graph)
        self.ids: dict[Value, int] = {}

    def id(self, value: Value) -> int:
        return self.ids.setdefault(value, len(self.ids))

    def listed(self, values: Sequence[Value]) -> list[int | None]:
        return [None if _is_undefined(value) else self.id(value) for value in values]

    def region(self, region: Region) -> dict[str, object]:
        nodes = [self.node(node) for node in region.nodes if self._is_stored(node)]
        return {"nodes": nodes, "results": self.listed(region.results)}

    @staticmethod
    def _is_stored(node: Node) -> bool:
        return node.op is not ins.UNDEFINED and (node.op is not ins.CHECK or node.attrs["error"] is not None)

    def node(self, node: Node) -> dict[str, object]:
        name = node.op.name
        if not (vocabulary.signature(name) if isinstance(node.op, Op) else name in vocabulary.INSTRUCTIONS):
            raise ExportError(f"the model format has no op `{name}`", node.location)
        data: dict[str, object] = {"op": name, "in": self.listed(node.inputs)}
        if isinstance(node.op, Op) and node.attrs:
            data["attrs"] = self.attributes(node.attrs)
        elif not isinstance(node.op, Op):
            data |= self.instruction(node)
        data["out"] = self.listed(node.results)
        if node.recorded:
            data["recorded"] = True
        if node.location is not None and node.op not in (ins.LITERAL, ins.COND, ins.LOOP):
            data["at"] = [os.path.basename(node.location.file), node.location.line]
        return data

    def instruction(self, node: Node) -> dict[str, object]:
        match node.op:
            case ins.COND:
                then, otherwise = map(self.region, node.regions)
                return {"types": self.carried(node.results), "then": then, "else": otherwise}
            case ins.LOOP:
                (body,) = node.regions
                return {
                    "types": self.carried(body.params),
                    "params": self.listed(body.params),
                    "body": self.region(body),
                }
            case ins.LITERAL:
                return {"value": _plain(node.attrs["value"])}
            case ins.SCALAR:
                return {"function": node.attrs["function"]}
            case ins.CHECK:
                error = node.attrs["error"]
                error = error.args[0] if type(error) is Raised else error
                kinds = [kind.__name__ for kind in type(error).__mro__ if kind in vocabulary.ERRORS.values()]
                message = str(error.args[0] if len(error.args) == 1 else error)
                message = _SYMBOL.sub("?", message) if shows_symbols(error) else message
                return {"error": [*kinds, "Exception"][0], "message": message}
            case ins.LIST_NEW | ins.LIST_GET | ins.LIST_STACK:
                return {"type": self.type(node.result.type, self.attribute)}
            case ins.GRAD:
                counts = dict(zip(("outputs", "inputs"), map(len, grad_operands(node)[::2])))
                return counts | {flag: bool(node.attrs[flag]) for flag in ("retain", "create_graph")}
        return {}

    def alias(self, alias: Alias, graph: Region) -> dict[str, object]:
        data = {"result": _tree(alias.result)}
        if isinstance(alias, ParamAlias):
            return data | {"param": alias.param}
        if isinstance(alias, ResultAlias):
            return data | {"strided": bool(alias.gaps), "gaps": alias.gaps}
        attrs = trees.map_leaves(
            lambda leaf: Sym.of(graph.results[leaf.index]) if type(leaf) is Slot else leaf, alias.attrs
        )
        return data | {
            "base": alias.base,
            "op": alias.op.name,
            "attrs": self.attributes(attrs),
            "linked": alias.linked,
            "stale": _tree(alias.stale),
        }

    def attributes(self, attrs: Mapping[str, object]) -> dict[str, object]:
        return {key: self.attribute(item) for key, item in attrs.items()}

    def attribute(self, item: object) -> object:
        if type(item) is Sym:
            if item.atom is not None:
                return {"value": self.id(item.atom)}
            return {"sum": [[weight, *map(self.id, factors)] for factors, weight in item.terms.items()]}
        if isinstance(item, tuple | list):
            return list(map(self.attribute, item))
        if isinstance(item, np.ndarray):
            return self.array_name(item)
        return item.label if isinstance(item, DType) else _plain(item)

    def type(self, kind: Type, size_data: Callable[[Size], object]) -> object:
        if isinstance(kind, ScalarType):
            return "size" if kind.nonnegative else kind.kind.__name__
        if isinstance(kind, ListType):
            return {"list": self.type(kind.item, lambda size: None)}
        assert isinstance(kind, TensorType)
        return {"dtype": kind.dtype.label, "shape": list(map(size_data, kind.shape))}

    def carried(self, values: list[Value]) -> list[object]:
        """The types of what a branch gives or a loop carries.

        A size that was computed for one path may be negative or vast on another, where the tensor does not exist.
        """
        places = {value: at for at, value in enumerate(values)}

        def size_data(size: Size, value: Value) -> object:
            if type(size) is not Sym:
                return size
            if value in self.perhaps_undefined:
                return None
            if size.atom in places:
                return {"carried": places[size.atom]}
            return self.attribute(size) if places.keys().isdisjoint(size.atoms()) else None

        return [self.type(value.type, lambda size: size_data(size, value)) for value in values]  # noqa: B023
