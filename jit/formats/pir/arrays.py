"""What Paddle's ops do with a `TensorArray`. The graph's lists change only at their end."""

from __future__ import annotations

from oarlock.eager import Tensor
from oarlock.eager.core.arrays import value_in
from oarlock.eager.core.dispatch import wrap
from oarlock.eager.functions import creation
from oarlock.eager.functions.structure.arguments import axis_of
from oarlock.eager.functions.structure.shapes import replaced
from oarlock.eager.functions.structure.windows import span, window_along
from oarlock.eager.serialization.files import Malformed
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.symbolic import Int, Shape, Sym, select
from oarlock.runtime.ir.types import SIZE, ListType, TensorType
from oarlock.runtime.ops import movement

from ..checked import Stack, is_tensor
from .tracing import Carried, TensorArray, any_size, common_type, graph


def length(array: TensorArray) -> Int:
    return 0 if array.stack is None else array.stack.length


def _parts(array: TensorArray) -> tuple[Stack, TensorType]:
    if array.stack is None or array.item is None:
        raise Malformed("it reads an array that nothing has written")
    return array.stack, array.item


def _position(array: TensorArray, index: Int, room: Int) -> Int:
    position = select(index < 0, index + length(array), index)
    graph().ensure((position >= 0) & (position < room), "list index out of range", IndexError)
    return position


def _shape_at(array: TensorArray, distance: Int) -> Shape:
    (stack, kind), g = _parts(array), graph()
    size_in = lambda column: Sym.of(g.shared(ins.LIST_GET, [column, g.number(distance)], SIZE))
    return tuple(size_in(column) if size is None else size for size, column in zip(kind.shape, stack.sizes))


def read(array: TensorArray, index: Int) -> Tensor:
    (stack, kind), distance = _parts(array), length(array) - 1 - _position(array, index, length(array))
    item = graph().item(stack, distance, kind.with_shape(_shape_at(array, distance)))
    assert is_tensor(item)
    return wrap(item)


def appended(array: TensorArray, x: Tensor) -> TensorArray:
    g, kind = graph(), value_in(x).tensor_type
    stack = array.stack or g.new_list(ListType(any_size(kind)))
    return TensorArray(g.pushed(stack, value_in(x)), common_type(array.item or kind, kind))


def _shortened(array: TensorArray, count: Int) -> TensorArray:
    """Its first `count` items."""
    drop = lambda _, rest: [TensorArray(graph().popped(rest.stack), rest.item)]
    return graph().repeat(length(array) - count, [array], drop)[0]


def _extended(array: TensorArray, source: TensorArray, start: Int, stop: Int) -> TensorArray:
    return graph().repeat(
        stop - start, [array], lambda at, grown: [appended(grown, read(source, start + at))]
    )[0]


def written(array: TensorArray, index: Int, x: Tensor) -> TensorArray:
    """With `x` in the place of an item, or after the last."""
    count, position = length(array), _position(array, index, length(array) + 1)
    if array.stack is None:
        return appended(array, x)
    inside = lambda: [_extended(appended(_shortened(array, position), x), array, position + 1, count)]
    return graph().cond(position == count, lambda: [appended(array, x)], inside)[0]


def without(array: TensorArray, index: Int) -> TensorArray:
    position = _position(array, index, length(array))
    return _extended(_shortened(array, position), array, position + 1, length(array))


def part(array: TensorArray, start: Int, stop: Int) -> TensorArray:
    first, count, _ = span(slice(start, stop), length(array))
    return array if array.stack is None else _extended(TensorArray(), array, first, first + count)


def stacked(array: TensorArray) -> Tensor:
    """Along a new first axis."""
    (stack, kind), count = _parts(array), length(array)
    graph().ensure(count > 0, "a list of tensors to join is empty")
    return wrap(graph().stacked(stack, kind.with_shape((count, *_shape_at(array, 0))), recorded=True))


def concatenated(array: TensorArray, axis: int) -> Tensor:
    (_, kind), count, g = _parts(array), length(array), graph()
    axis = axis_of(axis, kind.rank, "concat")
    g.ensure(count > 0, "a list of tensors to join is empty")
    (total,) = g.repeat(count, [0], lambda at, total: [total + _shape_at(array, at)[axis]])
    shape = replaced(_shape_at(array, 0), axis, total)

    def place(at: Int, start: Int, whole: Tensor) -> list[Carried]:
        item = read(array, at)
        rows = movement.Span(start, item._dims[axis])
        return [start + rows.size, movement.update(whole, item, window=window_along(shape, axis, rows))]

    return g.repeat(count, [0, creation.zeros(shape, kind.dtype)], place)[1]
