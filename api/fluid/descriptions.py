"""Op descriptions: an op appended by its type, with variables by slot, and its gradient op made from that."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from oarlock.jit.static import gradients
from oarlock.jit.static.operations import Operation, declared_shape
from oarlock.jit.static.tracer import building
from oarlock.jit.static.values import Value
from oarlock.runtime.dtypes import DTypeLike, as_dtype
from oarlock.runtime.ir import graph as ir
from oarlock.static.backward import GRAD_SUFFIX, as_list
from oarlock.static.program import Block

from .ops import OPS, run_described

Slots = dict[str, list[str]]


def _text(name: str | bytes) -> str:
    return name.decode() if isinstance(name, bytes) else name


class OpDesc:
    """An op's type, and the names of its variables by slot."""

    def __init__(self, type: str, inputs: Slots, outputs: Slots, attrs: Mapping[str, Any]) -> None:
        self._type, self._inputs, self._outputs, self._attrs = type, inputs, outputs, dict(attrs)
        # The operation that it stands for or goes back through, and what its variables held at that point.
        self._operation: Operation | None = None
        self._read: dict[str, ir.Value] = {}
        self._written: dict[str, ir.Value] = {}
        self._forward: OpDesc | None = None

    def type(self) -> str:
        return self._type

    def input(self, slot: str) -> list[str]:
        return list(self._inputs.get(slot, ()))

    def output(self, slot: str) -> list[str]:
        return list(self._outputs.get(slot, ()))

    def input_names(self) -> list[str]:
        return list(self._inputs)

    def output_names(self) -> list[str]:
        return list(self._outputs)

    def input_arg_names(self) -> list[str]:
        return [name for names in self._inputs.values() for name in names]

    def output_arg_names(self) -> list[str]:
        return [name for names in self._outputs.values() for name in names]

    def attr(self, name: str) -> Any:
        return self._attrs[name]

    def attr_names(self) -> list[str]:
        return list(self._attrs)

    def infer_shape(self, block: BlockDesc) -> None:
        """Types are inferred when an op is appended, so nothing is left to do."""

    infer_var_type = infer_shape


def _bind(block: Block, name: str, result: Any) -> ir.Value:
    """Makes `name` stand for a copy of `result`."""
    copy, builder = result.clone(), block._builder
    if (key := builder.named(name)) is None:
        copy.name = name
    else:
        builder.assign(key, builder.value_of(copy))
    return copy._data


def append_op(
    block: Block, type: str, inputs: Mapping[str, Any], outputs: Mapping[str, Any], attrs: Mapping[str, Any]
) -> Operation:
    """`inputs` and `outputs` give each slot a variable, a name, or a list of them."""
    builder = block._builder
    found = lambda item: item if isinstance(item, Value) else block.var(_text(item))
    name_of = lambda item: item.name if isinstance(item, Value) else _text(item)
    with building(builder), builder.log.grouped(type) as operation:
        given = {slot: [*map(found, as_list(items))] for slot, items in inputs.items() if as_list(items)}
        names = {slot: [*map(name_of, as_list(items))] for slot, items in outputs.items()}
        desc = OpDesc(type, {slot: [x.name for x in xs] for slot, xs in given.items()}, names, attrs)
        desc._read = {x.name: builder.value_of(x) for xs in given.values() for x in xs}
        results = run_described(
            type, {slot: xs if len(xs) > 1 else xs[0] for slot, xs in given.items()}, dict(attrs)
        )
        if unknown := [slot for slot in names if slot not in results]:
            raise ValueError(f"the op {type!r} has the outputs {list(results)}, but not {unknown}")
        desc._written = {name: _bind(block, name, results[slot]) for slot in names for name in names[slot]}
    operation.arguments, operation.outputs = list(desc._read.values()), list(desc._written.values())
    operation.attributes, operation.desc, desc._operation = dict(attrs), desc, operation
    return operation


def get_grad_op_desc(
    op_desc: OpDesc, no_grad_set: Collection[str], grad_sub_block: Any = None
) -> tuple[list[OpDesc], dict[str, str]]:
    """The description of the op's gradient op, in a list; and the variable of each gradient that it gives.

    `no_grad_set` names gradients, such as "x@GRAD", to leave out.
    """
    if grad_sub_block:
        raise NotImplementedError("get_grad_op_desc: no op that has a description has sub-blocks")
    if not isinstance(op_desc, OpDesc) or op_desc.type() not in OPS:
        raise ValueError("get_grad_op_desc takes the `desc` of an op from `append_op`")
    _, result, sources = OPS[op_desc.type()]
    wanted = lambda slot: [
        name + GRAD_SUFFIX for name in op_desc.input(slot) if name + GRAD_SUFFIX not in no_grad_set
    ]
    outputs = {slot + GRAD_SUFFIX: wanted(slot) for slot in sources if wanted(slot)}
    inputs = op_desc._inputs | {result + GRAD_SUFFIX: [name + GRAD_SUFFIX for name in op_desc.output(result)]}
    backward = OpDesc(f"{op_desc.type()}_grad", inputs, outputs, op_desc._attrs)
    backward._forward = op_desc
    forward_names = {name: name.removesuffix(GRAD_SUFFIX) for name in backward.output_arg_names()}
    return [backward] if outputs else [], forward_names


class _Appended:
    """A place at the end of a block, which `copy_from` fills."""

    def __init__(self, block: Block) -> None:
        self._block = block

    def copy_from(self, desc: OpDesc) -> None:
        block, builder, forward = self._block, self._block._builder, desc._forward
        if forward is None:
            append_op(block, desc.type(), desc._inputs, desc._outputs, desc._attrs)
            return
        if forward._operation is None or forward._operation.builder is not builder:
            raise ValueError(f"the op that this {desc.type()} goes back through is in another program")
        (name,) = forward.output(OPS[forward.type()].result)
        out, produced = forward._written[name], desc.output_arg_names()
        cotangent = block.create_var(
            name + GRAD_SUFFIX, declared_shape(out.tensor_type), out.tensor_type.dtype, stop_gradient=True
        )
        with building(builder) as tracer, builder.log.grouped(desc.type()) as operation:
            wanted = [name + GRAD_SUFFIX in produced for name in forward._read]
            totals = gradients.vjp(tracer, forward._operation, [(out, tracer.value(cotangent))], wanted)
            operation.outputs = [
                _bind(block, name + GRAD_SUFFIX, builder.handle(total))
                for name, total in zip(forward._read, totals)
                if total is not None
            ]
        operation.attributes, operation.desc = dict(desc._attrs), desc


class VarDesc:
    """A variable, by its description."""

    def __init__(self, value: Value) -> None:
        self._value = value

    def name(self) -> str:
        return self._value.name

    def shape(self) -> list[int]:
        return declared_shape(self._value._latest.tensor_type)

    def dtype(self) -> Any:
        return self._value.dtype

    def set_dtype(self, dtype: DTypeLike) -> None:
        """Only confirms the dtype that the op which writes the variable gives it."""
        if as_dtype(dtype) is not self.dtype():
            raise ValueError(
                f"{self.name()!r} is {self.dtype().label}, and cannot become {as_dtype(dtype).label}"
            )


class BlockDesc:
    """A block, by its description."""

    def __init__(self, block: Block) -> None:
        self._block = block

    def append_op(self) -> _Appended:
        return _Appended(self._block)

    def has_var(self, name: str | bytes) -> bool:
        return self._block.has_var(_text(name))

    def var(self, name: str | bytes) -> VarDesc:
        """The variable of this name, which is made if need be."""
        return VarDesc(self._block.create_var(_text(name)))

    def find_var(self, name: str | bytes) -> VarDesc | None:
        return self.var(name) if self.has_var(name) else None
