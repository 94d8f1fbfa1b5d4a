"""Initialisers. Calling one on a tensor overwrites its values; the tape takes no note of it."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock.runtime.dtypes import DType, float32, float64
from oarlock.runtime.ir.symbolic import Shape, fixed_shape
from oarlock.runtime.ops import arithmetic, elementary, movement
from oarlock.runtime.ops.sources import full

from ..autograd.switches import no_autocast, no_grad
from ..core.dispatch import apply, from_array, scalar
from ..core.generator import generator
from ..core.mode import static_tracer
from ..core.views import write
from ..functions.creation.random import draw_normal, draw_uniform
from ..tensor import Tensor

__all__ = [
    "Assign",
    "Bilinear",
    "Constant",
    "Dirac",
    "Initializer",
    "KaimingNormal",
    "KaimingUniform",
    "Normal",
    "Orthogonal",
    "TruncatedNormal",
    "Uniform",
    "XavierNormal",
    "XavierUniform",
    "calculate_gain",
    "set_global_initializer",
]

global_choice: dict[str, Initializer | None] = {"weight": None, "bias": None}

_GAINS = {
    **dict.fromkeys(["linear", "sigmoid", "conv1d", "conv2d", "conv3d"], 1),
    **dict.fromkeys([f"conv{n}d_transpose" for n in "123"] + [f"conv_transpose{n}d" for n in "123"], 1),
    "tanh": 5 / 3,
    "relu": math.sqrt(2),
    "selu": 3 / 4,
}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The recommended scale of weights before this function. `param` is the slope of "leaky_relu"."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"calculate_gain: {nonlinearity!r} is none of leaky_relu, {', '.join(_GAINS)}")
    return _GAINS[nonlinearity]


def set_global_initializer(weight_init: Initializer | None, bias_init: Initializer | None = None) -> None:
    """Overrides the layers' default initialisers, though not one in a `ParamAttr`. None undoes it."""
    for choice in (weight_init, bias_init):
        if choice is not None and not isinstance(choice, Initializer):
            raise TypeError(f"set_global_initializer: {choice!r} is not an initializer")
    global_choice.update(weight=weight_init, bias=bias_init)


def _fans(shape: Sequence[int]) -> tuple[int, int]:
    """Inputs and outputs per unit. A matrix is [in, out], and a convolution's kernel [out, in, ...]."""
    if len(shape) <= 2:
        return (shape[0], shape[-1]) if shape else (1, 1)
    field = math.prod(shape[2:])
    return shape[1] * field, shape[0] * field


def _uniform(shape: Shape, dtype: DType, low: float, high: float) -> Tensor:
    return draw_uniform("a uniform initializer", shape, dtype, low, high, generator.program_seed)


def _normal(shape: Shape, dtype: DType, mean: float, std: float) -> Tensor:
    return draw_normal("a normal initializer", shape, dtype, mean, std, generator.program_seed)


def _inverse_erf(y: Tensor) -> Tensor:
    """Winitzki's approximation, good to 0.2%, and one step of Newton's method."""
    log_gap = elementary.log((1 - y) * (1 + y))
    middle = log_gap * 0.5 + 2 / (math.pi * 0.147)
    square = arithmetic.sqrt(middle * middle - log_gap / 0.147) - middle
    x = arithmetic.sign(y) * arithmetic.sqrt(arithmetic.absolute(square))
    return x - (elementary.erf(x) - y) * elementary.exp(x * x) * (math.sqrt(math.pi) / 2)


def at_startup(param: Tensor) -> contextlib.AbstractContextManager[Any]:
    """In static mode, a parameter is initialised by the startup program and not at every step."""
    program = static_tracer()
    return contextlib.nullcontext() if program is None else program.initializing(param)


class Initializer:
    """The base of all initialisers. A subclass defines `forward`, or `__call__`, to fill a tensor."""

    def __call__(self, param: Tensor, block: Any = None) -> Any:
        return self.forward(param, block)

    def forward(self, param: Tensor, block: Any = None) -> Any:
        """Overwrites `param`. `block` is Paddle's handle on a static program; the parameter knows its own."""
        if not isinstance(param, Tensor):
            raise TypeError(f"{type(self).__name__} fills a Tensor, not a {type(param).__name__}")
        if block is not None and param.block is None:
            raise NotImplementedError(f"{type(self).__name__}: block is not supported in dynamic mode")
        with no_grad(), no_autocast(), at_startup(param):
            write(param, self._values_for(param), type(self).__name__)

    def _values_for(self, param: Tensor) -> Tensor:
        return self._values(param._dims, param.dtype)

    def _values(self, shape: Shape, dtype: DType) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define forward()")

    def _compute_fans(self, var: Tensor) -> tuple[int, int]:
        """As in Paddle, a subclass of a Xavier or Kaiming initialiser may override this."""
        return _fans(fixed_shape(var._dims))


class Constant(Initializer):
    """Fills with one value."""

    def __init__(self, value: float = 0.0) -> None:
        if value is None:
            raise ValueError("Constant: value cannot be None")
        self._value = value

    def _values(self, shape: Shape, dtype: DType) -> Tensor:
        value = self._value._number("Constant") if isinstance(self._value, Tensor) else self._value
        return apply(full, shape=shape, value=value, dtype=dtype)


class Assign(Initializer):
    """Copies an array, a list or a tensor with as many elements as the parameter."""

    def __init__(self, value: Any, name: str | None = None) -> None:
        if not isinstance(value, Tensor | np.ndarray | list | tuple):
            raise TypeError(f"Assign takes an array, a list or a Tensor, not a {type(value).__name__}")
        self._value = value.detach().clone() if isinstance(value, Tensor) else from_array(np.array(value))

    def _values(self, shape: Shape, dtype: DType) -> Tensor:
        if math.prod(shape) != math.prod(self._value._dims):
            raise ValueError(f"Assign: values of the shape {self._value.shape} do not fit {list(shape)}")
        return movement.reshape(arithmetic.cast(self._value, dtype=dtype), shape=shape)


class Uniform(Initializer):
    """Draws uniformly between `low` and `high`."""

    def __init__(self, low: float = -1.0, high: float = 1.0, name: str | None = None) -> None:
        if high < low:
            raise AssertionError(f"Uniform: high ({high}) is less than low ({low})")
        self._low, self._high = low, high

    def _values(self, shape: Shape, dtype: DType) -> Tensor:
        return _uniform(shape, dtype, self._low, self._high)


class Normal(Initializer):
    """Draws from a normal distribution."""

    def __init__(self, mean: float = 0.0, std: float = 1.0, name: str | None = None) -> None:
        if std < 0:
            raise ValueError(f"{type(self).__name__}: std cannot be negative, but is {std}")
        self._mean, self._std_dev = mean, std

    def _values(self, shape: Shape, dtype: DType) -> Tensor:
        return _normal(shape, dtype, self._mean, self._std_dev)


class TruncatedNormal(Normal):
    """Draws from the part of a normal distribution that lies between the values `a` and `b`."""

    def __init__(
        self, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0, name: str | None = None
    ) -> None:
        super().__init__(mean, std)
        if b < a:
            raise ValueError(f"TruncatedNormal: b ({b}) is less than a ({a})")
        self._a, self._b = a, b

    def _values(self, shape: Shape, dtype: DType) -> Tensor:
        if not dtype.is_floating_point:
            raise TypeError(f"TruncatedNormal makes floating-point tensors, not {dtype.label}")
        scale = max(self._std_dev * math.sqrt(2), 1e-300)
        # The ends stay short of -1 and 1, where the inverse is infinite.
        low, high = [math.erf((end - self._mean) / scale) * (1 - 1e-15) for end in (self._a, self._b)]
        values = _inverse_erf(_uniform(shape, float64, low, high)) * scale + self._mean
        values = arithmetic.maximum(values, scalar(self._a, float64))
        return arithmetic.cast(arithmetic.minimum(values, scalar(self._b, float64)), dtype=dtype)


class _Scaled(Initializer):
    """Draws values of mean 0, with a standard deviation that depends on the shape."""

    _is_uniform = False

    def _std(self, fan_in: int, fan_out: int) -> float:
        raise NotImplementedError

    def _values_for(self, param: Tensor) -> Tensor:
        shape, dtype = param._dims, param.dtype
        std = self._std(*self._compute_fans(param)) if math.prod(shape) else 0.0
        if self._is_uniform:
            return _uniform(shape, dtype, -math.sqrt(3) * std, math.sqrt(3) * std)
        return _normal(shape, dtype, 0.0, std)


class _Xavier(_Scaled):
    def __init__(
        self,
        fan_in: float | None = None,
        fan_out: float | None = None,
        gain: float = 1.0,
        name: str | None = None,
    ) -> None:
        self._fan_in, self._fan_out, self._gain = fan_in, fan_out, gain

    def _std(self, fan_in: int, fan_out: int) -> float:
        inputs = fan_in if self._fan_in is None else self._fan_in
        outputs = fan_out if self._fan_out is None else self._fan_out
        return self._gain * math.sqrt(2 / (inputs + outputs))


class XavierNormal(_Xavier):
    """Normal, with the standard deviation `gain * sqrt(2 / (fan_in + fan_out))`."""


class XavierUniform(_Xavier):
    """Uniform within `gain * sqrt(6 / (fan_in + fan_out))` of 0."""

    _is_uniform = True


class _Kaiming(_Scaled):
    def __init__(
        self,
        fan_in: float | None = None,
        negative_slope: float = 0.0,
        nonlinearity: str = "relu",
        mode: str = "fan_in",
    ) -> None:
        if mode not in ("fan_in", "fan_out"):
            raise ValueError(f"{type(self).__name__}: mode must be 'fan_in' or 'fan_out', not {mode!r}")
        if mode == "fan_out" and fan_in is not None:
            raise ValueError(f"{type(self).__name__}: fan_in cannot be given with mode='fan_out'")
        self._fan_in, self._mode, self._gain = fan_in, mode, calculate_gain(nonlinearity, negative_slope)

    def _std(self, fan_in: int, fan_out: int) -> float:
        fan = fan_out if self._mode == "fan_out" else fan_in if self._fan_in is None else self._fan_in
        return self._gain / math.sqrt(fan)


class KaimingNormal(_Kaiming):
    """Normal, with the standard deviation `gain / sqrt(fan)` for the gain of `nonlinearity`."""


class KaimingUniform(_Kaiming):
    """Uniform within `gain * sqrt(3 / fan)` of 0, for the gain of `nonlinearity`."""

    _is_uniform = True


class Orthogonal(Initializer):
    """A random matrix of orthonormal rows or columns, times `gain`. Axes after the first count as one."""

    def __init__(self, gain: float = 1.0, name: str | None = None) -> None:
        self._gain = gain

    def _values(self, shape: Shape, dtype: DType) -> Tensor:
        if len(shape) < 2:
            raise AssertionError(f"Orthogonal needs at least two axes, not the shape {list(shape)}")
        rows, columns = shape[0], math.prod(shape[1:])
        tall = (max(rows, columns), min(rows, columns))
        q, r = _normal(tall, float64 if dtype is float64 else float32, 0.0, 1.0).qr()
        q = q * r.diagonal().sign() * self._gain  # the signs make every such matrix equally likely
        return arithmetic.cast(movement.reshape(q.t() if rows < columns else q, shape=shape), dtype=dtype)


class Dirac(Initializer):
    """Makes a convolution pass its input channels on unchanged, as far as each group has room for them."""

    def __init__(self, groups: int = 1, name: str | None = None) -> None:
        if not isinstance(groups, int) or groups < 1:
            raise AssertionError(f"Dirac: groups must be a positive integer, not {groups!r}")
        self._groups = groups

    def _values(self, shape: Shape, dtype: DType) -> Tensor:
        if not 3 <= len(shape) <= 5 or shape[0] % self._groups:
            raise AssertionError(f"Dirac: {list(shape)} is no convolution kernel of {self._groups} groups")
        kernel, per_group = np.zeros(shape, dtype.numpy), shape[0] // self._groups
        centre = [size // 2 for size in shape[2:]]
        for group in range(self._groups):
            for channel in range(min(per_group, shape[1])):
                kernel[(group * per_group + channel, channel, *centre)] = 1
        return from_array(kernel)


class Bilinear(Initializer):
    """Makes a transposed convolution upsample by linear interpolation."""

    def _values(self, shape: Shape, dtype: DType) -> Tensor:
        if len(shape) != 4 or shape[2] != shape[3]:
            raise ValueError(f"Bilinear needs four axes, the last two alike, not the shape {list(shape)}")
        shape = fixed_shape(shape)
        factor = (shape[3] + 1) // 2
        centre = (2 * factor - 1 - factor % 2) / (2 * factor)
        tent = 1 - np.abs(np.arange(shape[3]) / factor - centre)
        return from_array(np.broadcast_to(np.outer(tent, tent), shape).astype(dtype.numpy, order="C"))
