"""The default device, and moving tensors between devices. `unplaced.py` says where an op runs."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from oarlock.runtime.cuda import machine
from oarlock.runtime.devices import CPU, Place, gpu
from oarlock.runtime.ops.movement import transfer
from oarlock.runtime.ops.op import Op

from . import dispatch
from .mode import settings, state, static_tracer
from .unplaced import recipe_of

if TYPE_CHECKING:
    from ..tensor import Tensor


def use(index: int | None) -> Place:
    """The GPU of this number, or the one in use, ready for work. Raises an error that says what is missing."""
    index = machine.start(index).index
    if settings.device is None:
        settings.device = CPU
        dispatch.forget_scalars()  # those made so far could not be made again on the GPU
    return gpu(index)


def default() -> Place:
    return settings.device or CPU


def set_default(device: Place) -> None:
    if device is not default():
        if state.tracer is not None and static_tracer() is None:
            state.tracer.refuse("changing the default device inside a graph is not supported")
        settings.device = device
        dispatch.forget_scalars()


def synchronize(device: Place | None) -> None:
    """Waits for the work queued on `device`. None stands for the GPU, if one is in use."""
    if device is not CPU and settings.device is not None:
        if state.tracer is not None and static_tracer() is None:
            state.tracer.refuse("waiting for the GPU inside a graph is not supported")
        machine.current().synchronize()


def make(op: Op, attrs: dict[str, Any], device: Place) -> Tensor:
    """Applies an op without operands on `device`."""
    if settings.device is None:
        return dispatch.apply(op, **attrs)
    if state.tracer is None:
        return dispatch.create_on(device, op, attrs)
    return placed(dispatch.apply(op, **attrs), device)


def placed(x: Tensor, device: Place) -> Tensor:
    """`x` on `device`, and placed. This may change and give `x` itself, so `x` must not come from `scalar`."""
    if settings.device is None or static_tracer() is not None:  # a program runs where its executor is
        return x
    source = x.place
    if state.tracer is None:
        recipe = recipe_of(x)
        if source is device:
            x._recipe = None
            return x
        if recipe is not None:
            return dispatch.remake(recipe, device, {})
    return transfer(x, source=source.name, target=device.name)


def beside(x: Tensor, model: Tensor) -> Tensor:
    """`x` on the device of `model`."""
    return x if settings.device is None or x.place is model.place else placed(x, model.place)


def require_beside(name: str, x: Tensor, device: Place) -> Tensor:
    """`x`, which has to be on `device` unless it is unplaced."""
    if x.place is device or static_tracer() is not None:
        return x
    if state.tracer is None and recipe_of(x) is not None:
        return placed(x, device)
    raise ValueError(f"{name} is on {x.place.name}, but belongs on {device.name}. Move it with .to().")


def _after_fork() -> None:
    """CUDA does not survive a fork, so a data loader's workers make their tensors on the CPU."""
    if settings.device is not None:
        settings.device = CPU


os.register_at_fork(after_in_child=_after_fork)
