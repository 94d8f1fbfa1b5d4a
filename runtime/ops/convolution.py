"""Convolution in any number of dimensions: three ops, which are each other's gradients.

Images are `[batch, channel, *position]`, or channels last. A weight is `[out, in // groups, *tap]`.
"""

from __future__ import annotations

from collections.abc import Callable

from ..ir.symbolic import Shape, Size, fixed_shape, require
from ..ir.types import TensorType, shape_text
from ..plan.patches import Geometry
from .batching import Examples, parted
from .elementwise import FLOATS, common_dtype, require_shape
from .op import Op, Operand
from .samples import Sample, extremes, mixed


def image_parts(shape: Shape, channels_last: bool) -> tuple[Size, Size, Shape]:
    """The batch size, the number of channels and the spatial sizes."""
    return (shape[0], shape[-1], shape[1:-1]) if channels_last else (shape[0], shape[1], shape[2:])


def image_shape(batch: Size, channels: Size, sizes: Shape, channels_last: bool) -> Shape:
    return (batch, *sizes, channels) if channels_last else (batch, channels, *sizes)


def _convolved(name: str, images: Shape, weight: Shape, geometry: Geometry) -> Shape:
    """The shape of the result of `convolve`, after checking that its operands fit."""
    stride, padding, dilation, groups, channels_last = geometry

    def error(reason: str) -> Callable[[], ValueError]:
        return lambda: ValueError(
            f"{name}: images of the shape {shape_text(images)} and a weight of the shape "
            f"{shape_text(weight)} do not fit: {reason}"
        )

    require(len(images) == len(weight) == len(stride) + 2, error(f"both need {len(stride) + 2} axes"))
    batch, channels, sizes = image_parts(images, channels_last)
    require(channels == weight[1] * groups, error(f"the channels must be groups={groups} times its axis 1"))
    require(weight[0] % groups == 0, error(f"its axis 0 must be a multiple of groups={groups}"))
    positions = []
    for size, taps, step, (before, after), spacing in zip(sizes, weight[2:], stride, padding, dilation):
        require((taps > 0) & (before >= 0) & (after >= 0), error("a filter is empty or a padding negative"))
        slack = size + before + after - (taps - 1) * spacing - 1
        require(slack >= 0, error("the dilated filter is larger than the padded image"))
        positions.append(slack // step + 1)
    return image_shape(batch, weight[0], tuple(positions), channels_last)


def _require_result(name: str, given: TensorType, images: Shape, weight: Shape, geometry: Geometry) -> None:
    expected = _convolved(name, images, weight, geometry)
    error = lambda: ValueError(
        f"{name}: images of the shape {shape_text(images)} and a weight of the shape {shape_text(weight)} "
        f"go with the shape {shape_text(expected)}, not with {given}"
    )
    require_shape(given.shape, expected, error)


def _infer(x: TensorType, weight: TensorType, *, geometry: Geometry) -> TensorType:
    shape = _convolved("convolution", x.shape, weight.shape, geometry)
    return TensorType(shape, common_dtype("convolution", FLOATS, x, weight))


def _infer_transposed(x: TensorType, weight: TensorType, *, geometry: Geometry, shape: Shape) -> TensorType:
    _require_result("transposed convolution", x, shape, weight.shape, geometry)
    return TensorType(shape, common_dtype("transposed convolution", FLOATS, x, weight))


def _infer_weight(x: TensorType, y: TensorType, *, geometry: Geometry, shape: Shape) -> TensorType:
    _require_result("convolution's gradient", y, x.shape, shape, geometry)
    return TensorType(shape, common_dtype("convolution's gradient", FLOATS, x, y))


def _batched(x: Examples, weight: Examples, *, geometry: Geometry) -> Operand | None:
    if weight.varies:
        return None
    return parted(convolve(x.merged(), weight.tensor, geometry=geometry), x.count, x.shape[0])


def _batched_transposed(x: Examples, weight: Examples, *, geometry: Geometry, shape: Shape) -> Operand | None:
    if weight.varies:
        return None
    images = (x.count * shape[0], *shape[1:])
    return parted(
        convolve_transposed(x.merged(), weight.tensor, geometry=geometry, shape=images), x.count, shape[0]
    )


_EXAMPLES = [
    ((2, 2, 4, 3), (3, 2, 2, 2), Geometry((2, 1), ((1, 0), (1, 1)), (1, 2))),
    ((1, 5, 3), (3, 1, 2), Geometry((3,), ((0, 1),), (1,), groups=3, channels_last=True)),
    ((0, 2, 3), (2, 2, 2), Geometry((1,), ((0, 0),), (1,))),
]
_CASES = [(x, weight, fixed_shape(_convolved("sample", x, weight, g)), g) for x, weight, g in _EXAMPLES]

convolve: Op = Op(
    "convolve",
    infer=_infer,
    vjp=(
        lambda grad, weight, x_shape, geometry: convolve_transposed(
            grad, weight, geometry=geometry, shape=x_shape
        ),
        lambda grad, x, weight_shape, geometry: correlate(x, grad, geometry=geometry, shape=weight_shape),
    ),
    bilinear=True,
    batch=_batched,
    samples=[
        *(Sample(mixed(*x), mixed(*weight), geometry=g) for x, weight, _, g in _CASES),
        Sample(extremes(1, 1, 9), mixed(1, 1, 2), geometry=_EXAMPLES[2][2], differentiable=False),
    ],
)
convolve_transposed: Op = Op(
    "convolve_transposed",  # the gradient of images of this `shape`, where `x` is that of their convolution
    infer=_infer_transposed,
    vjp=(
        lambda grad, weight, geometry: convolve(grad, weight, geometry=geometry),
        lambda grad, x, weight_shape, geometry: correlate(grad, x, geometry=geometry, shape=weight_shape),
    ),
    bilinear=True,
    batch=_batched_transposed,
    samples=[Sample(mixed(*y), mixed(*weight), geometry=g, shape=x) for x, weight, y, g in _CASES],
)
correlate: Op = Op(
    "correlate",  # the gradient of a weight of this `shape`, where `y` is that of the convolution of `x`
    infer=_infer_weight,
    vjp=(
        lambda grad, y, x_shape, geometry: convolve_transposed(y, grad, geometry=geometry, shape=x_shape),
        lambda grad, x, geometry: convolve(x, grad, geometry=geometry),
    ),
    bilinear=True,
    samples=[Sample(mixed(*x), mixed(*y), geometry=g, shape=weight) for x, weight, y, g in _CASES],
)
