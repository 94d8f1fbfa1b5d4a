"""Methods that call the user's function. Capture converts them, so that it follows that function too."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from oarlock.runtime.roles import Role

from ..core.views import write
from ..functions.structure.arguments import tensor

__role__ = Role.CONVERTED

if TYPE_CHECKING:
    from ..tensor import Tensor


class ApplyingMethods:
    def apply(self: Any, func: Callable[[Tensor], Tensor]) -> Tensor:
        """`func(self)`, for a tensor that needs no gradient."""
        if not self.stop_gradient:
            raise RuntimeError(
                "apply takes a tensor that needs no gradient; call the function itself, or detach() first"
            )
        return tensor(func(self), "apply")

    def apply_(self: Any, func: Callable[[Tensor], Tensor]) -> Tensor:
        """`apply`, written into this tensor, which it returns."""
        write(self, self.apply(func), "apply_")
        return self
