"""Lengths, loops over values, and unpacking."""

from __future__ import annotations

import functools
import itertools
import operator
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.core import placement
from oarlock.runtime.ir.symbolic import Bool, Int, NeedsValue, Sym, convert, greatest

from ..control.context import current
from ..control.paths import nothing
from ..core import numpy_scalars
from ..core.values import (
    DICT_VIEWS,
    Choice,
    Indexed,
    Opaque,
    Poison,
    SymbolicArray,
    TooLarge,
    is_plain,
    refuse,
)
from ..tensors.dynamic_list import dynamic_in
from . import arrays, attributes, calls, containers, generators, items, methods, operators, prelude, tracing
from .containers import contents

_UNROLLED_WITH_EXITS = 8  # further turns of a range that a tensor may end, up to which it is unrolled
_UNROLLED = 256  # turns of any other loop, after which it becomes a loop of the graph if it can
# The same, for a loop that would unroll into more nodes than `_LARGE`. That many take a few seconds to compile, and
# then run up to twice as fast as a loop does, with their gradient.
_LARGE, _UNROLLED_IF_LARGE = 5_000, 16
_LARGE_ON_GPU = 20_000  # there, straight code is one replay, and a loop with its gradient is many
MOST_NODES = MOST_TURNS = 200_000


def listed(value: object) -> list[object]:
    made: list[Any] = []
    drive(value, lambda item: methods.append(made, item))
    return made


def number_in(value: object) -> Any:
    """An index: for a tensor, the symbolic number in it."""
    if type(value) is Choice:
        return current().paths.split(value, number_in)
    if type(value) is SymbolicArray:
        return number_in(arrays.scalar_in(value))
    if isinstance(value, Tensor):
        return tracing.traced(Tensor.__index__, value)
    if (method := attributes.special(value, "__index__")) is not None:
        return calls.call(method)
    if numpy_scalars.is_symbolic(value):
        return numpy_scalars.item(value)
    is_known = type(value) is Sym or is_plain(value) or not hasattr(type(value), "__index__")
    return value if is_known else tracing.traced(operator.index, value)


def indexed(value: object, always: bool = False) -> Indexed | None:
    """A view by position of something whose length is symbolic, or with `always` of any plain sequence."""
    if type(value) is Indexed:
        if value.is_spent:
            refuse(
                "an iterator over something whose length depends on the data is used twice",
                "Make a list of it first",
            )
        value.is_spent = value.is_iterator
        return value
    if isinstance(value, Tensor) and value.ndim:
        length = value._dims[0]
    elif type(value) is range:
        return Indexed(len(value), lambda at: value.start + at * value.step) if always else None
    elif type(value) in (list, tuple, SymbolicArray):
        length = length_of(value)
    else:
        return None
    if not (always or type(length) is Sym):
        return None
    length_now = functools.partial(length_of, value) if type(value) is list else None
    return Indexed(length, lambda at: items.item(value, at), length_now=length_now)


def indexed_iterator(value: object) -> Indexed | None:
    """`iter` of something whose length is symbolic."""
    view = indexed(value)
    return view and Indexed(view.length, view.get, is_iterator=True, length_now=view.length_now)


def length_of(obj: Any) -> Int:
    kind, capture = type(obj), current()
    if kind is Choice:
        return capture.paths.split(obj, length_of)
    if kind is Opaque:
        return capture.host.number(int, len, (obj,))
    if kind is Indexed:
        return obj.length
    if kind is SymbolicArray:
        return obj.shape[0] if obj.shape else obj.leave_to_numpy()
    if (method := attributes.special(obj, "__len__")) is not None:
        return calls.call(method)
    return built_in_length(obj)


def built_in_length(obj: object) -> Int:
    outside = current().outside
    if isinstance(obj, Tensor):
        return obj.__len__()
    if type(obj) in DICT_VIEWS:
        obj = current().outside.behind(obj)
    if isinstance(obj, dict):
        source = outside.find(obj)
        if source is not None and not source.writes:
            return outside.length(source)
        return sum(present for present, _, _ in containers.entries(obj))
    if not isinstance(obj, (tuple, *containers.BUILT_IN)):
        return tracing.traced(len, obj)
    own = obj if isinstance(obj, tuple) else contents(obj)
    return run.length if (run := dynamic_in(own)) else containers.base_of(own).__len__(own)


def _mapping_of(value: object) -> Any:
    """A dict itself, or the one that a view shows."""
    return value if isinstance(value, dict) else current().outside.behind(value)


def _element_of(value: object, key: object, item: object) -> object:
    """What going through a dict, or a view of one, gives for this entry."""
    return {"keys": key, "values": item, "items": (key, item)}[DICT_VIEWS.get(type(value), "keys")]


def _dict_entries(value: object) -> Iterator[tuple[Any, Any]]:
    """For a dict or a view of one, each element with whether it is there."""
    mapping = _mapping_of(value)
    count = _count_of_keys(mapping)
    for present, key, item in containers.entries(mapping):
        yield present, _element_of(value, key, item)
        if _count_of_keys(mapping) != count:
            raise RuntimeError("dictionary changed size during iteration")


def backwards_through(value: object) -> Iterator[object]:
    """`reversed` of a dict or a view of one. Each value is read when its turn comes."""
    mapping = _mapping_of(value)
    for key in reversed(list(built_in_iterator(mapping))):
        yield _element_of(value, key, containers.lookup(mapping, key))


def _count_of_keys(mapping: dict[object, object]) -> int:
    source = current().outside.find(mapping)
    return len(containers.keys(mapping)) if source is not None and source.writes else dict.__len__(mapping)


def is_dict_or_view(value: object) -> bool:
    return isinstance(value, dict) or type(value) in DICT_VIEWS


def _is_there(present: Bool) -> bool:
    known = current().fact(present)
    if known is None:
        refuse("the keys of a dict depend on the path taken", "Add the keys before the branch")
    return known


def _resolved(value: object) -> object:
    """An iterator that follows the user's `__iter__` or `__getitem__`, if there is one."""
    if (method := attributes.special(value, "__iter__")) is not None:
        iterator = calls.call(method)
        is_followed = attributes.special(iterator, "__next__") is not None
        return calls.call(prelude.steps, iterator) if is_followed else iterator
    if not hasattr(type(value), "__iter__") and attributes.special(value, "__getitem__") is not None:
        return calls.call(prelude.by_index, value)
    return value


def iterate(value: object, form: object = None) -> Iterator[object]:
    """A Python iterator over something whose length is known, with each item unpacked to `form`."""
    iterator = built_in_iterator(_resolved(value))
    return iterator if form is None else (unpack(item, form) for item in iterator)


def delegate(value: object) -> Iterator[Any]:
    """For `yield from`, which passes on what a generator is sent and gives what it returns."""
    value = _resolved(value)
    return generators.consumed(value) if type(value) is types.GeneratorType else built_in_iterator(value)


def of_known_length(own: object, iterator: Iterator[object]) -> Iterator[Any]:
    """An iterator over a list must stop the capture if a tensor comes to decide the list's length."""

    def check() -> None:
        if dynamic_in(contents(own)):
            refuse(
                "a list changes its length, depending on a tensor, while a loop goes through it",
                "Go through a copy of the list",
            )

    return generators.checked(iterator, check) if isinstance(own, list) else iterator


def built_in_iterator(value: Any) -> Iterator[Any]:
    if isinstance(value, Choice | Opaque | Poison):
        refuse("what is iterated over or unpacked here is known only when the graph runs")
    if (view := indexed(value)) is not None:
        raise NeedsValue("iterating over this, other than in a `for` statement,", view.length.atoms())
    if type(value) is SymbolicArray:
        return (arrays.item(value, at) for at in range(length_of(value)))
    if is_dict_or_view(value):
        return (element for present, element in _dict_entries(value) if _is_there(present))
    if isinstance(value, containers.BUILT_IN):
        own = current().set_order.in_order(value) if isinstance(value, set) else contents(value)
        return of_known_length(own, containers.base_of(value).__iter__(own))
    if isinstance(value, tuple):
        return tuple.__iter__(value)
    if hasattr(type(value), "__next__"):
        return generators.stepwise(value)
    is_guarded = isinstance(value, Tensor) or not hasattr(type(value), "__iter__")
    return iter(value) if is_guarded else tracing.traced(iter, value)


def unpack(value: object, form: Any) -> Any:
    """`value` as nested tuples, which Python can assign to a target of this form."""
    if form is None or form == "*":
        return value
    if type(value) is Choice:
        return current().paths.split(value, lambda option: unpack(option, form))
    count = len(form)
    if type(value) is tuple and not dynamic_in(value):
        parts = list(value)
    elif "*" not in form and (view := indexed(value)) is not None:
        operators.check(view.length == count, ValueError(f"expected {count} values to unpack"))
        parts = [view.get(at) for at in range(count)]
    elif (view := indexed(value)) is not None:
        before, after = form.index("*"), count - 1 - form.index("*")
        operators.check(
            view.length >= count - 1, ValueError(f"expected at least {count - 1} values to unpack")
        )
        end = view.length - after
        # The one item of this list is a `DynamicList`.
        middle = listed(Indexed(end - before, lambda at: view.get(before + at)))
        parts = [*map(view.get, range(before)), *middle, *(view.get(end + at) for at in range(after))]
    elif type(value) is Opaque and "*" not in form:
        value = current().host.call(_exactly, (value, count))
        parts = [items.item(value, at) for at in range(count)]
    else:
        parts = list(iterate(value) if "*" in form else itertools.islice(iterate(value), count + 1))
    spare = len(parts) - count
    if "*" in form and spare >= -1:
        star = form.index("*")
        form = (*form[:star], *[None] * (spare + 1), *form[star + 1 :])
    elif spare > 0:
        says_length = sys.version_info >= (3, 14) and type(value) in (list, tuple, dict)
        got = f", got {length_of(value)}" if says_length else ""
        raise ValueError(f"too many values to unpack (expected {count}{got})")
    elif spare:
        expected = f"at least {count - 1}" if "*" in form else count
        raise ValueError(f"not enough values to unpack (expected {expected}, got {len(parts)})")
    return tuple(map(unpack, parts, form))


def _exactly(values: Any, count: int) -> tuple[object, ...]:
    if len(values := tuple(values)) != count:
        raise ValueError(f"expected {count} values to unpack, not {len(values)}")
    return values


def flat(value: object, form: object) -> list[Any]:
    """What each name in a target of this form receives."""
    if not isinstance(form, tuple):
        return [value]
    parts = list(unpack(value, tuple("*" if part == "*" else None for part in form)))
    if "*" in form:
        starred = slice(form.index("*"), form.index("*") + len(parts) - len(form) + 1)
        parts[starred] = [parts[starred]]
    return [leaf for part, inner in zip(parts, form) for leaf in flat(part, inner)]


def graph_loop(view: Indexed, start: int, use: Callable[[object], object]) -> None:
    """A loop of the graph over `view`."""
    position = types.CellType(start)

    def turn() -> Any:
        at = position.cell_contents
        containers.change(position).cell_contents = at + 1
        use(view.get(at))
        return at + 1 < view.current_length()

    current().paths.loop(start < view.current_length(), turn)


def count_turn(turns: int) -> None:
    """For a loop whose end is not in sight."""
    if turns > MOST_TURNS:
        refuse(
            f"this loop has not ended after {MOST_TURNS} turns, and may be waiting for another thread",
            "Capture the body of the loop",
        )


def should_roll(turns: int, nodes: int, depth: int, left: int) -> bool:
    """Whether to try the rest of a Python loop as a loop of the graph. It is asked after each turn."""
    capture = current()
    if capture.hints.most_nodes is not None and capture.size > capture.hints.most_nodes:
        raise TooLarge
    if capture.size > MOST_NODES:
        refuse(
            f"this loop unrolls into more than {MOST_NODES} ops, and cannot become a loop of the graph",
            "Loop over a `range`, or capture the body of the loop",
        )
    if len(capture.paths.open) > depth:
        return left > _UNROLLED_WITH_EXITS
    expected = (capture.size - nodes) * (turns + left) // turns
    large = capture.hints.large_loop or (_LARGE_ON_GPU if placement.default().is_gpu_place() else _LARGE)
    return expected > 0 and turns + left > (_UNROLLED_IF_LARGE if expected > large else _UNROLLED)


def drive(value: object, use: Callable[[object], object]) -> None:
    """Calls `use` on each item, in a loop of the graph where that is needed or pays."""
    with current().paths.holding(use):
        _drive(value, use)


def _drive(value: object, use: Callable[[object], object]) -> None:
    capture = current()
    paths = capture.paths
    if type(value) is Choice:
        return paths.split(value, lambda option: drive(option, use))
    value = _resolved(value)
    if type(value) is Opaque:
        whole = capture.host.call(list, (value,))
        value = Indexed(length_of(whole), lambda at: items.item(whole, at))
    is_expression = type(value) is generators.GeneratorExpression
    if generators.must_be_pushed(value) or (is_expression and generators.can_be_pushed(value)):
        return generators.push(value, use)
    if (view := indexed(value)) is not None:
        return graph_loop(view, 0, use)
    if is_dict_or_view(value):
        for present, element in _dict_entries(value):
            paths.cond(present, lambda: nothing(use(element)), nothing)  # noqa: B023
        return None
    with generators.pulling(value) as push_instead:
        _unroll(value, use, push_instead)


def _unroll(value: object, use: Callable[[object], object], push_instead: Callable[[], None]) -> None:
    capture = current()
    paths, nodes, depth = capture.paths, capture.size, len(capture.paths.open)
    view = None if isinstance(value, list | tuple) else indexed(value, always=True)
    may_be_endless = hasattr(type(value), "__next__")
    if type(value) is itertools.count:
        first, second = next(generators.consumed(value)), next(value)
        view = Indexed(2**62, lambda at: first + at * (second - first))
        generators.progress(value).is_abandoned = True
        value = itertools.count(first, second - first)
    for turns, item in enumerate(built_in_iterator(value), 1):
        use(item)
        if may_be_endless:
            count_turn(turns)
        if len(paths.open) > depth:
            push_instead()
        if should_roll(turns, nodes, depth, 0 if view is None else view.length - turns) and view is not None:
            if paths.attempt(functools.partial(graph_loop, view, turns, use)):
                return
            view = None
        paths.flatten(depth)


def symbolic_range(*args: object) -> Any:
    bounds = [number_in(arg) for arg in args]
    if not any(type(bound) is Sym for bound in bounds):
        return range(*bounds)
    if any(isinstance(bound, float) for bound in bounds):
        raise TypeError("'float' object cannot be interpreted as an integer")
    start, stop, step = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    operators.check(step != 0, ValueError("range() arg 3 must not be zero"))
    start = convert(start, int)
    return Indexed(greatest(-((start - stop) // step), 0), lambda at: start + at * step)
