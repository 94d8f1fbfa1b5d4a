"""Functions that look at the same elements in another shape or order. All but `expand` share memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from oarlock.runtime.dtypes import DType, as_dtype
from oarlock.runtime.ir.symbolic import Shape, Size, Sym, bounds, greatest, known, require, same, select
from oarlock.runtime.ir.types import shape_text
from oarlock.runtime.ops import elementwise, movement

from ...core import views
from ...core.dispatch import apply
from ...core.mode import has_effects, state
from ...core.tape import Cleared
from .arguments import Integers, axis_of, dims_of, distinct_axes, flexible, integers, spreading, type_of

if TYPE_CHECKING:
    from ...tensor import Tensor


def reshaped(x: Tensor, shape: Shape) -> Tensor:
    """`x` in a shape whose sizes are all explicit; for intermediates, since it may be `x` itself.

    A real view, so that the tape notices if an op keeps the result and `x` is overwritten.
    """
    return x if x._has_shape(shape) else views.view(movement.reshape, x, shape=shape)


def result_shaped(result: Tensor, shape: Shape) -> Tensor:
    """Like `reshaped`, for a result that nothing else refers to, which therefore need not be a view."""
    return result if result._has_shape(shape) else apply(movement.reshape, result, shape=shape)


def permuted(x: Tensor, perm: Sequence[int]) -> Tensor:
    """Like `reshaped`, for an order of the axes."""
    perm = tuple(perm)
    return x if perm == tuple(range(len(perm))) else views.view(movement.transpose, x, perm=perm)


def expanded(x: Tensor, shape: Shape) -> Tensor:
    """Like `reshaped`, for broadcasting.

    It is a node of the tape even where it changes nothing: a graph with open sizes cannot tell that, and the
    gradients of its uses must be summed in the same groups there.
    """
    if not x._has_shape(shape):
        return apply(movement.expand, x, shape=shape)
    return views.view(movement.reshape, x, shape=shape) if state.grad_enabled and shape else x


def moved(x: Tensor, source: int, destination: int) -> Tensor:
    """Like `reshaped`, for moving one axis. Both are counted from the front."""
    perm = [axis for axis in range(x.ndim) if axis != source]
    return permuted(x, (*perm[:destination], source, *perm[destination:]))


def replaced(shape: Shape, axis: int, *sizes: Size) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def _is_plain_size(size: Size, dims: Shape) -> bool:
    """Whether a symbolic entry of a shape is sure not to be -1."""
    return bounds(size)[0] >= 0 or any(same(size, dim) for dim in dims)


def _left_over(dims: Shape, others: list[Size], error: Callable[[], Exception]) -> Size:
    """What -1 stands for. Equal sizes cancel first, which keeps it defined when one of them is 0."""
    rest = list(dims)
    divisor: Size = 1
    for size in others:
        twin = next((at for at, dim in enumerate(rest) if same(dim, size)), None)
        if twin is None:
            divisor = divisor * size
        else:
            del rest[twin]
    require(divisor != 0, error, standalone=True)
    return math.prod(rest) // divisor


def _left_over_at_run_time(dims: Shape, sizes: list[Size]) -> Size:
    """`_left_over`, when it is not yet known which of `sizes` is the -1, nor which are 0."""
    zeros = [sum(size == 0 for size in shape) for shape in (dims, sizes)]
    whole, taken = (math.prod(greatest(size, 1) for size in shape) for shape in (dims, sizes))
    return select(zeros[0] > zeros[1], 0, whole // taken)


def _resolved(x: Tensor, dims: Shape, wanted: list[Size]) -> Shape:
    """A shape with its 0 and -1 entries worked out."""
    total, product = math.prod(dims), math.prod(wanted)
    if type(total) is int and type(product) is int and product and total and min(wanted, default=0) >= -1:
        if product == total and -1 not in wanted:
            return tuple(wanted)
        if wanted.count(-1) == 1 and total % product == 0:
            wanted[wanted.index(-1)] = total // -product
            return tuple(wanted)

    is_ambiguous = type(total) is Sym and any(same(size, 0) for size in wanted)
    hint = "; with open sizes, 0 keeps a size even if the tensor is empty" if is_ambiguous else ""
    error = lambda: ValueError(f"reshape: {type_of(x)} does not fit the shape {shape_text(wanted)}{hint}")
    sizes = list(wanted)
    for axis, size in enumerate(wanted[: len(dims)]):
        if same(size, 0) and not same(total, 0):  # in an empty tensor, 0 is a size like any other
            require((total != 0) | (dims[axis] == 0), error, standalone=True)
            sizes[axis] = dims[axis]
    unknown = [at for at, size in enumerate(sizes) if type(size) is Sym and not _is_plain_size(size, dims)]
    for at in unknown:
        if at < len(dims):
            sizes[at] = select((sizes[at] == 0) & (total != 0), dims[at], sizes[at])
    free = [at for at, size in enumerate(sizes) if same(size, -1)]
    if len(free) > 1 or any(type(size) is int and size < -1 for size in sizes):
        raise error()
    if free:
        sizes[free[0]] = _left_over(dims, sizes[: free[0]] + sizes[free[0] + 1 :], error)
    elif unknown and not same(product, total):
        require(sum(sizes[at] == -1 for at in unknown) <= 1, error, standalone=True)
        rest = _left_over_at_run_time(dims, sizes)
        for at in unknown:
            sizes[at] = select(sizes[at] == -1, rest, sizes[at])
    require(math.prod(sizes) == total, error)
    return tuple(sizes)


@spreading
def reshape(x: Tensor, shape: Integers, name: str | None = None) -> Tensor:
    """`x` in another shape, in which -1 takes what is left and 0 keeps the size on that axis."""
    dims = dims_of(x, "reshape")
    return views.view(movement.reshape, x, shape=_resolved(x, dims, integers(shape, "reshape")))


@spreading
def view(x: Tensor, shape_or_dtype: Any, name: str | None = None) -> Tensor:
    """`x` in another shape. Reading its bytes as another dtype is not supported."""
    if isinstance(shape_or_dtype, DType | str | np.dtype | type):
        if as_dtype(shape_or_dtype) is not x.dtype:
            raise NotImplementedError(f"view: the bytes of {type_of(x)} cannot be read as {shape_or_dtype}")
        return views.view(movement.reshape, x, shape=x._dims)
    return reshape(x, shape_or_dtype)


@flexible
def view_as(x: Tensor, other: Tensor, name: str | None = None) -> Tensor:
    """`x` in the shape of `other`."""
    return views.view(movement.reshape, x, shape=dims_of(other, "view_as"))


@flexible
def flatten(x: Tensor, start_axis: int = 0, stop_axis: int = -1, name: str | None = None) -> Tensor:
    """Merges the axes from `start_axis` to `stop_axis`, both included."""
    dims = dims_of(x, "flatten") or (1,)
    first, last = axis_of(start_axis, len(dims), "flatten"), axis_of(stop_axis, len(dims), "flatten")
    if first > last:
        raise ValueError(f"flatten: start_axis {start_axis} lies after stop_axis {stop_axis} in {type_of(x)}")
    shape = (*dims[:first], math.prod(dims[first : last + 1]), *dims[last + 1 :])
    return views.view(movement.reshape, x, shape=shape)


def ravel(input: Tensor) -> Tensor:
    """All the elements along one axis."""
    return flatten(input)


@flexible
def unflatten(x: Tensor, axis: int, shape: Integers, name: str | None = None) -> Tensor:
    """Splits one axis into several, of which one may be -1."""
    dims = dims_of(x, "unflatten")
    axis = axis_of(axis, len(dims), "unflatten")
    return reshape(x, replaced(dims, axis, *integers(shape, "unflatten")))


@flexible
def unsqueeze(x: Tensor, axis: Integers, name: str | None = None) -> Tensor:
    """Inserts an axis of size 1; several are inserted one after the other."""
    shape = list(dims_of(x, "unsqueeze"))
    for at in (axis,) if type(axis) is int else integers(axis, "unsqueeze"):
        shape.insert(axis_of(at, len(shape) + 1, "unsqueeze"), 1)
    return views.view(movement.reshape, x, shape=tuple(shape))


@flexible
def squeeze(x: Tensor, axis: Integers | None = None, name: str | None = None) -> Tensor:
    """Drops the axes of size 1, out of those given or out of all."""
    dims = dims_of(x, "squeeze")
    given = () if axis is None else integers(axis, "squeeze")
    axes = [axis_of(at, len(dims) or 1, "squeeze") for at in given] or range(len(dims))
    tracer = state.tracer
    drops = lambda size: size == 1 if tracer is None else tracer.is_squeezed(size, bool(given))
    shape = tuple([size for at, size in enumerate(dims) if not (at in axes and drops(size))])
    return views.view(movement.reshape, x, shape=shape)


def _at_least(name: str, rank: int, lead: Callable[[int], int]) -> Callable[..., Any]:
    def raise_rank(x: Tensor) -> Tensor:
        dims = dims_of(x, name)
        return x if len(dims) >= rank else reshaped(x, ((1,) * lead(len(dims)) + dims + (1,) * rank)[:rank])

    def function(*inputs: Tensor, name: str | None = None) -> Any:
        results = [raise_rank(x) for x in inputs]
        return results[0] if len(results) == 1 else results

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"Each input with axes of size 1 added, as in NumPy, until it has at least {rank}."
    return function


atleast_1d = _at_least("atleast_1d", 1, lambda rank: 0)
atleast_2d = _at_least("atleast_2d", 2, lambda rank: 1)
atleast_3d = _at_least("atleast_3d", 3, lambda rank: rank == 1)


def _ordered(x: Tensor, perm: Integers | None, name: str) -> Tensor:
    rank = len(dims_of(x, name))
    order = tuple([axis_of(axis, rank, name) for axis in integers(perm, name)])
    if len(order) != rank or len(set(order)) != rank:
        raise ValueError(f"{name}: {perm} is not an order of the axes of {type_of(x)}")
    return views.view(movement.transpose, x, perm=order)


def transpose(x: Tensor, perm: Integers | None = None, name: Any = None, **pair: int) -> Tensor:
    """`x` with its axes in the order `perm`. Two integers, or `dim0` and `dim1`, are axes to swap."""
    if pair:
        if perm is not None or sorted(pair) not in (["dim0", "dim1"], ["axis0", "axis1"]):
            raise TypeError(f"transpose takes `perm`, or `dim0` and `dim1`, not {', '.join(pair)}")
        perm, name = pair.values()
    if not isinstance(name, int | np.integer):
        return _ordered(x, perm, "transpose")
    order = list(range(len(dims_of(x, "transpose"))))
    first, second = axis_of(perm, len(order), "transpose"), axis_of(name, len(order), "transpose")
    order[first], order[second] = second, first
    return views.view(movement.transpose, x, perm=tuple(order))


swapaxes = swapdims = transpose


@spreading
def permute(input: Tensor, dims: Integers) -> Tensor:
    """`input` with its axes in the order `dims`."""
    return _ordered(input, dims, "permute")


def reverse_axes(x: Tensor) -> Tensor:
    """The tensor with its axes in reverse order."""
    return views.view(movement.transpose, x, perm=tuple(range(x.ndim - 1, -1, -1)))


def t(input: Tensor, name: str | None = None) -> Tensor:
    """The transpose of a matrix; a vector or a scalar stays as it is."""
    if len(dims_of(input, "t")) > 2:
        raise ValueError(f"t takes at most two axes, not {type_of(input)}; use transpose")
    return reverse_axes(input)


def matrix_transpose(x: Tensor, name: str | None = None) -> Tensor:
    """Swaps the last two axes."""
    rank = len(dims_of(x, "matrix_transpose"))
    if rank < 2:
        raise ValueError(f"matrix_transpose takes at least two axes, not {type_of(x)}")
    return views.view(movement.transpose, x, perm=(*range(rank - 2), rank - 1, rank - 2))


def moveaxis(x: Tensor, source: Integers, destination: Integers, name: str | None = None) -> Tensor:
    """Moves the axes `source` to `destination`; the others keep their order."""
    rank = len(dims_of(x, "moveaxis"))
    sources, places = distinct_axes(source, rank, "moveaxis"), distinct_axes(destination, rank, "moveaxis")
    if len(sources) != len(places):
        raise ValueError(f"moveaxis: source {source} and destination {destination} differ in length")
    order = [axis for axis in range(rank) if axis not in sources]
    for place, axis in sorted(zip(places, sources)):
        order.insert(place, axis)
    return views.view(movement.transpose, x, perm=tuple(order))


def _in_place(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @has_effects
    def method(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        views.become(x, lambda former: function(former, *args, **kwargs))
        if state.tracer is None and x._grad is not None and not isinstance(x._grad, Cleared):
            x._grad = function(x._grad, *args, **kwargs).clone()
        return x

    method.__name__ = method.__qualname__ = f"{function.__name__}_"
    method.__doc__ = f"Like `{function.__name__}`, but changes `x` itself and returns it."
    method.__wrapped__ = function  # type: ignore[attr-defined]
    return method


reshape_: Callable[..., Tensor] = _in_place(reshape)
flatten_: Callable[..., Tensor] = _in_place(flatten)
squeeze_: Callable[..., Tensor] = _in_place(squeeze)
unsqueeze_: Callable[..., Tensor] = _in_place(unsqueeze)
transpose_: Callable[..., Tensor] = _in_place(transpose)
t_: Callable[..., Tensor] = _in_place(t)


@spreading
def expand(x: Tensor, shape: Integers, name: str | None = None) -> Tensor:
    """A copy of `x` broadcast to `shape`, in which -1 keeps the size on that axis."""
    dims, sizes = dims_of(x, "expand"), integers(shape, "expand")
    for back in range(-min(len(dims), len(sizes)), 0):
        if type(sizes[back]) is not Sym or not _is_plain_size(sizes[back], dims):
            sizes[back] = select(sizes[back] == -1, dims[back], sizes[back])
    return apply(movement.expand, x, shape=tuple(sizes))


@flexible
def broadcast_to(x: Tensor, shape: Integers, name: str | None = None) -> Tensor:
    """A copy of `x` broadcast to `shape`, in which -1 keeps the size on that axis."""
    return expand(x, shape)


@flexible
def expand_as(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """A copy of `x` broadcast to the shape of `y`."""
    return expand(x, dims_of(y, "expand_as"))


def common_shape(shapes: Sequence[Shape], name: str, kind: type[Exception] = ValueError) -> Shape:
    error = lambda: kind(f"{name}: the shapes {' and '.join(map(shape_text, shapes))} do not broadcast")
    return elementwise.broadcast_shapes(list(shapes), error)


def broadcast_shape(x_shape: Sequence[int], y_shape: Sequence[int]) -> list[int]:
    """The shape that two shapes broadcast to."""
    return broadcast_shapes(x_shape, y_shape)


def broadcast_shapes(*shapes: Sequence[int]) -> list[int]:
    """The shape that any number of shapes broadcast to."""
    given = [tuple(integers(shape, "broadcast_shape")) for shape in shapes]
    return list(common_shape(given or [()], "broadcast_shape"))  # type: ignore[arg-type]  # as with `Tensor.shape`


def broadcast_tensors(input: Sequence[Tensor], name: str | None = None) -> list[Tensor]:
    """Copies of the tensors, broadcast to one shape."""
    shape = common_shape([dims_of(x, "broadcast_tensors") for x in input], "broadcast_tensors")
    return [apply(movement.expand, x, shape=shape) for x in input]


def require_broadcast(x: Tensor, shape: Shape, name: str) -> None:
    """Says in the caller's name what `expand` would say in its own."""
    dims = x._dims
    if len(dims) > len(shape) or any(known((a != b) & (a != 1)) for a, b in zip(dims[::-1], shape[::-1])):
        raise ValueError(f"{name}: {type_of(x)} does not broadcast to the shape {shape_text(shape)}")
