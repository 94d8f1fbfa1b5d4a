"""The activation functions as layers."""

from __future__ import annotations

from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.layers import Layer

from .. import functional as F
from ..initializer import Constant

__all__ = [
    "CELU", "ELU", "GELU", "GLU", "Hardshrink", "Hardsigmoid", "Hardswish", "Hardtanh", "LeakyReLU",
    "LogSigmoid", "LogSoftmax", "Maxout", "Mish", "PReLU", "RReLU", "ReLU", "ReLU6", "SELU", "Sigmoid",
    "Silu", "Softmax", "Softmax2D", "Softplus", "Softshrink", "Softsign", "Swish", "Tanh", "Tanhshrink",
    "ThresholdedReLU",
]  # fmt: skip


class _Activation(Layer):
    """Keeps each option under its name with an underscore, as Paddle does, and shows it when printed."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self._name = name
        self._options: tuple[str, ...] = ()

    def _set_options(self, **options: Any) -> None:
        self._options = tuple(options)
        for key, value in options.items():
            setattr(self, f"_{key}", value)

    def extra_repr(self) -> str:
        shown = [f"{key}={getattr(self, f'_{key}')}" for key in self._options]
        return ", ".join([*shown, f"name={self._name}"] if self._name else shown)


class CELU(_Activation):
    """Applies `functional.celu`."""

    def __init__(self, alpha: float = 1.0, name: str | None = None) -> None:
        super().__init__(name)
        self._set_options(alpha=alpha)

    def forward(self, x: Tensor) -> Tensor:
        return F.celu(x, self._alpha)


class ELU(_Activation):
    """Applies `functional.elu`."""

    def __init__(self, alpha: float = 1.0, name: str | None = None) -> None:
        super().__init__(name)
        self._set_options(alpha=alpha)

    def forward(self, x: Tensor) -> Tensor:
        return F.elu(x, self._alpha)


class GELU(_Activation):
    """Applies `functional.gelu`."""

    def __init__(self, approximate: bool | str = False, name: str | None = None) -> None:
        super().__init__(name)
        self._set_options(approximate=approximate)

    def forward(self, x: Tensor) -> Tensor:
        return F.gelu(x, self._approximate)


class GLU(_Activation):
    """Applies `functional.glu`."""

    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__(name)
        self._set_options(axis=axis)

    def forward(self, x: Tensor) -> Tensor:
        return F.glu(x, self._axis)


class Hardshrink(_Activation):
    """Applies `functional.hardshrink`."""

    def __init__(self, threshold: float = 0.5, name: str | None = None) -> None:
        super().__init__(name)
        self._set_options(threshold=threshold)

    def forward(self, x: Tensor) -> Tensor:
        return F.hardshrink(x, self._threshold)


class Hardsigmoid(_Activation):
    """Applies `functional.hardsigmoid`."""

    def forward(self, x: Tensor) -> Tensor:
        return F.hardsigmoid(x)


class Hardswish(_Activation):
    """Applies `functional.hardswish`."""

    def forward(self, x: Tensor) -> Tensor:
        return F.hardswish(x)


class Hardtanh(_Activation):
    """Applies `functional.hardtanh`."""

    def __init__(self, min: float = -1.0, max: float = 1.0, name: str | None = None) -> None:
        super().__init__(name)
        self._set_options(min=min, max=max)

    def forward(self, x: Tensor) -> Tensor:
        return F.hardtanh(x, self._min, self._max)


class LeakyReLU(_Activation):
    """Applies `functional.leaky_relu`."""

    def __init__(self, negative_slope: float = 0.01, name: str | None = None) -> None:
        super().__init__(name)
        self._set_options(negative_slope=negative_slope)

    def forward(self, x: Tensor) -> Tensor:
        return F.leaky_relu(x, self._negative_slope)


class LogSigmoid(_Activation):
    """Applies `functional.log_sigmoid`."""

    def forward(self, x: Tensor) -> Tensor:
        return F.log_sigmoid(x)


class LogSoftmax(_Activation):
    """Applies `functional.log_softmax`."""

    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__(name)
        self._set_options(axis=axis)

    def forward(self, x: Tensor) -> Tensor:
        return F.log_softmax(x, self._axis)


class Maxout(_Activation):
    """Applies `functional.maxout`."""

    def __init__(self, groups: int, axis: int = 1, name: str | None = None) -> None:
        super().__init__(name)
        self._set_options(groups=groups, axis=axis)

    def forward(self, x: Tensor) -> Tensor:
        return F.maxout(x, self._groups, self._axis)


class Mish(_Activation):
    """Applies `functional.mish`."""

    def forward(self, x: Tensor) -> Tensor:
        return F.mish(x)


class ReLU(_Activation):
    """Applies `functional.relu`."""

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(x)


class ReLU6(_Activation):
    """Applies `functional.relu6`."""

    def forward(self, x: Tensor) -> Tensor:
        return F.relu6(x)


class RReLU(_Activation):
    """Applies `functional.rrelu`. The slopes are random in training mode only."""

    def __init__(self, lower: float = 1 / 8, upper: float = 1 / 3, name: str | None = None) -> None:
        super().__init__(name)
        self._set_options(lower=lower, upper=upper)

    def forward(self, x: Tensor) -> Tensor:
        return F.rrelu(x, self._lower, self._upper, self.training)


class SELU(_Activation):
    """Applies `functional.selu`."""

    def __init__(
        self, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772, name: str | None = None
    ) -> None:
        super().__init__(name)
        self._set_options(scale=scale, alpha=alpha)

    def forward(self, x: Tensor) -> Tensor:
        return F.selu(x, self._scale, self._alpha)


class Sigmoid(_Activation):
    """Applies `functional.sigmoid`."""

    def forward(self, x: Tensor) -> Tensor:
        return F.sigmoid(x)


class Silu(_Activation):
    """Applies `functional.silu`."""

    def __init__(self, inplace: bool = False, name: str | None = None) -> None:
        super().__init__(name)
        self._set_options(inplace=inplace)

    def forward(self, x: Tensor) -> Tensor:
        return F.silu(x, self._inplace)


class Softmax(_Activation):
    """Applies `functional.softmax`."""

    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__(name)
        self._set_options(axis=axis)

    def forward(self, x: Tensor) -> Tensor:
        return F.softmax(x, self._axis)


class Softmax2D(_Activation):
    """The softmax over the channels of an image, or of a batch of them."""

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim not in (3, 4):
            raise AssertionError(f"Softmax2D takes 3 or 4 axes, not the shape {x.shape}")
        return F.softmax(x, -3)


class Softplus(_Activation):
    """Applies `functional.softplus`."""

    def __init__(self, beta: float = 1, threshold: float = 20, name: str | None = None) -> None:
        super().__init__(name)
        self._set_options(beta=beta, threshold=threshold)

    def forward(self, x: Tensor) -> Tensor:
        return F.softplus(x, self._beta, self._threshold)


class Softshrink(_Activation):
    """Applies `functional.softshrink`."""

    def __init__(self, threshold: float = 0.5, name: str | None = None) -> None:
        super().__init__(name)
        self._set_options(threshold=threshold)

    def forward(self, x: Tensor) -> Tensor:
        return F.softshrink(x, self._threshold)


class Softsign(_Activation):
    """Applies `functional.softsign`."""

    def forward(self, x: Tensor) -> Tensor:
        return F.softsign(x)


class Swish(_Activation):
    """Applies `functional.swish`."""

    def forward(self, x: Tensor) -> Tensor:
        return F.swish(x)


class Tanh(_Activation):
    """Applies `functional.tanh`."""

    def forward(self, x: Tensor) -> Tensor:
        return F.tanh(x)


class Tanhshrink(_Activation):
    """Applies `functional.tanhshrink`."""

    def forward(self, x: Tensor) -> Tensor:
        return F.tanhshrink(x)


class ThresholdedReLU(_Activation):
    """Applies `functional.thresholded_relu`."""

    def __init__(self, threshold: float = 1.0, value: float = 0.0, name: str | None = None) -> None:
        super().__init__(name)
        self._set_options(threshold=threshold, value=value)

    def forward(self, x: Tensor) -> Tensor:
        return F.thresholded_relu(x, self._threshold, self._value)


class PReLU(_Activation):
    """Applies `functional.prelu` with learned slopes: one in all, or one for each channel."""

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        weight_attr: Any = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self._set_options(num_parameters=num_parameters, data_format=data_format, init=init)
        self._weight = self.create_parameter(
            [num_parameters], weight_attr, default_initializer=Constant(init)
        )

    def forward(self, x: Tensor) -> Tensor:
        return F.prelu(x, self._weight, self._data_format)
