"""The Jacobian of a pure function by reverse mode: its gradient, batched over the unit vectors of each result."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.eager.core.arrays import value_in
from oarlock.eager.core.dispatch import wrap
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import Region, Value
from oarlock.runtime.ir.symbolic import Size
from oarlock.runtime.ir.types import TensorType
from oarlock.runtime.ops import arithmetic, movement, sources

from ..cloning import Cloner
from . import emitting
from .backward import vjp
from .mapping import append_map


def unit_vectors(builder: Builder, kind: TensorType, count: Size, start: Size = 0) -> Value:
    """`count` tensors of this type. Number `start + i` is 1 at its element `i`, and the rest are zeros."""
    numbers = lambda *shape: wrap(builder.apply(sources.iota, [], {"shape": shape}))
    rows, elements = numbers(count, *[1] * kind.rank), numbers(*kind.shape)
    is_one = arithmetic.equal(rows, arithmetic.add(elements, arithmetic.scalar(elements, start)))
    return value_in(arithmetic.cast(is_one, dtype=kind.dtype))


def jacobian(function: Region, wanted: Sequence[int], observed: Sequence[int], chunk: int | None) -> Region:
    """After its results, it gives a block for each `observed` one and each `wanted` param."""
    with emitting.new_function(function) as builder:
        builder.region.params = Cloner(builder).fresh(function.params)
        args = list(map(emitting.as_argument, builder.region.params))
        results = emitting.inline(builder, function, args)
        for at in observed:
            gradient, kind = vjp(function, [at], wanted), results[at].tensor_type
            basis, is_batched = unit_vectors(builder, kind, kind.size), [*(False for _ in args), True]
            for rows in append_map(builder, gradient, kind.size, [*args, basis], is_batched, chunk):
                shape = (*kind.shape, *rows.tensor_type.shape[1:])
                results.append(value_in(movement.reshape(wrap(rows), shape=shape)))
        builder.region.results = results
        return builder.region
