"""The ops that can be appended by description. Slots are capitalised parameters, and attributes follow the `*`."""

from __future__ import annotations

import functools
import inspect
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from oarlock.eager import Tensor
from oarlock.eager.core.dispatch import scalar
from oarlock.eager.core.generator import draw_bits
from oarlock.eager.core.mode import in_training
from oarlock.eager.functions.creation import ones_like, zeros
from oarlock.eager.functions.creation.arguments import as_number
from oarlock.eager.functions.creation.random import unit_interval
from oarlock.eager.functions.math import divide, where
from oarlock.nn import functional as F
from oarlock.runtime.dtypes import float32

Outputs = dict[str, Tensor]


class Described(NamedTuple):
    """`result` is the output slot that gradients come back through, and `sources` the inputs that they reach."""

    function: Callable[..., Outputs]
    result: str
    sources: tuple[str, ...]


OPS: dict[str, Described] = {}


def described(result: str, *sources: str, name: str | None = None) -> Callable[[Any], Any]:
    def register(function: Any) -> Any:
        OPS[name or function.__name__] = Described(function, result, sources)
        return function

    return register


def _moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    data = x.detach().astype("float32") if x.dtype.is_half else x.detach()
    return data.mean(list(axes)), data.var(list(axes), unbiased=False)


@described("Y", "X", "Scale", "Bias")
def batch_norm(
    X: Tensor,
    Scale: Tensor | None = None,
    Bias: Tensor | None = None,
    Mean: Any = None,
    Variance: Any = None,
    MomentumTensor: Tensor | None = None,
    *,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    is_test: bool = False,
    data_layout: str = "NCHW",
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
    fuse_with_relu: bool = False,
) -> Outputs:
    """`SavedVariance` is 1 / sqrt(variance + epsilon)."""
    if Mean is None or Variance is None:
        raise ValueError("batch_norm needs the inputs Mean and Variance")
    training = not use_global_stats and (trainable_statistics or not is_test)
    keep = momentum if MomentumTensor is None else as_number("batch_norm", MomentumTensor)
    mean, variance, layout = Mean.detach().clone(), Variance.detach().clone(), _layout(data_layout)
    channel = X.ndim - 1 if layout.endswith("C") else 1
    used = _moments(X, [axis for axis in range(X.ndim) if axis != channel]) if training else (mean, variance)
    out = F.batch_norm(X, mean, variance, Scale, Bias, training, keep, epsilon, layout)
    return {
        "Y": F.relu(out) if fuse_with_relu else out,
        "MeanOut": mean,
        "VarianceOut": variance,
        "SavedMean": used[0],
        "SavedVariance": (used[1] + epsilon).rsqrt(),
        "ReserveSpace": zeros([0], mean.dtype),
    }


def _layout(data_layout: str) -> str:
    return "NCHW" if data_layout == "AnyLayout" else data_layout


@described("Y", "X", "Scale", "Bias")
def layer_norm(
    X: Tensor,
    Scale: Tensor | None = None,
    Bias: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
) -> Outputs:
    mean, variance = _moments(X, range(X.ndim)[begin_norm_axis:])
    return {
        "Y": F.layer_norm(X, X.shape[begin_norm_axis:], Scale, Bias, epsilon),
        "Mean": mean,
        "Variance": variance,
    }


@described("Y", "X", "Scale", "Bias")
def instance_norm(
    X: Tensor, Scale: Tensor | None = None, Bias: Tensor | None = None, *, epsilon: float = 1e-5
) -> Outputs:
    """The saved statistics are flat, and `SavedVariance` is 1 / sqrt(variance + epsilon)."""
    mean, variance = _moments(X.reshape([math.prod(X.shape[:2]), math.prod(X.shape[2:])]), [1])
    out = F.instance_norm(X, weight=Scale, bias=Bias, eps=epsilon)
    return {"Y": out, "SavedMean": mean, "SavedVariance": (variance + epsilon).rsqrt()}


@described("Y", "X", "Scale", "Bias")
def group_norm(
    X: Tensor,
    Scale: Tensor | None = None,
    Bias: Tensor | None = None,
    *,
    groups: int,
    epsilon: float = 1e-5,
    data_layout: str = "NCHW",
) -> Outputs:
    out = F.group_norm(X, groups, epsilon, Scale, Bias, _layout(data_layout))
    channels_first = X.moveaxis(-1, 1) if data_layout.endswith("C") else X
    mean, variance = _moments(
        channels_first.reshape([X.shape[0], groups, math.prod(X.shape[1:]) // groups]), [2]
    )
    return {"Y": out, "Mean": mean, "Variance": variance}


@described("Out", "X")
def dropout(
    X: Tensor,
    Seed: Tensor | None = None,
    *,
    dropout_prob: float = 0.5,
    is_test: bool = False,
    fix_seed: bool = False,
    seed: int = 0,
    dropout_implementation: str = "downgrade_in_infer",
) -> Outputs:
    """`Mask` has a byte for each element. With `fix_seed` or `Seed`, it is the same in every run."""
    if dropout_implementation not in ("downgrade_in_infer", "upscale_in_train"):
        raise ValueError(f"dropout: {dropout_implementation!r} is not a dropout_implementation")
    upscale = dropout_implementation == "upscale_in_train"
    inference = F.dropout(
        X, dropout_prob, training=False, mode="upscale_in_train" if upscale else "downscale_in_infer"
    )
    if is_test:
        return {"Out": inference, "Mask": ones_like(X, "uint8")}
    # A seed becomes an odd number, since 0 means that there is none.
    fixed = 2 * as_number("dropout", Seed) + 1 if Seed is not None else 2 * seed + 1 if fix_seed else 0
    kept = unit_interval(draw_bits(X._dims, fixed), float32) >= scalar(dropout_prob, float32)
    out = where(kept, X / (1 - dropout_prob) if upscale and dropout_prob < 1 else X, scalar(0, X.dtype))
    return {"Out": in_training(lambda training: out if training else inference), "Mask": kept.astype("uint8")}


def lined_up(x: Tensor, y: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """The operand of lower rank starts at `axis` of the other; with -1 they end together, as usual."""
    if x.ndim < y.ndim:
        return lined_up(y, x, axis)[::-1]
    if axis == -1 or x.ndim == y.ndim:
        return x, y
    dims = list(y._dims)
    while axis + len(dims) > x.ndim and dims and dims[-1] == 1:
        dims.pop()
    if not 0 <= axis <= x.ndim - len(dims):
        raise ValueError(f"the shapes {x.shape} and {y.shape} cannot be lined up at axis {axis}")
    return x, y.reshape([*dims, *[1] * (x.ndim - axis - len(dims))])


def _elementwise(
    function: Callable[[Tensor, Tensor], Tensor], X: Tensor, Y: Tensor, *, axis: int = -1
) -> Outputs:
    return {"Out": function(*lined_up(X, Y, axis))}


def _quotient(x: Tensor, y: Tensor) -> Tensor:
    """Unlike in `x / y`, integers stay integers."""
    return divide(x, y, rounding_mode="trunc") if x.dtype.is_integer and y.dtype.is_integer else x / y


for _name, _function in {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _quotient,
}.items():
    described("Out", "X", "Y", name=f"elementwise_{_name}")(functools.partial(_elementwise, _function))


@described("Out", "X", name="sum")
def add_all(X: Any) -> Outputs:
    return {"Out": functools.reduce(operator.add, X if isinstance(X, list | tuple) else [X])}


# These choose among kernels or label an op, and change no result.
INERT = {"use_mkldnn", "use_onednn", "use_cudnn", "mkldnn_data_type", "op_role", "op_namescope", "op_device"}


def run_described(type: str, inputs: dict[str, Any], attrs: dict[str, Any]) -> Outputs:
    """Applies an op to tensors by slot, in the current mode."""
    if type not in OPS:
        raise ValueError(
            f"{type!r} is not an op that can be appended by description; these are: {', '.join(OPS)}"
        )
    function, given = (
        OPS[type].function,
        inputs | {key: item for key, item in attrs.items() if key not in INERT},
    )
    try:
        inspect.signature(function).bind(**given)
    except TypeError as error:
        raise ValueError(f"the op {type!r} does not fit its description: {error}") from None
    return function(**given)
