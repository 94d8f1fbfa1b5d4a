"""Normalisation layers. Weights start at 1 and biases at 0; an attribute of False leaves one out."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.functions.structure.arguments import flexible
from oarlock.eager.layers import Layer, ParamAttr
from oarlock.eager.layers.initializers import Constant
from oarlock.runtime.dtypes import DTypeLike, as_dtype
from oarlock.runtime.mpi.placement import job_size

from .. import functional as F
from ..functional.layouts import ANY_FORMAT, FORMATS, channels_last, require_rank
from ..functional.norm import sync_batch_norm

__all__ = [
    "BatchNorm",
    "BatchNorm1D",
    "BatchNorm2D",
    "BatchNorm3D",
    "GroupNorm",
    "InstanceNorm1D",
    "InstanceNorm2D",
    "InstanceNorm3D",
    "LayerNorm",
    "LocalResponseNorm",
    "SyncBatchNorm",
]


def _weight_and_bias(layer: Layer, size: int, weight_attr: Any, bias_attr: Any, device: Any = None) -> Any:
    return (
        layer.create_parameter([size], weight_attr, layer._dtype, False, Constant(1.0), device),
        layer.create_parameter([size], bias_attr, layer._dtype, True, Constant(0.0), device),
    )


def _running_statistics(layer: Layer, size: int, mean_name: str | None, variance_name: str | None) -> Any:
    return [
        layer.create_parameter([size], ParamAttr(name, Constant(start), trainable=False), layer._dtype)
        for name, start in ((mean_name, 0.0), (variance_name, 1.0))
    ]


def _at_least_single(dtype: DTypeLike) -> str:
    """Running statistics would stall in half precision."""
    return "float32" if as_dtype(dtype).is_half else as_dtype(dtype).label


class _BatchNormBase(Layer):
    """Normalises each channel over the batch. `_mean` and `_variance` are what evaluation mode uses."""

    _ranks: tuple[int, int | None] = (2, None)
    _formats: tuple[str, ...] = ANY_FORMAT

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCHW",
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=_at_least_single(self._helper.get_default_dtype()))
        self._num_features, self._momentum, self._epsilon = num_features, momentum, epsilon
        self._weight_attr, self._bias_attr, self._name = weight_attr, bias_attr, name
        self._data_format, self._use_global_stats = data_format, use_global_stats
        self.weight, self.bias = _weight_and_bias(self, num_features, weight_attr, bias_attr)
        self._mean, self._variance = _running_statistics(
            self, num_features, name and f"{name}_mean", name and f"{name}_variance"
        )

    def forward(self, input: Tensor) -> Tensor:
        channels_last(type(self).__name__, self._data_format, self._formats)
        require_rank(type(self).__name__, input, *self._ranks)
        return F.batch_norm(
            input,
            self._mean,
            self._variance,
            self.weight,
            self.bias,
            self.training,
            self._momentum,
            self._epsilon,
            self._data_format,
            self._use_global_stats,
        )

    def extra_repr(self) -> str:
        layout = "" if self._data_format == "NCHW" else f", data_format={self._data_format}"
        label = f", name={self._name}" if self._name else ""
        settings = f"num_features={self._num_features}, momentum={self._momentum}, epsilon={self._epsilon}"
        return settings + layout + label


class BatchNorm1D(_BatchNormBase):
    """Batch normalisation of [N, C] or of a batch of sequences."""

    _ranks, _formats = (2, 3), ("NC", *FORMATS[3], *FORMATS[4])

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCL",
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            num_features, momentum, epsilon, weight_attr, bias_attr, data_format, use_global_stats, name
        )


class BatchNorm2D(_BatchNormBase):
    """Batch normalisation of images."""

    _ranks, _formats = (4, 4), FORMATS[4]


class BatchNorm3D(_BatchNormBase):
    """Batch normalisation of volumes."""

    _ranks, _formats = (5, 5), (*FORMATS[5], *FORMATS[4])

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCDHW",
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            num_features, momentum, epsilon, weight_attr, bias_attr, data_format, use_global_stats, name
        )


class SyncBatchNorm(_BatchNormBase):
    """Batch normalisation over the batches of all ranks, which may differ in size. Evaluation is local."""

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(num_features, momentum, epsilon, weight_attr, bias_attr, data_format, None, name)
        # Paddle's checkpoints of this layer hold both, whatever the attributes say.
        frozen = ParamAttr(trainable=False)
        weight, bias = _weight_and_bias(
            self, num_features, weight_attr is False and frozen, bias_attr is False and frozen
        )
        if weight is not None:
            self.weight = weight
        if bias is not None:
            self.bias = bias

    def forward(self, x: Tensor) -> Tensor:
        stored = not self.training if self._use_global_stats is None else self._use_global_stats
        if stored or job_size() == 1:
            return super().forward(x)
        return sync_batch_norm(
            x,
            running_mean=self._mean,
            running_var=self._variance,
            weight=self.weight,
            bias=self.bias,
            momentum=self._momentum,
            epsilon=self._epsilon,
            data_format=self._data_format,
        )

    @classmethod
    def convert_sync_batchnorm(cls, layer: Layer) -> Layer:
        """Replaces every BatchNorm1D, 2D and 3D in `layer` by this class, with the same parameters."""
        if isinstance(layer, _BatchNormBase):
            twin = cls(layer._num_features, layer._momentum, layer._epsilon, data_format=layer._data_format)
            for name in ("weight", "bias", "_mean", "_variance", "_use_global_stats", "training"):
                setattr(twin, name, getattr(layer, name))
            return twin
        for name, child in layer._sub_layers.items():
            if child is not None:
                layer._sub_layers[name] = cls.convert_sync_batchnorm(child)
        return layer


def _hard_sigmoid(x: Tensor) -> Tensor:
    return F.hardsigmoid(x, slope=0.2)


def _leaky_relu(x: Tensor) -> Tensor:
    return F.leaky_relu(x, 0.02)


# The activations whose older names or defaults differ from those in `functional`.
_OLDER = {
    "hard_shrink": F.hardshrink,
    "hard_sigmoid": _hard_sigmoid,
    "hard_swish": F.hardswish,
    "leaky_relu": _leaky_relu,
    "tanh_shrink": F.tanhshrink,
}


def activation_named(act: str) -> Any:
    """The function that an `act` argument of the older layers names."""
    function = _OLDER.get(act) or getattr(F, act, None)
    if not callable(function):
        raise ValueError(f"act must name an activation, not {act!r}")
    return function


class BatchNorm(Layer):
    """The older batch normalisation, of any rank, followed by the activation that `act` names.

    `is_test` uses the running statistics even in training mode, and `trainable_statistics` uses the batch's
    even in evaluation mode or with `is_test`. `use_global_stats` overrides both. `in_place` allows, but
    does not require, the reuse of the input's memory.
    """

    def __init__(
        self,
        num_channels: int,
        act: str | None = None,
        is_test: bool = False,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        param_attr: Any = None,
        bias_attr: Any = None,
        dtype: DTypeLike = "float32",
        data_layout: str = "NCHW",
        in_place: bool = False,
        moving_mean_name: str | None = None,
        moving_variance_name: str | None = None,
        do_model_average_for_mean_and_var: bool = True,
        use_global_stats: bool = False,
        trainable_statistics: bool = False,
    ) -> None:
        super().__init__(dtype=_at_least_single(dtype))
        self._act, self._is_test, self._momentum, self._epsilon = act, is_test, momentum, epsilon
        if act is not None:
            activation_named(act)  # refuses an unknown name now, and not at the first call
        self._param_attr, self._bias_attr = param_attr, bias_attr
        self._data_layout = data_layout
        self._use_global_stats, self._trainable_statistics = use_global_stats, trainable_statistics
        self.weight, self.bias = _weight_and_bias(self, num_channels, param_attr, bias_attr)
        self._mean, self._variance = _running_statistics(
            self, num_channels, moving_mean_name, moving_variance_name
        )
        self._mean.do_model_average = self._variance.do_model_average = do_model_average_for_mean_and_var

    def forward(self, input: Tensor) -> Tensor:
        learning = self._trainable_statistics or (self.training and not self._is_test)
        out = F.batch_norm(
            input,
            self._mean,
            self._variance,
            self.weight,
            self.bias,
            learning and not self._use_global_stats,
            self._momentum,
            self._epsilon,
            self._data_layout,
        )
        return out if self._act is None else activation_named(self._act)(out)


class LayerNorm(Layer):
    """Normalises over the last axes, which have `normalized_shape`."""

    @flexible
    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        epsilon: float = 1e-5,
        *,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: DTypeLike | None = None,
        weight_attr: Any = None,
        bias_attr: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=dtype or self._helper.get_default_dtype())
        sizes: Any = (
            [normalized_shape] if isinstance(normalized_shape, numbers.Integral) else normalized_shape
        )
        self._normalized_shape, self._epsilon = [int(size) for size in sizes], epsilon
        self._weight_attr = weight_attr if elementwise_affine else False
        self._bias_attr = bias_attr if elementwise_affine and bias else False
        size = math.prod(self._normalized_shape)
        self.weight, self.bias = _weight_and_bias(self, size, self._weight_attr, self._bias_attr, device)

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self._normalized_shape, self.weight, self.bias, self._epsilon)

    def extra_repr(self) -> str:
        return f"normalized_shape={self._normalized_shape}, epsilon={self._epsilon}"


class GroupNorm(Layer):
    """Normalises each sample over each of `num_groups` groups of neighbouring channels."""

    @flexible
    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        epsilon: float = 1e-5,
        *,
        affine: bool = True,
        device: Any = None,
        dtype: DTypeLike | None = None,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=dtype or self._helper.get_default_dtype())
        channels_last("GroupNorm", data_format, ANY_FORMAT)
        self._num_groups, self._num_channels = num_groups, num_channels
        self._epsilon, self._data_format = epsilon, data_format
        self._weight_attr = weight_attr if affine else False
        self._bias_attr = bias_attr if affine else False
        self.weight, self.bias = _weight_and_bias(
            self, num_channels, self._weight_attr, self._bias_attr, device
        )
        for parameter in self.parameters():
            if parameter.optimize_attr["learning_rate"] == 0:  # as in Paddle, and in this layer only
                parameter.stop_gradient = True

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self._num_groups, self._epsilon, self.weight, self.bias, self._data_format)

    def extra_repr(self) -> str:
        return f"num_groups={self._num_groups}, num_channels={self._num_channels}, epsilon={self._epsilon}"


class _InstanceNormBase(Layer):
    """Normalises each channel of each sample, in both modes. The weight is called `scale`."""

    _ranks = (4, 4)

    def __init__(
        self,
        num_features: int,
        epsilon: float = 1e-5,
        momentum: float = 0.9,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=self._helper.get_default_dtype())
        self._num_features, self._epsilon, self._momentum = num_features, epsilon, momentum
        self._weight_attr, self._bias_attr, self._data_format = weight_attr, bias_attr, data_format
        self.scale, self.bias = _weight_and_bias(self, num_features, weight_attr, bias_attr)

    def forward(self, input: Tensor) -> Tensor:
        require_rank(type(self).__name__, input, *self._ranks)
        return F.instance_norm(
            input, weight=self.scale, bias=self.bias, eps=self._epsilon, data_format=self._data_format
        )

    def extra_repr(self) -> str:
        return f"num_features={self._num_features}, epsilon={self._epsilon}"


class InstanceNorm1D(_InstanceNormBase):
    """Instance normalisation of sequences."""

    _ranks = (2, 3)

    def __init__(
        self,
        num_features: int,
        epsilon: float = 1e-5,
        momentum: float = 0.9,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCL",
        name: str | None = None,
    ) -> None:
        super().__init__(num_features, epsilon, momentum, weight_attr, bias_attr, data_format, name)


class InstanceNorm2D(_InstanceNormBase):
    """Instance normalisation of images."""


class InstanceNorm3D(_InstanceNormBase):
    """Instance normalisation of volumes."""

    _ranks = (5, 5)

    def __init__(
        self,
        num_features: int,
        epsilon: float = 1e-5,
        momentum: float = 0.9,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCDHW",
        name: str | None = None,
    ) -> None:
        super().__init__(num_features, epsilon, momentum, weight_attr, bias_attr, data_format, name)


class LocalResponseNorm(Layer):
    """Damps each element by the mean square of its neighbouring channels."""

    def __init__(
        self,
        size: int,
        alpha: float = 1e-4,
        beta: float = 0.75,
        k: float = 1.0,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.size, self.alpha, self.beta, self.k = size, alpha, beta, k
        self.data_format, self.name = data_format, name

    def forward(self, input: Tensor) -> Tensor:
        return F.local_response_norm(input, self.size, self.alpha, self.beta, self.k, self.data_format)

    def extra_repr(self) -> str:
        return f"size={self.size}, alpha={self.alpha}, beta={self.beta}, k={self.k}"
