"""Paddle's `.json` as records. Only the form is checked here; what an op means is for `translating`.

An op that works in place gives its result the id of the operand that it overwrites. So an id is a variable.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from oarlock.eager.serialization import tensor_files
from oarlock.eager.serialization.files import Malformed
from oarlock.runtime.dtypes import DType, as_dtype

from .. import fields
from ..fields import field, items
from ..vocabulary import MOST_AXES, MOST_NESTING

# Paddle 3.3's. For the ops here, the versions differ only in the widths of some attributes.
NEWEST_VERSION = 4
ABSENT = 0  # the id of an optional operand that is left out
ANY_DTYPE = "Undefined(ALL_DTYPE)"
DIALECTS = {"0": "builtin", "1": "pd_op", "2": "cf"}
ELEMENT_TYPES = {
    "bool": "bool", "uint8": "ui8", "int8": "i8", "int16": "i16", "int32": "i32", "int64": "i64",
    "float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64",
    "complex64": "c64", "complex128": "c128",
}  # fmt: skip
NON_FINITE = {"INF": np.inf, "-INF": -np.inf, "NaN": np.nan}

_DTYPES = {f"0.t_{short}": name for name, short in ELEMENT_TYPES.items()}
# Labels, and where Paddle would run the op.
_INERT = frozenset(
    """struct_name place op_callstack op_namescope op_role op_device op_dist_attr chunk_id origin_id
    use_cudnn use_mkldnn use_onednn""".split()
)
# For each result that is written in place, the operand. Any other op whose name ends in "_" has `{0: 0}`.
_IN_PLACE = {
    "pd_op.assign_out_": {0: 1},
    "pd_op.array_pop": {0: 0},
    "pd_op.batch_norm_": {1: 1, 2: 2},
    "pd_op.sync_batch_norm_": {1: 1, 2: 2},
    "pd_op.share_data_": {},
}

Attribute = bool | int | float | complex | str | DType | None | list["Attribute"]


class Declared(NamedTuple):
    """A tensor's type in the file, with -1 for an open size. Paddle does not hold a run to these sizes."""

    shape: tuple[int, ...]
    dtype: DType


class Result(NamedTuple):
    """`type` is a tuple for several tensors, and None for anything else."""

    id: int
    type: Declared | list[Declared] | None
    stop_gradient: bool = False


class Parameter(NamedTuple):
    """One that is not `stored` is scratch memory, and is not in `.pdiparams`."""

    name: str
    id: int
    type: Declared
    stored: bool
    trainable: bool


@dataclass(frozen=True)
class Operation:
    name: str
    operands: list[int]
    attrs: dict[str, Attribute]
    results: list[Result]
    blocks: list[Block]


@dataclass(frozen=True)
class Block:
    """`written` are the variables from outside that it changes in place."""

    params: list[Result]
    operations: list[Operation]
    written: list[int]

    def walk(self) -> Iterator[Operation]:
        for operation in self.operations:
            yield operation
            for block in operation.blocks:
                yield from block.walk()


class Program(NamedTuple):
    body: Block
    parameters: list[Parameter]
    version: int


def starts_like_one(start: bytes) -> bool:
    return b'"base_code"' in start


def program_from(content: bytes) -> Program:
    data = tensor_files.parsed(content, "its JSON")
    header = data.get("base_code")
    if type(header) is not dict or header.get("magic") != "pir":
        raise Malformed("it is not a program that Paddle has exported")
    version = fields.integer(field(header, "version"), 0)
    if version > NEWEST_VERSION:
        raise Malformed(
            f"it has version {version} of Paddle's format, and this oarlock reads up to {NEWEST_VERSION}"
        )
    parser = _Parser()
    (region,) = items(field(field(data, "program"), "regions"), 1)
    return Program(parser.block(region, 0), list(parser.parameters.values()), version)


def _tensor_type(data: object) -> Declared:
    element, shape, *_ = items(field(data, "D")) + [None] * 2
    dtype = _DTYPES[fields.one_of(field(element, "#"), _DTYPES, "a dtype that oarlock has")]
    return Declared(
        tuple(fields.integer(n, -(2**63), 2**63) for n in items(shape, most=MOST_AXES)), as_dtype(dtype)
    )


def _type(data: object) -> Declared | list[Declared] | None:
    is_tensor = lambda data: field(data, "#") == "0.t_dtensor"
    if field(data, "#") == "0.t_vec" and all(map(is_tensor, parts := items(field(data, "D")))):
        return list(map(_tensor_type, parts))
    return _tensor_type(data) if is_tensor(data) else None


def _real(data: object, kind: str) -> float:
    if "VD" in fields.of_kind(data, dict):
        return NON_FINITE[fields.one_of(field(data, "VD"), NON_FINITE, "INF, -INF or NaN")]
    value = _plain_real(field(data, "D"))
    if kind == "0.a_f32" and abs(value) < 2**23:  # the number that was meant, such as 0.1, rounds to the same
        return float(str(np.float32(value)))
    return value


def _plain_real(data: object) -> float:
    return float(_whole(data)) if type(data) is int else fields.of_kind(data, float)


def _whole(data: object) -> int:
    return fields.integer(data, -(2**63), 2**63 - 1)


def _attribute(data: object, depth: int = 0) -> Attribute:
    kind = field(data, "#", str)
    if kind in ("0.a_f32", "0.a_f64"):
        return _real(data, kind)
    value = field(data, "D")
    match kind:
        case "0.a_bool":
            return fields.of_kind(value, bool)
        case "0.a_i32" | "0.a_i64" | "0.a_index":
            return _whole(value)
        case "0.a_c64" | "0.a_c128":
            return complex(*map(_plain_real, items(value, 2)))
        case "0.a_str" | "1.a_layout":
            return fields.of_kind(value, str)
        case "0.a_array" if depth < 2:
            return [_attribute(item, depth + 1) for item in items(value)]
        case "1.a_intarray":
            return [_whole(item) for item in items(value)]
        case "1.a_dtype":
            return None if value == ANY_DTYPE else fields.dtype(value)
        case "1.a_scalar":
            dtype, *parts = items(value) or [None]
            if fields.dtype(dtype).is_complex:
                return complex(*map(_plain_real, items(parts, 2)))
            (number,) = items(parts, 1)
            return number if type(number) in (bool, float) else _whole(number)  # type: ignore[return-value]
    raise fields.wrong(kind, "a kind of attribute")


def _attributes(data: object) -> dict[str, Attribute]:
    named = {field(entry, "N", str): entry for entry in items(data)}
    return {name: _attribute(field(entry, "AT")) for name, entry in named.items() if name not in _INERT}


class _Parser:
    def __init__(self) -> None:
        self.parameters: dict[str, Parameter] = {}
        self.variables = {ABSENT: ABSENT}  # by the id of each value so far

    def define(self, id: object, variable: int | None = None) -> int:
        id = _whole(id)
        if id in self.variables:
            raise Malformed(f"value {id} is defined twice")
        self.variables[id] = id if variable is None else variable
        return self.variables[id]

    def use(self, data: object) -> int:
        id = _whole(field(data, "%"))
        if id not in self.variables:
            raise Malformed(f"value {id} is used before it is defined")
        return self.variables[id]

    def block(self, region: object, depth: int) -> Block:
        if depth > MOST_NESTING:
            raise Malformed(f"branches and loops are nested more than {MOST_NESTING} deep")
        (data,) = items(field(region, "blocks"), 1)
        params = [
            Result(self.define(field(x, "#")), _type(field(x, "TT"))) for x in field(data, "args", list)
        ]
        operations, own, written = [], {param.id for param in params}, dict[int, None]()
        for entry in field(data, "ops", list):
            if field(entry, "#") == "p":
                own.add(self.parameter(entry))
                continue
            operations.append(operation := self.operation(entry, depth))
            changed = [id for block in operation.blocks for id in block.written]
            changed += [result.id for result in operation.results if result.id in operation.operands]
            written |= dict.fromkeys(id for id in changed if id not in own)
            own.update(result.id for result in operation.results if result.id not in written)
        return Block(params, operations, list(written))

    def parameter(self, data: object) -> int:
        name = fields.of_kind(items(field(data, "A"), 4)[3], str)
        stored, stops, _ = (
            fields.integer(flag, 0, 1) for flag in items(fields.optional(data, "OA", [1, 1, 0]), 3)
        )
        result = field(data, "O")
        if name in self.parameters:
            return self.define(field(result, "%"), self.parameters[name].id)
        id, kind = self.define(field(result, "%")), _tensor_type(field(result, "TT"))
        self.parameters[name] = Parameter(
            name, id, kind, bool(stored), not stops and kind.dtype.differentiable
        )
        return id

    def operation(self, data: object, depth: int) -> Operation:
        dialect, dot, rest = field(data, "#", str).partition(".")
        name = DIALECTS.get(dialect, dialect) + dot + rest
        try:
            operands = [self.use(operand) for operand in field(data, "I", list)]
            attrs = _attributes(field(data, "A"))
            stops = _attributes(fields.optional(data, "OA", [])).get("stop_gradient")
            given = field(data, "O", list)
            stops = stops if type(stops) is list and len(stops) == len(given) else [False] * len(given)
            places = _IN_PLACE.get(name, {0: 0} if name.endswith("_") else {})
            if any(at >= len(operands) or operands[at] == ABSENT for at in places.values()):
                raise Malformed("it lacks the operand that it overwrites")
            results = [
                Result(
                    self.define(field(x, "%"), operands[places[at]] if at in places else None),
                    _type(field(x, "TT")),
                    stops[at] is True,
                )
                for at, x in enumerate(given)
            ]
        except Malformed as problem:
            raise Malformed(f"the op {name[:60]!r}: {problem}") from None
        blocks = [self.block(region, depth + 1) for region in items(fields.optional(data, "regions", []))]
        return Operation(name, operands, attrs, results, blocks)
