"""The normal distribution of vectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import oarlock
from oarlock.eager import Tensor
from oarlock.linalg import cholesky, triangular_solve

from .base import Distribution
from .terms import LOG_ROOT_TWO_PI, like, parameters


def _solve_lower(factor: Tensor, columns: Tensor) -> Tensor:
    return triangular_solve(factor, columns, upper=False)


def _on_vectors(function: Callable[[Tensor, Tensor], Tensor], factor: Tensor, vectors: Tensor) -> Tensor:
    """The vectors that share a matrix become the columns of one, so that it is not copied for each."""
    shared = max(vectors.ndim - factor.ndim + 1, 0)
    if not shared:
        return function(factor, vectors.unsqueeze(-1)).squeeze(-1)
    columns = vectors.flatten(0, shared - 1).moveaxis(0, -1)
    return function(factor, columns).moveaxis(-1, 0).unflatten(0, vectors.shape[:shared])


class MultivariateNormal(Distribution):
    """Takes one of the covariance, its inverse, and its lower Cholesky factor. The other two attributes are None."""

    def __init__(
        self,
        loc: Tensor | float,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
    ) -> None:
        matrices = covariance_matrix, precision_matrix, scale_tril
        given = [matrix for matrix in matrices if matrix is not None]
        if len(given) != 1:
            raise ValueError(
                "MultivariateNormal takes exactly one of covariance_matrix, precision_matrix and scale_tril"
            )
        (mean,) = parameters("MultivariateNormal", loc)
        mean, matrix = mean if mean.ndim else mean.reshape([1]), given[0].astype(mean.dtype)
        size, self.dtype = mean.shape[-1], mean.dtype
        if matrix.ndim < 2 or matrix.shape[-2:] != [size, size]:
            raise ValueError(
                f"MultivariateNormal: a matrix of {matrix.shape} does not fit a mean of {mean.shape}"
            )
        super().__init__(oarlock.broadcast_shape(matrix.shape[:-2], mean.shape[:-1]), [size])
        self.loc = mean.expand(self._extend_shape(()))
        self.covariance_matrix, self.precision_matrix, self.scale_tril = [
            None if other is None else matrix.expand([*self.batch_shape, size, size]) for other in matrices
        ]
        if precision_matrix is not None:  # with rows and columns reversed, its factor is that of the inverse
            inverse = cholesky(matrix.flip([-2, -1])).flip([-2, -1]).mT
            self._factor = _solve_lower(inverse, oarlock.eye(size, dtype=self.dtype))
        else:
            self._factor = cholesky(matrix) if scale_tril is None else matrix.tril()

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self._factor.square().sum(-1).expand_as(self.loc)

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        noise = oarlock.randn(self._extend_shape(shape), self.dtype)
        return self.loc + _on_vectors(oarlock.matmul, self._factor, noise)

    def _log_area(self) -> Tensor:
        return (self._factor.diagonal(0, -2, -1).log() + LOG_ROOT_TWO_PI).sum(-1)

    def _squared_distance(self, value: Tensor) -> Tensor:
        return _on_vectors(_solve_lower, self._factor, value - self.loc).square().sum(-1)

    def entropy(self) -> Tensor:
        return self._log_area() + oarlock.full(self.batch_shape, self.event_shape[0] / 2, self.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        return -0.5 * self._squared_distance(like(self.loc, value)) - self._log_area()

    def kl_divergence(self, other: Distribution) -> Tensor:
        if not isinstance(other, MultivariateNormal):
            return super().kl_divergence(other)
        if self.event_shape != other.event_shape:
            raise ValueError(f"kl_divergence: the events {self.event_shape} and {other.event_shape} differ")
        trace = _solve_lower(other._factor, self._factor).square().sum([-2, -1])
        return trace / 2 - other.log_prob(self.loc) - self.entropy()
