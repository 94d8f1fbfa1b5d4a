"""Names that Paddle's model suites import for features that oarlock lacks. Each imports, and raises when it is called.

docs/paddle.md lists the same table.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, NoReturn


class Lack(NamedTuple):
    names: str
    instead: str


MISSING = {
    "sparse": Lack(
        "coalesce matmul sparse_coo_tensor sparse_csr_tensor transpose",
        "there are no sparse tensors; use dense ones, or `gather` and `index_add`",
    ),
    "utils.cpp_extension": Lack(
        "CUDAExtension CppExtension load setup",
        "there are no custom ops in C++; write the op with tensor functions, or as a `PyLayer`",
    ),
}


def missing_names(module: str) -> Callable[[str], object]:
    """A `__getattr__` for one of the table's modules."""
    path = module.removeprefix("oarlock.")
    names, instead = MISSING[path]

    def find(name: str) -> object:
        if name not in names.split():
            raise AttributeError(f"module {module!r} has no attribute {name!r}: {instead}")

        def refuse(*args: object, **kwargs: object) -> NoReturn:
            raise NotImplementedError(f"oarlock lacks {path}.{name}: {instead}")

        return refuse

    return find
