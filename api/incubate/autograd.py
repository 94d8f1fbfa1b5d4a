"""Paddle's transforms of functions, as thin forms of `oarlock.func`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from oarlock import func as transforms
from oarlock.eager import Tensor
from oarlock.eager.functions.creation import ones_like
from oarlock.eager.functions.structure import concat

__all__ = ["Hessian", "Jacobian", "jvp", "vjp"]

Tensors = Tensor | Sequence[Tensor]
Function = Callable[..., Tensors]


def _listed(given: Tensors, name: str) -> tuple[Tensor, ...]:
    items = tuple(given) if isinstance(given, list | tuple) else (given,)
    for x in items:
        if not isinstance(x, Tensor):
            raise TypeError(
                f"{name} must be a Tensor or a sequence of Tensors, but holds a {type(x).__name__}"
            )
    return items


def _like(model: Tensors, items: Sequence[Tensor]) -> Any:
    return items[0] if isinstance(model, Tensor) else tuple(items)


def _seeds(v: Tensors | None, models: Sequence[Tensor]) -> tuple[Tensor, ...]:
    seeds = tuple([ones_like(x) for x in models]) if v is None else _listed(v, "v")
    if [list(x.shape) for x in seeds] != [list(x.shape) for x in models]:
        raise RuntimeError(
            f"v has the shapes {[x.shape for x in seeds]}, where {[x.shape for x in models]} are due"
        )
    return seeds


def vjp(func: Function, xs: Tensors, v: Tensors | None = None) -> tuple[Any, Any]:
    """`func(*xs)`, and its gradient in `xs` for the cotangents `v`, which are ones by default."""
    ys, pull = transforms.vjp(func, *_listed(xs, "xs"))
    return ys, _like(xs, pull(_like(ys, _seeds(v, _listed(ys, "the result")))))


def jvp(func: Function, xs: Tensors, v: Tensors | None = None) -> tuple[Any, Any]:
    """`func(*xs)`, and its derivative along the tangents `v`, which are ones by default."""
    inputs = _listed(xs, "xs")
    ys, tangents = transforms.jvp(func, inputs, _seeds(v, inputs))
    return ys, _like(ys, _listed(tangents, "the result"))


def _joined(parts: Sequence[Tensor], axis: int) -> Tensor:
    """Each is flattened from `axis` on."""
    return concat([x.reshape([*x.shape[:axis], math.prod(x.shape[axis:])]) for x in parts], axis)


class Jacobian:
    """The Jacobian of `func` at `xs`, with all outputs and all inputs flattened and joined. Index it to get a tensor.

    With `is_batched`, the first axis of each is a batch, and an example's outputs depend on its own inputs alone.
    """

    def __init__(self, func: Function, xs: Tensors, is_batched: bool = False) -> None:
        inputs, axis = _listed(xs, "xs"), int(is_batched)

        def outputs(*values: Tensor) -> Tensor:
            joined = _joined(_listed(func(*values), "the result"), axis)
            return joined.sum(0) if is_batched else joined

        blocks = transforms.jacrev(outputs, tuple(range(len(inputs))))(*inputs)
        self._matrix = _joined([x.moveaxis(0, axis) for x in blocks], axis + 1)
        self.shape = tuple(self._matrix.shape)

    def __getitem__(self, index: Any) -> Tensor:
        return self._matrix[index]


class Hessian(Jacobian):
    """The Hessian of `func`, which gives one number, or with `is_batched` one for each example."""

    def __init__(self, func: Function, xs: Tensors, is_batched: bool = False) -> None:
        def total(*values: Tensor) -> Tensor:
            y = func(*values)
            if not isinstance(y, Tensor) or math.prod(y.shape[1:] if is_batched else y.shape) != 1:
                each = " for each example" if is_batched else ""
                raise RuntimeError(
                    f"the function of a Hessian must return a Tensor with a single element{each}"
                )
            return y.sum()

        super().__init__(transforms.grad(total, tuple(range(len(_listed(xs, "xs"))))), xs, is_batched)
