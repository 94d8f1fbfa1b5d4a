"""The Python function through which a compiled graph is called."""

from __future__ import annotations

import ctypes
import math
import struct
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from .. import generated
from ..devices import Array
from ..generated import listed
from ..ir import instructions as ins
from ..ir.graph import Node, Region, Value, region_of
from ..ir.packing import pack_layout
from ..ir.symbolic import Size, Sym, fixed_shape
from ..ir.types import ScalarType, TensorType
from ..memory import ALIGNMENT, aligned, allocator
from ..plan.plan import Fault
from ..schedule.blocks import StepBlock
from ..schedule.scheduler import Scheduler
from .support import NOT_DENSE, OUT_OF_MEMORY, support

_WORD_FORMATS = {int: "q", bool: "q", float: "d"}
_LEAST_KEPT_BYTES = 1 << 18
_MOST_SPELLED_TWICE = 24  # operands of a call
_idle_workspaces: list[np.ndarray] = []  # shared by all graphs, and taken for the length of a call


class CallSignature(NamedTuple):
    """A `direct` result is written into an array made beforehand. Results past `returned` are sizes of the others.

    The operands of a result that is a `pack` come last of all. They are written straight into their places in it.
    """

    params: list[Value]
    results: list[Value]
    direct: list[bool]
    returned: int
    packs: list[Node]

    @staticmethod
    def of(graph: Region) -> CallSignature:
        given = set(graph.params)
        sizes = dict.fromkeys(size for value in graph.results for size in value.sizes() if size not in given)
        results = [*graph.results, *sizes]
        direct = [type(value.type) is TensorType and given.issuperset(value.sizes()) for value in results]
        packs = [node for node in graph.nodes if node.op is ins.PACK]
        return CallSignature(graph.params, results, direct, len(graph.results), packs)

    def schedule(self, graph: Region, scheduler: Scheduler) -> StepBlock:
        packs = {node.result for node in self.packs}
        parts = [value for node in self.packs for value in node.inputs]
        apart = [
            (value, is_direct) for value, is_direct in zip(self.results, self.direct) if value not in packs
        ]
        nodes = [node for node in graph.nodes if node.op is not ins.PACK]
        whole = region_of(nodes, [value for value, _ in apart] + parts, self.params)
        return scheduler.run(whole, [is_direct for _, is_direct in apart] + [True] * len(parts))

    def part_offsets(self) -> list[int]:
        """Of each operand of a `pack`, in bytes."""
        return [
            at for node in self.packs for at in pack_layout(value.tensor_type for value in node.inputs)[0]
        ]


class Handle:
    """Owns a reference to a native list or accumulator."""

    __slots__ = ("address", "_release")

    def __init__(self, address: int) -> None:
        self.address, self._release = address, support().release

    def __del__(self) -> None:
        self._release(self.address)


def _take_workspace(size: int) -> np.ndarray:
    try:
        workspace = _idle_workspaces.pop()
        if len(workspace) >= size:
            return workspace
        del workspace  # before its successor is made
    except IndexError:
        pass
    return aligned((size,), np.dtype(np.uint8))


def _recover(status: int, header: np.ndarray, *arrays: np.ndarray) -> None:
    if status == NOT_DENSE:  # nothing has run yet
        status = support().launch(header, *[np.require(array, requirements=("C", "A")) for array in arrays])
    raise_for(status)


def raise_for(status: int) -> None:
    if status == OUT_OF_MEMORY:
        raise MemoryError("a tensor inside a captured graph does not fit in memory")
    if status:
        raise Fault


def _unboxed(box: Handle, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """A large result keeps its box, unless something else refers to that too."""
    size = math.prod(shape) * dtype.itemsize
    if size >= _LEAST_KEPT_BYTES and ctypes.c_int64.from_address(box.address).value == 1:
        interface = {"data": (box.address + ALIGNMENT, False), "shape": (size,), "typestr": "|u1"}
        return np.ndarray(shape, dtype, np.asarray(SimpleNamespace(box=box, __array_interface__=interface)))
    array = allocator(shape, dtype)()
    if box.address:
        ctypes.memmove(array.ctypes.data, box.address + ALIGNMENT, array.nbytes)
    return array


def _format(values: Sequence[Value]) -> str:
    return "".join(_WORD_FORMATS[getattr(value.type, "kind", int)] for value in values)


class CallWriter:
    """The parts of a calling function that are the same for every device. Its parameter is `args`.

    The driver's `words` are the numbers and boxes among the parameters, and then the results that are not direct.
    """

    def __init__(
        self, signature: CallSignature, unboxed: Callable[[Handle, tuple[int, ...], np.dtype], Array]
    ) -> None:
        params, results, direct, returned, _ = signature
        given = {value: f"a{at}" for at, value in enumerate(params)}
        made = [(f"r{at}", value) for at, value in enumerate(results)]
        self._names = {value: name for name, value in made} | given
        self._returned = [name for name, _ in made[:returned]]
        self.tensors = [name for value, name in given.items() if type(value.type) is TensorType]
        self.direct = [pair for pair, is_direct in zip(made, direct) if is_direct]
        self._words_in = [value for value in params if type(value.type) is not TensorType]
        self._words_out = [pair for pair, is_direct in zip(made, direct) if not is_direct]
        self.word_count = len(self._words_in) + len(self._words_out)
        self.lines = [f"{listed(given.values())} = args"]
        self.scope: dict[str, object] = {
            "empty": np.empty,
            "int64": np.dtype(np.int64),
            "Unpackable": struct.error,
        }
        self.scope |= {"Fault": Fault, "Handle": Handle, "unboxed": unboxed}

    def size_text(self, size: Size) -> str:
        if type(size) is not Sym:
            return str(size)
        terms = ["*".join([str(n), *map(self._names.__getitem__, atoms)]) for atoms, n in size.terms.items()]
        return f"max({' + '.join(terms)}, 0)"

    def type_text(self, name: str, value: Value) -> str:
        """A result's shape and dtype, as two arguments."""
        self.scope[f"{name}_dtype"] = value.dtype
        return f"{listed(map(self.size_text, value.tensor_type.shape))}, {name}_dtype"

    def pack_words(self, addresses: Sequence[str] = ()) -> None:
        """Makes the array `words`, with these expressions after the driver's own."""
        packed = [
            self._names[value] if type(value.type) is ScalarType else f"{self._names[value]}.address"
            for value in self._words_in
        ]
        layout = f"{_format(self._words_in)}{8 * len(self._words_out)}x{len(addresses)}q"
        self.scope["pack"] = struct.Struct(layout).pack_into
        self.lines += [
            f"words = empty({self.word_count + len(addresses)}, int64)",
            f"try: pack(words, 0, {', '.join([*packed, *addresses])})",
            "except Unpackable: raise Fault from None",
        ]

    def finish(self) -> Callable[[Sequence[object]], list[Any]]:
        """Adds the lines that read the results out of `words`."""
        lines, results = self.lines, self._words_out
        if results:
            self.scope["unpack"] = struct.Struct(_format([value for _, value in results])).unpack_from
            lines.append(f"{listed(name for name, _ in results)} = unpack(words, {8 * len(self._words_in)})")
        for name, value in results:
            if (kind := getattr(value.type, "kind", Handle)) in (bool, Handle):
                lines.append(f"{name} = {kind.__name__}({name})")
        for name, value in results:
            if type(value.type) is TensorType:  # each into an array of its own, although two may be one box
                lines.append(f"{name} = unboxed({name}, {self.type_text(name, value)})")
        return generated.function("run(args)", [*lines, f"return [{', '.join(self._returned)}]"], self.scope)


def caller(
    signature: CallSignature,
    header: np.ndarray,
    workspace_bytes: int,
    constants: Sequence[np.ndarray],
    owners: object,
) -> Callable[[Sequence[object]], list[Any]]:
    """The driver takes the words, the workspace, the tensors given, the direct results and then `constants`."""
    writer = CallWriter(signature, _unboxed)
    lines, scope = writer.lines, writer.scope
    fixed = {f"c{at}": array for at, array in enumerate(constants)}
    scope |= fixed | {"header": header, "launch": support().launch, "owners": owners, "recover": _recover}
    scope |= {"allocator": allocator, "take": _take_workspace, "give_back": _idle_workspaces.append}
    if writer.word_count:
        writer.pack_words()
    for name, value in writer.direct:
        if any(value.sizes()):
            lines.append(f"{name} = allocator({writer.type_text(name, value)})()")
        else:
            scope[f"make_{name}"] = allocator(fixed_shape(value.tensor_type.shape), value.dtype)
            lines.append(f"{name} = make_{name}()")
    # The header stands in for an array that the driver does not read.
    words = "words" if writer.word_count else "header"
    workspace = "workspace" if workspace_bytes else "header"
    packs = {node.result: len(node.inputs) for node in signature.packs}
    names = {value: name for name, value in writer.direct}
    results = [name for name, value in writer.direct if value not in packs]
    results += [f"*({names[value]},) * {count}" for value, count in packs.items()]
    operands = ", ".join(["header", words, workspace, *writer.tensors, *results, *fixed])
    first, again = operands, operands
    if len(writer.tensors) + len(results) > _MOST_SPELLED_TWICE:
        first, again = f"*(operands := ({operands}))", "*operands"
    call = f"if status := launch({first}): recover(status, {again})"
    lines += (
        [f"workspace = take({workspace_bytes})", call, "give_back(workspace)"] if workspace_bytes else [call]
    )
    return writer.finish()
