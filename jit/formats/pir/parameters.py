"""Paddle's `.pdiparams`: a record for each stored parameter, without its name, in the sorted order of the names.

A record is a version (0), a count of LoD levels, a version (0), the length of a description, the description, and
the elements. The description is a protocol buffer, with the dtype's code as field 1 and each size as field 2.
"""

from __future__ import annotations

import io
import math
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import BinaryIO

import numpy as np

from oarlock.eager.serialization.files import Malformed
from oarlock.runtime.dtypes import as_dtype
from oarlock.runtime.ir.types import shape_text

from ..checked import CheckedBuilder
from .program import Parameter

_HEADER = struct.Struct("<IQIi")
_DTYPE_FIELD, _SIZE_FIELD = 1 << 3, 2 << 3
_CODES = {
    "bool": 0, "int16": 1, "int32": 2, "int64": 3, "float16": 4, "float32": 5, "float64": 6, "uint8": 20,
    "int8": 21, "bfloat16": 22, "complex64": 23, "complex128": 24,
}  # fmt: skip


def _varint(number: int) -> Iterator[int]:
    while number >= 128:
        yield number & 127 | 128
        number >>= 7
    yield number


def _header(dtype: str, shape: Sequence[int]) -> bytes:
    description = bytes(
        [_DTYPE_FIELD, _CODES[dtype], *(b for n in shape for b in (_SIZE_FIELD, *_varint(n)))]
    )
    return _HEADER.pack(0, 0, 0, len(description)) + description


def parameter_bytes(arrays: Mapping[str, np.ndarray]) -> bytes:
    stream = io.BytesIO()
    for name in sorted(arrays):
        stream.write(_header(arrays[name].dtype.name, arrays[name].shape))
        stream.write(arrays[name].tobytes())
    return stream.getvalue()


def read_parameters(stream: BinaryIO, parameters: Sequence[Parameter]) -> dict[str, np.ndarray]:
    """The program says what each record must be, so a record's header is compared, and not parsed."""
    remaining, arrays = stream.seek(0, io.SEEK_END) - stream.seek(0), {}
    for name, _, (shape, dtype), _, _ in sorted(one for one in parameters if one.stored):
        CheckedBuilder().sound(shape)
        header, size = _header(dtype.label, shape), math.prod(shape) * dtype.itemsize
        remaining -= len(header) + size
        if stream.read(len(header)) != header or remaining < 0:
            raise Malformed(
                f"it does not hold {name[:80]!r} as {dtype.label}{shape_text(shape)}, as the program says. It is "
                "cut short or damaged, or belongs to another model"
            )
        memory = np.empty(size, np.uint8)
        stream.readinto(memory)  # type: ignore[attr-defined]
        arrays[name] = (memory != 0 if dtype is as_dtype("bool") else memory.view(dtype.numpy)).reshape(shape)
    if remaining:
        raise Malformed("it holds more parameters than the program has, so it belongs to another model")
    return arrays
