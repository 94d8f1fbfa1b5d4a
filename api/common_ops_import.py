"""What Paddle's own wrappers of ops import. PaddleDetection's wrappers do too."""

from __future__ import annotations

from collections.abc import Collection
from typing import NoReturn

from oarlock.eager import Tensor
from oarlock.framework import in_dynamic_mode
from oarlock.runtime.dtypes import DTypeLike, as_dtype

Variable = Tensor  # in Paddle every tensor passes for one, and here a program's values are tensors too


def convert_dtype(dtype: DTypeLike) -> str:
    """The dtype's name, such as "float32"."""
    return as_dtype(dtype).label


def check_type(
    input: object,
    input_name: str,
    expected_type: type | tuple[type, ...],
    op_name: str,
    extra_message: str = "",
) -> None:
    """As in Paddle, these checks are made only in static mode."""
    if not in_dynamic_mode() and not isinstance(input, expected_type):
        raise TypeError(
            f"{op_name}: {input_name} must be a {expected_type}, not a {type(input)}. {extra_message}"
        )


def check_dtype(
    input_dtype: DTypeLike,
    input_name: str,
    expected_dtype: Collection[str],
    op_name: str,
    extra_message: str = "",
) -> None:
    if not in_dynamic_mode() and (found := convert_dtype(input_dtype)) not in expected_dtype:
        raise TypeError(
            f"{op_name}: {input_name} must be one of {expected_dtype}, not {found}. {extra_message}"
        )


def check_variable_and_dtype(
    input: Tensor, input_name: str, expected_dtype: Collection[str], op_name: str, extra_message: str = ""
) -> None:
    check_type(input, input_name, Tensor, op_name, extra_message)
    if isinstance(input, Tensor):
        check_dtype(input.dtype, input_name, expected_dtype, op_name, extra_message)


class LayerHelper:
    """Wrappers make one before they know the mode. They use it only to append an op by name, which is missing."""

    def __init__(self, layer_type: str, **kwargs: object) -> None:
        self.layer_type, self.kwargs = layer_type, kwargs

    def append_op(self, *args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError(
            f"oarlock lacks LayerHelper, so {self.layer_type!r} cannot be appended by name: call its function"
        )

    create_variable_for_type_inference = input_dtype = append_op
