"""Keeps the derivatives of `eigh` and `svd` from being silently wrong where values repeat.

Their rules divide by the gap between two values, and take 0 / 0 as 0. That is right if only the values are used, or
only the vectors, or neither of the pair. Otherwise the limit is a derivative of the code that *follows*, which no
rule can see, and the answer has to be NaN. The gradients alone do not say which case it is, since a factor that is
used may well receive zeros. So each factor `tell`s of its use, and a node that `listen`s decides.

Forward mode cannot know of the use, so there each tied value and its vectors get NaN for their tangents.

Neither op changes a number, and neither has the gradient that finite differences would give.

Two more cases hide a tie from them. `in_general_position` sees to gradients that are zero by coincidence, and
`near_ties` to values that differ only by rounding.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import ModuleType

import numpy as np

from ..devices import Array
from ..dtypes import DType, bool_
from ..ir.types import TensorType
from . import reductions
from .arithmetic import absolute, cast, keep_where, scalar, where
from .batching import Examples, moved
from .elementwise import common_dtype
from .matrices import WIDE, WIDE_REALS, as_row
from .movement import concat, reshape, whole, window, zeros
from .op import Batching, Op, Operand, OperandT
from .products import swap_last
from .samples import Sample, fixed, mixed
from .triangles import on_diagonal

ROUNDING_STEPS = 32


def _tell_vjp(grad: Operand, listener_dtype: DType) -> Operand:
    """Once summed: positive if `x` is used at all, and infinite if its gradient is not all zeros."""
    one = cast(scalar(grad, 1), dtype=listener_dtype)
    return where(grad == 0, one, one * math.inf)


def _tell_jvp(tangents: Sequence[Operand | None], x: Operand, listener: Operand) -> Operand:
    own, heard = tangents
    own = zeros(x, x._dims) if own is None else own
    return own if heard is None else own + cast(heard, dtype=x.dtype)


def _infer_tell(x: TensorType, listener: TensorType) -> TensorType:
    common_dtype("tell", WIDE_REALS, listener)
    return TensorType(x.shape, common_dtype("tell", WIDE, x))


tell = Op(
    "tell",  # a copy of `x`; `listener` broadcasts against it
    infer=_infer_tell,
    kernel=lambda xp, x, listener: x.copy(),
    plan=lambda plan, out, x, listener: plan.copy(out, x),
    portable=True,
    vjp=(lambda grad: grad, _tell_vjp),
    jvp=_tell_jvp,
    batch=Batching.ELEMENTWISE,
    samples=[Sample(mixed(2, 3), mixed(1, 3), differentiable=False)],
)


def _without_derivative(x: Operand, source: Operand, at: Operand) -> Operand:
    """`x`. Differentiating it gives NaN to the elements `at` of `source`, and so to whatever they depend on."""
    # The inner mask confines the NaN in reverse mode, and the outer one in forward mode.
    return tell(x, keep_where(at, keep_where(at, source) * math.nan))


def _greatest(x: OperandT, keep: bool = False) -> OperandT:
    return reductions.supremum(x, axes=(len(x._dims) - 1, len(x._dims)), keep=keep)


def negligible(values: OperandT) -> OperandT:
    """For each spectrum, the size up to which a value or a gap may be nothing but rounding."""
    return _greatest(absolute(values), keep=True) * rounding(values.dtype)


def rounding(dtype: DType) -> float:
    """A bound on the error of a computed value, as a share of the greatest."""
    return ROUNDING_STEPS * float(np.finfo(dtype.numpy).eps)


def _ties(values: Operand, with_zero: Operand) -> tuple[Operand, Operand]:
    """Which values equal another, and which differ from another by rounding alone."""
    row, far = as_row(values), scalar(values, math.inf)
    gaps = row - swap_last(row)
    gaps = absolute(where(on_diagonal(gaps), where(with_zero, row, far), gaps))
    return _greatest(-gaps) == 0, -_greatest(-where(gaps == 0, far, gaps)) <= negligible(values)


def clustered(xp: ModuleType, values: Array) -> Array:
    """For an array of real spectra, the pairs whose gap is `negligible`. Each value is paired with itself too."""
    row = values[..., None, :]
    blur = abs(row).max(-1, keepdims=True) * (ROUNDING_STEPS * xp.finfo(values.dtype).eps)
    return abs(row - values[..., None]) <= blur


def in_general_position(xp: ModuleType, vectors: Array, values: Array, with_zero: bool = False) -> Array:
    """`vectors`, with the exact zeros in the columns of tied values moved by far less than rounding.

    An entry such as `log(I)[1, 0]` sends only zeros back to the unit vectors and their values, just as if they were
    not used. With a basis in general position, the values get a gradient wherever their function has a slope.
    """
    count, limits = values.shape[-1], xp.finfo(values.dtype)
    leading = vectors[..., :count]
    if leading.all():
        return vectors
    tied = clustered(xp, values) & ~xp.eye(count, dtype=bool)
    vanishing = (values[..., None, :] == 0) & with_zero
    if not (tied.any() or vanishing.any()):
        return vectors
    # Irregular, so that sums do not cancel; antisymmetric, so that the columns stay orthogonal.
    pattern = xp.sin(xp.arange(vectors.shape[-2])[:, None] - xp.arange(count)).astype(values.dtype)
    # A vector moves only within its own space. That of a 0 takes in whatever the others do not span.
    beyond = pattern - leading @ (leading.conj().swapaxes(-1, -2) @ pattern)
    specks = (leading @ (pattern[:count] * tied) + beyond * vanishing) * math.sqrt(limits.tiny)
    vectors = vectors.copy()
    vectors[..., :count] = xp.where((leading == 0) & (specks != 0), specks, leading)
    return vectors


def is_noise(pull: OperandT, sizes: OperandT, values: OperandT) -> OperandT:
    """The pairs for which `pull`, whose terms have these `sizes`, and the sum of the values are only rounding."""
    row, by_column = as_row(values), as_row(_greatest(swap_last(sizes)))
    is_rounding = absolute(pull) <= (by_column + swap_last(by_column)) * rounding(values.dtype)
    return is_rounding & (row + swap_last(row) <= as_row(negligible(values)))


def rows(stack: OperandT) -> list[OperandT]:
    """The parts of what `listen` gives: the values, their listener, and that of the vectors."""
    return [window(stack, window=(at, *whole(stack._dims[1:]))) for at in range(3)]


def _listen_vjp(grad: Operand, values: Operand, with_zero: Operand) -> Operand:
    slopes, of_values, of_vectors = rows(grad)
    equal, blurred = _ties(values, with_zero)
    turns, matters = of_vectors > 0, of_values + of_vectors == math.inf
    slopes = where(equal & matters & turns & (of_values > 0), scalar(slopes, math.nan), slopes)
    # A tie in the values alone harms the next order only if their slopes vary, as those of a plain sum do not.
    slopes = _without_derivative(slopes, slopes, equal | blurred)
    return _without_derivative(slopes, values, (equal & turns) | (blurred & (turns | matters)))


def _listen_jvp(tangents: Sequence[Operand], values: Operand, with_zero: Operand) -> Operand:
    equal, blurred = _ties(values, with_zero)
    unknown = keep_where(equal | blurred, scalar(values, math.nan))
    parts = tangents[0] + unknown, zeros(values, values._dims), unknown
    return concat(*[reshape(part, shape=(1, *values._dims)) for part in parts], axis=0)


def _infer_listen(values: TensorType, with_zero: TensorType) -> TensorType:
    if with_zero.dtype is not bool_ or with_zero.rank or not values.rank:
        raise TypeError(f"listen takes rows of values and one bool, not {values} and {with_zero}")
    return TensorType((3, *values.shape), common_dtype("listen", WIDE_REALS, values))


def _batched_listen(values: Examples, with_zero: Examples) -> Operand | None:
    return None if with_zero.varies else moved(listen(values.tensor, with_zero.tensor), 1, 0)


listen: Op = Op(
    "listen",  # `values`, three times; `with_zero` says that a value of 0 is tied even if it is the only one
    infer=_infer_listen,
    kernel=lambda xp, values, with_zero: xp.concatenate([values[None]] * 3),
    plan=lambda plan, out, values, with_zero: plan.copy(out, values),
    portable=True,
    vjp=(_listen_vjp, None),
    jvp=_listen_jvp,
    batch=_batched_listen,
    samples=[Sample(mixed(2, 3), fixed(True), differentiable=False)],
)
