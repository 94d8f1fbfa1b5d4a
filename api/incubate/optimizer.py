"""Optimisers that average the parameters which another optimiser trains."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.autograd.switches import no_grad
from oarlock.eager.core.mode import static_tracer
from oarlock.eager.core.views import write
from oarlock.eager.functions.creation import zeros_like
from oarlock.eager.layers.loading import NAME_TABLE
from oarlock.io.checks import expect, is_count
from oarlock.optimizer import LBFGS
from oarlock.optimizer.lr import LRScheduler
from oarlock.optimizer.optimizer import Accumulator, Optimizer, Parameters, Slot
from oarlock.runtime.dtypes import float32, int64
from oarlock.runtime.ops.arithmetic import where

__all__ = ["LBFGS", "LookAhead", "ModelAverage"]

_LONGEST_SUM = 16384  # a running sum is put aside after so many steps, before it loses precision
_LOOK_AHEAD_KEY = re.compile(r"_(slow|lookahead_step)_\d+$")


def _require_dynamic(owner: object, executor: object = None) -> None:
    if executor is not None or static_tracer() is not None:
        raise NotImplementedError(f"{type(owner).__name__} works only in dynamic mode, without an executor")


class ModelAverage(Optimizer):
    """Each `step` adds the parameters to a window, and `apply` puts the mean of the last two windows in their place.

    A window closes when it has `average_window_rate` of all steps so far, kept between the two limits.
    """

    def __init__(
        self,
        average_window_rate: float,
        parameters: Parameters = None,
        min_average_window: int = 10000,
        max_average_window: int = 10000,
        name: str | None = None,
    ) -> None:
        _require_dynamic(self)
        if min_average_window > max_average_window:
            raise ValueError(f"ModelAverage: {min_average_window=} is greater than {max_average_window=}")
        self.average_window = average_window_rate
        self.min_average_window, self.max_average_window = min_average_window, max_average_window
        self._is_applied = False
        super().__init__(0.0, parameters, name=name)

    def _accumulators(self, group: dict[str, Any]) -> Sequence[Accumulator]:
        counts = ("num_accumulates", "old_num_accumulates", "num_updates")
        return [
            *[Accumulator(name) for name in ("sum_1", "sum_2", "sum_3", "restore")],
            *[Accumulator(name, is_single=True, dtype=int64) for name in counts],
        ]

    def _updated(self, slot: Slot, value: Tensor, grad: Tensor, rate: float) -> Sequence[Tensor]:
        recent, aside, closed, kept, count, closed_count, steps = slot.state
        recent, count, steps, zero = recent + value, count + 1, steps + 1, zeros_like(recent)
        share = (steps.astype(float32) * self.average_window).astype(int64)
        closes = (count >= share.clip(self.min_average_window, self.max_average_window)).reshape([])
        is_long, window = (steps % _LONGEST_SUM == 0).reshape([]), recent + aside
        return (
            value,
            where(closes | is_long, zero, recent),
            where(closes, zero, where(is_long, window, aside)),
            where(closes, window, closed),
            kept,
            where(closes, zeros_like(count), count),
            where(closes, count, closed_count),
            steps,
        )

    @contextlib.contextmanager
    def apply(self, executor: None = None, need_restore: bool = True) -> Iterator[None]:
        """The parameters hold their means during the block. One that no step has seen stays as it is."""
        _require_dynamic(self, executor)
        with no_grad():
            for slot in self._trained():
                self._follow_parameter(slot)
                recent, aside, closed, kept, count, closed_count, _ = slot.state
                write(kept, slot.parameter.astype(kept.dtype), "ModelAverage.apply")
                total = (count + closed_count).reshape([])
                mean = where(total > 0, (recent + aside + closed) / total.astype(kept.dtype), kept)
                write(slot.parameter, mean.astype(slot.parameter.dtype), "ModelAverage.apply")
        self._is_applied = True
        try:
            yield
        finally:
            if need_restore:
                self.restore()

    def restore(self, executor: None = None) -> None:
        """Gives the parameters the values that they had before `apply`. Without one, it does nothing."""
        _require_dynamic(self, executor)
        if self._is_applied:
            with no_grad():
                for slot in self._trained():
                    write(slot.parameter, slot.state[3].astype(slot.parameter.dtype), "ModelAverage.restore")
            self._is_applied = False

    def _keep_master_weights(self, wanted: bool) -> None:
        """It never does: another optimiser changes the parameters, so copies would add no precision."""

    def _trained(self) -> list[Slot]:
        return [slot for slot in self._slots() if slot.state]


class LookAhead(Optimizer):
    """Every `k` steps of `inner_optimizer`, keeps only the share `alpha` of the way that they have gone."""

    def __init__(
        self, inner_optimizer: Optimizer, alpha: float = 0.5, k: int = 5, name: str | None = None
    ) -> None:
        _require_dynamic(self)
        expect(
            isinstance(inner_optimizer, Optimizer), f"LookAhead needs an optimizer, not {inner_optimizer!r}"
        )
        expect(0 <= alpha <= 1, f"LookAhead: alpha must lie between 0 and 1, not {alpha}")
        expect(is_count(k), f"LookAhead: k must be a positive integer, not {k!r}")
        self.inner_optimizer, self.alpha, self.k = inner_optimizer, alpha, k
        self._inner_slots = {slot.parameter: slot for slot in inner_optimizer._slots()}
        super().__init__(0.0, list(self._inner_slots), name=name)

    def _accumulators(self, group: dict[str, Any]) -> Sequence[Accumulator]:
        return [Accumulator("slow"), Accumulator("lookahead_step", is_single=True, dtype=int64)]

    def _updated(self, slot: Slot, value: Tensor, grad: Tensor, rate: float) -> Sequence[Tensor]:
        steps = slot.state[1] + 1
        slow = where((steps == 1).reshape([]), value, slot.state[0])
        is_due, blend = (steps % self.k == 0).reshape([]), value * self.alpha + slow * (1 - self.alpha)
        return where(is_due, blend, value), where(is_due, blend, slow), steps

    def get_lr(self) -> float:
        """That of the inner optimiser, which `set_lr` and `set_lr_scheduler` change too."""
        return self.inner_optimizer.get_lr()

    def set_lr(self, value: float) -> None:
        self.inner_optimizer.set_lr(value)

    def set_lr_scheduler(self, scheduler: LRScheduler) -> None:
        self.inner_optimizer.set_lr_scheduler(scheduler)

    def step(self) -> None:
        """A step of the inner optimiser, and then the pull back if it is due."""
        self.inner_optimizer.step()
        super().step()

    def _keep_master_weights(self, wanted: bool) -> None:
        self.inner_optimizer._keep_master_weights(wanted)

    def _make_ready(self) -> None:
        self.inner_optimizer._make_ready()
        super()._make_ready()

    def _follow_parameter(self, slot: Slot) -> None:
        """The pull back has to reach the master weight from which the inner optimiser takes its next step."""
        super()._follow_parameter(slot)
        if slot.parameter.dtype.is_half:
            slot.master = self._inner_slots[slot.parameter].master

    def state_dict(self) -> dict[str, Any]:
        """Its own state, and that of the inner optimiser."""
        return super().state_dict() | self.inner_optimizer.state_dict()

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Paddle saves nothing of the inner optimiser, which such a state leaves as it is."""
        own = {key: held for key, held in state_dict.items() if _LOOK_AHEAD_KEY.search(key)}
        if inner := {key: held for key, held in state_dict.items() if key not in own and key != NAME_TABLE}:
            self.inner_optimizer.set_state_dict(inner)
        super().set_state_dict(own)

    load_state_dict = set_state_dict

    def minimize(
        self,
        loss: Tensor,
        startup_program: Any = None,
        parameters: Iterable[Tensor] | None = None,
        no_grad_set: Iterable[Tensor | str] | None = None,
    ) -> tuple[list[Any], list[tuple[Tensor, Tensor]]]:
        """`step` for `parameters`, less `no_grad_set`."""
        _, pairs = self.inner_optimizer.minimize(loss, startup_program, parameters, no_grad_set)
        return self.apply_gradients(pairs), pairs
