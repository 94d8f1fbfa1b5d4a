"""Jacobians and Hessians. A row costs a backward pass, so each is computed when it is first read."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.autograd.backward import grad
from oarlock.eager.autograd.switches import enable_grad
from oarlock.eager.functions.creation import zeros_like
from oarlock.eager.functions.structure import stack


def _slope(y: Tensor, x: Tensor) -> Tensor:
    """The gradient of the sum of `y`; zeros if it does not depend on `x`."""
    found = grad(y, x, create_graph=True, allow_unused=True)[0]
    return zeros_like(x) if found is None else found


def _on_whole(operation: Callable[[Any, Any], Any], swapped: bool = False) -> Callable[[Jacobian, Any], Any]:
    def method(self: Jacobian, other: Any) -> Any:
        other = other[...] if isinstance(other, Jacobian) else other
        return operation(other, self[...]) if swapped else operation(self[...], other)

    return method


class Jacobian:
    """The derivatives of `ys` in `xs`, of the shape [batch,] outputs, inputs. Index it to get a tensor."""

    def __init__(self, ys: Tensor, xs: Tensor, is_batched: bool = False) -> None:
        self._axis = int(is_batched)
        for name, tensor in (("xs", xs), ("ys", ys)):
            if not isinstance(tensor, Tensor):
                raise TypeError(f"jacobian: {name} must hold Tensors, not a {type(tensor).__name__}")
            if tensor.ndim - self._axis not in (0, 1):
                ranks = "1 or 2 axes with batch_axis=0" if is_batched else "0 or 1 axes without a batch_axis"
                raise ValueError(f"jacobian: {name} must have {ranks}, not the shape {tensor.shape}")
        if is_batched and ys.shape[0] != xs.shape[0]:
            raise ValueError(f"jacobian: the batch sizes of ys {ys.shape} and xs {xs.shape} differ")
        self._ys, self._xs = ys, xs
        self._rows: dict[int, Tensor] = {}
        self.shape = type(ys.shape)([*ys.shape, *xs.shape[self._axis :]])

    def _row(self, at: int) -> Tensor:
        if at not in self._rows:
            with enable_grad():
                self._rows[at] = _slope(
                    self._ys[..., at] if self._ys.ndim > self._axis else self._ys, self._xs
                )
        return self._rows[at]

    def __getitem__(self, index: Any) -> Tensor:
        axis = self._axis
        if self._ys.ndim == axis:
            return self._row(0)[index].clone()
        count = self._ys.shape[axis]
        entries = list(index) if isinstance(index, tuple) else [index]
        rows: Sequence[int] = range(count)
        if len(entries) > axis and all(isinstance(entry, int | slice) for entry in entries):
            chosen = entries[axis]
            if isinstance(chosen, int) and not -count <= chosen < count:
                raise IndexError(f"row {chosen} is out of range for a Jacobian of the shape {self.shape}")
            rows, entries[axis] = (
                ([rows[chosen]], 0) if isinstance(chosen, int) else (rows[chosen], slice(None))
            )
        if not rows:
            return self._xs.new_zeros([*self.shape[:axis], 0, *self.shape[axis + 1 :]])[tuple(entries)]
        return stack([self._row(at) for at in rows], axis)[tuple(entries)]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self[...], name)

    __add__, __radd__ = _on_whole(operator.add), _on_whole(operator.add, True)
    __sub__, __rsub__ = _on_whole(operator.sub), _on_whole(operator.sub, True)
    __mul__, __rmul__ = _on_whole(operator.mul), _on_whole(operator.mul, True)
    __truediv__, __rtruediv__ = _on_whole(operator.truediv), _on_whole(operator.truediv, True)
    __matmul__, __pow__ = _on_whole(operator.matmul), _on_whole(operator.pow)
    __floordiv__, __mod__ = _on_whole(operator.floordiv), _on_whole(operator.mod)
    __lt__, __le__ = _on_whole(operator.lt), _on_whole(operator.le)
    __gt__, __ge__ = _on_whole(operator.gt), _on_whole(operator.ge)
    __eq__, __ne__ = _on_whole(operator.eq), _on_whole(operator.ne)
    __hash__ = object.__hash__


class Hessian(Jacobian):
    """The Jacobian of a gradient."""


def _is_batched(batch_axis: int | None) -> bool:
    if batch_axis not in (None, 0):
        raise ValueError(f"batch_axis must be None or 0, not {batch_axis!r}")
    return batch_axis is not None


def _for_each(items: Any, function: Callable[[Tensor], Any]) -> Any:
    return tuple([function(item) for item in items]) if isinstance(items, list | tuple) else function(items)


def jacobian(ys: Any, xs: Any, batch_axis: int | None = None) -> Any:
    """The `Jacobian` of `ys` in `xs`. A sequence of either gives a tuple, with `ys` outermost.

    With `batch_axis=0`, each sample's outputs must depend only on that sample's inputs.
    """
    batched = _is_batched(batch_axis)
    return _for_each(ys, lambda y: _for_each(xs, lambda x: Jacobian(y, x, batched)))


def hessian(ys: Tensor, xs: Any, batch_axis: int | None = None) -> Any:
    """The second derivatives of `ys`, one number or one for each sample. Several `xs` give nested tuples."""
    batched = _is_batched(batch_axis)
    if math.prod(ys.shape[batched:]) != 1:
        each = " for each sample" if batched else ""
        raise ValueError(f"hessian: ys must hold one number{each}, not the shape {ys.shape}")
    slopes = _for_each(xs, lambda x: _slope(ys, x))
    return _for_each(slopes, lambda slope: _for_each(xs, lambda x: Hessian(slope, x, batched)))
