"""The Python function through which a compiled graph is called."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import generated
from ..generated import listed
from ..ir.graph import Value
from ..ir.symbolic import Size, Sym
from ..ir.types import ScalarType, TensorType
from .direct import Fault
from .memory import ALIGNMENT, aligned, allocator
from .support import NOT_DENSE, OUT_OF_MEMORY, support

_WORD_FORMATS = {int: "q", bool: "q", float: "d"}
_idle_workspaces: list[np.ndarray] = []  # shared by all graphs, and taken for the length of a call


class Signature(NamedTuple):
    """A `direct` result is written into an array made beforehand. Results past `returned` are sizes of the others."""

    params: list[Value]
    results: list[Value]
    direct: list[bool]
    returned: int


class Handle:
    """Owns a reference to a native list or cell."""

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
    if status == OUT_OF_MEMORY:
        raise MemoryError("a tensor inside a captured graph does not fit in memory")
    if status:
        raise Fault


def _unboxed(box: Handle, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    array = allocator(shape, dtype)()
    if box.address:
        ctypes.memmove(array.ctypes.data, box.address + ALIGNMENT, array.nbytes)
    return array


def _format(values: Sequence[Value]) -> struct.Struct:
    return struct.Struct("".join(_WORD_FORMATS[getattr(value.type, "kind", int)] for value in values))


def _size_text(size: Size, names: dict[Value, str]) -> str:
    if type(size) is not Sym:
        return str(size)
    terms = ["*".join([str(weight), *map(names.__getitem__, atoms)]) for atoms, weight in size.terms.items()]
    return f"max({' + '.join(terms)}, 0)"


def caller(
    signature: Signature,
    header: np.ndarray,
    workspace_bytes: int,
    constants: Sequence[np.ndarray],
    owners: Any,
) -> Callable[[Sequence[Any]], list[Any]]:
    """The driver takes the words, the workspace, the tensors given, the direct results and then `constants`."""
    params, results, direct, returned = signature
    given = {value: f"a{at}" for at, value in enumerate(params)}
    made = [f"r{at}" for at in range(len(results))]
    names = dict(zip(results, made)) | given
    words_in = [value for value in params if type(value.type) is not TensorType]
    words_out = [(name, value) for name, value, is_direct in zip(made, results, direct) if not is_direct]
    format_in, format_out = _format(words_in), _format([value for _, value in words_out])
    scope: dict[str, Any] = {f"c{at}": array for at, array in enumerate(constants)}
    arrays = [name for value, name in given.items() if type(value.type) is TensorType]
    arrays += [*(name for name, is_direct in zip(made, direct) if is_direct), *scope]
    scope |= {"header": header, "launch": support().launch, "owners": owners, "recover": _recover}
    scope |= {
        "empty": np.empty,
        "allocator": allocator,
        "Fault": Fault,
        "Handle": Handle,
        "unboxed": _unboxed,
    }
    scope |= {"pack": format_in.pack_into, "unpack": format_out.unpack_from, "Unpackable": struct.error}
    scope |= {"take": _take_workspace, "give_back": _idle_workspaces.append, "int64": np.dtype(np.int64)}

    def type_text(name: str, value: Value) -> str:
        scope[f"{name}_dtype"] = value.dtype
        return f"{listed(_size_text(size, names) for size in value.type.shape)}, {name}_dtype"

    lines, words = [f"{listed(given.values())} = args"], "header"
    if words_in or words_out:
        words = "words"
        packed = [given[value] + ".address" * (type(value.type) is not ScalarType) for value in words_in]
        lines += [f"words = empty({len(words_in) + len(words_out)}, int64)"]
        lines += [f"try: pack(words, 0, {', '.join(packed)})", "except Unpackable: raise Fault from None"]
    for name, value, is_direct in zip(made, results, direct):
        if is_direct and any(value.sizes()):
            lines.append(f"{name} = allocator({type_text(name, value)})()")
        elif is_direct:
            scope[f"make_{name}"] = allocator(value.type.shape, value.dtype)
            lines.append(f"{name} = make_{name}()")
    operands = ", ".join(["header", words, "workspace" if workspace_bytes else "header", *arrays])
    lines += [f"workspace = take({workspace_bytes})"] * bool(workspace_bytes)
    lines += [f"if status := launch({operands}): recover(status, {operands})"]
    lines += ["give_back(workspace)"] * bool(workspace_bytes)
    if words_out:
        lines.append(f"{listed(name for name, _ in words_out)} = unpack(words, {format_in.size})")
    for name, value in words_out:
        if (kind := getattr(value.type, "kind", Handle)) in (bool, Handle):
            lines.append(f"{name} = {kind.__name__}({name})")
    for name, value in words_out:
        if type(value.type) is TensorType:  # each into an array of its own, although two may be one box
            lines.append(f"{name} = unboxed({name}, {type_text(name, value)})")
    return generated.function("run(args)", [*lines, f"return [{', '.join(made[:returned])}]"], scope)
