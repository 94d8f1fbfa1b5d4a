"""Layers as functions: each call makes its parameters and applies them. `name` is the parameters' prefix."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.functions.linalg import einsum
from oarlock.eager.functions.math import where
from oarlock.eager.layers import ParamAttr, unique_name
from oarlock.eager.layers.initializers import Constant, Initializer, Normal
from oarlock.eager.layers.parameter import make_parameter
from oarlock.nn import functional as F
from oarlock.nn.functional.sliding import PaddingLike, Sizes
from oarlock.nn.layer.norm import activation_named
from oarlock.regularizer import WeightDecayRegularizer
from oarlock.runtime.dtypes import DTypeLike, as_dtype, float32
from oarlock.runtime.ir.symbolic import Size, fixed_shape

__all__ = [
    "batch_norm",
    "bilinear_tensor_product",
    "conv2d",
    "conv2d_transpose",
    "conv3d",
    "conv3d_transpose",
    "embedding",
    "fc",
    "group_norm",
    "instance_norm",
    "layer_norm",
    "prelu",
]

# What `ParamAttr._to_attr` takes. False is for no parameter.
AttrLike = ParamAttr | str | Initializer | WeightDecayRegularizer | bool | None


class _Maker:
    """Makes the parameters of one call, for the tensor `x`."""

    def __init__(self, kind: str, name: str | None, x: Tensor) -> None:
        if not isinstance(x, Tensor):
            raise TypeError(f"{kind} takes a tensor, not a {type(x).__name__}")
        self.kind, self.owner, self.x = kind, name or unique_name.generate(kind), x
        self.dtype = float32 if x.dtype.is_half and "norm" in kind else x.dtype

    def size(self, sizes: Sequence[Size]) -> int:
        if not sizes or any(type(size) is not int for size in sizes):
            raise ValueError(
                f"{self.kind}: the sizes that set its parameters' must be fixed, but it is given {self.x}"
            )
        return math.prod(fixed_shape(tuple(sizes)))

    def channels(self, data_format: str) -> int:
        return self.size(self.x._dims[1:][-1:] if data_format.endswith("C") else self.x._dims[1:2])

    def weight(self, shape: Sequence[int], attr: AttrLike, initializer: Initializer | None = None) -> Any:
        return make_parameter(self.owner, shape, self.dtype, attr, False, initializer)

    def bias(self, shape: Sequence[int], attr: AttrLike) -> Any:
        return make_parameter(self.owner, shape, self.dtype, attr, True, None)

    def affine(self, size: int, param_attr: AttrLike, bias_attr: AttrLike) -> tuple[Any, Any]:
        return self.weight([size], param_attr, Constant(1.0)), self.bias([size], bias_attr)


def activated(x: Tensor, act: str | None) -> Tensor:
    return x if act is None else activation_named(act)(x)


def fc(
    x: Tensor | Sequence[Tensor],
    size: int,
    num_flatten_dims: int = 1,
    weight_attr: AttrLike | list[AttrLike] | tuple[AttrLike, ...] = None,
    bias_attr: AttrLike = None,
    activation: str | None = None,
    name: str | None = None,
) -> Tensor:
    """A linear map of the axes after the first `num_flatten_dims`. Several inputs each get a weight, and add up."""
    inputs: list[Any] = list(x) if isinstance(x, list | tuple) else [x]
    attrs = list(weight_attr) if isinstance(weight_attr, list | tuple) else [weight_attr]
    if len(attrs) == 1:
        attrs *= len(inputs)
    maker, total = _Maker("fc", name, inputs[0]), None
    for maker.x, attr in zip(inputs, attrs, strict=True):
        dims = maker.x._dims
        width = maker.size(dims[num_flatten_dims:])
        flat = (
            maker.x
            if dims[num_flatten_dims:] == (width,)
            else maker.x.reshape([*dims[:num_flatten_dims], width])
        )
        product = flat.matmul(maker.weight([width, size], attr))
        total = product if total is None else total + product
    bias = maker.bias([size], bias_attr)
    assert total is not None
    return activated(total if bias is None else total + bias, activation)


def embedding(
    input: Tensor,
    size: Sequence[int],
    is_sparse: bool = False,
    is_distributed: bool = False,
    padding_idx: int | None = None,
    param_attr: AttrLike = None,
    dtype: DTypeLike = "float32",
) -> Tensor:
    """Rows of a table of the shape `size`. Its gradient is dense, whatever `is_sparse` says."""
    if is_distributed:
        raise NotImplementedError("embedding: is_distributed=True is not supported")
    maker = _Maker("embedding", None, input)
    maker.dtype = as_dtype(dtype)
    return F.embedding(input, maker.weight(size, param_attr), padding_idx, sparse=is_sparse)


def _each(value: Any, rank: int) -> list[int]:
    return list(value) if isinstance(value, list | tuple) else [value] * rank


def _convolution(rank: int, default_format: str) -> Callable[..., Tensor]:
    kind = f"conv{rank}d"

    def convolve(
        input: Tensor,
        num_filters: int,
        filter_size: int | Sequence[int],
        stride: Sizes = 1,
        padding: PaddingLike = 0,
        dilation: Sizes = 1,
        groups: int | None = None,
        param_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        use_cudnn: bool = True,
        act: str | None = None,
        name: str | None = None,
        data_format: str = default_format,
    ) -> Tensor:
        """A convolution with `num_filters` new kernels. `use_cudnn` concerns only GPUs."""
        maker, kernel = _Maker(kind, name, input), _each(filter_size, rank)
        channels = maker.channels(data_format)
        spread = Normal(0.0, math.sqrt(2 / (channels * math.prod(kernel))))
        weight = maker.weight([num_filters, channels // (groups or 1), *kernel], param_attr, spread)
        bias = maker.bias([num_filters], bias_attr)
        return activated(
            getattr(F, kind)(input, weight, bias, stride, padding, dilation, groups or 1, data_format), act
        )

    convolve.__name__ = convolve.__qualname__ = kind
    return convolve


def _transposed_convolution(rank: int, default_format: str) -> Callable[..., Tensor]:
    kind = f"conv{rank}d_transpose"

    def convolve(
        input: Tensor,
        num_filters: int,
        output_size: Sizes | None = None,
        filter_size: int | Sequence[int] | None = None,
        padding: PaddingLike = 0,
        stride: Sizes = 1,
        dilation: Sizes = 1,
        groups: int | None = None,
        param_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        use_cudnn: bool = True,
        act: str | None = None,
        name: str | None = None,
        data_format: str = default_format,
    ) -> Tensor:
        """A transposed convolution. Without `filter_size`, the kernel is the one that gives `output_size`."""
        maker = _Maker(kind, name, input)
        if filter_size is None:
            if output_size is None or isinstance(padding, str):
                raise ValueError(f"{kind} needs filter_size, or output_size and a padding in numbers")
            sizes = input._dims[1:-1] if data_format.endswith("C") else input._dims[2:]
            columns = zip(
                sizes, *(_each(item, rank) for item in (output_size, stride, padding, dilation)), strict=True
            )
            filter_size = [
                (out - (maker.size([n]) - 1) * s + 2 * p - 1) // d + 1 for n, out, s, p, d in columns
            ]
        shape = [maker.channels(data_format), num_filters // (groups or 1), *_each(filter_size, rank)]
        weight, bias = maker.weight(shape, param_attr), maker.bias([num_filters], bias_attr)
        options = {
            "dilation": dilation,
            "groups": groups or 1,
            "output_size": output_size,
            "data_format": data_format,
        }
        return activated(getattr(F, kind)(input, weight, bias, stride, padding, **options), act)

    convolve.__name__ = convolve.__qualname__ = kind
    return convolve


conv2d, conv2d_transpose = _convolution(2, "NCHW"), _transposed_convolution(2, "NCHW")
conv3d, conv3d_transpose = _convolution(3, "NCDHW"), _transposed_convolution(3, "NCDHW")


def batch_norm(
    input: Tensor,
    act: str | None = None,
    is_test: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    data_layout: str = "NCHW",
    in_place: bool = False,
    name: str | None = None,
    moving_mean_name: str | None = None,
    moving_variance_name: str | None = None,
    do_model_average_for_mean_and_var: bool = True,
    use_global_stats: bool = False,
) -> Tensor:
    """Batch normalisation. `in_place` allows, but does not require, the reuse of the input's memory."""
    maker = _Maker("batch_norm", name, input)
    size, averaged = maker.channels(data_layout), do_model_average_for_mean_and_var
    weight, bias = maker.affine(size, param_attr, bias_attr)
    mean, variance = (
        maker.weight([size], ParamAttr(given, Constant(start), trainable=False, do_model_average=averaged))
        for given, start in ((moving_mean_name, 0.0), (moving_variance_name, 1.0))
    )
    training = not (is_test or use_global_stats)
    return activated(
        F.batch_norm(input, mean, variance, weight, bias, training, momentum, epsilon, data_layout), act
    )


def layer_norm(
    input: Tensor,
    scale: bool = True,
    shift: bool = True,
    begin_norm_axis: int = 1,
    epsilon: float = 1e-5,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    act: str | None = None,
    name: str | None = None,
) -> Tensor:
    """Normalises over the axes from `begin_norm_axis` on."""
    maker = _Maker("layer_norm", name, input)
    shape = input._dims[begin_norm_axis:]
    weight, bias = maker.affine(maker.size(shape), scale and param_attr, shift and bias_attr)
    return activated(F.layer_norm(input, fixed_shape(shape), weight, bias, epsilon), act)


def group_norm(
    input: Tensor,
    groups: int,
    epsilon: float = 1e-5,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    act: str | None = None,
    data_layout: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Normalises each sample over groups of channels. As in Paddle, only an attribute given makes a parameter."""
    maker = _Maker("group_norm", name, input)
    weight, bias = maker.affine(maker.channels(data_layout), param_attr or False, bias_attr or False)
    return activated(F.group_norm(input, groups, epsilon, weight, bias, data_layout), act)


def instance_norm(
    input: Tensor,
    epsilon: float = 1e-5,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
    name: str | None = None,
) -> Tensor:
    """Normalises each channel of each sample. As in Paddle, only an attribute given makes a parameter."""
    maker = _Maker("instance_norm", name, input)
    weight, bias = maker.affine(maker.channels("NCHW"), param_attr or False, bias_attr or False)
    return F.instance_norm(input, weight=weight, bias=bias, eps=epsilon)


def prelu(
    x: Tensor, mode: str, param_attr: AttrLike = None, data_format: str = "NCHW", name: str | None = None
) -> Tensor:
    """A leaky ReLU with a learnt slope for "all" elements, for each "channel" or for each "element"."""
    maker, start = _Maker("prelu", name, x), Constant(0.25)
    if mode == "element":
        maker.size(x._dims[1:])
        return where(x > 0, x, x * maker.weight([1, *fixed_shape(x._dims[1:])], param_attr, start))
    if mode not in ("all", "channel"):
        raise ValueError(f"prelu: mode must be 'all', 'channel' or 'element', not {mode!r}")
    shape = [1] * (1 if mode == "all" else 4)
    if mode == "channel":
        shape[-1 if data_format.endswith("C") else 1] = maker.channels(data_format)
    return F.prelu(x, maker.weight(shape, param_attr, start).flatten(), data_format)


def bilinear_tensor_product(
    x: Tensor,
    y: Tensor,
    size: int,
    act: str | None = None,
    name: str | None = None,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
) -> Tensor:
    """`x W_i y + b_i` for each of `size` matrices."""
    maker = _Maker("bilinear_tensor_product", name, x)
    weight = maker.weight([size, maker.size(x._dims[1:]), maker.size(y._dims[1:])], param_attr)
    product, bias = einsum("bi,oij,bj->bo", x, weight, y), maker.bias([1, size], bias_attr)
    return activated(product if bias is None else product + bias, act)
