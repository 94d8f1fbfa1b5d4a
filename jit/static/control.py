"""Branches and loops of a static program. Each carries out, besides its results, the outer tensors that it writes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from oarlock.eager import Tensor
from oarlock.eager.core import trees
from oarlock.eager.core.arrays import value_in
from oarlock.eager.core.dispatch import apply
from oarlock.eager.core.mode import state as mode
from oarlock.eager.core.tracer import Output, State
from oarlock.runtime.dtypes import as_dtype
from oarlock.runtime.ir import graph as ir
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.primitive import Primitive
from oarlock.runtime.ir.symbolic import Int, Sym, atoms_in, convert, require, same
from oarlock.runtime.ir.types import INT, SIZE, ListType, TensorType
from oarlock.runtime.ops import movement, sources

from ..transforms.residuals import erase_sizes
from .builder import ProgramBuilder
from .operations import Listing, declared_shape
from .values import Value, at_user_line

if TYPE_CHECKING:
    from .tracer import StaticTracer


def _matched(function: Callable[..., object], first: object, other: object, what: str) -> object:
    """`function` of each pair of leaves of two trees, in the form of the first."""
    try:
        return trees.map_leaves(function, first, other)
    except trees.TreeMismatch as mismatch:
        message = f"{what} differ in structure: {mismatch.first!r} and {mismatch.other!r}"
        raise ValueError(at_user_line(message)) from None


def truth(tracer: StaticTracer, test: object, what: str) -> ir.Value:
    if isinstance(test, bool):
        return tracer.builder.number(test)
    if not isinstance(test, Tensor):
        raise TypeError(at_user_line(f"{what} must be a tensor of one element, not a {type(test).__name__}"))
    if any(type(size) is int and size != 1 for size in test._dims):
        raise ValueError(at_user_line(f"{what} must have one element, but is {test!r}"))
    is_open = any(type(size) is Sym for size in test._dims)
    return tracer.builder.number(
        convert(tracer.number(movement.reshape(test, shape=()) if is_open else test), bool)
    )


def _as_value(tracer: StaticTracer, leaf: object, what: str, other: object = None) -> ir.Value:
    """A Python number becomes a tensor, like `other` if that is one."""
    if type(leaf) in (bool, int, float):
        if isinstance(other, Tensor) and all(same(size, 1) for size in other._dims):
            shape, dtype = other._dims, other.dtype
        else:
            shape, dtype = (), as_dtype(type(leaf))
        leaf = apply(sources.full, shape=shape, value=leaf, dtype=dtype)
    if not isinstance(leaf, Tensor):
        raise TypeError(at_user_line(f"{what} hold {leaf!r} where a tensor or a number is needed"))
    return tracer.value(leaf)


def _differing_axes(a: ir.Value, b: ir.Value, what: str) -> list[int]:
    if type(a.type) is not TensorType:
        return []
    if a.type.dtype is not b.tensor_type.dtype or a.type.rank != b.tensor_type.rank:
        first, second = (f"{v.tensor_type.dtype.label}{declared_shape(v.tensor_type)}" for v in (a, b))
        raise ValueError(at_user_line(f"{what} differ in dtype or rank: {first} and {second}"))
    return [axis for axis, sizes in enumerate(zip(a.type.shape, b.tensor_type.shape)) if not same(*sizes)]


def _widened(
    values: Sequence[ir.Value], loose: Sequence[Sequence[int]]
) -> tuple[list[ir.Value], list[ir.Value]]:
    """New sizes for the `loose` axes of each of `values`, and new values whose types name them."""
    sizes, made = list[ir.Value](), []
    for value, axes in zip(values, loose):
        kind = value.type
        if axes:
            assert type(kind) is TensorType
            own = {axis: ir.Value(SIZE) for axis in axes}
            kind = TensorType(
                tuple(Sym.of(own[a]) if a in own else n for a, n in enumerate(kind.shape)), kind.dtype
            )
            sizes += own.values()
        made.append(ir.Value(kind))
    return sizes, made


def _with_sizes(
    builder: ProgramBuilder, values: Sequence[ir.Value], loose: Sequence[Sequence[int]]
) -> list[ir.Value]:
    return [
        *(builder.number(v.tensor_type.shape[axis]) for v, axes in zip(values, loose) for axis in axes),
        *values,
    ]


class _Side:
    """A region that is being filled, and what it does to the tensors from outside."""

    def __init__(self, builder: ProgramBuilder) -> None:
        self.builder, self.region, self.listing = builder, ir.Region(), Listing()
        self.before, self.first_id = dict(builder.keys.current), ir.next_value_id()
        self.writes: dict[ir.Value, ir.Value] = {}
        self.current = dict(self.before)

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        builder = self.builder
        outer = builder.keys.current, builder.log.group
        builder.keys.current, builder.log.group = self.current, None
        try:
            with builder.block(self.region, self.listing):
                yield
            self.writes = builder.keys.changes(self.before, self.first_id)
        finally:
            builder.keys.current, builder.log.group = outer


def _append(
    builder: ProgramBuilder,
    op: Primitive,
    inputs: list[ir.Value],
    results: list[ir.Value],
    sides: Sequence[_Side],
) -> None:
    with builder.log.grouped("if" if op is ins.COND else "while") as operation:
        builder.append(op, inputs, results, regions=[side.region for side in sides])
        operation.inner += [side.listing for side in sides]


def cond(
    tracer: StaticTracer, pred: object, true_fn: Callable[[], object], false_fn: Callable[[], object]
) -> object:
    builder, what = tracer.builder, "cond: the results of the two branches"
    test, sides, returned = truth(tracer, pred, "cond: pred"), [_Side(builder), _Side(builder)], []
    for side, function in zip(sides, (true_fn, false_fn)):
        with side.opened():
            returned.append(function())
    pairs: list[list[ir.Value]] = []

    def joined(*leaves: object) -> object:
        if not any(isinstance(leaf, Tensor) for leaf in leaves) and _are_equal(*leaves):
            return leaves[0]
        pairs.append([])
        for side, leaf, other in zip(sides, leaves, leaves[::-1]):
            with side.opened():
                pairs[-1].append(_as_value(tracer, leaf, what, other))
        return _ResultIndex(len(pairs) - 1)

    layout = _matched(joined, returned[0], returned[1], what)
    written = list(sides[0].writes | sides[1].writes)
    pairs += [[side.writes.get(key, builder.keys.latest(key)) for side in sides] for key in written]
    loose = [_differing_axes(a, b, what) for a, b in pairs]
    for at, side in enumerate(sides):
        with side.opened():
            side.region.results = _with_sizes(builder, [pair[at] for pair in pairs], loose)
    sizes, results = _widened([pair[0] for pair in pairs], loose)
    _append(builder, ins.COND, [test], sizes + results, sides)
    for key, result in zip(written[::-1], results[::-1]):
        builder.assign(key, result)
    return trees.map_leaves(
        lambda leaf: Value._of(builder, results[leaf]) if type(leaf) is _ResultIndex else leaf, layout
    )


class _ResultIndex(int):
    """Stands in a structure for one of a node's results."""


def _are_equal(a: object, b: object) -> bool:
    return a is b or (type(a) is type(b) and type(a) in (bool, int, float, str) and repr(a) == repr(b))


def while_loop(
    tracer: StaticTracer,
    test: Callable[..., object],
    body: Callable[..., object],
    start: Sequence[object],
    collected: list[Any] | None = None,
) -> list[Any]:
    """The body is built again, with those sizes open, if it changes the shape of a loop variable.

    Each tensor that the body leaves in `collected` is replaced there by the list of its turns, and its sizes.
    """
    builder, what = tracer.builder, "while_loop: loop_vars and the results of the body"
    initial: list[ir.Value] = []

    def placed(leaf: object) -> _ResultIndex:
        initial.append(_as_value(tracer, leaf, "while_loop: loop_vars"))
        return _ResultIndex(len(initial) - 1)

    def holding(values: Sequence[ir.Value]) -> list[Any]:
        return trees.map_leaves(lambda place: Value._of(builder, values[place]), layout)

    def paired(place: _ResultIndex, leaf: object) -> None:
        following.append(_as_value(tracer, leaf, what, Value._of(builder, params[place])))

    layout = trees.map_leaves(placed, list(start))
    first = truth(tracer, test(*holding(initial)), _LOOP_TEST)
    loose: list[list[int]] = [[] for _ in initial]
    while True:
        side, following = _Side(builder), list[ir.Value]()
        sizes, params = _widened(initial, loose)
        draws = side.before[builder.numbers.draws] = side.current[builder.numbers.draws] = ir.Value(INT)
        side.region.params = [*sizes, *params, draws]
        with side.opened():
            _own(builder, params)
            _matched(paired, layout, body(*holding(params)), what)
            again = truth(tracer, test(*holding(following)), _LOOP_TEST)
            changed = [_differing_axes(*pair, what) for pair in zip(params, following)]
            side.region.results = [
                again,
                *_with_sizes(builder, following, loose),
                builder.keys.latest(builder.numbers.draws),
            ]
        if all(set(axes) <= set(known) for axes, known in zip(changed, loose)):
            break
        loose = [sorted({*axes, *known}) for axes, known in zip(changed, loose)]
    written = [key for key in side.writes if key is not builder.numbers.draws]
    _carry(builder, side, written)
    outer = [builder.keys.latest(key) for key in (builder.numbers.draws, *written)]
    outer += [start for item in collected or () for start in _collect(tracer, side, item)]
    sizes, results = _widened(initial, loose)
    afterwards = [ir.Value(value.type) for value in outer]
    inputs = [first, *_with_sizes(builder, initial, loose), *outer]
    _append(builder, ins.LOOP, inputs, sizes + results + afterwards, [side])
    for key, result in zip((builder.numbers.draws, *written), afterwards):
        if key in side.writes:
            builder.assign(key, result)
    if collected:
        collected[:] = afterwards[1 + len(written) :]
    return holding(results)


def _collect(tracer: StaticTracer, side: _Side, item: Tensor) -> list[ir.Value]:
    """Makes the body push `item` on a list, and keep its sizes, which must be the same in every turn.

    Gives what these further loop variables start as.
    """
    builder, body = tracer.builder, side.region
    with side.opened():
        value = tracer.value(item)
        body.params.append(items := ir.Value(ListType(erase_sizes(value.type))))
        body.results.append(builder.emit(ins.LIST_PUSH, [items, value], items.type))
        for size in value.tensor_type.shape:
            body.params.append(earlier := ir.Value(INT))
            body.results.append(builder.number(size))
            error = lambda: ValueError(at_user_line("the shape of a step's output changes from step to step"))
            require((Sym.of(earlier) < 0) | (Sym.of(earlier) == size), error, standalone=True)
    return [builder.emit(ins.LIST_NEW, [], items.type), *[builder.number(-1)] * value.tensor_type.rank]


def scan(
    tracer: StaticTracer, count: Int, turn: Callable[[Int, State], tuple[Output, State]], state: State
) -> tuple[Output, State]:
    """Runs `output, state = turn(position, state)` for `count` positions, at least one.

    Gives the outputs along a new first axis, and the last state.
    """
    builder, collected, outputs = tracer.builder, list[Any](), list[Any]()

    def body(position: Tensor, state: State) -> list[object]:
        output, state = turn(convert(tracer.number(position), int), state)
        collected.clear()
        outputs[:] = [output]
        trees.map_leaves(collected.append, output)
        return [position + 1, state]

    def stacked(item: Value) -> Value:
        kind, items = value_in(item).tensor_type, collected.pop(0)
        sizes = [(size, Sym.of(collected.pop(0))) for size in kind.shape]
        shape = [size if all(atom.id < first_id for atom in atoms_in(size)) else last for size, last in sizes]
        result = ir.Value(kind.with_shape((count, *shape)))
        with builder.log.grouped("array_to_tensor"):
            builder.append(ins.LIST_STACK, [items], [result], recorded=mode.grad_enabled)
        if item._data in builder.flags.tracked:
            builder.flags.tracked.add(result)
        return Value._of(builder, result)

    first_id = ir.next_value_id()
    _, state = while_loop(tracer, lambda position, _: position < count, body, [0, state], collected)
    return trees.map_leaves(stacked, outputs[0]), state


_LOOP_TEST = "while_loop: the result of cond"


def _own(builder: ProgramBuilder, params: list[ir.Value]) -> None:
    """The loop variables are results of an operation that is not listed. A later turn may bring any a gradient."""
    operation = builder.log.new_operation("block_argument")
    operation.outputs = list(params)
    builder.log.listings[-1].hidden.append(operation)
    builder.log.owners.update(dict.fromkeys(params, operation))
    builder.flags.tracked.update(value for value in params if value.tensor_type.dtype.differentiable)


def _carry(builder: ProgramBuilder, side: _Side, written: list[ir.Value]) -> None:
    """Makes loop variables of the outer tensors that the body turned out to write."""
    body = side.region
    params = {builder.keys.latest(key): ir.Value(builder.keys.latest(key).type) for key in written}
    for node in body.walk():
        node.inputs = [params.get(value, value) for value in node.inputs]
        for region in node.regions:
            region.results = [params.get(value, value) for value in region.results]
        for value in node.results:
            if builder.for_test.get(value) in params:
                builder.for_test[value] = params[builder.for_test[value]]
    body.params += params.values()
    body.results = [params.get(value, value) for value in body.results] + [
        side.writes[key] for key in written
    ]
