"""Which device an op runs on. Until a GPU is asked for, `dispatch.apply` does without this file.

An op runs where its operands are. Library code also makes tensors out of nothing (numbers, positions, random
bits) without saying where. Those, and what is computed from them alone, are *unplaced*: they are on the default
device, and are made again on another when an op needs them there. `Builder` does the same in a graph.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from oarlock.runtime.cpu.direct import RUNNERS
from oarlock.runtime.cuda import machine
from oarlock.runtime.devices import CPU, Place, gpu, mixed_devices
from oarlock.runtime.dtypes import FROM_NUMPY
from oarlock.runtime.ir.graph import Value
from oarlock.runtime.ir.types import TensorType
from oarlock.runtime.ops.movement import transfer
from oarlock.runtime.ops.op import Op
from oarlock.runtime.plan.plan import Fault

from . import dispatch
from .mode import settings, state, static_tracer

if TYPE_CHECKING:
    from ..tensor import Tensor

_MOST_DEPTH = 100  # of a recipe; a tensor with a longer past stays where it is


class Recipe:
    """How to make an unplaced tensor again."""

    __slots__ = ("op", "parts", "attrs", "depth", "numbers")

    def __init__(self, op: Op, parts: list[Recipe], attrs: dict[str, Any]) -> None:
        self.op, self.parts, self.attrs = op, parts, attrs
        self.depth: int = 1 + max([part.depth for part in parts], default=0)
        self.numbers: dict[Place, Tensor] = {}  # a number is an operand again and again

    def made_on(self, device: Place, made: dict[Recipe, Tensor]) -> Tensor:
        if self not in made:
            made[self] = apply(
                self.op, [part.made_on(device, made) for part in self.parts], self.attrs, device
            )
        return made[self]

    def operand_on(self, device: Place) -> Tensor:
        found = self.numbers.get(device)
        if found is None:
            found = self.made_on(device, {})
            if not found._data.shape:
                self.numbers[device] = found
        return found


def use(index: int | None) -> Place:
    """The GPU of this number, or the one in use, ready for work. Raises an error that says what is missing."""
    index = machine.start(index).index
    if settings.device is None:
        settings.device = CPU
        dispatch.forget_scalars()  # they have no recipes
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
    """None is the GPU, if one is in use."""
    if device is not CPU and settings.device is not None:
        if state.tracer is not None and static_tracer() is None:
            state.tracer.refuse("waiting for the GPU inside a graph is not supported")
        machine.current().synchronize()


def device_of(data: Any) -> Place:
    """Of what a tensor holds."""
    if type(data) is Value:
        return data.tensor_type.device
    return gpu(machine.current().index) if machine.holds(data) else CPU


def _recipe(x: Tensor) -> Recipe | None:
    """It lapses when the tensor is given other values, or a gradient."""
    if x._recipe is None or x._edge is not None or (x._storage is not None and x._storage.written):
        return None
    recipe, data = x._recipe
    return recipe if data is x._data else None


def apply(op: Op, operands: Sequence[Tensor], attrs: dict[str, Any], device: Place | None = None) -> Tensor:
    """`dispatch.apply` in eager mode. Given a `device`, the result is placed even if no operand is."""
    tracked = any([x._current_edge() for x in operands])
    if any(type(x._data) is Value for x in operands):
        raise dispatch.escaped()
    recipes, devices = [_recipe(x) for x in operands], [device_of(x._data) for x in operands]
    placed = [(x, at) for x, at, recipe in zip(operands, devices, recipes) if recipe is None]
    is_unplaced = device is None and not placed and not op.effect and op is not transfer
    device = device or (placed[0][1] if placed else default())
    if any(at is not device for _, at in placed):
        raise mixed_devices(op.name, [(_type(x._data), at) for x, at in placed])
    operands = [
        x if recipe is None or at is device else recipe.operand_on(device)
        for x, at, recipe in zip(operands, devices, recipes)
    ]
    arrays = [x._data for x in operands]
    out = dispatch.wrap(_computed(op, arrays, attrs, device))
    if op.shares and state.grad_enabled:
        dispatch.note_sharing(out, operands[0])
    if is_unplaced:
        recipe = Recipe(op, [part for part in recipes if part], attrs)
        out._recipe = (recipe, out._data) if recipe.depth <= _MOST_DEPTH else None
    elif tracked and state.grad_enabled and op.differentiable and out._data.dtype.kind not in "biu":
        dispatch._record(op, operands, arrays, attrs, out)
    return out


def _type(array: Any) -> TensorType:
    return TensorType(array.shape, FROM_NUMPY[array.dtype])


@functools.cache
def _runner() -> Callable[..., Any]:
    from oarlock.runtime.cuda import direct  # only a process that uses a GPU loads its kernels

    return direct.run


def _computed(op: Op, arrays: list[Any], attrs: dict[str, Any], device: Place) -> Any:
    if op.expand is not None:
        op.infer(*map(_type, arrays), **attrs)
        return op.expand(*map(dispatch.wrap, arrays), **attrs)._data
    if op is transfer and attrs["target"] != device.name:
        return machine.current().upload(*arrays) if device is CPU else machine.current().download(*arrays)
    try:
        if device is CPU:
            return np.asarray(state.quietly(RUNNERS[op], *arrays, **attrs))
        return state.quietly(_runner(), op, arrays, attrs)
    except Exception as error:
        if device is CPU:
            dispatch._explain(op, arrays, attrs, error)
        if isinstance(error, Fault) and op.fault is not None:
            raise op.fault(*map(machine.current().download, arrays), **attrs) from None
        raise


def make(op: Op, attrs: dict[str, Any], device: Place) -> Tensor:
    """Applies an op without operands on `device`."""
    if settings.device is None:
        return dispatch.apply(op, **attrs)
    if state.tracer is None:
        return apply(op, (), attrs, device)
    return placed(dispatch.apply(op, **attrs), device)


def placed(x: Tensor, device: Place) -> Tensor:
    """`x` on `device`, from where no op will take it. It may be `x` itself, which must not be a shared number."""
    if settings.device is None or static_tracer() is not None:  # a program runs where its executor is
        return x
    source = x.place
    if state.tracer is None:
        recipe = _recipe(x)
        if source is device:
            x._recipe = None
            return x
        if recipe is not None:
            return recipe.made_on(device, {})
    return transfer(x, source=source.name, target=device.name)


def beside(x: Tensor, model: Tensor) -> Tensor:
    """`x` on the device of `model`."""
    return x if settings.device is None or x.place is model.place else placed(x, model.place)


def require_beside(name: str, x: Any, device: Place) -> Tensor:
    """`x`, which has to be on `device` unless it is unplaced."""
    if x.place is device or static_tracer() is not None:
        return x
    if state.tracer is None and _recipe(x) is not None:
        return placed(x, device)
    raise ValueError(f"{name} is on {x.place.name}, but belongs on {device.name}. Move it with .to().")


def _after_fork() -> None:
    """CUDA does not survive a fork, so a data loader's workers make their tensors on the CPU."""
    if settings.device is not None:
        settings.device = CPU


os.register_at_fork(after_in_child=_after_fork)
