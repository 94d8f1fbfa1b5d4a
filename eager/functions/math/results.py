"""What the functions of this package share: how they are named, and where their results go."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from ...core.views import write
from ..operands import checked

if TYPE_CHECKING:
    from ...tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])


def named(function: F, name: str, doc: str) -> F:
    """Gives a function that a factory made the name and the docstring under which it is published."""
    function.__name__ = function.__qualname__ = name
    function.__code__ = function.__code__.replace(co_name=name, co_qualname=name)  # what its frames show
    function.__doc__ = doc
    return function


def deliver(name: str, result: Tensor, out: Tensor | None) -> Tensor:
    """`result`, written into `out` if the caller gave one."""
    if out is None:
        return result
    write(checked(name, out), result, name)
    return out
