"""Random integers, choices and orders."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from oarlock.runtime.dtypes import DType, DTypeLike, as_dtype, float32, float64, int64
from oarlock.runtime.ir.symbolic import Shape
from oarlock.runtime.ops.arithmetic import add, bitwise_and, cast, less, remainder
from oarlock.runtime.ops.movement import detach

from ...core.base import TensorBase
from ...core.dispatch import apply, scalar
from ...core.generator import draw_bits
from ...core.mode import has_effects
from ..operands import ensure
from ..structure import searchsorted
from ..structure.arguments import flexible
from .arguments import PlaceLike, as_number, as_shape, as_size, as_tensor_argument, deliver
from .defaults import Generator
from .from_data import replace
from .queries import iinfo
from .random import SIGNIFICANT_BITS, unit_interval

if TYPE_CHECKING:
    from ...tensor import Tensor


_LARGEST = 2**63 - 1


def _integers(name: str, shape: Shape, low: Any, high: Any, dtype: DType) -> Tensor:
    low, high = (as_size(name, bound) for bound in ((0, low) if high is None else (low, high)))
    ensure(low < high, f"{name}: low must be less than high, not {low} and {high}")
    ensure(high - low <= _LARGEST, f"{name}: there must be fewer than 2**63 values from {low} to {high}")
    if dtype.is_integer:
        fits = (low >= iinfo(dtype).min) & (high - 1 <= iinfo(dtype).max)
        ensure(fits, f"{name}: the values from {low} to {high} do not fit {dtype.label}")
    offsets = remainder(bitwise_and(draw_bits(shape), scalar(_LARGEST, int64)), scalar(high - low, int64))
    return cast(add(offsets, scalar(low, int64)), dtype=dtype)


@has_effects
@flexible
def randint(
    low: Any = 0,
    high: Any = None,
    shape: Any = [1],  # noqa: B006
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """Integers drawn uniformly from `low` up to but not including `high`; `randint(n)` starts at 0."""
    target = as_dtype(dtype or int64)
    if not target.is_integer:
        raise TypeError(f"randint makes integer tensors, not {target.label}")
    return _integers("randint", as_shape("randint", shape), low, high, target)


@has_effects
def randint_like(
    x: Tensor, low: Any = 0, high: Any = None, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """`randint` with the shape of `x`, and by default its dtype."""
    shape = as_tensor_argument("randint_like", x)._dims
    return _integers("randint_like", shape, low, high, as_dtype(dtype or x.dtype))


@has_effects
def random_(
    x: Tensor, from_: int = 0, to: int | None = None, *, generator: Generator | None = None
) -> Tensor:
    """Overwrites `x` with whole numbers drawn uniformly from `from_` up to but not including `to`.

    `random_(n)` starts at 0. With no bound, they go as far as the dtype counts exactly.
    """
    if not isinstance(generator, Generator | None):
        raise TypeError(f"random_: generator must be a Generator, not {generator!r}")
    dtype = as_tensor_argument("random_", x).dtype
    if dtype.is_complex:
        raise TypeError(f"random_ takes real tensors, not {dtype.label}")
    if to is None and from_ == 0:
        to = iinfo(dtype).max if dtype.is_integer else 2 ** SIGNIFICANT_BITS.get(dtype, 1)
    return replace("random_", x, _integers("random_", x._dims, from_, to, dtype))


@has_effects
def randperm(
    n: Any,
    dtype: DTypeLike = "int64",
    name: str | None = None,
    *,
    out: Tensor | None = None,
    device: PlaceLike = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """The numbers from 0 to n - 1 in a random order."""
    count = as_size("randperm", n)
    ensure(count >= 0, f"randperm: n must not be negative, but is {count}")
    result = cast(draw_bits((count,)).argsort(), dtype=as_dtype(dtype))
    return deliver("randperm", result, out, device, requires_grad, pin_memory)


def _coin_flips(name: str, x: Tensor, p: Any) -> Tensor:
    if not as_tensor_argument(name, x).dtype.is_floating_point:
        raise TypeError(f"{name} takes a floating-point tensor, not {x.dtype.label}{x.shape}")
    working = float64 if x.dtype is float64 else float32
    chance = cast(apply(detach, p), dtype=working) if isinstance(p, TensorBase) else as_number(name, p)
    ensure((chance >= 0) & (chance <= 1), f"{name}: probabilities must lie between 0 and 1")
    chance = chance if isinstance(p, TensorBase) else scalar(chance, working)
    return cast(less(unit_interval(draw_bits(x._dims), working), chance), dtype=x.dtype)


@has_effects
@flexible
def bernoulli(x: Tensor, p: Any = None, name: str | None = None) -> Tensor:
    """1 with the probability in each element of `x`, or with `p` if that is given, and otherwise 0."""
    return _coin_flips("bernoulli", x, x if p is None else p)


@has_effects
def bernoulli_(x: Tensor, p: Any = 0.5, name: str | None = None) -> Tensor:
    """Overwrites each element of `x` with 1, with the probability `p`, or else with 0."""
    return replace("bernoulli_", x, _coin_flips("bernoulli_", x, p))


@has_effects
@flexible
def multinomial(
    x: Tensor,
    num_samples: int = 1,
    replacement: bool = False,
    name: str | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Positions along the last axis of `x`, drawn in proportion to the weights there."""
    if as_tensor_argument("multinomial", x).ndim not in (1, 2) or not x.dtype.is_floating_point:
        raise ValueError(
            f"multinomial takes floating-point weights in 1 or 2 axes, not {x.dtype.label}{x.shape}"
        )
    count = as_size("multinomial", num_samples)
    ensure(count > 0, f"multinomial: num_samples must be positive, not {count}")
    weights = cast(detach(x), dtype=float64)
    ensure((weights >= 0) & (weights < float("inf")), "multinomial: weights must be finite and not negative")
    enough = (weights > 0).sum(-1) >= (1 if replacement else count)
    ensure(enough, f"multinomial: too few weights are positive for {count} samples, with {replacement=}")
    if replacement:
        totals = weights.cumsum(-1)
        points = unit_interval(draw_bits((*x._dims[:-1], count)), float64)
        return deliver("multinomial", searchsorted(totals / totals[..., -1:], points, right=True), out)
    # Each position arrives after an exponential time whose rate is its weight, and the first ones are drawn.
    waits = -unit_interval(draw_bits(x._dims), float64).log()
    return deliver("multinomial", (weights.log() - waits.log()).topk(count)[1], out)
