"""Products by cuBLAS. CuPy's own wrappers refuse to run while a stream is captured, so this uses NVIDIA's."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from types import ModuleType

from ..dtypes import DType, float32, float64
from .handles import Stream

# cuBLAS picks its algorithm, and so its order of additions, by alignment and workspace too.
ALIGNMENT = 256
WORKSPACE_BYTES = 32 << 20
_FACTORS: dict[DType, ctypes.Array] = {
    float32: (ctypes.c_float * 2)(1, 0),
    float64: (ctypes.c_double * 2)(1, 0),
}
# Members of cuBLAS's enumerations.
_NOT_TRANSPOSED, _DEFAULT_ALGORITHM, _COMPUTE_FLOAT32, _NO_NARROW_SUMS = 0, -1, 68, 16
_HALVES = {"float16": 2, "bfloat16": 14}


class Cublas:
    """A handle, which is not for two threads at once."""

    def __init__(self, bindings: ModuleType) -> None:
        self._blas, self._handle = bindings, bindings.create()

    def use(self, stream: Stream) -> None:
        self._blas.set_stream(self._handle, stream.ptr)

    def multiply(self, dtype: DType, sizes: Sequence[int], addresses: Sequence[int], stream: Stream) -> None:
        """`out = x @ y` for batches of dense matrices. Halves are added up in float32, on the tensor cores."""
        (batch, m, k, n), (out, x, y, workspace), blas = sizes, addresses, self._blas
        if max(sizes) >> 31:
            raise ValueError(f"cuBLAS takes sizes below 2**31, not {batch} products of {m} x {k} x {n}")
        self.use(stream)
        blas.set_workspace(self._handle, workspace, WORKSPACE_BYTES)  # setting the stream has reset it
        wide = float32 if dtype.is_half else dtype
        one = ctypes.addressof(_FACTORS[wide])
        kind = [_HALVES[dtype.label]] if dtype.is_half else []
        # cuBLAS reads columns, and so sees each matrix transposed: the operands change places.
        left, right, result = (y, *kind, n, k * n), (x, *kind, k, m * k), (out, *kind, n, m * n)
        problem = (
            _NOT_TRANSPOSED,
            _NOT_TRANSPOSED,
            n,
            m,
            k,
            one,
            *left,
            *right,
            one + wide.itemsize,
            *result,
            batch,
        )
        if dtype.is_half:
            blas.set_math_mode(self._handle, _NO_NARROW_SUMS)
            blas.gemm_strided_batched_ex(self._handle, *problem, _COMPUTE_FLOAT32, _DEFAULT_ALGORITHM)
        elif dtype is float32:
            blas.sgemm_strided_batched(self._handle, *problem)
        else:
            blas.dgemm_strided_batched(self._handle, *problem)
