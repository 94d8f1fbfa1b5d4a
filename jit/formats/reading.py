"""JSON data as a closed function. The graph is built afresh, node by node, so that it rests on nothing in the file."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from oarlock.eager.core import trees
from oarlock.eager.serialization.files import Malformed
from oarlock.runtime.dtypes import float32, int64
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Location, Region, Value
from oarlock.runtime.ir.symbolic import NeedsValue, Sym, compute, is_number, kind_of
from oarlock.runtime.ir.types import BOOL, FLOAT, INT, SIZE, ListType, ScalarType, TensorType, number_type
from oarlock.runtime.ops.op import Op

from ..execution.aliasing import Link
from ..function.closed import (
    Alias,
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
from .attributes import Attributes, bounded
from .checked import Carried, CheckedBuilder, Stack, is_tensor
from .fields import field, items

_NUMBERS = {"bool": BOOL, "int": INT, "float": FLOAT, "size": SIZE}
_VIEWS = ("reshape", "transpose", "window", "detach")
_MOST_LINK_NUMBERS = 1024
_MOST_LINES = 1_000_000


class _InNode(Malformed):
    """A problem that already says where it is."""


def graph_from(data: Any, weights: Mapping[str, Weight], arrays: Mapping[str, np.ndarray]) -> ClosedFunction:
    reader = _JsonReader(arrays)
    with reader.builder.activated():
        return reader.graph(data, weights)


def _spec(data: Any) -> InputSpec:
    shape = [fields.integer(size, -1) for size in items(field(data, "shape"), most=vocabulary.MOST_AXES)]
    dtype = fields.dtype(field(data, "dtype"))
    return InputSpec(shape, dtype, field(data, "name", str), field(data, "stop_gradient", bool))


def _contiguous(inputs: list[Any]) -> dict[int, Contiguous]:
    names = [need.value for need in Contiguous]
    return {
        at: Contiguous(fields.one_of(data["contiguous"], names, " or ".join(names)))
        for at, data in enumerate(inputs)
        if "contiguous" in data
    }


def _source(data: Any, inputs: Sequence[InputSpec], weights: Mapping[str, Weight]) -> ParamSource:
    if "weight" in fields.of_kind(data, dict):
        return weights[fields.one_of(data["weight"], weights, "the name of a weight")]
    if "random" in data:
        return Random(fields.one_of(data["random"], ("key", "draws"), "key or draws"))
    if "size" in data:
        return InputSize(*map(fields.integer, items(data["size"], 2)))
    return Input(fields.integer(field(data, "input"), 0, len(inputs) - 1))


def _arguments(data: Any, count: int) -> Any:
    arguments = fields.tree(data, count)
    found = [leaf for leaf in leaves(arguments) if type(leaf) in (Slot, Either)]
    is_call = type(arguments) is tuple and [type(part) for part in arguments] == [tuple, dict]
    if (
        not is_call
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
    return Link(shape, tuple(steps), field(data, "linked", bool), atoms, trusted=False)


def _view_op(data: object) -> Op:
    return vocabulary.declared_ops()[fields.one_of(field(data, "op"), _VIEWS, "a view")]


class _JsonReader:
    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.builder = CheckedBuilder()
        self.attributes = Attributes(self.number, arrays)
        self.images: ChainMap[int, Any] = ChainMap()
        self.taken: set[int] = set()

    def graph(self, data: Any, weights: Mapping[str, Weight]) -> ClosedFunction:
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
        draws = self.number_or_slot(field(data, "draws"), INT, results)
        aliases = self.aliases(items(data.get("aliases", []), most=vocabulary.MOST_VALUES), results)
        selection = self.selection(data["selection"], aliases, results) if "selection" in data else None
        contiguous = _contiguous(data["inputs"])
        distinct, ordered = (fields.of_kind(data.get(flag, False), bool) for flag in ("distinct", "ordered"))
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

    def params(self, data: list[Any], inputs: Sequence[InputSpec], weights: Mapping[str, Weight]) -> Any:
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

    def check_tags(self, outputs: Any, results: list[Any]) -> None:
        for leaf in leaves(outputs):
            if type(leaf) is Either:
                self.builder.fit_number(results[leaf.tag.index], INT)
                self.check_tags(leaf.options, results)

    def number_or_slot(self, data: Any, kind: ScalarType, results: list[Any]) -> Any:
        found = fields.slot(data, len(results)) if type(data) is dict else data
        self.builder.fit_number(results[found.index] if type(found) is Slot else found, kind)
        return fields.integer(found, 0) if type(found) is int else found

    def write(self, data: Any, results: list[Any]) -> Write:
        params = self.builder.region.params
        param = fields.integer(field(data, "param"), 0, len(params) - 1)
        value = fields.slot(field(data, "value"), len(results))
        if type(params[param].type) is not TensorType:
            raise Malformed("a number is written to")
        self.builder.fit(results[value.index], params[param].tensor_type)
        return Write(
            param,
            value,
            self.number_or_slot(field(data, "if"), BOOL, results),
            field(data, "taped", bool),
            fields.of_kind(data.get("set", False), bool),
        )

    def aliases(self, data: list[Any], results: list[Any]) -> tuple[Alias, ...]:
        """Each must have the type of the result whose gradient it takes. The sizes that they need join `results`."""
        params, count = self.builder.region.params, len(results)
        aliases: list[Alias] = []
        values: list[Any] = []

        def as_result(size: Any) -> Any:
            if type(size) is not Sym:
                return size
            results.append(size)
            return Slot(len(results) - 1)

        for entry in data:
            result = None if field(entry, "result") is None else fields.slot(entry["result"], count)
            if "param" in entry:
                aliases.append(
                    ParamAlias(result, param := fields.integer(entry["param"], 0, len(params) - 1))
                )
                values.append(params[param])
            elif "base" in entry:
                base = fields.integer(entry["base"], 0, len(values) - 1)
                op = _view_op(entry)
                attrs = self.attributes.of(op.name, [values[base].type], field(entry, "attrs"))
                flags = (
                    field(entry, "linked", bool),
                    self.number_or_slot(field(entry, "stale"), BOOL, results),
                )
                aliases.append(ViewAlias(result, base, op, trees.map_leaves(as_result, attrs), *flags))
                values += self.builder.op(op, [values[base]], attrs)
            else:
                result = fields.slot(entry["result"], count)
                aliases.append(ResultAlias(result, field(entry, "strided", bool)))
                values.append(results[result.index])
            if not is_tensor(values[-1]) or type(values[-1].type) is not TensorType:
                raise Malformed("something other than a tensor shares memory")
            if result is not None:
                self.builder.fit(results[result.index], values[-1].type)
        return tuple(aliases)

    def selection(self, data: object, aliases: Sequence[Alias], results: list[Any]) -> Selection:
        """Only the types are checked here. A call checks what the identities and lineages claim."""

        def entries(key: str) -> list[object]:
            return items(field(data, key), most=vocabulary.MOST_VALUES)

        def known(entry: object) -> Known:
            alias = fields.integer(field(entry, "alias"), 0, len(aliases) - 1)
            identity = self.number_or_slot(field(entry, "identity"), INT, results)
            return Known(alias, identity, fields.integer(field(entry, "group")))

        selected = tuple(self.selected(entry, results) for entry in entries("selected"))
        links = tuple(map(_link, entries("links")))
        if not links and any(one.lineage for one in selected):
            raise Malformed("a lineage has no links")
        if len({one.result for one in selected}) < len(selected):
            raise Malformed("a result is selected twice")
        return Selection(tuple(map(known, entries("known"))), selected, links)

    def selected(self, data: object, results: list[Any]) -> Selected:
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
            identity = self.number_or_slot(field(data, "identity"), INT, results)
        if type(item_type(result)) is not TensorType:
            raise Malformed("something other than a tensor shares memory")
        lineage = None
        if field(data, "lineage") is not None:
            kind = item_type(lineage := fields.slot(field(data, "lineage"), len(results)))
            if not (type(kind) is TensorType and kind.dtype is int64 and kind.rank == 1):
                raise Malformed("a lineage is not a vector of int64")
        return Selected(result, identity, lineage, fields.integer(field(data, "group")))

    # Values

    def define(self, ids: Any, images: Sequence[Any]) -> None:
        for id, image in zip(items(ids, len(images)), images):
            if fields.of_kind(id, int) in self.taken:
                raise Malformed(f"value {id} is defined twice")
            self.taken.add(id)
            self.images[id] = image
        if len(self.taken) > vocabulary.MOST_VALUES:
            raise Malformed(f"a graph has more than {vocabulary.MOST_VALUES} values")

    def image(self, id: Any, test: Callable[[Any], bool] | None = None, what: str = "") -> Any:
        if fields.of_kind(id, int) not in self.images:
            raise Malformed(f"value {id} is used where it is not defined")
        if test is not None and not test(self.images[id]):
            raise Malformed(f"value {id} is not {what}")
        return self.images[id]

    def perhaps(self, ids: Sequence[Any]) -> list[Any]:
        return [None if id is None else self.image(id) for id in ids]

    def tensor(self, id: Any) -> Value:
        return self.image(id, is_tensor, "a tensor")

    def number(self, id: Any) -> Any:
        return self.image(id, is_number, "a number")

    def of_kind(self, id: Any, kind: type) -> Any:
        return self.image(id, lambda x: is_number(x) and kind_of(x) is kind, f"of the type {kind.__name__}")

    def stack(self, id: Any) -> Stack:
        return self.image(id, lambda x: type(x) is Stack, "a list")

    def type(self, data: Any, carried: Sequence[Any] = ()) -> Any:
        if type(data) is not dict:
            return _NUMBERS[fields.one_of(data, _NUMBERS, "a type")]
        if "list" in data:
            item = None if type(data["list"]) is dict and "list" in data["list"] else self.type(data["list"])
            if item is None or any(size is not None for size in getattr(item, "shape", ())):
                raise fields.wrong(data["list"], "the type of a list's items")
            return ListType(item)

        def size(data: Any) -> Any:
            if type(data) is not dict or "carried" not in data:
                return None if data is None else self.attributes.size(data)
            place = fields.integer(data["carried"], 0, len(carried) - 1)
            if carried[place] not in ("size", "int"):
                raise fields.wrong(carried[place], "a size")
            return Carried(place)

        shape = tuple(map(size, items(field(data, "shape"), most=vocabulary.MOST_AXES)))
        self.builder.sound(tuple(size for size in shape if type(size) is int))
        return TensorType(shape, fields.dtype(field(data, "dtype")))

    # Nodes

    def nodes(self, region: Any) -> list[Any]:
        """Appends a region's nodes, and gives the ids of its results."""
        for data in field(region, "nodes", list):
            name = fields.of_kind(field(data, "op"), str)
            try:
                self.builder.location = self.location(data.get("at"))
                self.define(field(data, "out"), self.node(name, field(data, "in", list), data))
            except _InNode:
                raise
            except NeedsValue as lack:
                raise _InNode(f"a node {name[:40]!r}: {lack.what} needs a fixed number") from None
            except Malformed as problem:
                raise _InNode(f"a node {name[:40]!r}: {problem}") from None
        return field(region, "results", list)

    @staticmethod
    def location(data: Any) -> Location | None:
        """The brackets keep a traceback from opening whatever file has that name here."""
        if data is None:
            return None
        file, line = items(data, 2)
        name = "".join(filter(str.isprintable, fields.of_kind(file, str)[:200])).strip("<>")
        return Location(f"<{name}>", fields.integer(line, 0, _MOST_LINES), "a saved model")

    def node(self, name: str, ids: list[Any], data: dict[str, Any]) -> Sequence[Any]:
        recorded = fields.of_kind(data.get("recorded", False), bool)
        if name in vocabulary.INSTRUCTIONS:
            return getattr(self, f"_{name}")(ids, data, recorded)
        inputs = list(map(self.tensor, ids))
        attrs = self.attributes.of(name, [value.tensor_type for value in inputs], data.get("attrs", {}))
        return self.builder.op(vocabulary.declared_ops()[name], inputs, attrs, recorded)

    @contextmanager
    def inside(self, region: Region) -> Iterator[None]:
        if len(self.builder.scopes) > vocabulary.MOST_NESTING:
            raise Malformed(f"branches and loops are nested more than {vocabulary.MOST_NESTING} deep")
        self.images = self.images.new_child()
        with self.builder.inside(region):
            yield
        self.images = self.images.parents

    def declared(self, data: Any) -> list[Any]:
        types = items(field(data, "types"), most=vocabulary.MOST_VALUES)
        return [self.type(kind, types) for kind in types]

    def _cond(self, ids: list[Any], data: Any, recorded: bool) -> list[Any]:
        builder, declared = self.builder, self.declared(data)
        test, regions = builder.number(self.of_kind(items(ids, 1)[0], bool)), (Region(), Region())
        for region, side in zip(regions, ("then", "else")):
            with self.inside(region):
                given = items(self.nodes(field(data, side)), len(declared))
                region.results = builder.departures(declared, self.perhaps(given))
        values, images = builder.arrivals(declared)
        builder.append(ins.COND, [test], values, regions=regions)
        return images

    def _loop(self, ids: list[Any], data: Any, recorded: bool) -> list[Any]:
        builder, declared = self.builder, self.declared(data)

        def entering(ids: list[Any]) -> list[Value]:
            test, *carried = items(ids, 1 + len(declared))
            return [
                builder.number(self.of_kind(test, bool)),
                *builder.departures(declared, self.perhaps(carried)),
            ]

        inputs, (params, images) = entering(ids), builder.arrivals(declared)
        with self.inside(body := Region(params)):
            self.define(field(data, "params"), images)
            body.results = entering(self.nodes(field(data, "body")))
        values, images = builder.arrivals(declared)
        builder.append(ins.LOOP, inputs, values, regions=[body])
        return images

    def _literal(self, ids: list[Any], data: Any, recorded: bool) -> list[Any]:
        items(ids, 0)
        return [fields.number(field(data, "value"))]

    def _scalar(self, ids: list[Any], data: Any, recorded: bool) -> list[Any]:
        function = fields.one_of(field(data, "function"), vocabulary.FUNCTIONS, "an operation on numbers")
        args = list(map(self.number, items(ids, vocabulary.FUNCTIONS[function])))
        kinds = list(map(kind_of, args))
        if (function == "neg" and kinds != [float]) or (function == "select" and kinds[1] is not kinds[2]):
            raise Malformed(f"{function} does not take numbers of these kinds")
        if function in ("pow", "lshift") and float not in kinds:
            args = [compute("int", arg) for arg in args]
            self.builder.ensure(
                (args[1] >= 0) & (args[1] <= vocabulary.MOST_BITS), "an exponent is out of range"
            )
        elif function == "pow":
            args = [self.computed("float", arg) for arg in args]
        if function == "pow":  # its kind is settled, whatever its operands turn out to be
            return [self.builder.scalar_op(function, args, kind_of(args[0]))]
        return [self.computed(function, *args)]

    @staticmethod
    def computed(function: str, *args: Any) -> Any:
        try:
            return bounded(compute(function, *args))
        except (ArithmeticError, ValueError, TypeError) as error:
            raise Malformed(f"{function}: {error}") from None

    def _item(self, ids: list[Any], data: Any, recorded: bool) -> list[Any]:
        x = self.tensor(items(ids, 1)[0])
        dtype = x.tensor_type.dtype
        self.builder.ensure(not dtype.is_complex, "a complex number is taken out of a tensor")
        for size in x.tensor_type.shape:
            self.builder.ensure(size == 1, "a number is taken out of a tensor that has not one element")
        return [Sym.of(self.builder.emit(ins.ITEM, [x], number_type(dtype)))]

    def _check(self, ids: list[Any], data: Any, recorded: bool) -> list[Any]:
        kind = vocabulary.ERRORS[fields.one_of(field(data, "error"), vocabulary.ERRORS, "a class of errors")]
        self.builder.check(self.of_kind(items(ids, 1)[0], bool), kind(field(data, "message", str)))
        return []

    def _list_new(self, ids: list[Any], data: Any, recorded: bool) -> list[Any]:
        kind = self.type(field(data, "type"))
        if ids or type(kind) is not ListType:
            raise fields.wrong(data["type"], "the type of a list")
        return [self.builder.new_list(kind)]

    def _list_push(self, ids: list[Any], data: Any, recorded: bool) -> list[Any]:
        stack, item = items(ids, 2)
        return [self.builder.pushed(self.stack(stack), self.image(item))]

    def _list_pop(self, ids: list[Any], data: Any, recorded: bool) -> list[Any]:
        return [self.builder.popped(self.stack(items(ids, 1)[0]))]

    def _list_get(self, ids: list[Any], data: Any, recorded: bool) -> list[Any]:
        stack, distance = items(ids, 2)
        return [
            self.builder.item(self.stack(stack), self.of_kind(distance, int), self.type(field(data, "type")))
        ]

    def _list_stack(self, ids: list[Any], data: Any, recorded: bool) -> list[Any]:
        return [self.builder.stacked(self.stack(items(ids, 1)[0]), self.type(field(data, "type")), recorded)]

    def _tracked(self, ids: list[Any], data: Any, recorded: bool) -> list[Any]:
        return [Sym.of(self.builder.emit(ins.TRACKED, [self.tensor(items(ids, 1)[0])], BOOL))]

    def _leaf(self, ids: list[Any], data: Any, recorded: bool) -> list[Any]:
        x = self.tensor(items(ids, 1)[0])
        if not x.tensor_type.dtype.differentiable:
            return [x]
        return self.builder.append(ins.LEAF, [x], [Value(x.type)], recorded=recorded).results

    def _overwrite(self, ids: list[Any], data: Any, recorded: bool) -> list[Any]:
        old, new = map(self.tensor, items(ids, 2))
        return [self.builder.emit(ins.OVERWRITE, [old, self.builder.fit(new, old.tensor_type)], old.type)]

    def _grad(self, ids: list[Any], data: Any, recorded: bool) -> list[Any]:
        outputs = fields.integer(field(data, "outputs"), 1, len(ids) // 2)
        inputs = fields.integer(field(data, "inputs"), 1, len(ids) - 2 * outputs)
        operands = list(map(self.tensor, ids))
        for output, cotangent in zip(operands[:outputs], operands[outputs:]):
            self.builder.fit(cotangent, output.tensor_type)
        totals = [Value(value.type) for value in operands[2 * outputs :][:inputs]]
        flags = [Value(BOOL) for _ in totals]
        attrs = {flag: field(data, flag, bool) for flag in ("retain", "create_graph")}
        attrs["outputs"] = outputs
        self.builder.append(ins.GRAD, operands, totals + flags, attrs, recorded=attrs["create_graph"])
        return [*totals, *map(Sym.of, flags)]
