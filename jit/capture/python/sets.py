"""The operators and methods of sets. Each adds to the history of the set that it makes or changes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from ..control.context import current
from ..core.set_histories import EMPTY, SetHistory
from ..outside.set_order import needed
from . import containers, iteration, operators

COMBINING = ("union", "intersection", "difference", "symmetric_difference")
COMPARING = ("issubset", "issuperset", "isdisjoint")
_DICT_KEYS: type = type({}.keys())


def _keys(keys: tuple[object, ...]) -> object:
    return dict.fromkeys(keys).keys()


def _operand(values: object) -> tuple[Any, Any]:
    """What an operation is given in the place of `values`, and what a history keeps of that, or None.

    Python takes a set or a dict as a whole, which decides the order of the result.
    """
    if isinstance(values, set):
        own = containers.contents(values)
        operators.as_key(tuple(set.__iter__(own)))
        return own, current().set_order.replayable(current().set_order.history_of(values))
    keys = operators.as_key(tuple(iteration.iterate(values)))
    if type(values) in (dict, _DICT_KEYS):
        history = SetHistory((dict.fromkeys if type(values) is dict else _keys, keys))
        return history.replayed(), history
    return (values, values) if type(values) is frozenset else (keys, keys)


def _has_stand_in(operands: Any) -> bool:
    return not current().journal.sets.stand_ins.isdisjoint(map(id, operands))


def _with_repeats(
    first: object, function: Callable[..., object], places: tuple[int, ...], *rest: object
) -> object:
    operands = first, *rest
    return function(*(operands[at] for at in places))


def _step(
    function: Callable[..., object], given: Sequence[object], kept: Sequence[object]
) -> tuple[Any, ...]:
    """Python takes short cuts where two operands are one set, so they must be one in a replay too."""
    places = tuple([*map(id, given)].index(id(operand)) for operand in given)
    if len(set(places)) == len(places):
        return function, *kept
    return _with_repeats, kept[0], function, places, *kept[1:]


def made(function: Callable[..., Any], *operands: Any) -> Any:
    """The new set or frozenset that `function` makes of these iterables."""
    given, kept = zip(*map(_operand, operands))
    result, history = function(*given), None if None in kept else SetHistory(_step(function, given, kept))
    if type(result) is frozenset:
        return current().set_order.replayed(history) if len(result) > 1 and _has_stand_in(given) else result
    if history is not None and function is set:
        history = EMPTY.then(set.update, *kept)
    current().journal.sets.note(result, history, _has_stand_in(given))
    return result


def binary(name: str, a: object, b: object) -> object:
    """An operator on two sets, or `NotImplemented` for any other."""
    kinds, function = {type(a), type(b)}, getattr(operator, f"__{name}__")
    if name in ("or", "and", "sub", "xor") and kinds <= {set, frozenset, _DICT_KEYS}:
        return made(function, a, b)
    if name in ("eq", "ne", "lt", "le", "gt", "ge") and kinds <= {set, frozenset}:
        return compared(function, a, b)
    return NotImplemented


def compared(function: Callable[..., object], *operands: object) -> Any:
    return function(*(_operand(operand)[0] for operand in operands))


def _extend(
    own: set[object],
    history: SetHistory | None,
    method: Callable[..., object],
    kept: Any,
    is_stand_in: bool = False,
) -> None:
    extended = None if history is None or None in kept else history.then(method, *kept)
    current().journal.sets.note(own, extended, is_stand_in)


def update(method: Callable[..., object], obj: set[object], *operands: object) -> None:
    """`update`, `clear` or another method that changes a set by whole iterables."""
    pairs = [*map(_operand, operands)]
    given, kept = [operand for operand, _ in pairs], [operand for _, operand in pairs]
    own, history = containers.contents(obj, True), current().set_order.history_of(obj)
    count = set.__len__(own)
    method(own, *given)
    is_one_by_one = method is set.update and all(type(part) is tuple for part in given)
    if not is_one_by_one or count != set.__len__(own):
        method, _, *kept = _step(method, [own, *given], [history, *kept])
        _extend(own, history, method, kept, _has_stand_in(given))


def change_member(method: Callable[..., object], obj: set[object], member: object) -> None:
    """`add`, `discard` or `remove`."""
    own, history = containers.contents(obj, True), current().set_order.history_of(obj)
    count = set.__len__(own)
    method(own, member)
    if count != set.__len__(own):
        current().journal.sets.note(own, history and history.then(method, member))


def pop(obj: set[object]) -> Any:
    own, history = containers.contents(obj, True), current().set_order.history_of(obj)
    if set.__len__(own) > 1 and id(own) in current().journal.sets.stand_ins:
        (member,) = set.difference(own, current().set_order.replayed(needed(history).then(set.pop)))
        set.remove(own, member)
    else:
        current().set_order.in_order(obj)
        member = set.pop(own)
    _extend(own, history, set.pop, ())
    return member
