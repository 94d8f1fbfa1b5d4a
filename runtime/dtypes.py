"""Element types. There is one `DType` object for each, so they compare by identity."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

_BY_NAME: dict[str, DType] = {}
FROM_NUMPY: dict[np.dtype, DType] = {}


class DType:
    """The type of a tensor's elements, such as `oarlock.float32`."""

    def __init__(self, label: str, kind: str) -> None:
        self.label = label
        self.itemsize: int = 2 if label == "bfloat16" else self.numpy.itemsize
        self.is_bool = kind == "bool"
        self.is_integer = kind == "integer"
        self.is_floating_point = kind == "float"
        self.is_complex = kind == "complex"
        self.is_half = self.is_floating_point and self.itemsize == 2
        self.differentiable = self.is_floating_point or self.is_complex
        _BY_NAME[label] = self

    @functools.cached_property
    def numpy(self) -> np.dtype:
        """NumPy's dtype, which `FROM_NUMPY` knows from then on. Arrays from outside go through `as_dtype`."""
        if self.label == "bfloat16":
            import ml_dtypes  # noqa: F401  # teaches NumPy the name, and takes a second to import
        FROM_NUMPY[np.dtype(self.label)] = self
        return np.dtype(self.label)

    @property
    def name(self) -> str:
        return self.label.upper()

    def __repr__(self) -> str:
        return f"paddle.{self.label}"

    def __reduce__(self) -> tuple[Callable[[str], DType], tuple[str]]:
        return as_dtype, (self.label,)


bool_ = DType("bool", "bool")
uint8 = DType("uint8", "integer")
int8 = DType("int8", "integer")
int16 = DType("int16", "integer")
int32 = DType("int32", "integer")
int64 = DType("int64", "integer")
float16 = DType("float16", "float")
bfloat16 = DType("bfloat16", "float")
float32 = DType("float32", "float")
float64 = DType("float64", "float")
complex64 = DType("complex64", "complex")
complex128 = DType("complex128", "complex")

DTypeLike = DType | str | np.dtype | type


def computed(dtype: DType) -> DType:
    """The dtype of the registers that hold elements of `dtype`: halves are stored narrow, and computed in float32."""
    return float32 if dtype.is_half else dtype


def real_dtype(dtype: DType) -> DType:
    """That of each part of a complex number. Any other dtype is its own."""
    return float32 if dtype is complex64 else float64 if dtype is complex128 else dtype


def complex_dtype(dtype: DType) -> DType:
    """The complex dtype that has the precision of this one."""
    return complex128 if real_dtype(dtype) is float64 else complex64


def as_dtype(spec: DTypeLike) -> DType:
    """The `DType` that a name, a NumPy dtype or a Python number type stands for."""
    if isinstance(spec, DType):
        return spec
    if isinstance(spec, str) and spec in _BY_NAME:
        return _BY_NAME[spec]
    try:
        if spec is not None:
            given = np.dtype(spec)
            if given in FROM_NUMPY or _BY_NAME[given.name].numpy == given:
                return FROM_NUMPY[given]
    except (KeyError, TypeError):
        pass
    raise TypeError(f"{spec!r} is not a supported dtype; choose from {', '.join(_BY_NAME)}")
