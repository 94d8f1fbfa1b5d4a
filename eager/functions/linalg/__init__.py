"""Products, norms and factorisations. `__all__` lists the names that are also public at the top level."""

from .products import matmul

__all__ = ["matmul"]
