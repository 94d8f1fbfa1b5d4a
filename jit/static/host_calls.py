"""Python that a static program calls when it runs. It runs eagerly, on the real tape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from oarlock.eager import Tensor
from oarlock.eager.autograd.switches import no_grad
from oarlock.eager.core.arrays import array_in
from oarlock.eager.core.dispatch import wrap
from oarlock.eager.core.generator import generator
from oarlock.eager.core.mode import eagerly, state
from oarlock.eager.core.trees import map_tensors, tensors_in
from oarlock.runtime.dtypes import DType
from oarlock.runtime.ir import graph as ir
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.primitive import Effect
from oarlock.runtime.ir.symbolic import Sym
from oarlock.runtime.ir.types import SIZE, TensorType
from oarlock.runtime.ops import movement

from .values import Value

if TYPE_CHECKING:
    from .tracer import StaticTracer

Declared = tuple[list[int], DType]  # a shape with -1 for an open size, and a dtype


def call(
    tracer: StaticTracer,
    name: str,
    function: Callable[..., Sequence[Tensor]],
    operands: Sequence[Tensor],
    declared: Sequence[Declared],
    effect: bool = False,
) -> list[Value]:
    """Appends `function(*operands)`. With `effect`, it runs even if no result is needed."""

    def checked(*args: Tensor) -> list[Tensor]:
        draws = generator.draws
        results = list(function(*map(movement.copy, args)))  # it may write to them
        if generator.draws != draws and tracer.builder.numbers.draws in tracer.builder.keys.current:
            raise RuntimeError(f"{name} draws random numbers in a program that draws some of its own")
        if len(results) != len(declared):
            raise ValueError(f"{name} gave {len(results)} tensors, but the program expects {len(declared)}")
        for result, (shape, dtype) in zip(results, declared):
            fits = result.ndim == len(shape) and all(size in (-1, n) for size, n in zip(shape, result.shape))
            if not fits or result.dtype is not dtype:
                given = f"{result.dtype.label}{result.shape}"
                raise ValueError(f"{name} gave {given}, but the program expects {dtype.label}{shape}")
        return results

    builder, inputs = tracer.builder, [tracer.value(x) for x in operands]
    kinds = [
        TensorType(tuple(Sym.of(ir.Value(SIZE)) if size < 0 else size for size in shape), dtype)
        for shape, dtype in declared
    ]
    results = [ir.Value(kind) for kind in kinds]
    sizes = [size for value in results for size in value.sizes()]
    with builder.log.grouped(name):
        attrs, effects = {"function": checked}, Effect.EXTERNAL if effect else Effect.NONE
        builder.append(
            ins.HOST_CALL, inputs, results + sizes, attrs, recorded=state.grad_enabled, effects=effects
        )
    return [Value._of(builder, value) for value in results]


def custom_function(
    tracer: StaticTracer, layer: Any, args: tuple[object, ...], kwargs: dict[str, object]
) -> object:
    """A `PyLayer`. The types of its results are found by calling it on ones; with open sizes, twice."""
    arguments = [*args, *kwargs.values()]
    operands = list(tensors_in(arguments))

    def apply_to(*tensors: Tensor) -> object:
        remaining = iter(tensors)
        given = map_tensors(lambda _: next(remaining), arguments)
        return layer.apply(*given[: len(args)], **dict(zip(kwargs, given[len(args) :])))

    def tried(size: int) -> object:
        types = [([n if type(n) is int else size for n in x._dims], x.dtype.numpy) for x in operands]
        draws = generator.draws
        with eagerly(), no_grad():
            returned = apply_to(*[wrap(np.ones(*kind)) for kind in types])
        generator.draws = draws
        return returned

    example = tried(2)
    other = tried(3) if any(type(size) is Sym for x in operands for size in x._dims) else example
    declared = [
        ([m if m == n else -1 for m, n in zip(array_in(a).shape, array_in(b).shape)], a.dtype)
        for a, b in zip(tensors_in(example), tensors_in(other))
    ]
    results = iter(call(tracer, "pylayer", lambda *xs: list(tensors_in(apply_to(*xs))), operands, declared))
    return map_tensors(lambda _: next(results), example)
