"""Eager gradients of any order against central differences, at the cost of a few calls."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import oarlock
from oarlock.eager import Tensor
from oarlock.eager.core.mode import eagerly
from oarlock.eager.core.trees import leaves_with_paths

from .mismatch import Mismatch, index_of, same_draws, worst_miss

Function = Callable[..., Any]


def _leaf(values: Any) -> Tensor:
    return oarlock.to_tensor(np.asarray(values), stop_gradient=False)


def _random_like(rng: np.random.Generator, tensor: Tensor) -> np.ndarray:
    parts = rng.normal(size=(2, *tensor.shape))
    return np.asarray(parts[0] + 1j * parts[1] if tensor.is_complex() else parts[0])


def _weighted_gradients(function: Function, seed: int) -> Function:
    """Gives a random weighting of the outputs, and its gradient for each input."""

    def gradients(*inputs: Tensor) -> tuple[float, list[Tensor]]:
        returned, rng = leaves_with_paths(function(*inputs), ""), np.random.default_rng(seed)
        outputs = [out for _, out in returned if isinstance(out, Tensor) and out.dtype.differentiable]
        if not outputs:
            raise ValueError("check_gradient: the function gives no floating-point or complex tensor")
        weights = [oarlock.to_tensor(_random_like(rng, out), out.dtype) for out in outputs]
        found = oarlock.grad(outputs, list(inputs), weights, create_graph=True, allow_unused=True)
        pairing = sum(np.vdot(w.numpy(), out.numpy()).real for w, out in zip(weights, outputs))
        return pairing, [oarlock.zeros_like(x) if g is None else g for x, g in zip(inputs, found)]

    return gradients


def _gradient_function(function: Function, seed: int) -> Function:
    inner = _weighted_gradients(function, seed)
    return lambda *inputs: inner(*inputs)[1]


@eagerly()
@oarlock.enable_grad()
def check_gradient(
    function: Function,
    inputs: Sequence[Any],
    order: int = 1,
    eps: float = 1e-6,
    atol: float = 1e-6,
    rtol: float = 1e-5,
) -> None:
    """Checks one order of the derivative of `function(*inputs)` against central differences, in eager mode.

    It compares along one random direction for each input, and so costs a few calls. Lower orders are not checked.

    Args:
        function: A function of tensors, which must be finite at `inputs`.
        inputs: A float64 or complex128 array for each argument.
        order: The order of the derivative, from 1.
        eps: The step of the differences.
        atol: The absolute tolerance.
        rtol: The relative tolerance.

    Raises:
        Mismatch: With the input and the element that are furthest off.

    Example:
        >>> import numpy as np
        >>> import oarlock as paddle
        >>> paddle.testing.check_gradient(paddle.tanh, [np.array([0.3, 0.8])], order=3)
    """
    arrays = [np.asarray(x) for x in inputs]
    if order < 1 or not arrays or any(array.dtype not in (np.float64, np.complex128) for array in arrays):
        raise ValueError("check_gradient takes an order of 1 or more, and arrays of float64 or complex128")
    for seed in range(1, order):
        function = _gradient_function(function, seed)
    weighted, rng, rewind = _weighted_gradients(function, order), np.random.default_rng(0), same_draws()

    def evaluate(at: int = -1, shift: Any = 0) -> Any:
        rewind()
        return weighted(*[_leaf(array + shift if i == at else array) for i, array in enumerate(arrays)])

    def slope(at: int, direction: np.ndarray) -> float:
        return (evaluate(at, eps * direction)[0] - evaluate(at, -eps * direction)[0]) / (2 * eps)

    pairing, gradients = evaluate()
    if not np.isfinite(pairing):  # then so is every difference, whatever the gradients are
        what = "result" if order == 1 else f"derivative of order {order - 1}"
        raise ValueError(
            f"check_gradient: the {what} is not finite at these inputs, so it has no differences"
        )
    for at, gradient in enumerate(gradients):
        direction, analytical = _random_like(rng, gradient), gradient.numpy()
        if worst_miss(np.vdot(analytical, direction).real, slope(at, direction), atol, rtol) is None:
            continue
        numerical = np.zeros_like(analytical)
        for flat in range(numerical.size):
            for part in (1, 1j) if gradient.is_complex() else (1,):
                unit = np.zeros_like(analytical)
                unit.flat[flat] = part
                numerical.flat[flat] += part * slope(at, unit)
        flat = worst_miss(analytical, numerical, 0, 0) or 0
        raise Mismatch(
            f"Gradient mismatch of order {order} for input {at} at {index_of(flat, analytical.shape)}: "
            f"analytical {analytical.flat[flat]}, numerical {numerical.flat[flat]}"
        )
