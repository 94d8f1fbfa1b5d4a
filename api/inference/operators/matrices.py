"""Products, norms, factorisations and Fourier transforms."""

from __future__ import annotations

import oarlock as paddle
from oarlock import fft, linalg, signal
from oarlock.eager import Tensor
from oarlock.nn import functional as F

from .operands import Entry, Integers, axes_or_all, by_name, number, same_names


def _p_norm(
    x: Tensor, *, porder: float, axis: int, epsilon: float, keepdim: bool, asvector: bool = False
) -> Tensor:
    """`epsilon` is only for Paddle's gradient."""
    return linalg.vector_norm(x, porder, None if asvector else axis, keepdim)


def _frobenius_norm(x: Tensor, axis: Integers, *, keep_dim: bool, reduce_all: bool) -> Tensor:
    return linalg.vector_norm(x, 2, None if reduce_all else axes_or_all(axis), keep_dim)


def _norm(x: Tensor, *, axis: int, epsilon: float, is_test: bool) -> tuple[Tensor, Tensor]:
    lengths = (x.square().sum(axis, keepdim=True) + epsilon).sqrt()
    return x / lengths, lengths


def _qr(x: Tensor, *, mode: str) -> tuple[Tensor | None, ...]:
    return (None, linalg.qr(x, mode)) if mode == "r" else tuple(linalg.qr(x, mode))


def _linear_v2(x: Tensor, weight: Tensor, bias: Tensor, *, transpose_weight: bool = False) -> Tensor:
    return F.linear(x, weight.t() if transpose_weight else weight, bias)


def _fft_r2c(x: Tensor, *, axes: list[int], normalization: str, forward: bool, onesided: bool) -> Tensor:
    one_sided, whole = (fft.rfftn, fft.fftn) if forward else (fft.ihfftn, fft.ifftn)
    return (one_sided if onesided else whole)(x, None, axes, normalization)


def _fft_c2c(x: Tensor, *, axes: list[int], normalization: str, forward: bool) -> Tensor:
    return (fft.fftn if forward else fft.ifftn)(x, None, axes, normalization)


def _stft(
    x: Tensor, window: Tensor, *, n_fft: int, hop_length: int, normalized: bool, onesided: bool
) -> Tensor:
    return signal.stft(
        x, n_fft, hop_length, window=window, center=False, normalized=normalized, onesided=onesided
    )


def _fft_c2r(x: Tensor, *, axes: list[int], normalization: str, forward: bool, last_dim_size: int) -> Tensor:
    lengths = [*(x.shape[axis] for axis in axes[:-1]), last_dim_size] if last_dim_size > 0 else None
    return (fft.hfftn if forward else fft.irfftn)(x, lengths, axes, normalization)


def _eigvalsh(x: Tensor, *, uplo: str, is_test: bool) -> Tensor:
    return linalg.eigvalsh(x, uplo)


def _lu(x: Tensor, *, pivot: bool) -> object:
    return tuple(linalg.lu(x, pivot, get_infos=True))


def _lstsq(x: Tensor, y: Tensor, rcond: Tensor, *, driver: str) -> object:
    return tuple(linalg.lstsq(x, y, number(rcond), driver))


def _matrix_rank(x: Tensor, tol: Tensor | float, *, use_default_tol: bool, hermitian: bool) -> Tensor:
    return linalg.matrix_rank(x, None if use_default_tol else tol, hermitian)


def _matrix_rank_atol_rtol(x: Tensor, atol: Tensor, rtol: Tensor | None, *, hermitian: bool) -> Tensor:
    return linalg.matrix_rank(x, hermitian=hermitian, atol=atol, rtol=rtol)


def _legacy_matmul(x: Tensor, y: Tensor, *, transpose_x: bool, transpose_y: bool, alpha: float) -> Tensor:
    return paddle.matmul(x, y, transpose_x, transpose_y) * alpha


def _matmul_with_flatten(x: Tensor, y: Tensor, *, x_num_col_dims: int, y_num_col_dims: int) -> Tensor:
    return paddle.tensordot(x.flatten(x_num_col_dims), y.flatten(0, y_num_col_dims - 1), 1)


def _einsum(operands: list[Tensor], *, equation: str) -> Tensor:
    return paddle.einsum(equation, *operands)


def _squared_l2_norm(x: Tensor) -> Tensor:
    return x.square().sum().reshape([1])


TABLE: dict[str, Entry] = {
    **same_names(paddle, "addmm baddbmm bmm cross dist dot inverse kron matmul mv"),
    **same_names(
        linalg,
        """cholesky cholesky_solve det eig eigh eigvals lu_solve lu_unpack matrix_power multi_dot slogdet solve svd
        svdvals triangular_solve""",
    ),
    **by_name(_fft_c2c, _fft_c2r, _fft_r2c, _frobenius_norm, _linear_v2, _norm, _p_norm, _qr, _stft),
    **by_name(_legacy_matmul, _lstsq, _lu, _matmul_with_flatten, _matrix_rank, _matrix_rank_atol_rtol),
    "bilinear": F.bilinear,
    "matrix_rank_tol": _matrix_rank,
    **by_name(_eigvalsh, _einsum, _squared_l2_norm),
}
