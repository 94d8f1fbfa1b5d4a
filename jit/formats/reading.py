"""JSON data as a closed function: its inputs, outputs, writes and aliases. `reading_nodes` builds its graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from oarlock.eager.core import trees
from oarlock.eager.core.gaps import EVERYWHERE
from oarlock.eager.serialization.files import Malformed
from oarlock.runtime.dtypes import float32, int64
from oarlock.runtime.ir.graph import Value
from oarlock.runtime.ir.symbolic import Sym
from oarlock.runtime.ir.types import BOOL, INT, SIZE, ScalarType, TensorType
from oarlock.runtime.ops.op import Op

from ..execution.aliasing import Link
from ..function.closed import (
    Alias,
    ArgumentForms,
    ClosedFunction,
    Contiguous,
    Input,
    InputSize,
    Known,
    ParamAlias,
    ParamSource,
    Random,
    ResultAlias,
    Selected,
    Selection,
    ViewAlias,
    Weight,
    Write,
)
from ..function.structure import Either, Slot, leaves
from ..options import InputSpec
from ..transforms.dead_code import remove_dead_code
from . import fields, vocabulary
from .attributes import Attributes
from .checked import Image, Stack, is_tensor
from .fields import field, items
from .reading_nodes import NodeReader

_VIEWS = "reshape transpose window detach diagonal real_view imag_view pairs_view complex_view strided_view".split()
_MOST_LINK_NUMBERS = 1024


def graph_from(
    data: object, weights: Mapping[str, Weight], arrays: Mapping[str, np.ndarray]
) -> ClosedFunction:
    reader = _FunctionReader(arrays)
    with reader.builder.activated():
        return reader.graph(fields.of_kind(data, dict), weights)


def _spec(data: object) -> InputSpec:
    shape = [fields.integer(size, -1) for size in items(field(data, "shape"), most=vocabulary.MOST_AXES)]
    dtype = fields.dtype(field(data, "dtype"))
    return InputSpec(shape, dtype, field(data, "name", str), field(data, "stop_gradient", bool))


def _contiguous(inputs: list[object]) -> dict[int, Contiguous]:
    names = [need.value for need in Contiguous]
    return {
        at: Contiguous(fields.one_of(field(data, "contiguous"), names, " or ".join(names)))
        for at, data in enumerate(inputs)
        if "contiguous" in fields.of_kind(data, dict)
    }


def _source(data: object, inputs: Sequence[InputSpec], weights: Mapping[str, Weight]) -> ParamSource:
    data = fields.of_kind(data, dict)
    if "weight" in data:
        return weights[fields.one_of(data["weight"], weights, "the name of a weight")]
    if "random" in data:
        return Random(fields.one_of(data["random"], ("key", "draws"), "key or draws"))
    if "size" in data:
        return InputSize(*map(fields.integer, items(data["size"], 2)))
    return Input(fields.integer(field(data, "input"), 0, len(inputs) - 1))


def _arguments(data: object, count: int) -> ArgumentForms:
    arguments = fields.tree(data, count)
    found = [leaf for leaf in leaves(arguments) if type(leaf) in (Slot, Either)]
    if (
        type(arguments) is not tuple
        or [type(part) for part in arguments] != [tuple, dict]
        or len(found) != count
        or set(map(Slot, range(count))) != {x for x in found if type(x) is Slot}
    ):
        raise Malformed("the arguments do not hold each input once")
    if any(type(name) is not str for name in arguments[1]):
        raise Malformed("the name of a keyword argument is not text")
    return arguments


def _link(data: object) -> Link:
    atoms = tuple(Value(INT) for _ in range(fields.integer(field(data, "numbers"), 0, _MOST_LINK_NUMBERS)))
    attributes = Attributes(lambda id: Sym.of(atoms[fields.integer(id, 0, len(atoms) - 1)]), {})
    shape, steps = attributes.shape(field(data, "shape")), []
    for step in items(field(data, "steps"), most=vocabulary.MOST_VALUES):
        op = _view_op(step)
        steps.append((op, attributes.of(op.name, [TensorType(shape, float32)], field(step, "attrs"))))
    linked, stale = field(data, "linked", bool), fields.optional(data, "stale", False)
    return Link(shape, tuple(steps), linked, atoms, trusted=False, stale=stale)


def _view_op(data: object) -> Op:
    return vocabulary.declared_ops()[fields.one_of(field(data, "op"), _VIEWS, "a view")]


class _FunctionReader(NodeReader):
    """Reads what the ends of the graph stand for, around its nodes."""

    def graph(self, data: dict[str, object], weights: Mapping[str, Weight]) -> ClosedFunction:
        builder, graph = self.builder, self.builder.region
        inputs = tuple(map(_spec, field(data, "inputs", list)))
        if len({spec.name for spec in inputs}) < len(inputs):
            raise Malformed("two inputs have one name")
        arguments = _arguments(field(data, "arguments"), len(inputs))
        sources = self.params(field(data, "params", list), inputs, weights)
        results = [self.image(id) for id in self.nodes(data)]
        outputs = fields.tree(field(data, "outputs"), len(results))
        self.check_tags(outputs, results)
        writes = tuple(self.write(entry, results) for entry in field(data, "writes", list))
        draws = self.int_or_slot(field(data, "draws"), results)
        aliases = self.aliases(
            items(fields.optional(data, "aliases", []), most=vocabulary.MOST_VALUES), results
        )
        selection = (
            self.selection(field(data, "selection"), aliases, results) if "selection" in data else None
        )
        contiguous = _contiguous(field(data, "inputs", list))
        distinct, ordered = (fields.optional(data, flag, False) for flag in ("distinct", "ordered"))
        graph.results = [
            x.items if type(x) is Stack else x if is_tensor(x) else builder.number(x) for x in results
        ]
        return ClosedFunction(
            remove_dead_code(graph, for_host=True),
            sources,
            inputs,
            arguments,
            outputs,
            writes,
            draws,
            aliases,
            contiguous,
            distinct,
            ordered,
            selection,
        )

    def params(
        self, data: list[object], inputs: Sequence[InputSpec], weights: Mapping[str, Weight]
    ) -> tuple[ParamSource, ...]:
        sources = tuple(_source(entry, inputs, weights) for entry in data)
        sizes = {
            InputSize(index, axis): Value(SIZE)
            for index, spec in enumerate(inputs)
            for axis, size in enumerate(spec.shape)
            if size < 0
        }
        given = {source for source in sources if type(source) in (Input, InputSize)}
        if len(set(sources)) < len(sources) or given != {*sizes, *map(Input, range(len(inputs)))}:
            raise Malformed("the params are not one for each input and each open size")
        for entry, source in zip(data, sources):
            if type(source) is Input:
                spec = inputs[source.index]
                shape = [
                    Sym.of(sizes[InputSize(source.index, at)]) if n < 0 else n
                    for at, n in enumerate(spec.shape)
                ]
                value = Value(TensorType(tuple(shape), spec.dtype))
            elif type(source) is Weight:
                value = Value(TensorType(source.tensor._dims, source.tensor.dtype))
            else:
                value = sizes[source] if type(source) is InputSize else Value(INT)
            if type(value.type) is TensorType:
                self.builder.sound(tuple(size for size in value.type.shape if type(size) is int))
            self.builder.region.params.append(value)
            self.define([field(entry, "id")], [value if type(value.type) is TensorType else Sym.of(value)])
        return sources

    def check_tags(self, outputs: object, results: list[Image]) -> None:
        for leaf in leaves(outputs):
            if type(leaf) is Either:
                self.builder.fit_number(results[leaf.tag.index], INT)
                self.check_tags(leaf.options, results)

    def int_or_slot(self, data: object, results: list[Image]) -> Slot | int:
        return self.slot(data, INT, results) if type(data) is dict else fields.integer(data, 0)

    def bool_or_slot(self, data: object, results: list[Image]) -> Slot | bool:
        return self.slot(data, BOOL, results) if type(data) is dict else fields.of_kind(data, bool)

    def slot(self, data: object, kind: ScalarType, results: list[Image]) -> Slot:
        found = fields.slot(data, len(results))
        self.builder.fit_number(results[found.index], kind)
        return found

    def write(self, data: object, results: list[Image]) -> Write:
        params = self.builder.region.params
        param = fields.integer(field(data, "param"), 0, len(params) - 1)
        value = fields.slot(field(data, "value"), len(results))
        if type(params[param].type) is not TensorType:
            raise Malformed("a number is written to")
        self.builder.fit(results[value.index], params[param].tensor_type)
        return Write(
            param,
            value,
            self.bool_or_slot(field(data, "if"), results),
            field(data, "taped", bool),
            fields.optional(data, "set", False),
        )

    def aliases(self, data: list[object], results: list[Image]) -> tuple[Alias, ...]:
        """Each must have the type of the result whose gradient it takes. The sizes that they need join `results`."""
        params, count = self.builder.region.params, len(results)
        aliases: list[Alias] = []
        values: list[Value] = []

        def as_result(size: object) -> object:
            if type(size) is not Sym:
                return size
            results.append(size)
            return Slot(len(results) - 1)

        for entry in (fields.of_kind(item, dict) for item in data):
            result = None if field(entry, "result") is None else fields.slot(entry["result"], count)
            value: Image
            if "param" in entry:
                param = fields.integer(entry["param"], 0, len(params) - 1)
                aliases.append(ParamAlias(result, param))
                value = params[param]
            elif "base" in entry:
                base, op = fields.integer(entry["base"], 0, len(values) - 1), _view_op(entry)
                attrs = self.attributes.of(op.name, [values[base].tensor_type], field(entry, "attrs"))
                linked = field(entry, "linked", bool)
                stale = self.bool_or_slot(field(entry, "stale"), results)
                aliases.append(ViewAlias(result, base, op, trees.map_leaves(as_result, attrs), linked, stale))
                (value,) = self.builder.op(op, [values[base]], attrs)
            else:
                result = fields.slot(entry["result"], count)
                gaps = entry.get("gaps", EVERYWHERE) if field(entry, "strided", bool) else 0
                aliases.append(ResultAlias(result, fields.integer(gaps, EVERYWHERE)))
                value = results[result.index]
            if not is_tensor(value) or type(value.type) is not TensorType:
                raise Malformed("something other than a tensor shares memory")
            values.append(value)
            if result is not None:
                self.builder.fit(results[result.index], value.type)
        return tuple(aliases)

    def selection(self, data: object, aliases: Sequence[Alias], results: list[Image]) -> Selection:
        """Only the types are checked here. A call checks what the identities and lineages claim."""

        def entries(key: str) -> list[object]:
            return items(field(data, key), most=vocabulary.MOST_VALUES)

        def known(entry: object) -> Known:
            alias = fields.integer(field(entry, "alias"), 0, len(aliases) - 1)
            identity = self.int_or_slot(field(entry, "identity"), results)
            return Known(alias, identity, fields.integer(field(entry, "group")))

        selected = tuple(self.selected(entry, results) for entry in entries("selected"))
        links = tuple(map(_link, entries("links")))
        if not links and any(one.lineage for one in selected):
            raise Malformed("a lineage has no links")
        if len({one.result for one in selected}) < len(selected):
            raise Malformed("a result is selected twice")
        return Selection(tuple(map(known, entries("known"))), selected, links)

    def selected(self, data: object, results: list[Image]) -> Selected:
        result = fields.slot(field(data, "result"), len(results))
        is_list = type(results[result.index]) is Stack

        def item_type(slot: Slot) -> object:
            image = results[slot.index]
            if is_list:
                return image.items.list_type.item if type(image) is Stack else None
            return image.type if is_tensor(image) else None

        identity: Slot | int
        if is_list:
            identity = fields.slot(field(data, "identity"), len(results))
            if item_type(identity) not in (INT, SIZE):
                raise Malformed("the identities of a list's items are not a list of integers")
        else:
            identity = self.int_or_slot(field(data, "identity"), results)
        if type(item_type(result)) is not TensorType:
            raise Malformed("something other than a tensor shares memory")
        lineage = None
        if field(data, "lineage") is not None:
            kind = item_type(lineage := fields.slot(field(data, "lineage"), len(results)))
            if not (type(kind) is TensorType and kind.dtype is int64 and kind.rank == 1):
                raise Malformed("a lineage is not a vector of int64")
        return Selected(result, identity, lineage, fields.integer(field(data, "group")))
