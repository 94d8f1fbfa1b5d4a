"""Declaring what a program is fed, and what it keeps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.functions.creation import full
from oarlock.eager.functions.creation.arguments import dtype_or_default
from oarlock.eager.layers import unique_name
from oarlock.jit.static.keys import Variable
from oarlock.jit.static.values import Value
from oarlock.runtime.dtypes import DTypeLike

from .defaults import current_tracer
from .program import checked_shape


def data(name: str, shape: Sequence[int | None], dtype: DTypeLike | None = None, lod_level: int = 0) -> Value:
    """An input of the default main program, to be fed by name. A size of None or -1 may differ between runs."""
    builder = current_tracer("static.data").builder
    if not isinstance(name, str):
        raise TypeError(f"static.data: name must be a string, not {name!r}")
    if lod_level:
        raise NotImplementedError("static.data: lod_level is not supported; pad the sequences")
    variable = Variable.of(name, checked_shape("static.data", shape), dtype_or_default(dtype))
    return builder.handle(builder.declare(variable))


def create_global_var(
    shape: Sequence[int],
    value: float | Tensor,
    dtype: DTypeLike,
    persistable: bool = False,
    force_cpu: bool = False,
    name: str | None = None,
) -> Value:
    """A tensor filled with `value`. A `persistable` one keeps what is written to it between runs.

    The executor chooses the device for a whole program, so `force_cpu` changes no result.
    """
    tracer, name = current_tracer("create_global_var"), name or unique_name.generate("generated_var")
    if persistable:
        return tracer.persistent(name, lambda: full(shape, value, dtype))
    made: Any = full(shape, value, dtype)
    made.name = name
    return made
