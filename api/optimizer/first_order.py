"""The optimisers that take one step for each gradient. Their arithmetic is in `rules`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.core.origin import warn_user

from ..nn.clip import ClipGradBase
from ..regularizer import L2Decay
from . import rules
from .optimizer import Accumulator, Decay, Optimizer, Parameters, Rate, Slot


def _at_least_zero(name: str, value: Any, below: float = float("inf")) -> Any:
    if value is None or not (isinstance(value, Tensor) or 0 <= value < below):
        raise ValueError(f"{name} must lie in [0, {below}), not {value}")
    return value


class SGD(Optimizer):
    """Plain gradient descent. `multi_precision` keeps a float32 copy of each half-precision parameter."""

    _takes_complex = True

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: ClipGradBase | None = None,
        multi_precision: bool = False,
        name: str | None = None,
    ) -> None:
        self._multi_precision = multi_precision
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)

    def _updated(self, slot: Slot, value: Tensor, grad: Tensor, rate: float) -> Sequence[Tensor]:
        return rules.sgd(value, grad, rate)


class Momentum(Optimizer):
    """Gradient descent along a decaying sum of the gradients. `use_multi_tensor` changes no result."""

    _group_options = ("momentum", "use_nesterov", "rescale_grad")
    _takes_complex = True
    _idle_decay = ("", 0.0)  # the method and the coefficient, while `regularization` is no L2 decay

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        momentum: float = 0.9,
        parameters: Parameters = None,
        use_nesterov: bool = False,
        weight_decay: Decay = None,
        grad_clip: ClipGradBase | None = None,
        multi_precision: bool = False,
        rescale_grad: float = 1.0,
        use_multi_tensor: bool = False,
        name: str | None = None,
    ) -> None:
        self._momentum, self._use_nesterov = _at_least_zero("momentum", momentum), bool(use_nesterov)
        self._multi_precision, self._rescale_grad = multi_precision, rescale_grad
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        if weight_decay == 0:
            self._idle_decay = ("l2_decay", 0.0)

    @property
    def _regularization_method(self) -> str:
        """Either "l2_decay" or "". Scripts that schedule the decay assign this and the coefficient."""
        return "l2_decay" if isinstance(self.regularization, L2Decay) else self._idle_decay[0]

    @_regularization_method.setter
    def _regularization_method(self, method: str) -> None:
        self._set_l2_decay(method, self._regularization_coeff)

    @property
    def _regularization_coeff(self) -> float:
        return self.regularization._coeff if isinstance(self.regularization, L2Decay) else self._idle_decay[1]

    @_regularization_coeff.setter
    def _regularization_coeff(self, coeff: float) -> None:
        self._set_l2_decay(self._regularization_method, coeff)

    def _set_l2_decay(self, method: str, coeff: float) -> None:
        if method not in ("", "l2_decay"):
            raise ValueError(f"Momentum: _regularization_method must be '' or 'l2_decay', not {method!r}")
        if any([isinstance(entry, dict) for entry in self._param_groups]):
            warn_user("As in Paddle, Momentum's groups keep the weight decay that they were given")
            return
        if self.regularization is None or isinstance(self.regularization, L2Decay):
            # A new regulariser, since parameters and other optimisers may share the old one.
            self.regularization = L2Decay(coeff) if method else None
        elif method:
            raise NotImplementedError(f"Momentum cannot add an L2 decay to its {self.regularization}")
        self._idle_decay = (method, 0.0 if method else coeff)

    def _accumulators(self, group: dict[str, Any]) -> Sequence[Accumulator]:
        return [Accumulator("velocity")]

    def _regularized(self, slot: Slot, value: Tensor, grad: Tensor) -> Tensor:
        scale = slot.group.get("rescale_grad", self._rescale_grad)
        return super()._regularized(slot, value, grad if scale == 1 else grad * scale)

    def _lends_decay(self, group: dict[str, Any]) -> bool:
        """Paddle's Momentum alone lets a group's None turn off an L2 decay."""
        if isinstance(self.regularization, L2Decay):
            return "weight_decay" not in group
        return super()._lends_decay(group)

    def _updated(self, slot: Slot, value: Tensor, grad: Tensor, rate: float) -> Sequence[Tensor]:
        decay = slot.group.get("momentum", self._momentum)
        nesterov = slot.group.get("use_nesterov", self._use_nesterov)
        return rules.momentum(value, grad, rate, slot.state, decay, nesterov)


class _Moments(Optimizer):
    """The options of the optimisers that keep running moments of the gradient."""

    def _set_decays(self, beta1: Any, beta2: Any, epsilon: Any) -> None:
        self._beta1, self._beta2 = _at_least_zero("beta1", beta1, 1), _at_least_zero("beta2", beta2, 1)
        self._epsilon = _at_least_zero("epsilon", epsilon)

    def _decays(self, group: dict[str, Any]) -> tuple[Any, Any, Any]:
        return (
            group.get("beta1", self._beta1),
            group.get("beta2", self._beta2),
            group.get("epsilon", self._epsilon),
        )

    def _adam_accumulators(self, group: dict[str, Any]) -> list[Accumulator]:
        beta1, beta2, _ = self._decays(group)
        powers = [
            Accumulator("beta1_pow_acc", beta1, is_single=True),
            Accumulator("beta2_pow_acc", beta2, is_single=True),
        ]
        return [Accumulator("moment1"), Accumulator("moment2"), *powers]


class Adam(_Moments):
    """Scales the running mean of the gradient by the root of its running square, both corrected for bias.

    `amsgrad` uses the greatest running square so far. `use_multi_tensor` changes no result.
    """

    _group_options = ("beta1", "beta2", "epsilon", "lazy_mode")

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: float | Tensor = 0.9,
        beta2: float | Tensor = 0.999,
        epsilon: float | Tensor = 1e-08,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: ClipGradBase | None = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        use_multi_tensor: bool = False,
        amsgrad: bool = False,
        name: str | None = None,
    ) -> None:
        self._set_decays(beta1, beta2, epsilon)
        self._lazy_mode, self._multi_precision, self._amsgrad = lazy_mode, multi_precision, amsgrad
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)

    def _accumulators(self, group: dict[str, Any]) -> Sequence[Accumulator]:
        if group.get("lazy_mode", self._lazy_mode):
            raise NotImplementedError(
                "lazy_mode=True needs sparse gradients, and all gradients here are dense"
            )
        return self._adam_accumulators(group) + ([Accumulator("moment2_max")] if self._amsgrad else [])

    def _updated(self, slot: Slot, value: Tensor, grad: Tensor, rate: float) -> Sequence[Tensor]:
        return rules.adam(value, grad, rate, slot.state, *self._decays(slot.group))


class AdamW(Adam):
    """Adam, with a weight decay that shrinks the parameter itself and leaves its gradient alone.

    `apply_decay_param_fun(name)` says whether a parameter decays; `lr_ratio(parameter)` scales its rate.
    """

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: float | Tensor = 0.9,
        beta2: float | Tensor = 0.999,
        epsilon: float = 1e-08,
        parameters: Parameters = None,
        weight_decay: float | Tensor = 0.01,
        use_lowprecision_moment: bool = False,
        lr_ratio: Callable[[Tensor], float] | None = None,
        apply_decay_param_fun: Callable[[str], bool] | None = None,
        grad_clip: ClipGradBase | None = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        amsgrad: bool = False,
        name: str | None = None,
    ) -> None:
        if use_lowprecision_moment:
            raise NotImplementedError("AdamW: use_lowprecision_moment=True is not supported")
        if lr_ratio is not None and not callable(lr_ratio):
            raise TypeError(f"AdamW: lr_ratio must be callable, not {lr_ratio!r}")
        self._weight_decay = self._checked_decay(weight_decay)
        self._lr_ratio, self._apply_decay_param_fun = lr_ratio, apply_decay_param_fun
        shared = learning_rate, beta1, beta2, epsilon, parameters, None, grad_clip, lazy_mode, multi_precision
        super().__init__(*shared, amsgrad=amsgrad, name=name)

    def _checked_decay(self, weight_decay: Any) -> float | Tensor:
        if not isinstance(weight_decay, int | float | Tensor):
            raise TypeError(f"AdamW: weight_decay must be a number or a Tensor, not {weight_decay!r}")
        return weight_decay

    def _impose_decay(self, group: dict[str, Any], parameter: Tensor) -> None:
        self._checked_decay(group.get("weight_decay", 0))  # it is no regulariser, and `_updated` reads it

    def _updated(self, slot: Slot, value: Tensor, grad: Tensor, rate: float) -> Sequence[Tensor]:
        if self._lr_ratio is not None:
            rate = rate * self._lr_ratio(slot.parameter)
        if self._apply_decay_param_fun is None or self._apply_decay_param_fun(slot.parameter.name):
            decay = slot.group.get("weight_decay", self._weight_decay)
            kept = 1 - rate * (decay.item() if isinstance(decay, Tensor) else decay)
            return rules.adamw(value, kept, grad, rate, slot.state, *self._decays(slot.group))
        return rules.adam(value, grad, rate, slot.state, *self._decays(slot.group))


class Adamax(_Moments):
    """Adam, with a decaying maximum of the gradient's magnitude in place of its root mean square."""

    _group_options = ("beta1", "beta2", "epsilon")

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: float | Tensor = 0.9,
        beta2: float | Tensor = 0.999,
        epsilon: float | Tensor = 1e-08,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: ClipGradBase | None = None,
        name: str | None = None,
    ) -> None:
        self._set_decays(beta1, beta2, epsilon)
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)

    def _accumulators(self, group: dict[str, Any]) -> Sequence[Accumulator]:
        return [
            Accumulator("moment"),
            Accumulator("inf_norm"),
            Accumulator("beta1_pow_acc", self._decays(group)[0], is_single=True),
        ]

    def _updated(self, slot: Slot, value: Tensor, grad: Tensor, rate: float) -> Sequence[Tensor]:
        return rules.adamax(value, grad, rate, slot.state, *self._decays(slot.group))


class RMSProp(Optimizer):
    """Divides the gradient by the root of `epsilon` plus its running square, or variance if `centered`."""

    _group_options = ("rho", "epsilon", "momentum", "centered")

    def __init__(
        self,
        learning_rate: Rate,
        rho: float = 0.95,
        epsilon: float = 1e-06,
        momentum: float = 0.0,
        centered: bool = False,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: ClipGradBase | None = None,
        name: str | None = None,
    ) -> None:
        self._rho, self._epsilon = _at_least_zero("rho", rho), _at_least_zero("epsilon", epsilon)
        self._momentum, self._centered = _at_least_zero("momentum", momentum), centered
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)

    def _accumulators(self, group: dict[str, Any]) -> Sequence[Accumulator]:
        return [Accumulator("momentum"), Accumulator("mean_square"), Accumulator("mean_grad")]

    def _updated(self, slot: Slot, value: Tensor, grad: Tensor, rate: float) -> Sequence[Tensor]:
        group = slot.group
        rho, epsilon = group.get("rho", self._rho), group.get("epsilon", self._epsilon)
        decay, centered = group.get("momentum", self._momentum), group.get("centered", self._centered)
        return rules.rmsprop(value, grad, rate, slot.state, rho, epsilon, decay, centered)


class Adagrad(Optimizer):
    """Divides the gradient by the root of the sum of all its squares so far."""

    _group_options = ("epsilon", "initial_accumulator_value")

    def __init__(
        self,
        learning_rate: Rate,
        epsilon: float = 1e-06,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: ClipGradBase | None = None,
        name: str | None = None,
        initial_accumulator_value: float = 0.0,
    ) -> None:
        self._epsilon = _at_least_zero("epsilon", epsilon)
        self.initial_accumulator_value = _at_least_zero(
            "initial_accumulator_value", initial_accumulator_value
        )
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)

    def _accumulators(self, group: dict[str, Any]) -> Sequence[Accumulator]:
        return [Accumulator("moment", group.get("initial_accumulator_value", self.initial_accumulator_value))]

    def _updated(self, slot: Slot, value: Tensor, grad: Tensor, rate: float) -> Sequence[Tensor]:
        return rules.adagrad(value, grad, rate, slot.state, slot.group.get("epsilon", self._epsilon))


class Adadelta(Optimizer):
    """Scales the gradient by the running root mean square of the updates over that of the gradient."""

    _group_options = ("rho", "epsilon")

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        epsilon: float = 1e-06,
        rho: float = 0.95,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: ClipGradBase | None = None,
        name: str | None = None,
    ) -> None:
        self._rho, self._epsilon = _at_least_zero("rho", rho), _at_least_zero("epsilon", epsilon)
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)

    def _accumulators(self, group: dict[str, Any]) -> Sequence[Accumulator]:
        return [Accumulator("_avg_squared_grad"), Accumulator("_avg_squared_update")]

    def _updated(self, slot: Slot, value: Tensor, grad: Tensor, rate: float) -> Sequence[Tensor]:
        rho, epsilon = slot.group.get("rho", self._rho), slot.group.get("epsilon", self._epsilon)
        return rules.adadelta(value, grad, rate, slot.state, rho, epsilon)
