"""The graph that tensor functions fill while a program of Paddle's is translated.

It is a `CheckedBuilder`, so no tensor has another shape than its type says. As in Paddle's static mode, tensors do
not share memory. If a function asks for the truth of something symbolic, it is run again for each answer.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

from oarlock.eager import Tensor
from oarlock.eager.core import trees, views
from oarlock.eager.core.arrays import value_in
from oarlock.eager.core.dispatch import wrap
from oarlock.eager.core.gaps import Gaps
from oarlock.eager.core.mode import state as mode
from oarlock.eager.core.op_tracing import modes
from oarlock.eager.core.tracer import MemoryTracer
from oarlock.eager.serialization.files import Malformed
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir import symbolic
from oarlock.runtime.ir.graph import Node, Region, Value, next_value_id
from oarlock.runtime.ir.symbolic import (
    Bool,
    Int,
    Number,
    Shape,
    Sym,
    atoms_in,
    freeze,
    is_number,
    negate,
    same,
    same_shape,
)
from oarlock.runtime.ir.types import INT, ListType, ScalarType, TensorType, Type, number_type
from oarlock.runtime.ops.op import Op

from ..checked import CheckedBuilder, Declared, Image, Stack, is_tensor
from .contents import Contents

T = TypeVar("T")
# What a tensor function raises for arguments that it refuses.
_REFUSALS = (ValueError, IndexError, ArithmeticError, Malformed)
_FILLERS = (0, 1.77113e27)  # the second is Paddle 2's


@dataclass(frozen=True)
class TensorArray:
    """Paddle's list of tensors. `item` has None for each size that may vary. Both are None before the first write."""

    stack: Stack | None = None
    item: TensorType | None = None


# What passes through a branch or a loop.
Carried = Tensor | TensorArray | Int
# What is sure of it on every path. None is for an array that is still empty, or a number that does not change.
Form = TensorType | ListType | ScalarType | None


class TooLarge(BaseException):
    """Not an `Exception`, so that it is not taken for one path's error."""


class _Undecided(BaseException):
    def __init__(self, test: Sym) -> None:
        self.test = test


def any_size(kind: Type) -> TensorType:
    assert type(kind) is TensorType
    return TensorType((None,) * kind.rank, kind.dtype)


def common_type(a: TensorType, b: TensorType) -> TensorType:
    if a.dtype is not b.dtype or a.rank != b.rank:
        raise Malformed(f"a variable is {any_size(a)} on one path and {any_size(b)} on another")
    sizes = [m if m is not None and n is not None and same(m, n) else None for m, n in zip(a.shape, b.shape)]
    return TensorType(tuple(sizes), a.dtype)


def _form(item: Carried, since: int) -> Form:
    """Sizes that were made after the id `since` cannot be named outside their region."""
    if is_number(item):
        return INT
    if not isinstance(item, Tensor | TensorArray):
        raise Malformed("a branch or a loop passes on something other than tensors and arrays")
    kind = value_in(item).tensor_type if isinstance(item, Tensor) else item.item
    if kind is None:
        return None
    sizes = [size if all(atom.id < since for atom in atoms_in(size)) else None for size in kind.shape]
    kind = TensorType(tuple(sizes), kind.dtype)
    return kind if isinstance(item, Tensor) else ListType(kind)


def _joined(a: Form, b: Form) -> Form:
    if type(a) is TensorType and type(b) is TensorType:
        return common_type(a, b)
    if type(a) is ListType and type(b) is ListType:
        assert type(a.item) is TensorType and type(b.item) is TensorType
        return ListType(common_type(a.item, b.item))
    if TensorType in (type(a), type(b)):
        raise Malformed("a variable is a tensor on one path and an array on another")
    return a or b


def _is_unchanged(a: Carried, b: Carried) -> bool:
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return a._data is b._data
    return same(a, b) if is_number(a) and is_number(b) else a is b


def _declared(forms: Sequence[Form]) -> list[Declared]:
    return [ListType(any_size(f.item)) if type(f) is ListType else f for f in forms if f is not None]


def _image(item: Carried) -> Image | None:
    return (
        value_in(item) if isinstance(item, Tensor) else item.stack if isinstance(item, TensorArray) else item
    )


class TracedGraph(CheckedBuilder):
    """It takes at most `budget` nodes, counting those of traces that are thrown away."""

    def __init__(self, budget: int) -> None:
        super().__init__()
        self.budget, self.contents = budget, Contents()
        self.operation = "the model"  # the op of Paddle's that is being translated
        self.key = Value(INT)  # the random generator's
        self.first_draw = Value(INT)
        self.draws: Int = 0

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        with self.activated(), modes(_Tracer(self), True):
            mode.autocast = None
            yield

    def append(self, *args: Any, **kwargs: Any) -> Node:
        self.budget -= 1
        if self.budget < 0:
            raise TooLarge
        return super().append(*args, **kwargs)

    def check(self, test: Bool, error: Exception | None) -> None:
        """The user knows Paddle's op, and not those that it is made of."""
        error = error or type(self.misfit)(f"{self.operation}: the sizes of its operands do not fit")
        super().check(test, error)

    def decide(self, test: Sym) -> bool:
        truth = self.fact(test)
        if truth is None:
            raise _Undecided(test)
        return truth

    def on_each_path(self, compute: Callable[[], T]) -> T:
        """`compute()`, which gives tensors, perhaps nested. An answer for which it raises becomes a check."""
        draws = self.draws
        while True:
            try:
                return compute()
            except _Undecided as question:
                test, self.draws = question.test, draws
            for truth in (True, False):
                if (error := self._error_if(test, truth, compute)) is not None:
                    self.check(negate(test) if truth else test, error)
                    self.learn(self.number(test), not truth)
                    break
            else:
                return self._forked(test, compute)

    def _error_if(self, test: Sym, truth: bool, compute: Callable[[], object]) -> Exception | None:
        draws = self.draws
        try:
            with self.inside(Region()):
                self.learn(self.number(test), truth)
                compute()
        except _Undecided:
            pass
        except _REFUSALS as error:
            return ValueError(str(error)) if type(error) is Malformed else error.with_traceback(None)
        finally:
            self.draws = draws
        return None

    def _forked(self, test: Sym, compute: Callable[[], T]) -> T:
        given: list[T] = []

        def side() -> list[Carried]:
            given.append(self.on_each_path(compute))
            return [leaf for leaf in trees.leaves(given[-1]) if leaf is not None]

        joined = iter(self.cond(test, side, side))
        return trees.map_leaves(lambda leaf: None if leaf is None else next(joined), given[0])

    # Branches and loops. Each passes on the count of random draws too.

    def _arrivals(self, forms: Sequence[Form], unchanged: Sequence[Carried]) -> tuple[list[Value], list[Any]]:
        values, images = self.arrivals(_declared(forms))
        rest, found = iter(images), list[Any]()
        for form, item in zip(forms, unchanged):
            image: Any = item if form is None else next(rest)
            if type(form) is ListType:
                assert type(form.item) is TensorType
                image = TensorArray(image, form.item)
            found.append(wrap(image) if type(form) is TensorType else image)
        self.draws = found.pop()
        return values, found

    def _departures(self, forms: Sequence[Form], given: Sequence[Carried]) -> list[Value]:
        images = [_image(item) for form, item in zip(forms, given) if form is not None]
        return self.departures(_declared(forms), images)

    def _retyped(self, item: Carried, other: Carried) -> Carried:
        """Paddle fills a variable that a path has not set with one number, whose dtype may be a wrong guess."""
        if isinstance(item, Tensor) and isinstance(other, Tensor) and item.dtype is not other.dtype:
            filler = (
                self.contents.number(value_in(item)) if same_shape(item._dims, (1,) * item.ndim) else None
            )
            if type(filler) is not Sym and filler in _FILLERS:
                return wrap(self.zeros((1,) * other.ndim, other.dtype))
        return item

    def cond(
        self, test: Bool, then: Callable[[], Sequence[Carried]], otherwise: Callable[[], Sequence[Carried]]
    ) -> list[Any]:
        if (truth := self.fact(test)) is not None:
            return list((then if truth else otherwise)())
        value, draws, since = self.number(test), self.draws, next_value_id()
        regions, sides = [Region(), Region()], list[list[Carried]]()
        for region, fill in zip(regions, (then, otherwise)):
            with self.inside(region):
                self.learn(value, region is regions[0])
                self.draws = draws
                sides.append([*fill(), self.draws])
        if len(sides[0]) != len(sides[1]):
            raise Malformed("its branches differ in the number of their results")
        for region, side, other in zip(regions, sides, sides[::-1]):
            with self.inside(region):
                side[:] = map(self._retyped, side, other)
        forms = [
            None if _is_unchanged(a, b) else _joined(_form(a, since), _form(b, since)) for a, b in zip(*sides)
        ]
        for region, side in zip(regions, sides):
            with self.inside(region):
                region.results = self._departures(forms, side)
        values, results = self._arrivals(forms, sides[0])
        self.append(ins.COND, [value], values, regions=regions)
        return results

    def loop(
        self, test: Bool, first: Sequence[Carried], body: Callable[..., tuple[Bool, Sequence[Carried]]]
    ) -> list[Any]:
        """`test, values = body(*values)` while the test holds. It is traced until its values keep their forms."""
        initial: list[Any] = [*first, self.draws]
        since = next_value_id()
        forms = [*(_form(item, since) for item in first), None]
        while True:
            params, carried = self._arrivals(forms, initial)
            before = [*carried, self.draws]
            with self.inside(Region(params)) as region:
                again, given = body(*carried)
                following = [*given, self.draws]
                if len(following) != len(initial):
                    raise Malformed("its body gives another number of values than it takes")
            retyped = list(map(self._retyped, initial, following))
            if not all(map(_is_unchanged, initial, retyped)):
                self.draws = initial[-1]
                return self.loop(test, retyped[:-1], body)
            wider = [
                form if _is_unchanged(old, new) else _joined(form, _form(new, since))
                for form, old, new in zip(forms, before, following)
            ]
            if list(map(_openness, wider)) == list(map(_openness, forms)):
                break
            forms = wider
        with self.inside(region):
            region.results = [self.number(again), *self._departures(forms, following)]
        inputs = [self.number(test), *self._departures(forms, initial)]
        values, results = self._arrivals(forms, initial)
        self.append(ins.LOOP, inputs, values, regions=[region])
        return results

    def repeat(
        self, count: Int, first: Sequence[Carried], turn: Callable[..., Sequence[Carried]]
    ) -> list[Any]:
        """`values = turn(number, *values)`, `count` times."""
        body = lambda number, *values: (number + 1 < count, [number + 1, *turn(number, *values)])
        return self.loop(count > 0, [0, *first], body)[1:]


def _openness(form: Form) -> list[bool] | None:
    kind = form.item if type(form) is ListType else form
    return None if kind is None else [size is None for size in getattr(kind, "shape", ())]


def graph() -> TracedGraph:
    """The one that this thread is filling."""
    builder = symbolic.builder()
    assert isinstance(builder, TracedGraph)
    return builder


class _Tracer(MemoryTracer):
    """A tensor's `_data` is its graph value. Each op of Paddle's gets tensors of its own, which it may overwrite."""

    def __init__(self, builder: TracedGraph) -> None:
        self.builder = builder
        self._views: dict[int, tuple[Tensor, Tensor, Op, dict[str, Any]]] = {}

    def apply_all(self, op: Op, operands: Sequence[Tensor], attrs: dict[str, Any]) -> Sequence[Tensor]:
        """An op that is repeated gives the same values, so a function that is run again asks the same questions."""
        builder, inputs = self.builder, [value_in(x) for x in operands]
        if op.destination is not None:  # the graph runs wherever its weights are
            return [wrap(inputs[0])]
        key = (op, mode.grad_enabled, *inputs, *attrs, *map(freeze, attrs.values()))
        first = builder.recall(key)
        if first is None:
            made = builder.op(op, inputs, attrs, mode.grad_enabled)[0]
            assert is_tensor(made) and made.producer is not None
            first = builder.scopes[-1].computed[key] = made
            builder.contents.follow(made.producer)
        assert first.producer is not None
        return [wrap(value) for value in first.producer.tensors]

    def dims(self, x: Tensor) -> Shape:
        return value_in(x).tensor_type.shape

    def refuse(self, what: str) -> NoReturn:
        raise NotImplementedError(what)

    def number(self, x: Tensor) -> Number:
        value = value_in(x)
        if (known := self.builder.contents.number(value)) is not None:
            return known
        if x.dtype.is_complex:
            self.refuse("a complex number cannot be taken out of a tensor")
        return Sym.of(self.builder.shared(ins.ITEM, [value], number_type(x.dtype)))

    def next_draw(self) -> tuple[Int, Int]:
        builder = self.builder
        number, builder.draws = Sym.of(builder.first_draw) + builder.draws, builder.draws + 1
        return Sym.of(builder.key), number

    def view(self, x: Tensor, op: Op, attrs: dict[str, Any]) -> Tensor:
        out = self.apply(op, [x], attrs)
        self._views[id(out)] = out, x, op, attrs
        return out

    def write(self, target: Tensor, new: Tensor, name: str) -> None:
        if id(target) in self._views:
            _, base, op, attrs = self._views[id(target)]
            self.write(base, views.scatter(base, ((op, attrs),), new), name)
        target._data = new._data

    def become(self, target: Tensor, view_of: Callable[[Tensor], Tensor]) -> None:
        target._data = view_of(self.snapshot(target))._data

    def snapshot(self, x: Tensor) -> Tensor:
        return wrap(x._data)

    def gaps(self, x: Tensor) -> Gaps:
        return 0

    def is_contiguous(self, x: Tensor, else_copied: bool) -> bool:
        return True

    def copied_for_gaps(self, copy: Tensor, x: Tensor, is_reshape: bool) -> None:
        raise AssertionError("no tensor here is strided")

    def needs_grad(self, x: Tensor) -> bool:
        return x.dtype.differentiable

    def set_needs_grad(self, x: Tensor, wanted: bool) -> None:
        if not wanted:
            x._data = x.detach()._data

    def is_leaf(self, x: Tensor) -> bool:
        return False
