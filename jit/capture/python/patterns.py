"""The patterns of `match`, as tests that may be symbolic.

A pattern is a tuple: its kind, then the arguments of the function for that kind. Names are bound only once the
whole pattern fits.
"""

from __future__ import annotations

import collections.abc
from collections.abc import Callable, Sequence
from typing import Any

from oarlock.runtime.ir.symbolic import Bool, Int, negate

from ..control.context import current
from ..core.values import Choice
from . import attributes, calls, items, iteration, operators, prelude

Pattern = tuple[Any, ...]
Bindings = tuple[tuple[Callable[[], Any], Any], ...]
Rest = Callable[[Bindings], Bool]  # tests the rest of the pattern
_MATCH_THEMSELVES = (bool, bytearray, bytes, dict, float, frozenset, int, list, set, str, tuple)


def fits(pattern: Pattern, subject: object) -> Bool:
    def bind(bindings: Bindings) -> bool:
        for place, value in bindings:
            place().assign(value)
        return True

    return _fits(pattern, subject, (), bind)


def _fits(pattern: Pattern, subject: object, bound: Bindings, rest: Rest) -> Bool:
    if type(subject) is Choice:
        return current().paths.split(subject, lambda option: _fits(pattern, option, bound, rest))
    return _KINDS[pattern[0]](subject, bound, rest, *pattern[1:])


def _if(test: Bool, then: Callable[[], Bool]) -> Bool:
    return current().paths.cond(operators.truth(test), then, lambda: False)


def _all(parts: Sequence[tuple[Pattern, object]], bound: Bindings, rest: Rest) -> Bool:
    """Each part is a pattern and its subject, which is `NOTHING` if it does not exist."""
    if not parts:
        return rest(bound)
    (pattern, subject), *others = parts
    exists = operators.comparison("is not", subject, prelude.NOTHING)
    return _if(exists, lambda: _fits(pattern, subject, bound, lambda more: _all(others, more, rest)))


def _is_instance(subject: object, kind: object) -> Bool:
    return calls.call(isinstance, subject, kind)


def _compared(subject: object, bound: Bindings, rest: Rest, how: str, value: Callable[[], object]) -> Bool:
    return _if(operators.comparison(how, subject, value()), lambda: rest(bound))


def _named(subject: object, bound: Bindings, rest: Rest, pattern: Pattern | None, place: Any) -> Bool:
    bound = (*bound, (place, subject)) if place else bound
    return _fits(pattern, subject, bound, rest) if pattern else rest(bound)


def _either(subject: object, bound: Bindings, rest: Rest, first: Pattern, *others: Pattern) -> Bool:
    test = _fits(first, subject, bound, rest)
    if not others:
        return test
    return current().paths.cond(test, lambda: True, lambda: _either(subject, bound, rest, *others))


def _sequence(subject: object, bound: Bindings, rest: Rest, patterns: Any, star: int | None) -> Bool:
    def elements(length: Int) -> Bool:
        parts = []
        for at, pattern in enumerate(patterns):
            position = at if star is None or at < star else length - len(patterns) + at
            if at == star:
                part = iteration.listed(items.item(iteration.listed(subject), slice(at, position + 1)))
            else:
                part = items.item(subject, position)
            parts.append((pattern, part))
        return _all(parts, bound, rest)

    def sized() -> Bool:
        length = iteration.length_of(subject)
        is_right = length == len(patterns) if star is None else length >= len(patterns) - 1
        return _if(is_right, lambda: elements(length))

    is_text = _is_instance(subject, (str, bytes, bytearray))
    return _if(_is_instance(subject, collections.abc.Sequence) & negate(is_text), sized)


def _mapping(subject: object, bound: Bindings, rest: Rest, keys: Any, patterns: Any, place: Any) -> Bool:
    def entries() -> Bool:
        wanted = keys()
        values = [calls.call_method(subject, "get", key, prelude.NOTHING) for key in wanted]
        others = ((place, calls.call(prelude.without_keys, subject, wanted)),) if place else ()
        return _all(list(zip(patterns, values)), bound + others, rest)

    return _if(_is_instance(subject, collections.abc.Mapping), entries)


def _instance(subject: object, bound: Bindings, rest: Rest, kind: type, patterns: Any, names: Any) -> Bool:
    """The last patterns are for the attributes in `names`; those before them go by position."""

    def fields() -> Bool:
        count = len(patterns) - len(names)
        get = lambda name: calls.call(getattr, subject, name, prelude.NOTHING)
        if count == 1 and issubclass(kind(), _MATCH_THEMSELVES) and not hasattr(kind(), "__match_args__"):
            positional = [subject]
        else:
            ordered = (
                attributes.attribute(kind(), "__match_args__") if hasattr(kind(), "__match_args__") else ()
            )
            if len(ordered) < count:
                raise TypeError(
                    f"{kind().__name__}() accepts {len(ordered)} positional sub-patterns ({count} given)"
                )
            positional = list(map(get, ordered[:count]))
        return _all(list(zip(patterns, [*positional, *map(get, names)])), bound, rest)

    return _if(_is_instance(subject, kind()), fields)


_KINDS: dict[str, Callable[..., Bool]] = {
    "compared": _compared,
    "named": _named,
    "either": _either,
    "sequence": _sequence,
    "mapping": _mapping,
    "instance": _instance,
}
