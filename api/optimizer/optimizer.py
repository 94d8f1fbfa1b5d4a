"""What all optimisers share.

A step only writes into tensors that exist since construction, so it captures as one graph on its first call.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from oarlock.eager import Tensor
from oarlock.eager.autograd.switches import no_autocast, no_grad
from oarlock.eager.core.fusing import Fused
from oarlock.eager.core.mode import static_tracer
from oarlock.eager.core.origin import warn_user
from oarlock.eager.core.views import write, write_changed
from oarlock.eager.functions.creation import full, zeros_like
from oarlock.eager.functions.math import where
from oarlock.eager.layers import loading, unique_name
from oarlock.runtime.dtypes import DType, float32

from ..nn.clip import ClipGradBase
from ..regularizer import L2Decay, WeightDecayRegularizer
from .lr import LRScheduler

__all__ = ["Optimizer"]

Rate = float | LRScheduler
Parameters = Iterable[Tensor] | Iterable[dict[str, Any]] | None
Decay = float | WeightDecayRegularizer | None

_NEVER_CALLED = ("_append_optimize_op", "_create_param_lr", "_create_regularization_of_grad")


class Accumulator(NamedTuple):
    """State that an optimiser keeps for each parameter. By default it has the parameter's shape and dtype."""

    name: str  # in checkpoints
    start: float | Tensor = 0
    is_single: bool = False  # one number for the whole parameter
    stacked: tuple[int, ...] = ()  # sizes in front of the parameter's
    dtype: DType | None = None

    def make(self, parameter: Tensor, dtype: DType) -> Tensor:
        shape = [1] if self.is_single else [*self.stacked, *parameter.shape]
        return full(shape, self.start, self.dtype or dtype, device=parameter.place)


class Slot:
    """A parameter with its group's options and its accumulators, which are made for the dtype `dtype`."""

    def __init__(self, parameter: Tensor, group: dict[str, Any]) -> None:
        self.parameter, self.group = parameter, group
        self.dtype: DType | None = None
        self.state: list[Tensor] = []
        self.master: Tensor | None = None  # the float32 copy of a half-precision parameter

    def drop_if_resized(self) -> None:
        """Forgets state that was made for another shape."""
        held = self.state[0] if self.state else self.master
        if held is not None and held._lacks_shape(self.parameter._dims):
            self.dtype, self.state, self.master = None, [], None


Groups = list[tuple[dict[str, Any], list[Slot]]]


def _with_gradients(groups: Groups) -> list[tuple[Tensor, Tensor]]:
    tensors = [slot.parameter for _, slots in groups for slot in slots if not slot.parameter.stop_gradient]
    return [(tensor, tensor.grad) for tensor in tensors if tensor.grad is not None]


def _as_regularizer(weight_decay: Any) -> Any:
    if isinstance(weight_decay, int | float | np.floating):
        return L2Decay(float(weight_decay)) if weight_decay else None
    if weight_decay is not None and not isinstance(weight_decay, WeightDecayRegularizer):
        raise TypeError(f"weight_decay must be a number or a regularizer, not {weight_decay!r}")
    return weight_decay


def _checked_clip(grad_clip: Any) -> ClipGradBase | None:
    if grad_clip is not None and not isinstance(grad_clip, ClipGradBase):
        raise TypeError(f"grad_clip must be one of the nn.ClipGradBy... classes, not {grad_clip!r}")
    return grad_clip


def _tensor_list(given: Any) -> list[Tensor]:
    if isinstance(given, set):
        raise TypeError("parameters must come in a fixed order, which a set does not have")
    tensors = [given] if isinstance(given, Tensor) else list(given)
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"an optimizer updates Tensors, not a {type(tensor).__name__}")
    return tensors


def _own_group(group: dict[str, Any]) -> dict[str, Any]:
    return {**group, "params": _tensor_list(group["params"])}


def _listed(entries: list[Any]) -> list[tuple[dict[str, Any], Any]]:
    """Each group with its parameters. The tensors that stand on their own come first, in an empty one."""
    loose = [entry for entry in entries if not isinstance(entry, dict)]
    groups = [(entry, entry["params"]) for entry in entries if isinstance(entry, dict)]
    return [({}, loose), *groups] if loose else groups


def _agree(known: Groups, listed: list[tuple[dict[str, Any], Any]]) -> bool:
    if len(known) != len(listed):
        return False
    for (group, slots), (given, parameters) in zip(known, listed):
        if (group or given) and group is not given:
            return False
        if not isinstance(parameters, list) or len(slots) != len(parameters):
            return False
        for slot, parameter in zip(slots, parameters):
            if slot.parameter is not parameter:
                return False
    return True


def _lasting(name: str, make: Callable[[], Tensor]) -> Tensor:
    """State that a static program has to keep in its scope. The name gets a number: optimisers share none."""
    program = static_tracer()
    return make() if program is None else program.persistent(unique_name.generate(name), make)


def _in_float32(slot: Slot) -> Tensor:
    """The value of a half-precision parameter. The master weight counts only where it still rounds to that.

    So whatever else writes into the parameter, such as loading, pruning or another optimiser, is kept.
    """
    parameter, master = slot.parameter, slot.master
    widened = parameter.astype(float32)
    return widened if master is None else where(master.astype(parameter.dtype) == parameter, master, widened)


def _refuse_paddle_internals(kind: type) -> None:
    for name in _NEVER_CALLED if static_tracer() is not None else (*_NEVER_CALLED, "_apply_optimize"):
        if getattr(kind, name, None) is not getattr(Optimizer, name, None):
            raise NotImplementedError(
                f"{kind.__name__} defines {name}, an internal of Paddle's optimisers that step() never calls. "
                'For a rate per parameter, use groups with a "learning_rate", or AdamW(lr_ratio=...). '
                "For another update rule, override step()."
            )


def _update_all(optimizer: Optimizer, slots: list[Slot], clip: ClipGradBase | None, rate: float) -> None:
    optimizer._update_all(slots, clip, rate)


def _update(optimizer: Optimizer, slot: Slot, grad: Tensor, rate: float) -> None:
    optimizer._update(slot, grad, rate)


# In eager mode, a few parameters are updated by one graph. More would take long to compile, so each has its own call.
_FEW = 8
_fused_step, _fused_update = Fused(_update_all, "optimizer.step"), Fused(_update, "optimizer.step")


class Optimizer:
    """The base of the optimisers.

    `parameters` lists tensors, or groups: dicts with "params" and any options that differ, where
    "learning_rate" is a factor on the optimiser's. A gradient is clipped first and regularised after that.
    A parameter's own regulariser takes the place of `weight_decay`. As in Paddle, a group overwrites its
    parameters' own learning rates and regularisers, whether or not it names any.
    """

    _varying: tuple[str, ...] = ("_learning_rate",)
    _group_options: tuple[str, ...] = ()
    _multi_precision = False
    _takes_complex = False

    def __init__(
        self,
        learning_rate: Rate,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: ClipGradBase | None = None,
        name: str | None = None,
    ) -> None:
        _refuse_paddle_internals(type(self))
        self._finds_parameters = parameters is None
        if parameters is None and static_tracer() is None:
            raise AttributeError(
                f"{type(self).__name__} needs parameters: pass parameters=model.parameters()"
            )
        if isinstance(parameters, Tensor | dict):
            raise TypeError(f"parameters must be a list, not a single {type(parameters).__name__}")
        if not isinstance(learning_rate, float | LRScheduler):
            raise TypeError(f"learning_rate must be a float or an LRScheduler, not {learning_rate!r}")
        self._learning_rate: Any = float(learning_rate) if isinstance(learning_rate, float) else learning_rate
        self._name, self._grad_clip = name, _checked_clip(grad_clip)
        self.regularization = _as_regularizer(weight_decay)
        self._param_groups: list[Any] = []
        self._groups: Groups = []
        for entry in () if parameters is None else parameters:
            self._param_groups.append(_own_group(entry) if isinstance(entry, dict) else entry)
        self._regroup()

    @property
    def _parameter_list(self) -> list[Any]:
        """Another name for `_param_groups`, the tensors and groups to train. Scripts edit both, as in Paddle."""
        return self._param_groups

    @_parameter_list.setter
    def _parameter_list(self, entries: Iterable[Any]) -> None:
        self._param_groups = entries if isinstance(entries, list) else list(entries)

    def _add_param_group(self, param_group: dict[str, Any]) -> None:
        self._param_groups.append(_own_group(param_group))
        try:
            self._regroup()
        except Exception:
            self._param_groups.pop()
            raise

    def _current_groups(self) -> Groups:
        """Each group with its slots, as `_param_groups` now lists them."""
        if not _agree(self._groups, _listed(self._param_groups)):
            self._regroup()
        return self._groups

    def _regroup(self) -> None:
        """Follows a change of `_param_groups`. A parameter that stays keeps its accumulators."""
        slots = {slot.parameter: slot for _, members in self._groups for slot in members}
        listed, seen = [], set[Tensor]()
        for group, given in _listed(self._param_groups):
            parameters = _tensor_list(given)
            if not seen.isdisjoint(parameters):
                raise ValueError("a parameter cannot be in more than one group")
            seen.update(parameters)
            if group:
                group["params"] = given if isinstance(given, list) else parameters
                if not any([group is known for known, _ in self._groups]):
                    self._check_options(group)
            listed.append((group, parameters))
        for group, parameters in listed:
            for parameter in parameters:
                slot = slots.get(parameter)
                if group and (slot is None or slot.group is not group):
                    self._impose(group, parameter)
                if slot is None:
                    slot = slots[parameter] = Slot(parameter, group)
                    if not parameter.stop_gradient and parameter.block is None:
                        self._prepare(slot)
                slot.group = group
        self._groups = [(group, [slots[p] for p in parameters]) for group, parameters in listed]

    def _check_options(self, group: dict[str, Any]) -> None:
        _checked_clip(group.get("grad_clip"))
        known = ("params", "learning_rate", "weight_decay", "grad_clip", *self._group_options)
        if unknown := [key for key in group if key not in known]:  # not an error: scripts label their groups
            warn_user(f"{type(self).__name__} ignores {unknown} in a group, which can set {list(known[1:])}")

    def _impose(self, group: dict[str, Any], parameter: Any) -> None:
        self._impose_decay(group, parameter)
        factor = group.get("learning_rate", 1.0)
        if getattr(parameter, "optimize_attr", {}).get("learning_rate", 1) not in (1, factor):
            warn_user("A group overrides a parameter's own learning_rate, as in Paddle")
        parameter.optimize_attr = {"learning_rate": factor}

    def _impose_decay(self, group: dict[str, Any], parameter: Any) -> None:
        parameter.regularizer = _as_regularizer(group.get("weight_decay", self.regularization))

    def _slots(self) -> list[Slot]:
        return [slot for _, slots in self._current_groups() for slot in slots]

    def _accumulators(self, group: dict[str, Any]) -> Sequence[Accumulator]:
        return ()

    def _prepare(self, slot: Slot) -> None:
        """Makes the accumulators, or casts them for a parameter that has been cast since."""
        parameter = slot.parameter
        if parameter.dtype.is_complex and not self._takes_complex:
            raise TypeError(f"{type(self).__name__} cannot update a parameter of {parameter.dtype.label}")
        dtype = float32 if parameter.dtype.is_half else parameter.dtype
        accumulators = self._accumulators(slot.group)
        if slot.dtype is None:
            slot.state = [
                _lasting(f"{parameter.name}_{kind.name}", functools.partial(kind.make, parameter, dtype))
                for kind in accumulators
            ]
        else:
            slot.state = [held.astype(kind.dtype or dtype) for held, kind in zip(slot.state, accumulators)]
        slot.dtype = parameter.dtype
        if not self._multi_precision:  # or else it may have been loaded before the parameter was cast
            slot.master = None

    def get_lr(self) -> float:
        """The current learning rate."""
        rate = self._learning_rate
        return rate() if isinstance(rate, LRScheduler) else rate

    def set_lr(self, value: float) -> None:
        """Changes a learning rate that no scheduler controls."""
        if not isinstance(value, (int, float)):
            raise TypeError(f"set_lr takes a number, not a {type(value).__name__}")
        if isinstance(self._learning_rate, LRScheduler):
            raise RuntimeError("set_lr cannot be used while an LRScheduler controls the learning rate")
        self._learning_rate = float(value)

    def set_lr_scheduler(self, scheduler: LRScheduler) -> None:
        """Hands the learning rate to a scheduler."""
        if not isinstance(scheduler, LRScheduler):
            raise TypeError(f"set_lr_scheduler takes an LRScheduler, not a {type(scheduler).__name__}")
        self._learning_rate = scheduler

    def step(self) -> None:
        """Updates every parameter that is not frozen and has a gradient."""
        for group, slots in self._current_groups():
            self._step(group, slots)

    def _step(self, group: dict[str, Any], slots: list[Slot]) -> None:
        rate, clip = self.get_lr(), group.get("grad_clip", self._grad_clip)
        slots = [slot for slot in slots if not slot.parameter.stop_gradient]
        with no_grad(), no_autocast():
            if len(slots) <= _FEW and (clip is None or not clip._is_overridden()):
                _fused_step(self, slots, clip, rate)
            else:
                self._update_all(slots, clip, rate)

    def _update_all(self, slots: list[Slot], clip: ClipGradBase | None, rate: float) -> None:
        if clip is None:
            for slot in slots:
                grad = slot.parameter.grad
                if grad is not None:
                    _fused_update(self, slot, grad, rate)
        else:
            grads = clip._gradients([(slot.parameter, slot.parameter.grad) for slot in slots])
            for slot, grad in zip(slots, grads):
                if grad is not None:
                    _fused_update(self, slot, grad, rate)

    def _keep_master_weights(self, wanted: bool) -> None:
        self._multi_precision = wanted

    def _make_ready(self) -> None:
        """Makes now the state that the next step would make."""
        for slot in self._slots():
            if not slot.parameter.stop_gradient and slot.parameter.grad is not None:
                with no_grad():
                    self._follow_parameter(slot)

    def _follow_parameter(self, slot: Slot) -> None:
        """Brings the accumulators and the master weight in line with the parameter's shape, dtype and device."""
        parameter = slot.parameter
        slot.drop_if_resized()
        if slot.dtype is not parameter.dtype:
            self._prepare(slot)
        if slot.state and slot.state[0].place is not parameter.place:  # the layer has been moved since
            slot.state = [held.to(parameter.place) for held in slot.state]
        if parameter.dtype.is_half:
            if self._multi_precision and slot.master is None:  # no sooner: weights may be loaded until now
                slot.master = _lasting(f"{parameter.name}_fp32_master", lambda: parameter.astype(float32))
            if slot.master is not None and slot.master.place is not parameter.place:
                slot.master = slot.master.to(parameter.place)
        elif slot.master is not None:
            slot.master = None

    def _update(self, slot: Slot, grad: Tensor, rate: float) -> None:
        parameter = value = slot.parameter
        dtype = parameter.dtype
        self._follow_parameter(slot)
        if dtype.is_half:
            value, grad = _in_float32(slot), grad.astype(float32)
        if hasattr(parameter, "optimize_attr") and parameter.optimize_attr["learning_rate"] != 1:
            rate = rate * parameter.optimize_attr["learning_rate"]
        new = self._updated(slot, value, self._regularized(slot, value, grad), rate)
        write_changed(slot.state, new[1:], "optimizer.step")
        if new[0] is value:  # the rule only watches the parameter
            return
        value = new[0] if parameter.ndim else new[0].reshape([])  # single accumulators have one axis
        if slot.master is not None:
            write(slot.master, value, "optimizer.step")
        write(parameter, value.astype(dtype) if dtype.is_half else value, "optimizer.step")

    def _regularized(self, slot: Slot, value: Tensor, grad: Tensor) -> Tensor:
        regularizer = getattr(slot.parameter, "regularizer", None)
        if regularizer is None and self._lends_decay(slot.group):
            regularizer = self.regularization
        return grad if regularizer is None else grad + regularizer(value, grad, None)

    def _lends_decay(self, group: dict[str, Any]) -> bool:
        """Whether the optimiser's `weight_decay` holds in the group. As in Paddle, None does not turn it off."""
        return group.get("weight_decay") is None

    def _updated(self, slot: Slot, value: Tensor, grad: Tensor, rate: float) -> Sequence[Tensor]:
        """The parameter's new value, followed by those of the accumulators."""
        raise NotImplementedError(f"{type(self).__name__} has no update rule")

    def minimize(
        self,
        loss: Tensor,
        startup_program: Any = None,
        parameters: Iterable[Tensor] | None = None,
        no_grad_set: Iterable[Tensor | str] | None = None,
    ) -> tuple[list[Any], list[tuple[Tensor, Tensor]]]:
        """`step` for `parameters`, less `no_grad_set`. As in Paddle, `loss.backward()` has to come first.

        In a static program it appends both the gradients and the updates.
        """
        if not isinstance(loss, Tensor):
            raise AssertionError(f"minimize: the loss must be a Tensor, not a {type(loss).__name__}")
        if loss.block is not None:
            pairs = self.backward(loss, startup_program, parameters, no_grad_set)
            return self._apply_optimize(loss, startup_program, pairs), pairs
        if startup_program is not None:
            raise NotImplementedError("minimize: startup_program is not supported in dynamic mode")
        groups = self._chosen(parameters, no_grad_set)
        for group, slots in groups:
            self._step(group, slots)
        return [], _with_gradients(groups)

    def _chosen(self, parameters: Iterable[Any] | None, no_grad_set: Iterable[Tensor | str] | None) -> Groups:
        chosen = None if parameters is None else set(parameters)
        if chosen and chosen - {slot.parameter for slot in self._slots()}:
            raise ValueError("The parameters hold a tensor that the optimizer was not given")
        skipped = {item if isinstance(item, str) else item.name for item in no_grad_set or ()}
        groups = []
        for group, slots in self._current_groups():
            if chosen is not None:
                slots = [slot for slot in slots if slot.parameter in chosen]
            if skipped:
                slots = [slot for slot in slots if slot.parameter.name not in skipped]
            groups.append((group, slots))
        return groups

    def backward(
        self,
        loss: Tensor,
        startup_program: Any = None,
        parameters: Iterable[Tensor | str] | None = None,
        no_grad_set: Iterable[Tensor | str] | None = None,
        callbacks: None = None,
    ) -> list[tuple[Tensor, Tensor]]:
        """The first half of `minimize`: pairs the parameters with their gradients, which a program appends."""
        if isinstance(loss, Tensor) and loss.block is None:
            if startup_program is not None or callbacks is not None:
                raise NotImplementedError("backward: startup_program and callbacks need a static program")
            return _with_gradients(self._chosen(parameters, no_grad_set))
        from ..static.backward import append_backward

        if parameters is None and not self._finds_parameters:
            parameters = [slot.parameter for slot in self._slots()]
        return append_backward(loss, parameters, no_grad_set, callbacks)

    def apply_gradients(self, params_grads: Sequence[tuple[Tensor, Tensor]]) -> list[Any]:
        """The second half: clips, regularises and updates. In a static program, gives the operations."""
        grads = {parameter: grad for parameter, grad in params_grads if grad is not None}
        if any([grad.block is not None for grad in grads.values()]):
            return self._apply_optimize(None, None, list(grads.items()))
        with no_grad(), no_autocast():
            for group, slots in self._chosen(grads, None):
                for slot, grad in zip(slots, self._clipped(group, slots, grads)):
                    if grad is not None:
                        self._update(slot, grad, self.get_lr())
        return []

    def _clipped(self, group: dict[str, Any], slots: list[Slot], grads: Mapping[Tensor, Tensor]) -> list[Any]:
        pairs = [(slot.parameter, grads[slot.parameter]) for slot in slots]
        clip = group.get("grad_clip", self._grad_clip)
        return [grad for _, grad in pairs] if clip is None else clip._gradients(pairs)

    def _apply_optimize(
        self, loss: Tensor | None, startup_program: Any, params_grads: Sequence[tuple[Tensor, Tensor]]
    ) -> list[Any]:
        from .programs import append_updates

        return append_updates(self, startup_program, params_grads)

    def clear_grad(self, set_to_zero: bool = True) -> None:
        """Sets the gradients of the parameters that are not frozen to zeros, or to None."""
        for _, slots in self._current_groups():
            for slot in slots:
                if not slot.parameter.stop_gradient:
                    slot.parameter.clear_gradient(set_to_zero)

    clear_gradients = clear_grad

    def zero_grad(self, set_to_none: bool = True) -> None:
        """`clear_grad`, with None as the default."""
        self.clear_grad(not set_to_none)

    def _keys(self, slot: Slot) -> list[str]:
        return [f"{slot.parameter.name}_{kind.name}_0" for kind in self._accumulators(slot.group)]

    def state_dict(self) -> dict[str, Any]:
        """The accumulators themselves, keyed by their parameters' names, and the scheduler's state."""
        entries: dict[str, Any] = {}
        for slot in self._slots():
            slot.drop_if_resized()
            for key, held in zip(self._keys(slot), slot.state):
                if entries.setdefault(key, held) is not held:
                    raise ValueError(f"two parameters are both named {slot.parameter.name!r}")
            if slot.master is not None:
                entries.setdefault("master_weights", {})[slot.parameter.name] = slot.master
        if isinstance(self._learning_rate, LRScheduler):
            entries["LR_Scheduler"] = self._learning_rate.state_dict()
        return entries

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restores what `state_dict` gave. Entries that do not fit raise by key, before anything changes.

        Paddle saves nothing for a parameter that never had a gradient; such a one starts afresh.
        """
        given = {re.sub(r"_fp32_master_\d+", "", re.sub(r"_\d+$", "_0", k)): v for k, v in state_dict.items()}
        schedule, masters = given.pop("LR_Scheduler", None), given.pop("master_weights", {})
        given.pop(loading.NAME_TABLE, None)
        scheduled = isinstance(self._learning_rate, LRScheduler)
        if scheduled and schedule is None:
            raise AssertionError("The optimizer has an LRScheduler, but the state has no 'LR_Scheduler'")
        slots = {slot.parameter.name: slot for slot in self._slots()}
        for slot in slots.values():
            slot.drop_if_resized()
        saved = [slot for slot in slots.values() if any(key in given for key in self._keys(slot))]
        fresh = [slot for slot in slots.values() if slot.state and slot not in saved]
        for slot in saved + [slots[name] for name in masters if name in slots]:
            if slot.dtype is not slot.parameter.dtype:
                self._prepare(slot)
        targets = {key: held for slot in saved for key, held in zip(self._keys(slot), slot.state)}
        copies = {name: zeros_like(slots[name].parameter, float32) for name in masters if name in slots}
        found = loading.match(targets | copies, {**given, **masters})
        absent = [f"{key} is not found in the provided dict" for slot in fresh for key in self._keys(slot)]
        if found.missing or (fresh and found.unexpected):
            raise AssertionError(
                "Nothing was loaded into the optimizer: " + "; ".join(absent + found.problems)
            )
        if found.problems or (saved and fresh):
            warn_user("Skipped while loading: " + "; ".join(absent + found.problems))
        if scheduled:
            self._learning_rate.set_state_dict(schedule)
        found.load()
        for slot in fresh:
            slot.dtype = None
            self._prepare(slot)
        for name, slot in slots.items():
            slot.master = copies.get(name)

    load_state_dict = set_state_dict
