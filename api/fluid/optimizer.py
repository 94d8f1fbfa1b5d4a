"""Optimisers, with their older names and the keywords `parameter_list` and `regularization`."""

from __future__ import annotations

from typing import Any

from oarlock import optimizer as _new

__all__ = [
    "Adagrad", "AdagradOptimizer", "Adam", "AdamOptimizer", "Momentum", "MomentumOptimizer", "RMSProp",
    "RMSPropOptimizer", "SGD", "SGDOptimizer",
]  # fmt: skip


def _older(base: Any) -> Any:
    class Older(base):
        def __init__(
            self, *args: Any, parameter_list: Any = None, regularization: Any = None, **kwargs: Any
        ) -> None:
            renamed = {"parameters": parameter_list, "weight_decay": regularization}
            super().__init__(
                *args, **{key: item for key, item in renamed.items() if item is not None}, **kwargs
            )

        def minimize(
            self, loss: Any, startup_program: Any = None, parameter_list: Any = None, no_grad_set: Any = None
        ) -> Any:
            return super().minimize(loss, startup_program, parameter_list, no_grad_set)

    Older.__name__, Older.__qualname__, Older.__doc__ = base.__name__, base.__name__, base.__doc__
    return Older


SGD = SGDOptimizer = _older(_new.SGD)
Momentum = MomentumOptimizer = _older(_new.Momentum)
Adagrad = AdagradOptimizer = _older(_new.Adagrad)
Adam = AdamOptimizer = _older(_new.Adam)
RMSProp = RMSPropOptimizer = _older(_new.RMSProp)
