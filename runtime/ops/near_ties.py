"""Mends the derivatives of `eigh` and `svd` where values differ by rounding alone.

In their rules, `turn` is the vectors' gradient in their own basis, and `slopes` is the values' gradient. The *rate* at
which a pair of vectors turns is the skew part of `turn` over the gap between their values: here, noise over noise.

For `V f(values) V^T`, whose gradient is `S` in the basis `V`, `turn` is `2 S f` and the slopes are the diagonal of
`S f'`. As a gap closes, its rate tends to `S f'`. So if the slopes are one multiple of the diagonal of `turn`, the
rates are that multiple of the rest of it.
"""

from __future__ import annotations

from types import ModuleType

from ..devices import Array
from ..ir.types import TensorType
from .elementwise import common_dtype
from .matrices import WIDE
from .op import Batching, Op
from .samples import Sample, mixed
from .ties import ROUNDING_STEPS, clustered

# Up to this share of the greatest value, a cluster may be the null space of a covariance, whose basis is arbitrary.
# Other ties come from a symmetry, and their bases fit one multiple by coincidence too often.
_LOW = 1 / 32


def _swap(x: Array) -> Array:
    return x.swapaxes(-1, -2)


def _by_row(x: Array) -> Array:
    return x.max(-1, keepdims=True)


class _Pairs:
    """What is known of each pair of values, as arrays that broadcast against `turn`."""

    def __init__(
        self, xp: ModuleType, turn: Array, sizes: Array, values: Array, slopes: Array, cluster: Array
    ) -> None:
        self.xp, self.turn, self.sizes, self.cluster = xp, turn, sizes.real, cluster
        self.values, self.slopes = values.real[..., None, :], slopes.real[..., None, :]
        self.diagonal = xp.eye(values.shape[-1], dtype=bool)
        eps = float(xp.finfo(self.values.dtype).eps)
        self.rounding, self.tolerance = ROUNDING_STEPS * eps, eps**0.5
        self.pull = abs(turn - _swap(turn).conj()) / 2
        by_column = self.sizes.max(-2, keepdims=True)
        self.terms, self.greatest_term = (by_column + _swap(by_column)) / 2, _by_row(by_column)
        self.steepest, self.greatest = _by_row(abs(self.slopes) * cluster), _by_row(abs(self.values))
        self.usual_rate = self.greatest_term / xp.where(self.greatest == 0, xp.inf, self.greatest)
        self.are_flat = (self.slopes == 0) & (_swap(self.slopes) == 0)

    def are_at_rest(self) -> Array:
        return self.are_flat & (self.pull <= self.greatest_term * self.rounding)

    def are_swamped(self) -> Array:
        """Whether rounding outweighs the slopes of their cluster."""
        gaps, slope = abs(self.values - _swap(self.values)), self.steepest + self.usual_rate * self.tolerance
        are_twins = (self.terms > 0) & (gaps <= abs(self.values) * self.rounding)
        return ~self.are_flat & (are_twins | (self.terms * self.rounding > gaps * slope))

    def limits(self, swamped: Array, vectors: Array) -> Array:
        """The rates of the `swamped` pairs as their gaps close, or NaN where those cannot be told."""
        xp, near, small = self.xp, swamped | self.diagonal, self.terms * self.tolerance
        own = (self.turn.real * self.diagonal).sum(-2, keepdims=True)
        weight = (abs(own) * near).sum(-1, keepdims=True)
        ratio = (self.slopes * xp.sign(own) * near).sum(-1, keepdims=True) / xp.where(weight == 0, 1, weight)
        misfit = _by_row(abs(self.slopes - ratio * own) * near)

        is_level = self.steepest <= self.usual_rate * self.tolerance
        is_idle = self.sizes + _swap(self.sizes) <= small
        # Equal entries of the diagonal may fit by coincidence, and so may unit vectors.
        varies = _by_row(abs(own - _swap(own)) * self.cluster) > small
        is_unit = abs(vectors).max(-2, keepdims=True) > 1 - self.tolerance
        fits = misfit <= xp.where(is_level, self.usual_rate, self.steepest) * self.tolerance
        fits = fits & (varies | is_level | is_idle) & ~(is_unit & _swap(is_unit))
        # Vectors that meet only those of other values, as the null space does in whitening, have nothing to fit.
        is_unused = is_idle & (abs(own) <= small) & (self.steepest <= self.usual_rate)
        is_known = (fits | is_unused) & (self.pull <= small) & (abs(self.values) <= self.greatest * _LOW)
        return xp.where(is_known, (self.turn + _swap(self.turn).conj()) * (ratio + _swap(ratio)) / 4, xp.nan)


def _mend_rates(
    xp: ModuleType, rates: Array, turn: Array, sizes: Array, values: Array, slopes: Array, vectors: Array
) -> Array:
    if not rates.size:
        return rates.copy()
    cluster = clustered(xp, values.real)
    close = cluster & ~xp.eye(values.shape[-1], dtype=bool)
    if not close.any():
        return rates.copy()
    pairs = _Pairs(xp, turn, sizes, values, slopes, cluster)
    swamped = close & pairs.are_swamped()
    return xp.where(close & pairs.are_at_rest(), 0, xp.where(swamped, pairs.limits(swamped, vectors), rates))


def _infer(
    rates: TensorType,
    turn: TensorType,
    sizes: TensorType,
    values: TensorType,
    slopes: TensorType,
    vectors: TensorType,
) -> TensorType:
    return TensorType(
        rates.shape, common_dtype("mend_rates", WIDE, rates, turn, sizes, values, slopes, vectors)
    )


mend_rates = Op(
    "mend_rates",  # `sizes` are the magnitudes of the terms in `turn`. `ties.listen` sees to the next derivative.
    infer=_infer,
    kernel=_mend_rates,
    vjp=(lambda grad: grad, None, None, None, None, None),
    batch=Batching.LEADING,
    samples=[Sample(*[mixed(2, 3, 3)] * 3, mixed(2, 3), mixed(2, 3), mixed(2, 4, 3))],
)
