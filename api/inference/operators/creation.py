"""Ops that make tensors, or copy them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

import oarlock as paddle
from oarlock.eager import Tensor
from oarlock.nn import functional as F
from oarlock.runtime.dtypes import DType
from oarlock.runtime.ir.symbolic import convert, require

from .operands import Entry, Integers, by_name, number, same_names, sizes, whole


def constant(values: Sequence[float], shape: Sequence[int], dtype: DType) -> Tensor:
    with np.errstate(all="ignore"):
        return paddle.to_tensor(np.array(values).astype(dtype.numpy).reshape(shape))


def _assign_value(_: Tensor | None = None, *, shape: list[int], dtype: DType, values: list[float]) -> Tensor:
    return constant(values, shape, dtype)


def _full(shape: Integers, value: Tensor | float, *, dtype: DType) -> Tensor:
    if isinstance(value, Tensor) and value.dtype.is_complex:
        return value.reshape([]).astype(dtype).expand(sizes(shape))
    fill = number(value)
    if type(fill) is float and dtype.is_integer:
        # The attribute is a double, which rounds the largest integers up.
        fill = int(min(fill, 2**63 - 1))
    return paddle.full(sizes(shape), fill, dtype)


def _full_like(x: Tensor, value: Tensor | float, *, dtype: DType | None) -> Tensor:
    return _full(x.shape, value, dtype=dtype or x.dtype)


def _full_batch_size_like(
    x: Tensor, *, shape: list[int], dtype: DType, value: float, input_dim_idx: int, output_dim_idx: int
) -> Tensor:
    shape = list(shape)
    shape[output_dim_idx] = x.shape[input_dim_idx]
    return _full(shape, value, dtype=dtype)


def _gaussian(shape: Integers, *, mean: float, std: float, seed: int, dtype: DType) -> Tensor:
    if seed:
        raise NotImplementedError(
            "its numbers are fixed by a seed of Paddle's generator, which oarlock lacks"
        )
    return paddle.randn(sizes(shape), dtype) * std + mean


def _assert(test: Tensor, shown: list[Tensor] | None = None, *, summarize: int = -1) -> None:
    holds = convert(test.reshape([]).item(), bool)
    require(holds, lambda: ValueError("an assertion in the model has failed"), standalone=True)


def _arange(start: Tensor, end: Tensor, step: Tensor, *, dtype: DType) -> Tensor:
    return paddle.arange(number(start), number(end), number(step), dtype)


def _sequence_mask(x: Tensor, max_len: Tensor | int, *, out_dtype: DType) -> Tensor:
    longest = whole(max_len)
    return F.sequence_mask(x, None if longest < 0 else longest, out_dtype)


TABLE: dict[str, Entry] = {
    **same_names(paddle, "assign bernoulli is_empty numel poisson randperm standard_gamma"),
    **by_name(
        _arange, _assert, _assign_value, _full, _full_batch_size_like, _full_like, _gaussian, _sequence_mask
    ),
    **dict.fromkeys(("memcpy", "memcpy_d2h", "memcpy_h2d"), lambda x, *, dst_place_type: x),
    "assign_out": lambda x, overwritten: x,
    "empty": lambda shape, *, dtype: _full(shape, 0, dtype=dtype),
    "empty_like": lambda x, *, dtype: _full_like(x, 0, dtype=dtype),
    "eye": lambda rows, columns, *, dtype: paddle.eye(whole(rows), whole(columns), dtype),
    "fill": lambda x, value: _full_like(x, value, dtype=None),
    "full_int_array": lambda *, value, dtype: constant(value, [len(value)], dtype),
    "full_with_tensor": lambda value, shape, *, dtype, declared: _full(
        sizes(shape, len(declared.shape)), value, dtype=dtype
    ),
    "linspace": lambda start, stop, count, *, dtype: paddle.linspace(start, stop, whole(count), dtype),
    "logspace": lambda start, stop, count, base, *, dtype: paddle.logspace(
        start, stop, whole(count), base, dtype
    ),
    "multinomial": lambda x, count, *, replacement: paddle.multinomial(x, whole(count), replacement),
    "one_hot": lambda x, num_classes: F.one_hot(x, whole(num_classes)),
    "randint": lambda shape, *, low, high, dtype: paddle.randint(low, high, sizes(shape), dtype),
    "shape": lambda x: paddle.shape(x).astype("int32"),
    "shape64": paddle.shape,
    "share_data": Tensor.detach,
    "tril_indices": lambda *, rows, cols, offset, dtype: paddle.tril_indices(rows, cols, offset, dtype),
    "triu_indices": paddle.triu_indices,
    "uniform": lambda shape, low, high, *, dtype, seed: paddle.uniform(
        sizes(shape), dtype, number(low), number(high), seed
    ),
}
