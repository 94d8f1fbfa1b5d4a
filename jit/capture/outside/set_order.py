"""Gives a set the order that it has in eager mode, from its history, wherever that order can be seen."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oarlock.runtime.generated import listed

from ..core.set_histories import EMPTY, SetHistory, has_exact_copy, replay
from ..core.values import current, is_constant, refuse
from ..python import containers


def history_of(obj: set[Any]) -> SetHistory | None:
    return current().journal.sets.of(containers.contents(obj))


def replayable(history: SetHistory | None) -> SetHistory | None:
    """The changes to an outside set can be replayed only on an exact copy of it."""
    if history is None or history.origin is None or len(history.steps) == 1:
        return history
    outside, can = current().outside, has_exact_copy(history.origin)
    outside.fail_if(
        f"{'not ' if can else ''}{outside.constant(has_exact_copy)}({outside.reference(history.origin)})"
    )
    return history if can else None


def needed(history: SetHistory | None) -> SetHistory:
    return history or refuse(
        "the order of a set depends on the path taken, or on how it was filled before the call",
        "Use `sorted()`, a list or a dict",
    )


def _expression(history: SetHistory, of: Callable[[Any], str]) -> str:
    """Code that makes the set. `of` gives the expression for a member or an outside set."""
    constant = current().outside.constant
    argument = lambda arg: _expression(arg, of) if type(arg) is SetHistory else of(arg)
    steps = [listed([constant(function), *map(argument, args)]) for function, *args in history.steps]
    return f"{constant(replay)}({', '.join(steps)})"


def _hashes(members: Any) -> list[int]:
    return [*map(hash, members)]


def _guard_order(history: SetHistory, members: Any) -> None:
    """It may depend on the hash table of an outside set, or on the address of an outside member."""
    outside = current().outside
    parts = [part for part in history.parts() if not is_constant(part)]
    if parts and all(id(part) in outside.objects for part in parts):
        found, expected = outside.bind(_expression(history, outside.key)), outside.key(tuple(members))
        outside.fail_if(f"{outside.constant(_hashes)}({found}) != {outside.constant(_hashes)}({expected})")
    elif any(isinstance(part, set) for part in parts):
        needed(None)


def replayed(history: SetHistory | None) -> Any:
    history = needed(replayable(history))
    members = history.replayed()
    if current().outside.find(members) is None:
        _guard_order(history, members)
        if isinstance(members, set):
            current().journal.sets.note(members, history)
    return members


def in_order(obj: set[Any]) -> set[Any]:
    """`contents`, for code that reads the members one after another."""
    own, history = containers.contents(obj), history_of(obj)
    if set.__len__(own) < 2:
        return own
    if id(own) in current().journal.sets.stand_ins:
        return replayed(history)
    if history is not None:
        _guard_order(history, set.__iter__(own))
    return own


def copy_of(obj: set[Any]) -> set[Any]:
    histories, own, history = current().journal.sets, containers.contents(obj), replayable(history_of(obj))
    copy = set.copy(own)
    histories.note(copy, history and EMPTY.then(set.update, history), id(own) in histories.stand_ins)
    return copy


# The code that makes a set, or changes an outside one, when the graph runs.


def expression(own: set[Any], of: Callable[[Any], str]) -> str | None:
    """None for a set that starts empty, and that `changes` can therefore fill."""
    history = needed(history_of(own))
    return None if history.steps[0] == EMPTY.steps[0] else _expression(history, of)


def changes(own: set[Any], name: str, of: Callable[[Any], str], named: Callable[[str], str]) -> list[str]:
    """The lines that change the set `name`. `named` evaluates an operand before any outside set is changed."""
    outside = current().outside

    def argument(arg: Any) -> str:
        if type(arg) is not SetHistory:
            return of(arg)
        if arg.origin is not None and outside.objects[id(arg.origin)].is_rewritten():
            arg = needed(replayable(arg.then(set.update)))  # a copy
        return named(_expression(arg, of))

    steps = needed(history_of(own)).steps[1:]
    return [
        f"{outside.constant(method)}({', '.join([name, *map(argument, args)])})" for method, *args in steps
    ]
