"""Paddle's switches for mixed precision. Asking for it warns, and on every device nothing is cast."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.core.origin import warn_user
from oarlock.optimizer import Optimizer
from oarlock.runtime.dtypes import DTypeLike, bfloat16, float16

__all__ = ["GradScaler", "auto_cast", "decorate", "is_autocast_enabled"]


def _warn_inactive(name: str, instead: str) -> None:
    warn_user(f"{name} has no effect in oarlock, even on a GPU, where it has one in Paddle: {instead}")


def _refuse_underflow(optimizer: Any) -> None:
    """Without scaling, the small gradients of float16 parameters would silently be 0."""
    if not isinstance(optimizer, Optimizer):
        return
    for slot in optimizer._slots():
        if slot.parameter.dtype is float16 and slot.parameter.place.is_gpu_place():
            raise NotImplementedError(
                f"GradScaler does not scale the loss, which the float16 parameter {slot.parameter.name} on the "
                "GPU needs. Train in float32 or bfloat16, or scale it yourself and pass enable=False."
            )


def _check_half(name: str, dtype: DTypeLike) -> None:
    if dtype not in ("float16", "bfloat16", float16, bfloat16):
        raise ValueError(f"{name}: dtype must be 'float16' or 'bfloat16', not {dtype!r}")


class auto_cast:
    """A context, or a decorator, in which Paddle on a GPU would run suitable ops in `dtype`."""

    def __init__(
        self,
        enable: bool = True,
        custom_white_list: Iterable[str] | None = None,
        custom_black_list: Iterable[str] | None = None,
        level: str = "O1",
        dtype: DTypeLike = "float16",
        use_promote: bool = True,
    ) -> None:
        if level.upper() not in ("O0", "OD", "O1", "O2"):
            raise ValueError(f"auto_cast: level must be 'O0', 'OD', 'O1' or 'O2', not {level!r}")
        both = set(custom_white_list or ()) & set(custom_black_list or ())
        if both:
            raise ValueError(f"auto_cast: {sorted(both)} are in both custom_white_list and custom_black_list")
        if enable:
            _check_half("auto_cast", dtype)
            if level.upper() != "O0":
                _warn_inactive("auto_cast", "ops run in the dtypes of their operands")

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        pass

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        return wrapped


def is_autocast_enabled(device_type: str | None = None) -> bool:
    """Whether ops are being cast to half precision, which they never are."""
    return False


def decorate(
    models: Any,
    optimizers: Any = None,
    level: str = "O1",
    dtype: DTypeLike = "float16",
    master_weight: bool | None = None,
    save_dtype: DTypeLike | None = None,
    master_grad: bool = False,
    excluded_layers: Any = None,
) -> Any:
    """Gives `models`, or `(models, optimizers)`. Parameters keep their dtype at either level."""
    if level not in ("O1", "O2"):
        raise ValueError(f"decorate: level must be 'O1' or 'O2', not {level!r}")
    _check_half("decorate", dtype)
    if level == "O2":
        _warn_inactive("decorate", "parameters, gradients and checkpoints keep their dtypes")
    return models if optimizers is None else (models, optimizers)


class GradScaler:
    """Loss scaling, which only half-precision gradients need. It is always off, and the scale is 1."""

    def __init__(
        self,
        enable: bool = True,
        init_loss_scaling: float = 65536.0,
        incr_ratio: float = 2.0,
        decr_ratio: float = 0.5,
        incr_every_n_steps: int = 2000,
        decr_every_n_nan_or_inf: int = 1,
        use_dynamic_loss_scaling: bool = True,
    ) -> None:
        self._is_asked_for = enable
        if enable:
            _warn_inactive("GradScaler", "the loss is not scaled, and no step is skipped for an overflow")

    def is_enable(self) -> bool:
        """Whether losses are scaled."""
        return False

    def is_use_dynamic_loss_scaling(self) -> bool:
        """Whether the scale adapts to overflows."""
        return False

    def get_init_loss_scaling(self) -> float:
        """The scale at the start."""
        return 1.0

    def scale(self, var: Tensor) -> Tensor:
        """The loss times the scale."""
        return var

    def unscale_(self, optimizer: Any) -> None:
        """Divides the optimiser's gradients by the scale, which leaves them as they are."""

    def step(self, optimizer: Any) -> None:
        """Takes the optimiser's step."""
        if self._is_asked_for:
            _refuse_underflow(optimizer)
        optimizer.step()

    def update(self) -> None:
        """Adapts the scale, which stays 1."""

    def minimize(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """Calls the optimiser's `minimize`."""
        if self._is_asked_for:
            _refuse_underflow(optimizer)
        return optimizer.minimize(*args, **kwargs)

    def state_dict(self) -> dict[str, Any]:
        """The state of the scaling: empty, since it is off."""
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Accepts the state of any scaler, so that a run begun on an accelerator can go on."""
