"""The one dispatch point: an op runs its kernel and joins the tape, or joins the graph being built."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

import oarlock.eager.tensor as _public  # still being imported: `Tensor` is looked up at each call
from oarlock.runtime.cpu.direct import RUNNERS
from oarlock.runtime.dtypes import FROM_NUMPY, DType
from oarlock.runtime.ir.symbolic import Sym
from oarlock.runtime.ir.types import TensorType
from oarlock.runtime.ops.op import Op
from oarlock.runtime.ops.sources import constant, full
from oarlock.runtime.plan.plan import Fault

from . import eras, placement
from .mode import settings, state
from .tape import OpNode, Storage, tick

if TYPE_CHECKING:
    from ..tensor import Tensor

_new = object.__new__
_scalars: dict[tuple[Any, DType], Tensor] = {}
_MOST_SCALARS = 4096


def wrap(data: Any) -> Tensor:
    """A tensor around `data`, which nothing else may go on using. For library code, `from_array` is the way."""
    out = _new(_public.Tensor)
    out._data = data
    out._view = out._edge = None  # much quicker to read than the class's defaults
    return out


def from_array(array: np.ndarray) -> Tensor:
    """A tensor with a copy of these values; in a graph, a constant."""
    return apply(constant, value=array if state.tracer is None and settings.device is None else array.copy())


def scalar(value: Any, dtype: DType) -> Tensor:
    """A Python number as a 0-d operand. It may be shared, so it must never be handed to the user.

    A tensor in the place of a number stands for the one element that it holds now.
    """
    if state.tracer is not None or type(value) is Sym:
        return apply(full, shape=(), value=_number(value), dtype=dtype)
    key = (value or repr(value), dtype)  # 0.0 and -0.0 are equal as keys
    found = _scalars.get(key)
    if found is None:
        if isinstance(value, _public.Tensor):
            return scalar(value.item(), dtype)
        if len(_scalars) >= _MOST_SCALARS:
            _scalars.clear()
        found = _scalars[key] = apply(full, shape=(), value=value, dtype=dtype)
    return found


def _number(value: Any) -> Any:
    return value.item() if isinstance(value, _public.Tensor) else value


def forget_scalars() -> None:
    _scalars.clear()


def apply(op: Op, /, *operands: Any, **attrs: Any) -> Tensor:
    """Applies `op` to tensors whose dtypes already agree. A view that this gives does not follow writes on the tape."""
    if state.tracer is not None:
        return state.tracer.apply(op, operands, attrs)
    if settings.device is not None:
        return placement.apply(op, operands, attrs)
    arrays = []
    tracked = False
    for x in operands:
        if x._view is not None and x._view.stamp != x._view.root._rebased:
            x._view.refresh(x)
        if x._edge is not None:
            tracked = True
        arrays.append(x._data)
    if op.expand is not None:
        op.infer(*[TensorType(array.shape, FROM_NUMPY[array.dtype]) for array in arrays], **attrs)
        data = op.expand(*map(wrap, arrays), **attrs)._data
    else:
        try:
            data = state.quietly(RUNNERS[op], *arrays, **attrs)
        except Exception as error:
            _explain(op, arrays, attrs, error)
    out = _new(_public.Tensor)
    out._data = data if type(data) is np.ndarray else np.asarray(data)
    out._view = out._edge = None
    if op.shares and state.grad_enabled:
        note_sharing(out, operands[0])
    if tracked and state.grad_enabled and op.differentiable and data.dtype.kind not in "biu":
        _record(op, operands, arrays, attrs, out)
    return out


def note_sharing(out: Tensor, x: Tensor) -> None:
    """The tape may keep `out`, and must then notice a write to `x`, or the other way round."""
    out._storage = x._storage = x._storage or Storage()


def _record(
    op: Op, operands: Sequence[Tensor], arrays: list[np.ndarray], attrs: dict[str, Any], out: Tensor
) -> None:
    node = OpNode()
    node.seq, node.op, node.attrs = tick(), op, attrs
    node.shapes = [array.shape for array in arrays]
    if op.needs_dtypes:
        node.dtypes = [FROM_NUMPY[array.dtype] for array in arrays]
    inputs = []
    kept: Any = None
    for index, x in enumerate(operands):
        rule = None if x._edge is None else op.rule(index)
        inputs.append(None if rule is None else x._edge)
        if rule is not None and rule.reads:
            if kept is None:
                kept = node.kept = [None] * (len(operands) + 1)
                node.era = eras.present
            for at in rule.reads:
                if at >= 0:
                    kept[at] = operands[at]
                elif kept[at] is None:  # a twin without an edge, or the node would hold itself
                    kept[at] = wrap(out._data)
                    kept[at]._storage = out._storage = Storage()
    node.inputs = tuple(inputs)
    if any(inputs):
        out._edge = node


def _explain(op: Op, arrays: list[Any], attrs: dict[str, Any], error: Exception) -> NoReturn:
    """Raises what a graph would raise for the same operands."""
    if not all(type(array) is np.ndarray for array in arrays):
        raise escaped() from None
    if isinstance(error, Fault) and op.fault is not None:
        raise op.fault(*arrays, **attrs) from None
    try:
        result = op.infer(*[TensorType(array.shape, FROM_NUMPY[array.dtype]) for array in arrays], **attrs)
    except (TypeError, ValueError, IndexError) as clearer:
        raise clearer from None
    if isinstance(error, MemoryError) or (None not in result.shape and result.size >> 56):
        raise MemoryError(f"{op.name}: a result of {result} does not fit in memory") from None
    raise error


def escaped() -> RuntimeError:
    return RuntimeError(
        "This tensor was made while a function was being captured and has no values. It was stored by code that "
        "capture does not follow, such as a function marked not_to_static."
    )
