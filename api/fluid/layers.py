"""Tensor functions and layers, with their older names and arguments."""

# ruff: noqa: F822
from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import oarlock
from oarlock import static
from oarlock.eager import Tensor
from oarlock.nn import functional as F
from oarlock.runtime.dtypes import DTypeLike
from oarlock.runtime.importing import lazy_names
from oarlock.static.nn.common import activated

from .ops import run_described

__all__ = [
    "Print", "abs", "accuracy", "argmax", "assign", "batch_norm", "case", "cast", "concat", "cond", "conv2d",
    "conv2d_transpose", "conv3d", "cos", "create_global_var", "create_parameter", "cross_entropy", "data",
    "dropout", "elementwise_add", "elementwise_div", "elementwise_mul", "elementwise_sub", "exp", "fc",
    "fill_constant", "group_norm", "increment", "instance_norm", "layer_norm", "log", "matmul", "mean",
    "ones", "pow", "prelu", "py_func", "reduce_max", "reduce_mean", "reduce_min", "reduce_sum", "relu",
    "reshape", "scale", "shape", "sigmoid", "sin", "softmax", "sqrt", "square", "square_error_cost", "stack",
    "sum", "sums", "switch_case", "tanh", "transpose", "while_loop", "zeros",
]  # fmt: skip

# These have kept their arguments.
__getattr__ = lazy_names(
    __name__,
    {
        "oarlock": """abs assign cast cos create_parameter exp log mean ones reshape scale
            shape sin sqrt square stack tanh transpose zeros""",
        "oarlock.tensor": "fill_constant",
        "oarlock.nn.functional": "relu sigmoid square_error_cost",
        "oarlock.static": "Print accuracy create_global_var py_func",
        "oarlock.static.nn": """batch_norm case cond conv2d conv2d_transpose conv3d group_norm instance_norm
            layer_norm prelu switch_case while_loop""",
    },
)


def data(
    name: str,
    shape: Sequence[int | None],
    append_batch_size: bool = True,
    dtype: DTypeLike = "float32",
    lod_level: int = 0,
    stop_gradient: bool = True,
) -> Tensor:
    """An input. Unless `shape` leaves a size open, `append_batch_size` puts an open one in front."""
    is_open = any(size is None or size < 0 for size in shape)
    sizes = [-1, *shape] if append_batch_size and not is_open else list(shape)
    value = static.data(name, sizes, dtype, lod_level)
    value.stop_gradient = stop_gradient
    return value


def fc(
    input: Any,
    size: int,
    num_flatten_dims: int = 1,
    param_attr: Any = None,
    bias_attr: Any = None,
    act: str | None = None,
    name: str | None = None,
) -> Tensor:
    """`static.nn.fc`."""
    return static.nn.fc(input, size, num_flatten_dims, param_attr, bias_attr, act, name)


def dropout(
    x: Tensor,
    dropout_prob: float,
    is_test: bool | None = None,
    seed: int | None = None,
    name: str | None = None,
    dropout_implementation: str = "downgrade_in_infer",
) -> Tensor:
    """Dropout that by default scales down in inference. A `seed` fixes the mask."""
    attrs = {
        "dropout_prob": dropout_prob,
        "is_test": bool(is_test),
        "dropout_implementation": dropout_implementation,
    }
    return run_described("dropout", {"X": x}, attrs | {"fix_seed": seed is not None, "seed": seed or 0})[
        "Out"
    ]


def softmax(input: Tensor, use_cudnn: bool = True, name: str | None = None, axis: int = -1) -> Tensor:
    """`nn.functional.softmax`. `use_cudnn` chooses among Paddle's kernels, and there is one here."""
    return F.softmax(input, axis)


def cross_entropy(input: Tensor, label: Tensor, soft_label: bool = False, ignore_index: int = -100) -> Tensor:
    """The loss of each row of probabilities."""
    return F.cross_entropy(input, label, None, ignore_index, "none", soft_label, use_softmax=False)


def argmax(x: Tensor, axis: int = 0) -> Tensor:
    """Along the first axis by default, where `paddle.argmax` flattens."""
    return oarlock.argmax(x, axis)


def concat(input: Sequence[Tensor], axis: int = 0, name: str | None = None) -> Tensor:
    """`paddle.concat`."""
    return oarlock.concat(input, axis)


def increment(x: Tensor, value: float = 1.0, in_place: bool = True) -> Tensor:
    """Adds `value` to the one element of `x`, or of a copy."""
    return oarlock.increment(x if in_place else x.clone(), value)


def pow(x: Tensor, factor: Any = 1.0, name: str | None = None) -> Tensor:
    """`x ** factor`."""
    return oarlock.pow(x, factor)


def matmul(
    x: Tensor,
    y: Tensor,
    transpose_x: bool = False,
    transpose_y: bool = False,
    alpha: float = 1.0,
    name: str | None = None,
) -> Tensor:
    """The matrix product, times `alpha`."""
    product = oarlock.matmul(x, y, transpose_x, transpose_y)
    return product if alpha == 1 else product * alpha


def sums(input: Tensor | Sequence[Tensor]) -> Tensor:
    """Adds up tensors of one shape."""
    return run_described("sum", {"X": input}, {})["Out"].clone()


def _elementwise(kind: str) -> Callable[..., Tensor]:
    def function(
        x: Tensor, y: Tensor, axis: int = -1, act: str | None = None, name: str | None = None
    ) -> Tensor:
        """The operand of lower rank starts at `axis` of the other."""
        return activated(run_described(f"elementwise_{kind}", {"X": x, "Y": y}, {"axis": axis})["Out"], act)

    return function


def _reduction(reduce: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def function(input: Tensor, dim: Any = None, keep_dim: bool = False, name: str | None = None) -> Tensor:
        """Reduces along `dim`, or over everything."""
        return reduce(input, dim, keepdim=keep_dim)

    return function


sum = sums
elementwise_add, elementwise_sub, elementwise_mul, elementwise_div = map(
    _elementwise, ("add", "sub", "mul", "div")
)
reduce_sum, reduce_mean = _reduction(oarlock.sum), _reduction(oarlock.mean)
reduce_max, reduce_min = _reduction(oarlock.max), _reduction(oarlock.min)
