"""Paddle's ops, types and attributes as JSON data."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from oarlock.runtime.dtypes import DType
from oarlock.runtime.ir.types import ListType, Type

from ...lowering.target import element_dtype
from ..program import ABSENT, ANY_DTYPE, DIALECTS, ELEMENT_TYPES

Data = dict[str, object]
# The type of a value of Paddle's: one of ours, or a tuple for several tensors.
Kind = Type | tuple[Type, ...]

_DIALECT_IDS = {name: id for id, name in DIALECTS.items()}


class Wide(NamedTuple):
    """An attribute whose numbers have 64 bits, where others have 32."""

    value: int | float | Sequence[int]


class IntArray(NamedTuple):
    sizes: Sequence[int]


class Place(NamedTuple):
    """Whichever device Paddle runs on, or the CPU."""

    is_cpu: bool = False


class Variable(NamedTuple):
    name: str
    kind: Kind


class Operation(NamedTuple):
    name: str
    operands: Sequence[str]
    results: Sequence[Variable]
    attrs: dict[str, object]
    blocks: Sequence[Block] = ()


class Block(NamedTuple):
    params: Sequence[Variable]
    operations: Sequence[Operation]


def _attribute(value: object, bits: int = 32) -> Data:
    match value:
        case Wide(inner):
            return _attribute(inner, 64)
        case IntArray(sizes):
            return {"#": "1.a_intarray", "D": list(sizes)}
        case Place(is_cpu):
            return {"#": "1.a_place", "D": [int(is_cpu), 0, ""]}
        case DType() | None:
            return {"#": "1.a_dtype", "D": ANY_DTYPE if value is None else value.label}
        case bool():
            return {"#": "0.a_bool", "D": value}
        case int():
            return {"#": f"0.a_i{bits}", "D": value}
        case float() if not math.isfinite(value):
            return {"#": f"0.a_f{bits}", "VD": "NaN" if math.isnan(value) else "INF" if value > 0 else "-INF"}
        case float():
            return {"#": f"0.a_f{bits}", "D": value}
        case str():
            return {"#": "0.a_str", "D": value}
    assert isinstance(value, list | tuple)
    return {"#": "0.a_array", "D": [_attribute(item, bits) for item in value]}


def _attributes(attrs: dict[str, object]) -> list[Data]:
    return [{"AT": _attribute(value), "N": name} for name, value in attrs.items()]


def declared_shape(kind: Type) -> list[int]:
    return [size if type(size) is int else -1 for size in getattr(kind, "shape", ())]


def _type(kind: Kind) -> Data:
    if isinstance(kind, tuple):
        return {"#": "0.t_vec", "D": list(map(_type, kind))}
    element = {"#": f"0.t_{ELEMENT_TYPES[element_dtype(kind).label]}"}
    if type(kind) is ListType:  # its items are flat
        return {"#": "1.t_dense_tensor_array", "D": [element, [-1], "NCHW"]}
    return {"#": "0.t_dtensor", "D": [element, declared_shape(kind), "NCHW", [], 0]}


class Serializer:
    """Numbers the values: results upwards from 1, and the params of blocks downwards from -1."""

    def __init__(self) -> None:
        self._ids = {"": ABSENT}
        self._results, self._params, self._regions = (
            itertools.count(1),
            itertools.count(-1, -1),
            itertools.count(),
        )

    def _defined(self, variable: Variable, key: str = "%") -> Data:
        self._ids[variable.name] = next(self._results if key == "%" else self._params)
        return {key: self._ids[variable.name], "TT": _type(variable.kind)}

    def parameter(self, variable: Variable, trainable: bool) -> Data:
        flags = {"A": [0, 1, 1, variable.name], "OA": [1, int(not trainable), int(trainable)]}
        return {"#": "p", **flags, "DA": [], "O": self._defined(variable), "QA": []}

    def region(self, block: Block, parameters: Sequence[Data] = ()) -> Data:
        number, params = next(self._regions), [self._defined(param, "#") for param in block.params]
        operations = [*parameters, *map(self._operation, block.operations)]
        return {
            "#": f"region_{number}",
            "blocks": [{"#": f"block_{number}", "args": params, "ops": operations}],
        }

    def _operation(self, operation: Operation) -> Data:
        dialect, _, name = operation.name.rpartition(".")
        stops = [True] * len(operation.results)  # the program is not for training
        flags: dict[str, object] = {"persistable": [True]} if name == "fetch" else {}
        data: Data = {
            "#": f"{_DIALECT_IDS[dialect or 'pd_op']}.{name}",
            "A": _attributes(operation.attrs),
            "I": [{"%": self._ids[operand]} for operand in operation.operands],
            "O": [self._defined(result) for result in operation.results],
            "OA": _attributes(flags | ({"stop_gradient": stops} if stops else {})),
        }
        return data | ({"regions": list(map(self.region, operation.blocks))} if operation.blocks else {})
