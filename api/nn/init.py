"""The initialisers as functions that overwrite a tensor, under PyTorch's names. The layouts are Paddle's."""

from __future__ import annotations

from oarlock.eager import Tensor
from oarlock.eager.functions.creation import eye
from oarlock.eager.layers import initializers
from oarlock.eager.layers.initializers import calculate_gain

__all__ = [
    "calculate_gain", "constant_", "dirac_", "eye_", "kaiming_normal_", "kaiming_uniform_", "normal_", "ones_",
    "orthogonal_", "trunc_normal_", "uniform_", "xavier_normal_", "xavier_uniform_", "zeros_",
]  # fmt: skip


def constant_(tensor: Tensor, val: float) -> None:
    """Fills with `val`."""
    initializers.Constant(val)(tensor)


def ones_(tensor: Tensor) -> None:
    """Fills with 1."""
    constant_(tensor, 1.0)


def zeros_(tensor: Tensor) -> None:
    """Fills with 0."""
    constant_(tensor, 0.0)


def eye_(tensor: Tensor) -> None:
    """Fills a matrix with 1 on its diagonal, and 0 elsewhere."""
    if tensor.ndim != 2:
        raise AssertionError(f"eye_ fills a matrix, not a tensor of the shape {tensor.shape}")
    initializers.Assign(eye(tensor.shape[0], tensor.shape[1], tensor.dtype))(tensor)


def dirac_(tensor: Tensor, groups: int = 1) -> None:
    """Applies `initializer.Dirac`."""
    initializers.Dirac(groups)(tensor)


def orthogonal_(tensor: Tensor, gain: float = 1) -> None:
    """Applies `initializer.Orthogonal`."""
    initializers.Orthogonal(gain)(tensor)


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> None:
    """Draws uniformly between `a` and `b`."""
    initializers.Uniform(a, b)(tensor)


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> None:
    """Draws from a normal distribution."""
    initializers.Normal(mean, std)(tensor)


def trunc_normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0
) -> None:
    """Draws from the part of a normal distribution that lies between the values `a` and `b`."""
    initializers.TruncatedNormal(mean, std, a, b)(tensor)


def xavier_uniform_(
    tensor: Tensor, gain: float = 1.0, fan_in: float | None = None, fan_out: float | None = None
) -> None:
    """Applies `initializer.XavierUniform`."""
    initializers.XavierUniform(fan_in, fan_out, gain)(tensor)


def xavier_normal_(
    tensor: Tensor, gain: float = 1.0, fan_in: float | None = None, fan_out: float | None = None
) -> None:
    """Applies `initializer.XavierNormal`."""
    initializers.XavierNormal(fan_in, fan_out, gain)(tensor)


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> None:
    """Applies `initializer.KaimingUniform`, with the negative slope `a`."""
    initializers.KaimingUniform(None, a, nonlinearity, mode)(tensor)


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> None:
    """Applies `initializer.KaimingNormal`, with the negative slope `a`."""
    initializers.KaimingNormal(None, a, nonlinearity, mode)(tensor)
