"""What the losses cannot compose: a range check, a bounded gradient, and recurrences over a lattice."""

from __future__ import annotations

from types import ModuleType

import numpy as np

from ..devices import Array
from ..dtypes import FROM_NUMPY, DType, float16, float64
from ..ir.symbolic import Shape, require
from ..ir.types import TensorType
from ..plan.registers import Emitter, R
from . import reductions
from .arithmetic import absolute, cast, maximum, scalar
from .elementary import log
from .elementwise import FLOATS, REALS, broadcast, common_dtype, require_shape
from .movement import Span, concat, copy, embed, expand, reshape, window
from .op import Batching, Op, Operand, OperandT
from .samples import Sample, between, fixed, mixed
from .softmax import softmax


class OutOfRange(IndexError, ValueError):
    """A label or a probability lies outside its range. Paddle raises now one of the bases, now the other."""


def _emit_within(b: Emitter[R], x: R, low: R, high: R) -> R:
    b.fault((x < low) | (x > high))
    return x


def _out_of_range(x: Array, low: Array, high: Array, *, what: str) -> OutOfRange:
    if FROM_NUMPY[x.dtype].is_half:
        x, low, high = (array.astype(np.float32) for array in (x, low, high))
    wanted = f"be {low}" if low == high else f"lie between {low} and {high}"
    return OutOfRange(f"{what} must {wanted}, but one is {x[(x < low) | (x > high)][0]}")


within = Op(
    "within",  # `x`, or a fault if an element lies outside the two 0-d bounds; NaN passes
    infer=lambda x, low, high, *, what: TensorType(x.shape, common_dtype(what, REALS, x, low, high)),
    emit=_emit_within,
    cost=3,
    vjp=(lambda grad: grad, None, None),
    fault=_out_of_range,
    samples=[Sample(between(1, 2, 2, 19), between(0.3, 0.6), between(3, 4), what="within: values")],
)


def _refuse_gradient(grad: Operand, anchor_shape: Shape, anchor_dtype: DType, what: str) -> Operand:
    arrived = reductions.sum(cast(absolute(grad), dtype=float64), axes=(0, len(grad._dims)), keep=False)
    zero = scalar(arrived, 0)
    checked = within(arrived, zero, zero, what=f"the backward of {what} was not saved, so its gradients")
    return expand(cast(checked, dtype=anchor_dtype), shape=anchor_shape)


cut_gradient = Op(
    "cut_gradient",  # `x`, which `what` has computed from `anchor`. A gradient other than zeros is a fault.
    infer=lambda x, anchor, *, what: x,
    expand=lambda x, anchor, *, what: copy(x),
    vjp=(lambda grad: grad, _refuse_gradient),
    samples=[
        Sample(fixed([1, 2]), mixed(4), what="f", differentiable=False),
        Sample(mixed(0), mixed(2), what="f"),
    ],
)


def _floored_log(x: OperandT) -> OperandT:
    return maximum(log(x), scalar(x, -100))


def _binary_cross_entropy_vjp(grad: Operand, x: Operand, label: Operand) -> Operand:
    # The floor bounds the slope by its own reciprocal, which the dtype has to hold.
    floor = 2.0**-14 if x.dtype is float16 else 1e-12
    return grad * (x - label) / maximum(x * (1 - x), scalar(x, floor))


binary_cross_entropy = Op(
    "binary_cross_entropy",  # finite, and of a finite gradient, at the probabilities 0 and 1
    infer=lambda x, label: TensorType(
        broadcast("binary_cross_entropy", x, label), common_dtype("binary_cross_entropy", FLOATS, x, label)
    ),
    expand=lambda x, label: (label - 1) * _floored_log(1 - x) - label * _floored_log(x),
    vjp=(_binary_cross_entropy_vjp, None),
    batch=Batching.ELEMENTWISE,
    samples=[Sample(between(0.1, 0.9, 2, 3), between(0, 1, 2, 3))],
)

# A lattice is [time, batch, state]. A path moves on by 0, 1 or 2 states at each time, and `moves[k, t, b, s]`
# belongs to the move by `k` that ends at `[t, b, s]`. Whatever lies before the lattice counts as 0.
MOVES = 3


def _infer_lattice(x: TensorType, moves: TensorType, **_: object) -> TensorType:
    error = lambda: ValueError(f"the moves {moves} do not fit the lattice {x}")
    require(x.rank == 3, error)
    require_shape(moves.shape, (MOVES, *x.shape), error)
    return TensorType(x.shape, common_dtype("a lattice", FLOATS, x, moves))


def _origins(x: Operand) -> Operand:
    """For each move, the element of `x` at which it starts."""
    times, batch, states = x._dims
    inner = (Span(1, times), Span(0, batch), Span(MOVES - 1, states))
    padded = embed(x, shape=(times + 1, batch, states + MOVES - 1), window=inner)
    spans = [(Span(0, times), Span(0, batch), Span(MOVES - 1 - k, states)) for k in range(MOVES)]
    return reshape(concat(*[window(padded, window=s) for s in spans], axis=0), shape=(MOVES, *x._dims))


def _path_sum(xp: ModuleType, x: Array, moves: Array, *, backwards: bool) -> Array:
    out, states = x.copy(), x.shape[2]
    for t in range(len(x) - 1, 0, -1) if backwards else range(1, len(x)):
        for k in range(min(MOVES, states)):
            start, end = out[t - 1, :, : states - k], out[t, :, k:]
            source, target = (end, start) if backwards else (start, end)
            target += moves[k, t, :, k:] * source
    return out


def _path_sum_moves_vjp(grad: Operand, moves: Operand, out: Operand, backwards: bool) -> Operand:
    adjoint = path_sum(grad, moves, backwards=not backwards)
    return out * _origins(adjoint) if backwards else adjoint * _origins(out)


path_sum: Op = Op(
    "path_sum",  # `x`, plus the results that lead here times their moves; `backwards` is the transpose
    infer=lambda x, moves, *, backwards: _infer_lattice(x, moves),
    kernel=_path_sum,
    vjp=(lambda grad, moves, backwards: path_sum(grad, moves, backwards=not backwards), _path_sum_moves_vjp),
    samples=[Sample(mixed(3, 1, 3), mixed(MOVES, 3, 1, 3), backwards=flag) for flag in (False, True)],
)


def _path_logsumexp(xp: ModuleType, x: Array, moves: Array) -> Array:
    times, batch, states = x.shape
    padded = xp.zeros((times + 1, batch, states + MOVES - 1), x.dtype)
    for t in range(times):
        arrivals = [padded[t, :, MOVES - 1 - k :][:, :states] + moves[k, t] for k in range(MOVES)]
        padded[t + 1, :, MOVES - 1 :] = x[t] + xp.logaddexp.reduce(arrivals)
    return padded[1:, :, MOVES - 1 :].copy()


path_logsumexp = Op(
    "path_logsumexp",  # `x`, plus the log-sum-exp of the results that lead here plus their moves
    infer=lambda x, moves: _infer_lattice(x, moves),
    kernel=_path_logsumexp,
    vjp=(
        lambda grad, moves, out: path_sum(grad, softmax(_origins(out) + moves, axis=0), backwards=True),
        None,
    ),
    samples=[Sample(mixed(3, 2, 3), mixed(MOVES, 3, 2, 3))],
)
