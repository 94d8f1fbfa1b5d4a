"""Less common optimisers that take one step for each gradient. Their arithmetic is in `rules`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from oarlock.eager import Tensor
from oarlock.runtime.dtypes import int64

from ..io.checks import is_count
from ..nn.clip import ClipGradBase
from . import rules
from .first_order import _at_least_zero, _Moments
from .optimizer import Accumulator, Decay, Optimizer, Parameters, Rate, Slot

_MOMENTS = (Accumulator("moment1"), Accumulator("moment2"))


class NAdam(_Moments):
    """Adam with Nesterov's momentum, which rises from half of `beta1` at a pace that `momentum_decay` sets."""

    _group_options = ("beta1", "beta2", "epsilon", "momentum_decay")

    def __init__(
        self,
        learning_rate: Rate = 0.002,
        beta1: float | Tensor = 0.9,
        beta2: float | Tensor = 0.999,
        epsilon: float = 1e-08,
        momentum_decay: float = 0.004,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: ClipGradBase | None = None,
        name: str | None = None,
    ) -> None:
        self._set_decays(beta1, beta2, epsilon)
        self._momentum_decay = _at_least_zero("momentum_decay", momentum_decay)
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)

    def _accumulators(self, group: dict[str, Any]) -> Sequence[Accumulator]:
        return [
            *_MOMENTS,
            *[Accumulator(name, 1) for name in ("momentum_decay_pow", "beta2_pow", "mu_product")],
        ]

    def _updated(self, slot: Slot, value: Tensor, grad: Tensor, rate: float) -> Sequence[Tensor]:
        pace = slot.group.get("momentum_decay", self._momentum_decay)
        return rules.nadam(value, grad, rate, slot.state, *self._decays(slot.group), pace)


class RAdam(_Moments):
    """Adam, damped while the running square rests on few steps. The first steps use the running mean alone."""

    _group_options = ("beta1", "beta2", "epsilon")

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: float | Tensor = 0.9,
        beta2: float | Tensor = 0.999,
        epsilon: float = 1e-08,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: ClipGradBase | None = None,
        name: str | None = None,
    ) -> None:
        self._set_decays(beta1, beta2, epsilon)
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)

    def _accumulators(self, group: dict[str, Any]) -> Sequence[Accumulator]:
        return [*_MOMENTS, *[Accumulator(name, 1) for name in ("beta1_pow", "beta2_pow", "rho")]]

    def _updated(self, slot: Slot, value: Tensor, grad: Tensor, rate: float) -> Sequence[Tensor]:
        return rules.radam(value, grad, rate, slot.state, *self._decays(slot.group))


class Lamb(_Moments):
    """Adam with weight decay, whose step is scaled to the norm of the parameter.

    A parameter for which `exclude_from_weight_decay_fn` is true has no decay, and no scaling unless `always_adapt`.
    """

    _group_options = ("beta1", "beta2", "epsilon", "lamb_weight_decay", "exclude_from_weight_decay_fn")

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        lamb_weight_decay: float = 0.01,
        beta1: float | Tensor = 0.9,
        beta2: float | Tensor = 0.999,
        epsilon: float = 1e-06,
        parameters: Parameters = None,
        grad_clip: ClipGradBase | None = None,
        exclude_from_weight_decay_fn: Callable[[Tensor], bool] | None = None,
        multi_precision: bool = False,
        always_adapt: bool = False,
        name: str | None = None,
    ) -> None:
        self._set_decays(beta1, beta2, epsilon)
        self._lamb_weight_decay = _at_least_zero("lamb_weight_decay", lamb_weight_decay)
        self._exclude_from_weight_decay_fn = exclude_from_weight_decay_fn
        self._multi_precision, self.always_adapt = multi_precision, always_adapt
        super().__init__(learning_rate, parameters, None, grad_clip, name)

    def _accumulators(self, group: dict[str, Any]) -> Sequence[Accumulator]:
        return self._adam_accumulators(group)

    def _updated(self, slot: Slot, value: Tensor, grad: Tensor, rate: float) -> Sequence[Tensor]:
        decay = slot.group.get("lamb_weight_decay", self._lamb_weight_decay)
        is_exempt = slot.group.get("exclude_from_weight_decay_fn", self._exclude_from_weight_decay_fn)
        if is_exempt is not None and is_exempt(slot.parameter):
            decay = 0.0
        adapts = self.always_adapt or decay > 0
        return rules.lamb(value, grad, rate, slot.state, *self._decays(slot.group), decay, adapts)


class ASGD(Optimizer):
    """Gradient descent along the mean of the last `batch_num` gradients, all of which it stores."""

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        batch_num: int = 1,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: ClipGradBase | None = None,
        multi_precision: bool = False,
        name: str | None = None,
    ) -> None:
        if not is_count(batch_num):
            raise ValueError(f"ASGD: batch_num must be a positive integer, not {batch_num!r}")
        self._n, self._multi_precision = int(batch_num), multi_precision
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)

    def _accumulators(self, group: dict[str, Any]) -> Sequence[Accumulator]:
        return [
            Accumulator("d"),
            Accumulator("y", stacked=(self._n,)),
            Accumulator("m", is_single=True, dtype=int64),
        ]

    def _updated(self, slot: Slot, value: Tensor, grad: Tensor, rate: float) -> Sequence[Tensor]:
        return rules.asgd(value, grad, rate, slot.state)


class Rprop(Optimizer):
    """Moves each element by a step of its own, which `etas` shrink when its gradient changes sign, and else grow.

    The steps start at `learning_rate` and stay within `learning_rate_range`. Another rate, set later or by a group,
    scales them in proportion.
    """

    def __init__(
        self,
        learning_rate: float = 0.001,
        learning_rate_range: tuple[float, float] = (1e-05, 50),
        parameters: Parameters = None,
        etas: tuple[float, float] = (0.5, 1.2),
        grad_clip: ClipGradBase | None = None,
        multi_precision: bool = False,
        name: str | None = None,
    ) -> None:
        if not isinstance(learning_rate, float):
            raise TypeError(f"Rprop: learning_rate must be a float, not {learning_rate!r}")
        if not 0 < learning_rate_range[0] <= learning_rate <= learning_rate_range[1]:
            raise ValueError(f"Rprop: {learning_rate=} must lie in a positive {learning_rate_range=}")
        if not 0 < etas[0] < 1 < etas[1]:
            raise ValueError(f"Rprop: etas must be a factor between 0 and 1 and one above 1, not {etas}")
        self._initial_learning_rate, self._multi_precision = learning_rate, multi_precision
        self._learning_rate_range, self._etas = learning_rate_range, etas
        super().__init__(learning_rate, parameters, None, grad_clip, name)

    def _accumulators(self, group: dict[str, Any]) -> Sequence[Accumulator]:
        return [Accumulator("prevs"), Accumulator("learning_rates", self._initial_learning_rate)]

    def _updated(self, slot: Slot, value: Tensor, grad: Tensor, rate: float) -> Sequence[Tensor]:
        scale = rate / self._initial_learning_rate
        return rules.rprop(value, grad, scale, slot.state, self._etas, self._learning_rate_range)
