"""Loss scaling. The scale and its counters are tensors, so a captured step needs no Python to adapt them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from oarlock.eager import Tensor
from oarlock.eager.autograd.switches import no_autocast, no_grad
from oarlock.eager.core import precision
from oarlock.eager.core.mode import static_tracer
from oarlock.eager.core.views import write
from oarlock.eager.functions.creation import full
from oarlock.eager.functions.math import where
from oarlock.eager.functions.math.reduction import widened
from oarlock.optimizer import Optimizer

from .casting import is_active, is_on_gpu, warn_inactive

_SETTINGS = (
    "incr_ratio decr_ratio incr_every_n_steps decr_every_n_nan_or_inf use_dynamic_loss_scaling".split()
)


class _Unscaled:
    """An optimiser whose gradients have been unscaled since the last `update`."""

    def __init__(self, optimizer: Optimizer, are_finite: Tensor) -> None:
        self.optimizer, self.are_finite, self.has_stepped = optimizer, are_finite, False


def _unscale_once(grad: Any, inverse: Tensor) -> None:
    """Optimisers may share a gradient. A backward pass puts a new tensor in `.grad`, which lacks the mark."""
    if not getattr(grad, "_is_unscaled", False):
        write(grad, (widened(grad) * inverse.to(grad.place)).astype(grad.dtype), "GradScaler.unscale_")
        grad._is_unscaled = True


class GradScaler:
    """Multiplies the loss, so that small gradients do not underflow in float16, and skips a step that overflows.

    With `use_dynamic_loss_scaling`, the scale grows by `incr_ratio` after `incr_every_n_steps` good steps in a row,
    and shrinks by `decr_ratio` after `decr_every_n_nan_or_inf` bad ones. On a CPU it scales only if the latest
    `auto_cast` was in bfloat16.
    """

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
        if enable and not (incr_ratio > 1 > decr_ratio > 0):
            raise AssertionError(
                f"GradScaler needs incr_ratio > 1 > decr_ratio > 0, not {incr_ratio} and {decr_ratio}"
            )
        if enable and not is_on_gpu():
            warn_inactive("GradScaler")
        self._is_asked_for = bool(enable)
        self._has_scaled = False  # since the last `update`
        self._is_last_loss_scaled = False  # which outlasts an `update`, for the next optimiser
        self._incr_ratio, self._decr_ratio = incr_ratio, decr_ratio
        self._incr_every_n_steps, self._decr_every_n_nan_or_inf = incr_every_n_steps, decr_every_n_nan_or_inf
        self._use_dynamic_loss_scaling = use_dynamic_loss_scaling
        self._unscaled: tuple[_Unscaled, ...] = ()
        self._last_loss_scale: Tensor | None = None  # so does this: `update` may have changed the scale since
        self._start(init_loss_scaling, 0, 0)

    def _start(self, scale: float, good_steps: int, bad_steps: int) -> None:
        self._init_loss_scaling, self._scale = scale, full([1], scale, "float32")
        self._incr_count, self._decr_count = full([], good_steps, "int64"), full([], bad_steps, "int64")

    def is_enable(self) -> bool:
        """Whether losses are scaled."""
        return self._is_asked_for and (self._has_scaled or is_active(precision.latest.dtype))

    def is_use_dynamic_loss_scaling(self) -> bool:
        """Whether the scale adapts to overflows."""
        return self.is_enable() and self._use_dynamic_loss_scaling

    def get_init_loss_scaling(self) -> float:
        """The scale at the start."""
        return self._init_loss_scaling if self.is_enable() else 1.0

    def scale(self, var: Tensor) -> Tensor:
        """The loss times the scale, with at least one axis and at least float32's width."""
        if not isinstance(var, Tensor):
            raise TypeError(f"GradScaler.scale takes a Tensor, not a {type(var).__name__}")
        self._is_last_loss_scaled = self.is_enable()
        if not self._is_last_loss_scaled:
            return var
        if static_tracer() is not None:
            raise NotImplementedError(
                "GradScaler does not work in a static program. Use bfloat16 without it."
            )
        self._has_scaled, self._last_loss_scale = True, self._scale
        with no_autocast():
            return widened(var) * self._scale.to(var.place)

    def _must_unscale(self) -> bool:
        return self._is_asked_for and (self._is_last_loss_scaled or is_on_gpu())

    def _record_of(self, optimizer: Optimizer) -> _Unscaled | None:
        for record in self._unscaled:
            if record.optimizer is optimizer:
                return record
        return None

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divides the optimiser's gradients by the scale. `step` does it, unless it has been done to look at them."""
        if self._must_unscale():
            if self._record_of(optimizer) is not None:
                raise RuntimeError("unscale_() or step() has already been called since the last update()")
            self._unscale(optimizer)

    def _unscale(self, optimizer: Optimizer) -> _Unscaled:
        with no_grad(), no_autocast():
            scale = self._scale if self._last_loss_scale is None else self._last_loss_scale
            inverse, are_finite = 1 / scale.reshape([]), full([], True, "bool")
            for slot in optimizer._slots():
                grad = slot.parameter.grad
                if grad is not None:
                    _unscale_once(grad, inverse)
                    are_finite = are_finite & grad.isfinite().all().to(inverse.place)
        self._unscaled = (*self._unscaled, _Unscaled(optimizer, are_finite))
        return self._unscaled[-1]

    def _step_if_finite(self, optimizer: Optimizer, step: Callable[[], object]) -> None:
        record = self._record_of(optimizer) or self._unscale(optimizer)
        if record.has_stepped:
            raise RuntimeError("step() has already been called since the last update()")
        record.has_stepped = True
        optimizer._make_ready()  # so that a step and a skipped one leave the same kind of state
        if record.are_finite:
            step()

    def step(self, optimizer: Optimizer) -> None:
        """Takes the optimiser's step, unless a gradient holds an infinity or a NaN."""
        if not self._must_unscale():
            return optimizer.step()
        self._step_if_finite(optimizer, optimizer.step)
        if not self._use_dynamic_loss_scaling:  # then `update` need not be called
            self._unscaled = tuple([record for record in self._unscaled if record.optimizer is not optimizer])

    def update(self) -> None:
        """Adapts the scale to the steps since the last call. An overflow for any optimiser counts."""
        records, self._unscaled, self._has_scaled = self._unscaled, (), False
        if not (records and self._use_dynamic_loss_scaling):
            return
        is_good = records[0].are_finite
        for record in records[1:]:
            is_good = is_good & record.are_finite
        with no_autocast():
            good, bad = where(is_good, self._incr_count + 1, 0), where(is_good, 0, self._decr_count + 1)
            grows, shrinks = good >= self._incr_every_n_steps, bad >= self._decr_every_n_nan_or_inf
            grown = self._scale * self._incr_ratio
            scale = where(grows & grown.isfinite(), grown, self._scale)
            self._scale = where(shrinks, scale * self._decr_ratio, scale)
            self._incr_count, self._decr_count = where(grows, 0, good), where(shrinks, 0, bad)

    def minimize(
        self, optimizer: Optimizer, *args: Any, **kwargs: Any
    ) -> tuple[list[Any], list[tuple[Tensor, Tensor]]]:
        """`step` and `update` in one, by the optimiser's `minimize`. `backward()` has to come first."""
        if not self._must_unscale():
            return optimizer.minimize(*args, **kwargs)
        self._step_if_finite(optimizer, lambda: optimizer.minimize(*args, **kwargs))
        self.update()
        return [], optimizer.backward(*args, **kwargs)

    def state_dict(self) -> dict[str, Any]:
        """The scale, its counters and the settings, by Paddle's keys. It is empty if losses are not scaled."""
        if not self.is_enable():
            return {}
        counts = {"incr_count": self._incr_count.item(), "decr_count": self._decr_count.item()}
        return {
            "scale": self._scale.numpy().copy(),
            **counts,
            **{key: getattr(self, f"_{key}") for key in _SETTINGS},
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restores what `state_dict` gave. On a CPU, the empty state of a scaler that was off changes nothing."""
        if not self._is_asked_for or not (state_dict or is_on_gpu()):
            return
        if missing := [
            key for key in ("scale", "incr_count", "decr_count", *_SETTINGS) if key not in state_dict
        ]:
            raise RuntimeError(
                f"The state of the GradScaler lacks {missing}. Was it saved from one that was off?"
            )
        self._start(
            float(np.asarray(state_dict["scale"]).item()), state_dict["incr_count"], state_dict["decr_count"]
        )
        for key in _SETTINGS:
            setattr(self, f"_{key}", state_dict[key])
