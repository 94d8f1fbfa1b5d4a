"""The functions of oarlock that take what only capture can hand over: growing lists, outside arrays, hooks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock.eager import Tensor
from oarlock.eager.autograd import backward
from oarlock.eager.autograd.custom import PyLayer
from oarlock.eager.core.dispatch import wrap
from oarlock.eager.core.fusing import Fused
from oarlock.eager.core.mode import state as mode
from oarlock.eager.functions.creation import to_tensor
from oarlock.eager.functions.structure import concat, stack
from oarlock.runtime.dtypes import FROM_NUMPY
from oarlock.runtime.ir.symbolic import Int, Sym
from oarlock.runtime.ir.types import TensorType
from oarlock.runtime.ops import movement

from ..control import lists
from ..control.context import current
from ..core import numpy_scalars
from ..core.handler_table import HandlerTable
from ..core.values import SymbolicArray, refuse
from ..python import arrays, containers, operators, prelude, tracing
from ..python.calls import call, over_choices, written_in_python
from ..tensors.dynamic_list import DynamicList, dynamic_in
from ..tensors.state import TracedValue

HANDLERS = HandlerTable()

HANDLERS.extend([(Tensor.__bool__, operators.truth), (Tensor.tolist, written_in_python(prelude.tolist))])


@HANDLERS.handles(Tensor.size.fget)  # type: ignore[attr-defined]
def _size(x: Tensor) -> Int:
    count = x.size
    if type(count) is Sym:
        count = Sym(int, count.terms)  # an object of its own, by which a call of it finds the tensor
        current().counts[id(count)] = count, x
    return count


@HANDLERS.handles(Fused.__call__)
def _fused(composite: Fused, /, *args: object, **kwargs: object) -> object:
    current().outside.pin(composite)
    return call(composite.function, *args, **kwargs)


@HANDLERS.handles(to_tensor)
def _to_tensor(data: object = None, *args: object, **kwargs: object) -> object:
    """An outside array becomes an input of the graph, so that new values in it need no new capture."""
    capture = current()
    if numpy_scalars.is_symbolic(data):
        data = tracing.traced(to_tensor, numpy_scalars.item(data), numpy_scalars.type_of(data))
        return tracing.traced(to_tensor, data, *args, **kwargs)
    if type(data) is SymbolicArray:
        return tracing.traced(to_tensor, arrays.as_tensor(data), *args, **kwargs)
    source = capture.outside.find(data)
    if source is None or type(data) is not np.ndarray or data.dtype not in FROM_NUMPY:
        return NotImplemented
    access = source.access.with_code(f"{capture.outside.constant(wrap)}({source.code}.copy())")
    value = capture.outside.param(access, TensorType(data.shape, FROM_NUMPY[data.dtype]))
    return tracing.traced(to_tensor, capture.tensors.new(TracedValue(value)), *args, **kwargs)


def _joined_list(function: Any, dynamic: DynamicList, x: object, axis: object) -> object:
    is_stack, rows = function is stack, lists.stacked(dynamic, insist=function is stack)
    if rows is None and not is_stack and dynamic.form[0] is Tensor:
        return call(prelude.concat_one_by_one, x, axis)
    rank = 0 if rows is None else rows.ndim - (not is_stack)
    if rows is None or type(axis) is not int or not -rank <= axis < rank:
        return current().host.call(function, (x, axis))
    count, *dims = rows._dims
    axis %= rank
    rows = movement.transpose(rows, perm=(*range(1, axis + 1), 0, *range(axis + 1, rows.ndim)))
    if not is_stack:
        rows = movement.reshape(rows, shape=(*dims[:axis], count * dims[axis], *dims[axis + 1 :]))
    return movement.copy(rows)


def _joining(function: Callable[..., object]) -> Callable[..., object]:
    @over_choices
    def join(*args: object, **kwargs: object) -> Any:
        given = dict(zip(("x", "axis"), args)) | kwargs
        x = given.get("x", given.get("tensors"))
        dynamic = dynamic_in(containers.contents(x) if type(x) is list else x)
        if dynamic is None:
            return tracing.traced(function, *args, **kwargs)
        if given.get("out") is not None:
            refuse(
                f"`{function.__name__}` is given `out` and a list whose length depends on the data",
                "Assign the result instead",
            )
        return _joined_list(function, dynamic, x, given.get("dim", given.get("axis", 0)))

    return join


HANDLERS.extend([(stack, _joining(stack)), (concat, _joining(concat))])


@HANDLERS.handles(vars(PyLayer)["apply"].__func__)
@over_choices
def _apply(layer: type, /, *args: object, **kwargs: object) -> object:
    assert mode.tracer is not None
    return mode.tracer.autograd.custom_function(layer, args, kwargs)


@HANDLERS.handles(backward.register_hook)
@over_choices
def _register_hook(x: Tensor, hook: Any) -> object:
    return current().paths.forking(lambda: backward.register_hook(x, hook))
