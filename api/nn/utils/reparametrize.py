"""Replacing a layer's weight by a function of other parameters, which a hook evaluates before each call."""

from __future__ import annotations

from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.autograd.switches import no_grad
from oarlock.eager.functions.creation import randn
from oarlock.eager.layers import Layer, ParamAttr, Parameter
from oarlock.eager.layers.initializers import Assign

from ..functional.layouts import in_dtype, widened
from ..layer.conv import Conv1DTranspose, Conv2DTranspose, Conv3DTranspose
from ..layer.linear import Linear
from ..layer.rnn import RNNBase
from ..layer.spectral import as_matrix, power_iteration, unit_vector

_EPSILON = 1e-12


class _Hook:
    def __init__(self, name: str, dim: Any) -> None:
        self.name, self.dim = name, dim

    def compute_weight(self, layer: Layer) -> Tensor:
        raise NotImplementedError

    def __call__(self, layer: Layer, inputs: Any) -> None:
        setattr(layer, self.name, self.compute_weight(layer))


def _hook_keys(layer: Layer, kind: type[_Hook], name: str) -> list[int]:
    return [
        key for key, hook in layer._forward_pre_hooks.items() if isinstance(hook, kind) and hook.name == name
    ]


def _weight(caller: str, layer: Layer, name: str, dim: int | None) -> Parameter:
    if _hook_keys(layer, _Hook, name):
        raise RuntimeError(f"{caller}: {name!r} of this {type(layer).__name__} is already normalised")
    weight = layer.get_parameter(name)
    if isinstance(layer, RNNBase):
        raise NotImplementedError(
            f"{caller}: {name!r} of this {type(layer).__name__} is only another name for the weight of a cell. "
            "Normalise that, as in (lstm[0].cell, 'weight_hh')."
        )
    if dim is not None and not -weight.ndim <= dim < weight.ndim:
        raise ValueError(f"{caller}: {name!r} of the shape {weight.shape} has no axis {dim}")
    return weight


def _parameter(layer: Layer, values: Tensor, trainable: bool) -> Parameter:
    attr = ParamAttr(initializer=Assign(values.detach()), trainable=trainable)
    return layer.create_parameter(values.shape, attr, values.dtype)


def _lengths(v: Tensor, dim: int | None) -> Tensor:
    """The norm of each slice along `dim`, or of everything, shaped to broadcast against `v`."""
    axes = [axis for axis in range(v.ndim) if axis != dim]
    return ((v.square().sum(axes, keepdim=True) if axes else v.square()) + _EPSILON**2).sqrt()


class WeightNorm(_Hook):
    def compute_weight(self, layer: Layer) -> Tensor:
        v, g = getattr(layer, f"{self.name}_v"), getattr(layer, f"{self.name}_g")
        data = widened("weight_norm", v)
        lengths = _lengths(data, self.dim)
        return in_dtype(data * (widened("weight_norm", g).reshape(lengths.shape) / lengths), v.dtype)


def weight_norm(layer: Layer, name: str = "weight", dim: int | None = 0) -> Layer:
    """Splits `name` into a direction `<name>_v` and lengths `<name>_g`, one per slice along `dim`.

    With `dim` None, or as in Paddle -1, there is one length for the whole tensor.
    """
    weight = _weight("weight_norm", layer, name, dim)
    hook = WeightNorm(name, None if dim is None or dim == -1 else dim % weight.ndim)
    lengths = _lengths(widened("weight_norm", weight), hook.dim)
    lengths = in_dtype(lengths, weight.dtype).reshape([] if hook.dim is None else [-1])
    delattr(layer, name)
    layer.add_parameter(f"{name}_v", _parameter(layer, weight, weight.trainable))
    layer.add_parameter(f"{name}_g", _parameter(layer, lengths, weight.trainable))
    hook(layer, ())
    layer.register_forward_pre_hook(hook)
    return layer


def remove_weight_norm(layer: Layer, name: str = "weight") -> Layer:
    """Undoes `weight_norm`: `name` is a plain parameter again, with the value that it stood for."""
    keys = _hook_keys(layer, WeightNorm, name)
    if not keys:
        raise ValueError(f"remove_weight_norm: {name!r} of this {type(layer).__name__} has no weight norm")
    hook: Any = layer._forward_pre_hooks.pop(keys[0])
    weight = _parameter(layer, hook.compute_weight(layer), getattr(layer, f"{name}_v").trainable)
    for suffix in ("", "_v", "_g"):
        delattr(layer, name + suffix)
    layer.add_parameter(name, weight)
    return layer


class SpectralNorm(_Hook):
    def __init__(self, name: str, dim: int, n_power_iterations: int, eps: float) -> None:
        super().__init__(name, dim)
        self.n_power_iterations, self.eps = n_power_iterations, eps

    def compute_weight(self, layer: Layer) -> Tensor:
        weight, u, v = [getattr(layer, f"{self.name}_{suffix}") for suffix in ("orig", "u", "v")]
        steps = self.n_power_iterations if layer.training else 0
        out, new_u, new_v = power_iteration(weight, self.dim, u, v, steps, self.eps)
        if steps:
            with no_grad():
                u[...], v[...] = new_u, new_v
        return out


def spectral_norm(
    layer: Layer,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> Layer:
    """Divides the parameter `name`, kept as `<name>_orig`, by an estimate of its largest singular value.

    Each call in training mode refines the estimate. `dim` is the axis of the outputs; by default it is 1 for
    Linear and the transposed convolutions, and 0 for other layers.
    """
    if n_power_iterations <= 0:
        raise ValueError(f"spectral_norm: n_power_iterations must be positive, not {n_power_iterations}")
    if dim is None:
        dim = 1 if isinstance(layer, Linear | Conv1DTranspose | Conv2DTranspose | Conv3DTranspose) else 0
    weight = _weight("spectral_norm", layer, name, dim)
    delattr(layer, name)
    layer.add_parameter(f"{name}_orig", weight)
    setattr(layer, name, weight * 1.0)
    for suffix, size in zip("uv", as_matrix(weight, dim).shape):
        layer.register_buffer(
            f"{name}_{suffix}", unit_vector(randn([size], weight.dtype, device=weight.place), eps)
        )
    layer.register_forward_pre_hook(SpectralNorm(name, dim, n_power_iterations, eps))
    return layer
