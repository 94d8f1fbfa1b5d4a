"""The one dispatch point: an op runs its kernel and joins the tape, or joins the graph being built."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from oarlock.runtime.cpu.direct import RUNNERS
from oarlock.runtime.cuda import machine
from oarlock.runtime.devices import CPU, Place, mixed_devices
from oarlock.runtime.dtypes import FROM_NUMPY, DType, float32
from oarlock.runtime.ir.graph import Value
from oarlock.runtime.ir.symbolic import Sym
from oarlock.runtime.ops.arithmetic import cast
from oarlock.runtime.ops.movement import transfer
from oarlock.runtime.ops.op import BoundRule, Op
from oarlock.runtime.ops.sources import constant, full
from oarlock.runtime.plan.plan import Fault

from . import eras
from .arrays import Array, array_in, device_of, escaped, type_of
from .mode import settings, state
from .tape import MultiOpNode, OpNode, PackedList, Storage, tick
from .unplaced import MOST_DEPTH, Recipe, recipe_of

if TYPE_CHECKING:
    from ..tensor import Tensor

_new, _ndarray = object.__new__, np.ndarray
_cpu_kernel = RUNNERS.__getitem__  # quicker than a subscript, on a subclass of dict
_tensor_class: type[Tensor]
_scalars: dict[tuple[object, DType], Tensor] = {}
_MOST_SCALARS = 4096
_OPERATORS = "add sub mul truediv radd rsub rmul neg lt le gt ge eq and or invert"  # those of an `Operand`
_operators_of = attrgetter(*[f"__{name}__" for name in _OPERATORS.split()])
_own_operators: tuple[object, ...] = ()


def register_tensor_class(kind: type[Tensor]) -> None:
    """`Tensor` is built on this module, so it hands itself over once it exists."""
    global _tensor_class, _own_operators
    _tensor_class, _own_operators = kind, _operators_of(kind)


def has_own_operators() -> bool:
    """Whether none is patched that gradient rules use. A patch may need real values, or come and go."""
    return _operators_of(_tensor_class) == _own_operators


def wrap(data: Array | Value) -> Tensor:
    """A tensor around `data`, which nothing else may go on using. For library code, `from_array` is the way."""
    out = _new(_tensor_class)
    out._data = data
    out._view = out._edge = None  # much quicker to read than the class's defaults
    return out


def from_array(array: np.ndarray) -> Tensor:
    """A tensor with a copy of these values; in a graph, a constant."""
    return apply(constant, value=array if state.tracer is None and settings.device is None else array.copy())


def scalar(value: object, dtype: DType) -> Tensor:
    """A Python number as a 0-d operand. It may be shared, so it must never be handed to the user.

    A tensor in the place of a number stands for the one element that it holds now.
    """
    if state.tracer is not None or type(value) is Sym:
        return apply(full, shape=(), value=_number(value), dtype=dtype)
    key = (value or repr(value), dtype)  # 0.0 and -0.0 are equal as keys
    found = _scalars.get(key)
    if found is None:
        if isinstance(value, _tensor_class):
            return scalar(value.item(), dtype)
        if len(_scalars) >= _MOST_SCALARS:
            _scalars.clear()
        found = apply(full, shape=(), value=value, dtype=dtype)
        if not dtype.is_complex:  # for which the sign of one zero part would not show in the key
            _scalars[key] = found
    return found


def _number(value: object) -> object:
    return value.item() if isinstance(value, _tensor_class) else value


def forget_scalars() -> None:
    _scalars.clear()


def apply(op: Op, /, *operands: Any, **attrs: object) -> Tensor:
    """Applies `op` to tensors whose dtypes already agree.

    A result that shares memory is not tied to its operand on the tape: `views.view` does that.
    Every eager op passes through here, so a few small functions are written out in place.
    """
    if state.tracer is not None:
        try:
            return state.tracer.apply(op, operands, attrs)
        except TypeError:
            if wide := _widened(operands):
                return apply(op, *wide, **attrs)
            raise
    arrays = []
    tracked = False
    for x in operands:
        if x._view is not None and x._view.stamp != x._view.root._rebased:
            x._view.refresh(x)
        if x._edge is not None:
            tracked = True
        arrays.append(x._data)

    kernel = recipe = None
    if settings.device is not None:
        # An op has nothing to decide if its operands are all on the CPU, and one of them is placed.
        stays_on_cpu = False
        for x in operands:
            if type(x._data) is not _ndarray:
                stays_on_cpu = False
                break
            if x._recipe is None:
                stays_on_cpu = True
        if not stays_on_cpu or op is transfer:
            device, operands, recipe = _gather(op, operands, attrs, settings.device)
            arrays, kernel = [x._data for x in operands], _gpu_kernel(op, attrs, device)

    if op.expand is not None and not op.shares:
        op.infer(*map(type_of, arrays), **attrs)
        data = array_in(op.expand(*map(wrap, arrays), **attrs))
    else:
        run = kernel or _cpu_kernel(op)
        try:  # unpacking an empty dict is a measurable part of a small op
            data = state.quietly(run, *arrays, **attrs) if attrs else state.quietly(run, *arrays)
        except Exception as error:
            if isinstance(error, TypeError) and (wide := _widened(operands)):
                return apply(op, *wide, **attrs)
            _explain(op, arrays, attrs, error, kernel is None)
    if type(data) is not _ndarray and kernel is None:
        data = np.asarray(data)  # NumPy gives a scalar for a 0-d result

    out = _new(_tensor_class)
    out._data = data
    out._view = out._edge = None
    if op.shares and state.grad_enabled:
        note_sharing(out, operands[0])
    if tracked and state.grad_enabled and op.differentiable:
        if rules := op.gradient_rules(len(arrays), FROM_NUMPY[data.dtype]):
            if _record(node := OpNode(), op, rules, operands, arrays, attrs, (out,)):
                out._edge = node
            return out
    if recipe is not None:
        out._recipe = recipe, data
    return out


def apply_all(op: Op, /, *operands: Tensor, **attrs: object) -> Sequence[Tensor]:
    """`apply` for an op with any number of results."""
    if op.result_count == 1:
        return [apply(op, *operands, **attrs)]
    if state.tracer is not None:
        try:
            return state.tracer.apply_all(op, operands, attrs)
        except TypeError:
            if wide := _widened(operands):
                return apply_all(op, *wide, **attrs)
            raise
    edges = [x._current_edge() for x in operands]
    kernel = None
    if settings.device is not None:
        device, operands, _ = _gather(op, operands, attrs, settings.device)
        kernel = _gpu_kernel(op, attrs, device)
    arrays = [array_in(x) for x in operands]
    try:
        outs = [wrap(data) for data in state.quietly(kernel or RUNNERS[op], *arrays, **attrs)]
    except Exception as error:
        if isinstance(error, TypeError) and (wide := _widened(operands)):
            return apply_all(op, *wide, **attrs)
        _explain(op, arrays, attrs, error, kernel is None)
    if any(edges) and state.grad_enabled and op.differentiable:
        node = MultiOpNode(())
        node.result_types = [type_of(array_in(out)) for out in outs]
        if _record(node, op, op.gradient_rules(len(arrays), None), operands, arrays, attrs, outs):
            for at, out in enumerate(outs):
                if op.gradient_rules(len(arrays), out.dtype):
                    out._edge = node.port(at)
    return outs


def _widened(operands: Sequence[Tensor]) -> list[Tensor] | None:
    """In mixed precision, an op that has refused halves, alone or beside float32, is given them as float32."""
    if state.autocast is None or not any(x.dtype.is_half for x in operands):
        return None
    return [apply(cast, x, dtype=float32) if x.dtype.is_half else x for x in operands]


def record_result(data: np.ndarray, op: Op, /, *operands: Tensor, **attrs: object) -> Tensor:
    """`apply`, for a caller that sees to the values itself: the op joins the tape, but does not run.

    The op's rules must not read its result, since `data` need not hold that yet.
    """
    out, node = wrap(data), OpNode()
    if any([x._current_edge() for x in operands]) and state.grad_enabled:
        rules = op.gradient_rules(len(operands), out.dtype)
        if rules and _record(node, op, rules, operands, list(map(array_in, operands)), attrs, (out,)):
            out._edge = node
    return out


def create_on(device: Place, op: Op, attrs: dict[str, Any]) -> Tensor:
    """Runs an op that has no operands on `device`. The result is placed."""
    kernel = _gpu_kernel(op, attrs, device)
    try:
        data = state.quietly(kernel or _cpu_kernel(op), **attrs)
    except Exception as error:
        _explain(op, [], attrs, error, kernel is None)
    return wrap(np.asarray(data) if kernel is None else data)


def remake(recipe: Recipe, device: Place, made: dict[Recipe, Tensor]) -> Tensor:
    """Makes an unplaced tensor again, placed on `device`. `made` holds the parts that are done."""
    if recipe not in made:
        if recipe.parts:
            made[recipe] = apply(
                recipe.op, *[remake(part, device, made) for part in recipe.parts], **recipe.attrs
            )
        else:
            made[recipe] = create_on(device, recipe.op, recipe.attrs)
    return made[recipe]


def _gather(
    op: Op, operands: Sequence[Tensor], attrs: dict[str, Any], default: Place
) -> tuple[Place, tuple[Tensor, ...], Recipe | None]:
    """The device that `op` runs on, the operands there, and the recipe of the result if that is unplaced."""
    if not operands and not op.effect:
        return default, (), Recipe(op, (), attrs)
    if any(type(x._data) is Value for x in operands):
        raise escaped()
    recipes, devices = [recipe_of(x) for x in operands], [device_of(x._data) for x in operands]
    placed = [(x, at) for x, at, recipe in zip(operands, devices, recipes) if recipe is None]
    device = placed[0][1] if placed else default
    if any(at is not device for _, at in placed):
        raise mixed_devices(op.name, [(type_of(array_in(x)), at) for x, at in placed])
    gathered = tuple(
        x if recipe is None or at is device else _operand_on(device, recipe)
        for x, at, recipe in zip(operands, devices, recipes)
    )
    if placed or op.effect or op is transfer:
        return device, gathered, None
    recipe = Recipe(op, [part for part in recipes if part], attrs)
    return device, gathered, recipe if recipe.depth <= MOST_DEPTH else None


def _operand_on(device: Place, recipe: Recipe) -> Tensor:
    found = recipe.numbers.get(device)
    if found is None:
        found = remake(recipe, device, {})
        if not found._dims:
            recipe.numbers[device] = found
    return found


def _gpu_kernel(op: Op, attrs: dict[str, Any], device: Place) -> Callable[..., Array] | None:
    """What runs `op` on operands that are on `device`; None if the GPU has no part in it."""
    if op is transfer and attrs["target"] != device.name:
        move = machine.current().upload if device is CPU else machine.current().download
        return lambda array, **_: move(array)
    if device is CPU:
        return None
    return lambda *arrays, **attrs: _gpu_runner()(op, arrays, attrs)


@functools.cache
def _gpu_runner() -> Callable[[Op, Sequence[Array], dict[str, Any]], Array]:
    from oarlock.runtime.cuda import direct  # only a process that uses a GPU loads its kernels

    return direct.run


def note_sharing(out: Tensor, x: Tensor) -> None:
    """Gives both one `Storage`, so that a write to either counts as a write to both."""
    out._storage = x._storage = x._storage or Storage()


def _record(
    node: OpNode,
    op: Op,
    rules: Sequence[BoundRule | None],
    operands: Sequence[Tensor],
    arrays: list[np.ndarray],
    attrs: dict[str, Any],
    outs: Sequence[Tensor],
) -> bool:
    """Fills in the op's node of the tape. False if no operand would get a gradient from it."""
    node.seq, node.op, node.attrs = tick(), op, attrs
    node.shapes = [array.shape for array in arrays]
    if op.needs_dtypes:
        node.dtypes = [FROM_NUMPY[array.dtype] for array in arrays]
    inputs = []
    kept: list[Tensor | None] | None = None
    for index, x in enumerate(operands):
        rule = None if x._edge is None else rules[index]
        inputs.append(None if rule is None else x._edge)
        if rule is not None and rule.reads:
            if kept is None:
                kept = node.kept = [None] * (len(operands) + len(outs))
                node.era = eras.present
            for at in rule.reads:
                if at >= 0:
                    kept[at] = operands[at]
                elif kept[at] is None:  # keep the result without its edge, or the node would refer to itself
                    result = kept[at] = wrap(outs[at]._data)
                    result._storage = outs[at]._storage = Storage()
    node.inputs = tuple(inputs)
    if kept is not None and (pack := state.packer) is not None:
        node.kept = PackedList(None if x is None else pack(x) for x in kept)
    return any(inputs)


def _explain(op: Op, arrays: list[Array], attrs: dict[str, Any], error: Exception, on_cpu: bool) -> NoReturn:
    """Turns a kernel's error into the one that a graph would raise for the same operands."""
    if on_cpu and not all(type(array) is np.ndarray for array in arrays):
        raise escaped() from None
    if isinstance(error, Fault) and op.fault is not None:
        raise op.fault(*(arrays if on_cpu else map(machine.current().download, arrays)), **attrs) from None
    if not on_cpu:  # the GPU's kernels apply the shape rule before they run
        raise error
    try:
        result = op.infer_all(*map(type_of, arrays), **attrs)[0]
    except (TypeError, ValueError, IndexError) as clearer:
        raise clearer from None
    if isinstance(error, MemoryError) or (None not in result.shape and result.size >> 56):
        raise MemoryError(f"{op.name}: a result of {result} does not fit in memory") from None
    raise error
