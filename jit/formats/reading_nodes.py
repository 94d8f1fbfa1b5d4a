"""JSON data as nodes. The graph is built afresh, node by node, so that it rests on nothing in the file."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from oarlock.eager.serialization.files import Malformed
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Location, Region, Value
from oarlock.runtime.ir.symbolic import NeedsValue, Number, Sym, compute, is_number, kind_of
from oarlock.runtime.ir.types import BOOL, FLOAT, INT, SIZE, ListType, TensorType, number_type
from oarlock.runtime.ops import arithmetic, movement

from . import fields, vocabulary
from .attributes import Attributes, bounded
from .checked import Carried, CheckedBuilder, Declared, Image, Stack, is_tensor
from .fields import field, items

_NUMBERS = {"bool": BOOL, "int": INT, "float": FLOAT, "size": SIZE}
_MOST_LINES = 1_000_000


class _InNode(Malformed):
    """A problem that already says where it is."""


class NodeReader:
    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.builder = CheckedBuilder()
        self.attributes = Attributes(self.number, arrays)
        self.images: ChainMap[int, Image] = ChainMap()
        self.taken: set[int] = set()

    # Values

    def define(self, ids: object, images: Sequence[Image]) -> None:
        for id, image in zip(items(ids, len(images)), images):
            id = fields.of_kind(id, int)
            if id in self.taken:
                raise Malformed(f"value {id} is defined twice")
            self.taken.add(id)
            self.images[id] = image
        if len(self.taken) > vocabulary.MOST_VALUES:
            raise Malformed(f"a graph has more than {vocabulary.MOST_VALUES} values")

    def image(self, id: object, test: Callable[[Image], bool] | None = None, what: str = "") -> Any:
        id = fields.of_kind(id, int)
        if id not in self.images:
            raise Malformed(f"value {id} is used where it is not defined")
        if test is not None and not test(self.images[id]):
            raise Malformed(f"value {id} is not {what}")
        return self.images[id]

    def perhaps(self, ids: Sequence[object]) -> list[Image | None]:
        return [None if id is None else self.image(id) for id in ids]

    def tensor(self, id: object) -> Value:
        return self.image(id, is_tensor, "a tensor")

    def number(self, id: object) -> Number:
        return self.image(id, is_number, "a number")

    def of_kind(self, id: object, kind: type) -> Any:
        return self.image(id, lambda x: is_number(x) and kind_of(x) is kind, f"of the type {kind.__name__}")

    def stack(self, id: object) -> Stack:
        return self.image(id, lambda x: type(x) is Stack, "a list")

    def type(self, data: object, carried: Sequence[object] = ()) -> Declared:
        if type(data) is not dict:
            return _NUMBERS[fields.one_of(data, _NUMBERS, "a type")]
        if "list" in data:
            item = None if type(data["list"]) is dict and "list" in data["list"] else self.type(data["list"])
            if item is None or any(size is not None for size in getattr(item, "shape", ())):
                raise fields.wrong(data["list"], "the type of a list's items")
            return ListType(item)

        def size(data: object) -> Any:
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

    def nodes(self, region: object) -> list[object]:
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
    def location(data: object) -> Location | None:
        """The brackets keep a traceback from opening whatever file has that name here."""
        if data is None:
            return None
        file, line = items(data, 2)
        name = "".join(filter(str.isprintable, fields.of_kind(file, str)[:200])).strip("<>")
        return Location(f"<{name}>", fields.integer(line, 0, _MOST_LINES), "a saved model")

    def node(self, name: str, ids: list[object], data: object) -> Sequence[Image]:
        recorded = fields.optional(data, "recorded", False)
        if name in vocabulary.INSTRUCTIONS:
            return getattr(self, f"_{name}")(ids, data, recorded)
        inputs = list(map(self.tensor, ids))
        attrs = self.attributes.of(
            name, [value.tensor_type for value in inputs], fields.optional(data, "attrs", {})
        )
        results = self.builder.op(vocabulary.declared_ops()[name], inputs, attrs, recorded)
        if name in vocabulary.MAY_BE_PACKED and len(field(data, "out", list)) == 1:
            return [self._packed([x for x in results if is_tensor(x)], inputs[0].tensor_type, recorded)]
        return results

    def _packed(self, factors: list[Value], matrices: TensorType, recorded: bool) -> Value:
        """The factors of each matrix, flattened and end to end along a last axis."""
        apply, lead, rows = self.builder.apply, matrices.shape[:-2], []
        for factor in factors:
            if factor.tensor_type.dtype is not matrices.dtype:
                factor = apply(arithmetic.cast, [factor], {"dtype": matrices.dtype}, recorded)
            shape = (*lead, math.prod(factor.tensor_type.shape[len(lead) :]))
            rows.append(apply(movement.reshape, [factor], {"shape": shape}, recorded))
        return apply(movement.concat, rows, {"axis": len(lead)}, recorded)

    @contextmanager
    def inside(self, region: Region) -> Iterator[None]:
        if len(self.builder.scopes) > vocabulary.MOST_NESTING:
            raise Malformed(f"branches and loops are nested more than {vocabulary.MOST_NESTING} deep")
        self.images = self.images.new_child()
        with self.builder.inside(region):
            yield
        self.images = self.images.parents

    def declared(self, data: object) -> list[Declared]:
        types = items(field(data, "types"), most=vocabulary.MOST_VALUES)
        return [self.type(kind, types) for kind in types]

    def _cond(self, ids: list[object], data: object, recorded: bool) -> Sequence[Image]:
        builder, declared = self.builder, self.declared(data)
        test, regions = builder.number(self.of_kind(items(ids, 1)[0], bool)), (Region(), Region())
        for region, side in zip(regions, ("then", "else")):
            with self.inside(region):
                given = items(self.nodes(field(data, side)), len(declared))
                region.results = builder.departures(declared, self.perhaps(given))
        values, images = builder.arrivals(declared)
        builder.append(ins.COND, [test], values, regions=regions)
        return images

    def _loop(self, ids: list[object], data: object, recorded: bool) -> Sequence[Image]:
        builder, declared = self.builder, self.declared(data)

        def entering(ids: list[object]) -> list[Value]:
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

    def _literal(self, ids: list[object], data: object, recorded: bool) -> Sequence[Image]:
        items(ids, 0)
        return [fields.number(field(data, "value"))]

    def _scalar(self, ids: list[object], data: object, recorded: bool) -> Sequence[Image]:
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
    def computed(function: str, *args: Number) -> Number:
        try:
            return bounded(compute(function, *args))
        except (ArithmeticError, ValueError, TypeError) as error:
            raise Malformed(f"{function}: {error}") from None

    def _item(self, ids: list[object], data: object, recorded: bool) -> Sequence[Image]:
        x = self.tensor(items(ids, 1)[0])
        dtype = x.tensor_type.dtype
        self.builder.ensure(not dtype.is_complex, "a complex number is taken out of a tensor")
        for size in x.tensor_type.shape:
            self.builder.ensure(size == 1, "a number is taken out of a tensor that has not one element")
        return [Sym.of(self.builder.emit(ins.ITEM, [x], number_type(dtype)))]

    def _check(self, ids: list[object], data: object, recorded: bool) -> Sequence[Image]:
        kind = vocabulary.ERRORS[fields.one_of(field(data, "error"), vocabulary.ERRORS, "a class of errors")]
        self.builder.check(self.of_kind(items(ids, 1)[0], bool), kind(field(data, "message", str)))
        return []

    def _list_new(self, ids: list[object], data: object, recorded: bool) -> Sequence[Image]:
        kind = self.type(field(data, "type"))
        if ids or type(kind) is not ListType:
            raise fields.wrong(field(data, "type"), "the type of a list")
        return [self.builder.new_list(kind)]

    def _list_push(self, ids: list[object], data: object, recorded: bool) -> Sequence[Image]:
        stack, item = items(ids, 2)
        return [self.builder.pushed(self.stack(stack), self.image(item))]

    def _list_pop(self, ids: list[object], data: object, recorded: bool) -> Sequence[Image]:
        return [self.builder.popped(self.stack(items(ids, 1)[0]))]

    def _list_get(self, ids: list[object], data: object, recorded: bool) -> Sequence[Image]:
        stack, distance = items(ids, 2)
        return [
            self.builder.item(self.stack(stack), self.of_kind(distance, int), self.type(field(data, "type")))
        ]

    def _list_stack(self, ids: list[object], data: object, recorded: bool) -> Sequence[Image]:
        return [self.builder.stacked(self.stack(items(ids, 1)[0]), self.type(field(data, "type")), recorded)]

    def _tracked(self, ids: list[object], data: object, recorded: bool) -> Sequence[Image]:
        return [Sym.of(self.builder.emit(ins.TRACKED, [self.tensor(items(ids, 1)[0])], BOOL))]

    def _leaf(self, ids: list[object], data: object, recorded: bool) -> Sequence[Image]:
        x = self.tensor(items(ids, 1)[0])
        if not x.tensor_type.dtype.differentiable:
            return [x]
        return self.builder.append(ins.LEAF, [x], [Value(x.type)], recorded=recorded).results

    def _overwrite(self, ids: list[object], data: object, recorded: bool) -> Sequence[Image]:
        old, new = map(self.tensor, items(ids, 2))
        return [self.builder.emit(ins.OVERWRITE, [old, self.builder.fit(new, old.tensor_type)], old.type)]

    def _grad(self, ids: list[object], data: object, recorded: bool) -> Sequence[Image]:
        outputs = fields.integer(field(data, "outputs"), 1, len(ids) // 2)
        inputs = fields.integer(field(data, "inputs"), 1, len(ids) - 2 * outputs)
        operands = list(map(self.tensor, ids))
        for output, cotangent in zip(operands[:outputs], operands[outputs:]):
            self.builder.fit(cotangent, output.tensor_type)
        totals = [Value(value.type) for value in operands[2 * outputs :][:inputs]]
        flags = [Value(BOOL) for _ in totals]
        attrs: dict[str, int] = {flag: field(data, flag, bool) for flag in ("retain", "create_graph")}
        attrs["outputs"] = outputs
        self.builder.append(ins.GRAD, operands, totals + flags, attrs, recorded=bool(attrs["create_graph"]))
        return [*totals, *map(Sym.of, flags)]
