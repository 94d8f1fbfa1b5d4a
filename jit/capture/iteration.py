"""Iterating, indexing, and the methods of built-in containers."""

from __future__ import annotations

import collections
import itertools
import operator
import types
from collections.abc import Callable, Iterator
from typing import Any

from oarlock.eager import Tensor
from oarlock.runtime.ir.symbolic import NeedsValue, Sym, convert, greatest, require

from . import attributes, calls, containers, lists, prelude
from .containers import as_key, contents, lookup, or_else, store
from .tensors import tick
from .values import UNDEFINED, Choice, Container, Indexed, Opaque, Poison, current, refuse

_UNROLLED_WITH_EXITS = 8  # further turns of a range that a tensor may end, up to which it is unrolled
_UNROLLED = 256  # turns of any other loop, after which it becomes a loop of the graph if it can
MOST_NODES = 200_000


class Generator(Container):
    """A generator expression. Until it is started, a loop can take its elements by `pushed` instead."""

    def __init__(self, source: Any, pulled: Callable[[Any], Iterator[Any]], pushed: Any) -> None:
        self.source, self.pulled, self.pushed = source, pulled, pushed
        self._started: Iterator[Any] | None = None
        born(self)

    def __iter__(self) -> Generator:
        return self

    def __next__(self) -> Any:
        if self._started is None:
            self._started, self.pushed = self.pulled(self.source), None
        return next(self._started)

    def push(self, use: Callable[[Any], Any]) -> None:
        pushed, self.pushed, self._started = self.pushed, None, iter(())
        pushed(self.source, use)


def born(iterator: Any) -> None:
    capture = current()
    capture.iterators.setdefault(id(iterator), [iterator, tick(), capture.scopes[-1]])


def consumed(iterator: Any) -> Any:
    """An iterator cannot be rolled back, so it may advance only on the path that made it."""
    capture = current()
    if capture.world.find(iterator) is not None:
        refuse(f"a {type(iterator).__name__} from outside the function is advanced")
    born(iterator)
    record = capture.iterators[id(iterator)]
    if record[1] < capture.paths.entered_at or record[2] not in capture.scopes:
        refuse("an iterator is advanced inside a branch or a loop on a tensor, and was made outside it")
    record[2] = capture.scopes[-1]
    return iterator


def is_one_shot(value: Any) -> bool:
    return hasattr(type(value), "__next__") and not isinstance(
        value, itertools.count | itertools.repeat | itertools.cycle
    )


def listed(value: Any) -> list[Any]:
    made: list[Any] = []
    drive(value, lambda item: append(made, item))
    return made


def number_in(value: Any) -> Any:
    """An index: for a tensor, the symbolic number in it."""
    return calls.traced(Tensor.__index__, (value,), {}) if isinstance(value, Tensor) else value


def indexed(items: Any, always: bool = False) -> Indexed | None:
    """A view by position of something whose length is symbolic, or with `always` of any plain sequence."""
    if type(items) is Indexed:
        return items
    if isinstance(items, Tensor) and items.ndim:
        length = items._dims[0]
    elif type(items) is range:
        return Indexed(len(items), lambda at: items.start + at * items.step) if always else None
    elif type(items) in (list, tuple):
        length = length_of(items)
    else:
        return None
    return Indexed(length, lambda at: item(items, at)) if always or type(length) is Sym else None


def length_of(obj: Any) -> Any:
    kind, capture = type(obj), current()
    if kind is Choice:
        return capture.paths.split(obj, length_of)
    if kind is Opaque:
        return capture.host.call(len, (obj,), kind=int)
    if kind is Indexed:
        return obj.length
    if (method := attributes.special(obj, "__len__")) is not None:
        return calls.call(method)
    return built_in_length(obj)


def built_in_length(obj: Any) -> Any:
    capture = current()
    if isinstance(obj, Tensor):
        return obj.__len__()
    if isinstance(obj, dict):
        outside = capture.world.find(obj)
        if outside is not None and not outside.writes:
            return capture.world.length(outside)
        return capture.paths.forking(lambda: len(contents(obj)))
    own = contents(obj) if isinstance(obj, containers.BUILT_IN) else obj
    return run.length if (run := lists.run_in(own)) else len(own)


def iterate(items: Any, form: Any = None) -> Iterator[Any]:
    """A Python iterator over something whose length is known, with each item unpacked to `form`."""
    if form is not None:
        return (unpack(item, form) for item in iterate(items))
    if isinstance(items, Choice | Opaque | Poison):
        refuse("what is iterated over or unpacked here is known only when the graph runs")
    if (method := attributes.special(items, "__iter__")) is not None:
        items = calls.call(method)
        if (step := attributes.special(items, "__next__")) is not None:
            return _until(StopIteration, lambda _: calls.call(step))
    if (view := indexed(items)) is not None:
        raise NeedsValue("iterating over this, other than in a `for` statement,", view.length.atoms())
    if isinstance(items, containers.BUILT_IN):
        return iter(contents(items))
    if hasattr(type(items), "__next__"):
        return consumed(items)
    if not hasattr(type(items), "__iter__") and (get := attributes.special(items, "__getitem__")) is not None:
        return _until(IndexError, lambda at: calls.call(get, at))
    return iter(items) if isinstance(items, tuple | Tensor) else calls.traced(iter, (items,), {})


def _until(end: type[Exception], step: Callable[[int], Any]) -> Iterator[Any]:
    for at in itertools.count():
        try:
            value = step(at)
        except end:
            return
        yield value


def unpack(value: Any, form: Any) -> Any:
    """`value` as nested lists, which Python can assign to a target of this form."""
    if form is None or form == "*":
        return value
    if type(value) is Choice:
        return current().paths.split(value, lambda option: unpack(option, form))
    if "*" not in form and (view := indexed(value)) is not None:
        require(
            view.length == len(form),
            lambda: ValueError(f"expected {len(form)} values to unpack"),
            standalone=True,
        )
        parts = [view.get(at) for at in range(len(form))]
    elif type(value) is Opaque and "*" not in form:
        value = current().host.call(_exactly, (value, len(form)))
        parts = [item(value, at) for at in range(len(form))]
    else:
        parts = list(iterate(value) if "*" in form else itertools.islice(iterate(value), len(form) + 1))
    spare = len(parts) - len(form)
    if "*" in form and spare >= -1:
        star = form.index("*")
        form = (*form[:star], *[None] * (spare + 1), *form[star + 1 :])
    elif spare:
        raise ValueError(
            f"{'too many' if spare > 0 else 'not enough'} values to unpack (expected {len(form)})"
        )
    return tuple(map(unpack, parts, form))


def _exactly(items: Any, count: int) -> tuple[Any, ...]:
    if len(items := tuple(items)) != count:
        raise ValueError(f"expected {count} values to unpack, not {len(items)}")
    return items


def flat(value: Any, form: Any) -> list[Any]:
    """What each name in a target of this form receives."""
    if not isinstance(form, tuple):
        return [value]
    parts = list(unpack(value, tuple("*" if part == "*" else None for part in form)))
    if "*" in form:
        star = form.index("*")
        parts[star : star + len(parts) - len(form) + 1] = [parts[star : star + len(parts) - len(form) + 1]]
    return [leaf for part, inner in zip(parts, form) for leaf in flat(part, inner)]


def graph_loop(view: Indexed, start: int, use: Callable[[Any], Any], length: Callable[[], Any]) -> None:
    position = types.CellType(start)

    def turn() -> Any:
        at = position.cell_contents
        containers.change(position).cell_contents = at + 1
        use(view.get(at))
        return at + 1 < length()

    current().paths.loop(start < length(), turn)


def should_roll(turns: int, nodes: int, depth: int, left: int) -> bool:
    """Whether to try the rest of a Python loop as a loop of the graph. It is asked after each turn."""
    capture = current()
    if capture.size > MOST_NODES:
        refuse(f"this loop unrolls into more than {MOST_NODES} ops, and cannot become a loop of the graph")
    if len(capture.paths.open) > depth:
        return left > _UNROLLED_WITH_EXITS
    return capture.size > nodes and turns + left > _UNROLLED


def drive(items: Any, use: Callable[[Any], Any]) -> None:
    """Calls `use` on each item, in a loop of the graph where that is needed or pays."""
    capture = current()
    paths, nodes = capture.paths, capture.size
    depth = len(paths.open)
    if type(items) is Choice:
        return paths.split(items, lambda option: drive(option, use))
    if type(items) is Opaque:
        whole = capture.host.call(list, (items,))
        items = Indexed(length_of(whole), lambda at: item(whole, at))
    if type(items) is Generator and items.pushed is not None:
        return consumed(items).push(use)
    if (view := indexed(items)) is not None:
        return graph_loop(
            view, 0, use, (lambda: length_of(items)) if type(items) is list else lambda: view.length
        )
    view = None if isinstance(items, list | tuple) else indexed(items, always=True)
    if type(items) is itertools.count:
        first, second = next(consumed(items)), next(items)
        view = Indexed(2**62, lambda at: first + at * (second - first))
        items = itertools.count(first, second - first)
    for turns, value in enumerate(iterate(items), 1):
        if type(value) is lists.Run:
            refuse("a list changes its length, depending on a tensor, while a loop goes through it")
        use(value)
        if should_roll(turns, nodes, depth, 0 if view is None else view.length - turns) and view is not None:
            if paths.attempt(lambda: graph_loop(view, turns, use, lambda: view.length)):  # noqa: B023
                return
            view = None
        paths.flatten(depth)
    if hasattr(type(items), "__next__") and id(items) in capture.iterators:
        capture.iterators[id(items)][2] = capture.scopes[-1]


def symbolic_range(*args: Any) -> Any:
    bounds = [number_in(arg) for arg in args]
    if not any(type(bound) is Sym for bound in bounds):
        return range(*bounds)
    if any(isinstance(bound, float) for bound in bounds):
        raise TypeError("'float' object cannot be interpreted as an integer")
    start, stop, step = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    require(step != 0, lambda: ValueError("range() arg 3 must not be zero"), standalone=True)
    start = convert(start, int)
    return Indexed(greatest(-((start - stop) // step), 0), lambda at: start + at * step)


def _position(index: Any, length: int, use: Callable[[int], Any]) -> Any:
    """Uses a symbolic index into a Python sequence, by branching on it."""
    error = lambda: IndexError("index out of range")
    require(length > 0 and (index < length) & (index >= -length), error, standalone=True)
    return current().paths.split(Choice(index % length, tuple(range(length))), use)


def item(obj: Any, key: Any) -> Any:
    for value, use in ((obj, lambda option: item(option, key)), (key, lambda option: item(obj, option))):
        if type(value) is Choice:
            return current().paths.split(value, use)
    if (method := attributes.special(obj, "__getitem__")) is not None:
        return calls.call(method, key)
    return built_in_item(obj, key)


def built_in_item(obj: Any, key: Any) -> Any:
    if isinstance(obj, dict):
        return or_else(lookup(obj, as_key(key)), lambda: _missing_key(obj, key))
    if type(obj) is Indexed and type(key) is not slice:
        require(
            (key < obj.length) & (key >= -obj.length),
            lambda: IndexError("index out of range"),
            standalone=True,
        )
        return obj.get(key % obj.length)
    if not isinstance(obj, tuple | list | collections.deque) or type(key) is Opaque:
        return calls.traced(operator.getitem, (obj, key), {})
    own = obj if isinstance(obj, tuple) else contents(obj)
    base = tuple if isinstance(own, tuple) else list if isinstance(own, list) else collections.deque
    run = lists.run_in(own)
    if type(key) is slice:
        start, stop, step = (number_in(part) for part in (key.start, key.stop, key.step))
        if run is None and Sym not in (type(start), type(stop)):
            return base.__getitem__(own, slice(start, stop, step))  # type: ignore[call-overload]
        return base(calls.call(prelude.sliced, own, start, stop, 1 if step is None else step))
    key = number_in(key)
    if run is not None:
        return lists.item_at(run, key)
    get = lambda at: base.__getitem__(own, at)  # type: ignore[arg-type]
    return _position(key, base.__len__(own), get) if type(key) is Sym else get(key)  # type: ignore[arg-type]


def _missing_key(obj: Any, key: Any) -> Any:
    if isinstance(obj, collections.defaultdict) and (factory := attributes.attribute(obj, "default_factory")):
        store(obj, key, value := calls.call(factory))
        return value
    if (method := attributes.special(obj, "__missing__")) is not None:
        return calls.call(method, key)
    raise KeyError(key)


def set_item(obj: Any, key: Any, value: Any = UNDEFINED) -> None:
    """`obj[key] = value`, or `del obj[key]` without a value."""
    for part, use in ((obj, lambda o: set_item(o, key, value)), (key, lambda o: set_item(obj, o, value))):
        if type(part) is Choice:
            return current().paths.split(part, use)
    if (
        method := attributes.special(obj, "__delitem__" if value is UNDEFINED else "__setitem__")
    ) is not None:
        return calls.call(method, key, *(() if value is UNDEFINED else (value,)))
    built_in_set_item(obj, key, value)


def built_in_set_item(obj: Any, key: Any, value: Any = UNDEFINED) -> None:
    given = () if value is UNDEFINED else (value,)
    if isinstance(obj, dict):
        if not given:
            or_else(lookup(obj, as_key(key)), lambda: {}[key])  # type: ignore[var-annotated]
        return store(obj, as_key(key), value)
    if not isinstance(obj, list | collections.deque):
        return calls.traced(operator.setitem if given else operator.delitem, (obj, key, *given), {})
    key, own = number_in(key), contents(obj)
    if lists.run_in(own):
        return calls.call(prelude.replace_at, own, key, *given)
    base: Any = list if isinstance(own, list) else collections.deque
    given = (list(iterate(value)),) if given and type(key) is slice else given
    use = lambda at: (base.__setitem__ if given else base.__delitem__)(contents(obj, True), at, *given)
    _position(key, len(own), use) if type(key) is Sym else use(key)


def append(obj: list[Any], value: Any) -> None:
    capture = current()
    outside = capture.world.find(obj)
    own = obj if outside is None else capture.world.appendable(outside)
    run = lists.run_in(own)
    if run is None:
        list.append(containers.change(own), value)
    elif type(value) is Choice:
        capture.paths.split(value, lambda option: append(obj, option))
    else:
        containers.change(own)[0] = lists.appended(run, value)


_READERS = {"copy", "keys", "values", "items", "__iter__", "__reversed__"}
_KEEPS_ITEMS = {
    "append",
    "appendleft",
    "insert",
    "pop",
    "popleft",
    "popitem",
    "clear",
    "reverse",
    "rotate",
    "move_to_end",
}
_COMPARES = {"index", "count", "union", "intersection", "difference", "issubset", "issuperset", "isdisjoint"}


def container_method(method: Any, obj: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A method of a built-in dict, list, set or deque."""
    name, owner = method.__name__, method.__objclass__
    if type(obj) is Choice:
        return current().paths.split(obj, lambda option: container_method(method, option, *args, **kwargs))
    direct = {"__getitem__": built_in_item, "__len__": built_in_length}
    direct |= dict.fromkeys(("__setitem__", "__delitem__"), built_in_set_item)  # type: ignore[arg-type]
    if name in direct:
        return direct[name](obj, *args)
    if isinstance(obj, dict) and name == "__contains__":
        return containers.is_present(lookup(obj, as_key(*args)))
    if owner is list and name == "append":
        return append(obj, *args)
    if isinstance(obj, dict) and name == "__init__" and owner is collections.defaultdict:
        method(obj, *args[:1])
        args = args[1:]
    is_run = owner is list and name != "extend" and lists.run_in(contents(obj))
    family = (
        prelude.DICT_METHODS
        if isinstance(obj, dict)
        else prelude.LIST_METHODS
        if is_run or name == "extend"
        else {}
    )
    if name in family and not (name == "clear" and current().world.find(obj) is None):
        return calls.call(family[name], obj, *args, **kwargs)
    if is_run and name == "pop" and args in ((), (-1,)):
        last = lists.item_at(is_run, -1, "pop from empty list")
        contents(obj, True)[0] = lists.without_last(is_run)
        return last
    if name in _READERS:
        own = contents(obj)
        return getattr(own, name)() if own is not obj else method(own)
    if is_run and name != "clear":
        refuse(f"`{name}` is not supported on a list whose length depends on the data")
    if name in _COMPARES or name == "__contains__":
        return calls.traced(method, (obj, *args), kwargs)
    own = contents(obj, True)
    if name == "sort":
        own[:] = calls.call(sorted, own, **kwargs)
    elif name == "remove" and owner is not set:
        del own[calls.traced(owner.index, (own, *args), {})]
    elif name in _KEEPS_ITEMS:
        return method(own, *args, **kwargs)
    elif name in ("add", "discard", "remove"):
        method(own, as_key(*args))
    else:
        result = method(
            own, *[arg if type(arg) in (int, type(None)) else list(iterate(arg)) for arg in args], **kwargs
        )
        return obj if result is own else result
    return None
