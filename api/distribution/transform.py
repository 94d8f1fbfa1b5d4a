"""Changes of variable, with their inverses and the logarithms of their Jacobians' determinants."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import oarlock
from oarlock.eager import Tensor
from oarlock.nn import functional as F

from .base import Distribution
from .terms import sum_last, xlogy

__all__ = [
    "AbsTransform", "AffineTransform", "ChainTransform", "ExpTransform", "IndependentTransform",
    "PowerTransform", "ReshapeTransform", "SigmoidTransform", "SoftmaxTransform", "StackTransform",
    "StickBreakingTransform", "TanhTransform", "Transform",
]  # fmt: skip

Shape = Sequence[int]


class Transform:
    """A subclass defines `_forward`, `_inverse`, and `_forward_log_det_jacobian` or `_inverse_log_det_jacobian`."""

    _ranks = (0, 0)  # how many of the last axes it takes as one value, and how many it gives

    def __call__(self, input: Tensor | Distribution | Transform) -> Any:
        """The transformed tensor or distribution, or this transform followed by another."""
        from .derived import TransformedDistribution

        if isinstance(input, Distribution):
            return TransformedDistribution(input, [self])
        return ChainTransform([self, input]) if isinstance(input, Transform) else self.forward(input)

    def forward(self, x: Tensor) -> Tensor:
        """The transformed values."""
        return self._forward(self._checked(x, 0))

    def inverse(self, y: Tensor) -> Tensor:
        """The values that `forward` takes to `y`."""
        return self._inverse(self._checked(y, 1))

    def forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        """The logarithm of the factor by which `forward` grows a volume at `x`."""
        if not self._is_injective():
            raise self._lacks("forward_log_det_jacobian, since it is not injective")
        if self._forward_log_det_jacobian is not None:
            return self._forward_log_det_jacobian(self._checked(x, 0))
        if self._inverse_log_det_jacobian is None:
            raise self._lacks("_forward_log_det_jacobian or _inverse_log_det_jacobian")
        return -self._inverse_log_det_jacobian(self.forward(x))

    def inverse_log_det_jacobian(self, y: Tensor) -> Tensor:
        """The same for `inverse` at `y`."""
        if self._inverse_log_det_jacobian is not None:
            return self._inverse_log_det_jacobian(self._checked(y, 1))
        return -self.forward_log_det_jacobian(self.inverse(y))

    def forward_shape(self, shape: Shape) -> Shape:
        """The shape that `forward` gives."""
        return self._forward_shape(self._checked_shape(shape, 0))

    def inverse_shape(self, shape: Shape) -> Shape:
        """The shape that `inverse` gives."""
        return self._inverse_shape(self._checked_shape(shape, 1))

    _forward_log_det_jacobian: Any = None  # a method, in a subclass that has it
    _inverse_log_det_jacobian: Any = None

    def _forward(self, x: Tensor) -> Tensor:
        raise self._lacks("_forward")

    def _inverse(self, y: Tensor) -> Any:
        raise self._lacks("_inverse")

    def _forward_shape(self, shape: Shape) -> Shape:
        return shape

    def _inverse_shape(self, shape: Shape) -> Shape:
        return shape

    def _is_injective(self) -> bool:
        return True

    def _log_det_at_each(self, x: Tensor) -> Tensor:
        """A determinant that is the same everywhere may come with fewer axes than `x`."""
        log_det = self.forward_log_det_jacobian(x)
        return log_det.expand(oarlock.broadcast_shape(log_det.shape, x.shape[: x.ndim - self._ranks[0]]))

    def _log_det_over(self, x: Tensor, rank: int) -> Tensor:
        """For values that span the last `rank` axes of `x`."""
        extra = rank - self._ranks[0]
        return sum_last(self._log_det_at_each(x), extra) if extra else self.forward_log_det_jacobian(x)

    def _checked(self, x: Tensor, side: int) -> Tensor:
        if not isinstance(x, Tensor):
            raise TypeError(f"{type(self).__name__} takes a Tensor, not a {type(x).__name__}")
        self._checked_shape(x.shape, side)
        return x

    def _checked_shape(self, shape: Shape, side: int) -> Shape:
        if not isinstance(shape, list | tuple):
            raise TypeError(
                f"{type(self).__name__}: a shape is a list or a tuple, not a {type(shape).__name__}"
            )
        if len(shape) < self._ranks[side]:
            raise ValueError(
                f"{type(self).__name__} needs {self._ranks[side]} axes, not the shape {list(shape)}"
            )
        return shape

    def _lacks(self, what: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} does not define {what}")


def _require(owner: Transform, kind: type, values: Sequence[object]) -> None:
    if not isinstance(values, list | tuple):
        raise TypeError(f"{type(owner).__name__} takes a list or a tuple, not a {type(values).__name__}")
    for value in values:
        if not isinstance(value, kind):
            raise TypeError(f"{type(owner).__name__} takes a {kind.__name__}, not a {type(value).__name__}")


def _log_sigmoid_slope(x: Tensor) -> Tensor:
    return F.log_sigmoid(x) + F.log_sigmoid(-x)


class AbsTransform(Transform):
    """`abs(x)`. Its inverse and that one's determinant are pairs, for `-y` and `y`."""

    def _is_injective(self) -> bool:
        return False

    def _forward(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> tuple[Tensor, Tensor]:
        return -y, y

    def _inverse_log_det_jacobian(self, y: Tensor) -> tuple[Tensor, Tensor]:
        return oarlock.zeros([], y.dtype), oarlock.zeros([], y.dtype)


class ExpTransform(Transform):
    """`exp(x)`."""

    def _forward(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return x


class SigmoidTransform(Transform):
    """`sigmoid(x)`."""

    def _forward(self, x: Tensor) -> Tensor:
        return F.sigmoid(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log() - (-y).log1p()

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return _log_sigmoid_slope(x)


class TanhTransform(Transform):
    """`tanh(x)`."""

    def _forward(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return _log_sigmoid_slope(2 * x) + math.log(4)


class _Broadcasting(Transform):
    """Its parameters broadcast against the values."""

    def __init__(self, *tensors: Tensor) -> None:
        _require(self, Tensor, tensors)
        self._shape = oarlock.broadcast_shape(tensors[0].shape, tensors[-1].shape)

    def _forward_shape(self, shape: Shape) -> Shape:
        return tuple(oarlock.broadcast_shape(shape, self._shape))

    _inverse_shape = _forward_shape


class AffineTransform(_Broadcasting):
    """`loc + scale * x`. As in Paddle, its determinant has the shape of `scale`."""

    def __init__(self, loc: Tensor, scale: Tensor) -> None:
        super().__init__(loc, scale)
        self.loc, self.scale = loc, scale

    def _forward(self, x: Tensor) -> Tensor:
        return self.loc + self.scale * x

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return self.scale.abs().log()


class PowerTransform(_Broadcasting):
    """`x ** power`, for positive `x`."""

    def __init__(self, power: Tensor) -> None:
        super().__init__(power)
        self.power = power

    def _forward(self, x: Tensor) -> Tensor:
        return x**self.power

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** (1 / self.power)

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return self.power.abs().log() + xlogy(self.power - 1, x.abs())


class SoftmaxTransform(Transform):
    """The softmax of the last axis. It is not injective, and its inverse is the logarithm."""

    _ranks = (1, 1)

    def _is_injective(self) -> bool:
        return False

    def _forward(self, x: Tensor) -> Tensor:
        return F.softmax(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()


class StickBreakingTransform(Transform):
    """Takes `n` numbers to `n + 1` shares of 1: each breaks a piece off what is left. Zeros give equal shares."""

    _ranks = (1, 1)

    def _offsets(self, x: Tensor) -> Tensor:
        return oarlock.arange(x.shape[-1], 0, -1).astype(x.dtype).log()

    def _log_shares(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Those of the pieces, and of what each leaves of the stick before it."""
        logits, whole = x - self._offsets(x), oarlock.zeros([*x.shape[:-1], 1], x.dtype)
        taken, left = F.log_sigmoid(logits), F.log_sigmoid(-logits)
        return oarlock.concat([taken, whole], -1) + oarlock.concat([whole, left.cumsum(-1)], -1), left

    def _forward(self, x: Tensor) -> Tensor:
        return self._log_shares(x)[0].exp()

    def _inverse(self, y: Tensor) -> Tensor:
        pieces = y[..., :-1]
        return pieces.log() - (-pieces.cumsum(-1)).log1p() + self._offsets(pieces)

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        pieces, left = self._log_shares(x)
        return (pieces[..., :-1] + left).sum(-1)

    def _forward_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] + 1)

    def _inverse_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] - 1)


class ReshapeTransform(Transform):
    """Gives the last axes, of `in_event_shape`, another shape."""

    def __init__(self, in_event_shape: Shape, out_event_shape: Shape) -> None:
        self.in_event_shape = tuple(self._checked_shape(in_event_shape, 0))
        self.out_event_shape = tuple(self._checked_shape(out_event_shape, 1))
        if math.prod(in_event_shape) != math.prod(out_event_shape):
            raise ValueError(f"ReshapeTransform: {in_event_shape} and {out_event_shape} differ in size")
        self._ranks = len(in_event_shape), len(out_event_shape)

    def _swapped(self, shape: Shape, old: Shape, new: Shape) -> Shape:
        kept = len(shape) - len(old)
        if tuple(shape[kept:]) != old:
            raise ValueError(f"ReshapeTransform: the shape {list(shape)} does not end in {list(old)}")
        return (*shape[:kept], *new)

    def _forward_shape(self, shape: Shape) -> Shape:
        return self._swapped(shape, self.in_event_shape, self.out_event_shape)

    def _inverse_shape(self, shape: Shape) -> Shape:
        return self._swapped(shape, self.out_event_shape, self.in_event_shape)

    def _forward(self, x: Tensor) -> Tensor:
        return x.reshape(self._forward_shape(x.shape))

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(self._inverse_shape(y.shape))

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return oarlock.zeros(x.shape[: x.ndim - self._ranks[0]], x.dtype)


class ChainTransform(Transform):
    """Each of `transforms` in turn."""

    def __init__(self, transforms: Sequence[Transform]) -> None:
        _require(self, Transform, transforms)
        self.transforms, before, growth = transforms, 0, 0
        for transform in transforms:
            before = max(before, transform._ranks[0] - growth)
            growth += transform._ranks[1] - transform._ranks[0]
        self._ranks = before, before + growth

    def _is_injective(self) -> bool:
        return all([transform._is_injective() for transform in self.transforms])

    def _forward(self, x: Tensor) -> Tensor:
        for transform in self.transforms:
            x = transform.forward(x)
        return x

    def _inverse(self, y: Tensor) -> Tensor:
        for transform in reversed(self.transforms):
            y = transform.inverse(y)
        return y

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        total, rank = oarlock.zeros([], x.dtype), self._ranks[0]
        for transform in self.transforms:
            total, x = total + transform._log_det_over(x, rank), transform.forward(x)
            rank += transform._ranks[1] - transform._ranks[0]
        return total

    def _forward_shape(self, shape: Shape) -> Shape:
        for transform in self.transforms:
            shape = transform.forward_shape(shape)
        return shape

    def _inverse_shape(self, shape: Shape) -> Shape:
        for transform in reversed(self.transforms):
            shape = transform.inverse_shape(shape)
        return shape


class IndependentTransform(ChainTransform):
    """`base`, with `reinterpreted_batch_rank` more axes as part of one value: the determinant is over those too."""

    def __init__(self, base: Transform, reinterpreted_batch_rank: int) -> None:
        super().__init__([base])
        if reinterpreted_batch_rank <= 0:
            raise ValueError(
                f"IndependentTransform: the rank must be positive, not {reinterpreted_batch_rank}"
            )
        self._ranks = base._ranks[0] + reinterpreted_batch_rank, base._ranks[1] + reinterpreted_batch_rank


class StackTransform(Transform):
    """Applies one of `transforms` to each slice along `axis`."""

    def __init__(self, transforms: Sequence[Transform], axis: int = 0) -> None:
        _require(self, Transform, transforms)
        if not transforms or not isinstance(axis, int):
            raise TypeError(f"StackTransform takes transforms and an int, not {transforms!r} and {axis!r}")
        self.transforms, self.axis, self._ranks = transforms, axis, transforms[0]._ranks
        if any([transform._ranks != self._ranks for transform in transforms]):
            raise ValueError("StackTransform: the transforms must work on equally many axes")
        if -self._ranks[0] <= axis < 0:
            raise NotImplementedError(
                f"StackTransform: axis {axis} lies among those that the transforms work on"
            )

    def _is_injective(self) -> bool:
        return all([transform._is_injective() for transform in self.transforms])

    def _each(self, x: Tensor, apply: Callable[[Transform, Tensor], Tensor]) -> Tensor:
        if not -x.ndim <= self.axis < x.ndim or x.shape[self.axis] != len(self.transforms):
            raise ValueError(
                f"StackTransform: axis {self.axis} of {x.shape} does not fit {len(self.transforms)} transforms"
            )
        parts = [apply(transform, part) for transform, part in zip(self.transforms, x.unbind(self.axis))]
        return oarlock.stack(parts, self.axis % x.ndim)

    def _forward(self, x: Tensor) -> Tensor:
        return self._each(x, lambda transform, part: transform.forward(part))

    def _inverse(self, y: Tensor) -> Tensor:
        return self._each(y, lambda transform, part: transform.inverse(part))

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return self._each(x, lambda transform, part: transform._log_det_at_each(part))

    def _forward_shape(self, shape: Shape) -> Shape:
        return self.transforms[0].forward_shape(shape) if any(self._ranks) else shape

    def _inverse_shape(self, shape: Shape) -> Shape:
        return self.transforms[0].inverse_shape(shape) if any(self._ranks) else shape
