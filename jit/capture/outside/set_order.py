"""Gives a set the order that it has in eager mode, from its history, wherever that order can be seen."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from oarlock.runtime.generated import listed

from ..core.set_histories import EMPTY, SetHistory, has_exact_copy, replay
from ..core.values import is_constant, refuse
from .access import Access
from .guards import fact
from .state import OutsideState

Spell = Callable[[object], str]  # gives the expression for a member or an outside set


def needed(history: SetHistory | None) -> SetHistory:
    return history or refuse(
        "the order of a set depends on the path taken, or on how it was filled before the call",
        "Use `sorted()`, a list or a dict",
    )


def _hashes(members: Iterable[object]) -> list[int]:
    return [*map(hash, members)]


class SetOrder:
    def __init__(self, outside: OutsideState) -> None:
        self._outside, self._constant = outside, outside.constant
        self._histories = outside.builder.journal.sets

    def history_of(self, obj: set[object]) -> SetHistory | None:
        return self._histories.of(self._outside.own(obj))

    def replayable(self, history: SetHistory | None) -> SetHistory | None:
        """The changes to an outside set can be replayed only on an exact copy of it."""
        if history is None or history.origin is None or len(history.steps) == 1:
            return history
        origin = self._outside.reference(history.origin)
        test = f"{self._constant(has_exact_copy)}({origin.code})"
        if has_exact_copy(history.origin):
            self._outside.guards.add(fact(test, origin.label, "keeps its order in a copy"))
            return history
        self._outside.guards.add(fact(f"not {test}", origin.label, "may change its order in a copy"))
        return None

    def _expression(self, history: SetHistory, spell: Spell) -> str:
        """Code that makes the set."""
        argument = lambda arg: self._expression(arg, spell) if type(arg) is SetHistory else spell(arg)
        steps = [
            listed([self._constant(function), *map(argument, args)]) for function, *args in history.steps
        ]
        return f"{self._constant(replay)}({', '.join(steps)})"

    def _guard_order(self, history: SetHistory, members: Iterable[object]) -> None:
        """It may depend on the hash table of an outside set, or on the address of an outside member."""
        outside, hashes = self._outside, self._constant(_hashes)
        parts = [part for part in history.parts() if not is_constant(part)]
        if parts and all(id(part) in outside.objects for part in parts):
            made = Access.named(self._expression(history, lambda part: outside.key(part).code), "a set")
            found, expected = outside.guards.bind(made), outside.key(tuple(members))
            test = f"{hashes}({found.code}) == {hashes}({expected.code})"
            outside.guards.add(fact(test, expected.label, "is the order of a set"))
        elif any(isinstance(part, set) for part in parts):
            needed(None)

    def replayed(self, history: SetHistory | None) -> Any:
        history = needed(self.replayable(history))
        members = history.replayed()
        if self._outside.find(members) is None:
            self._guard_order(history, members)
            if isinstance(members, set):
                self._histories.note(members, history)
        return members

    def in_order(self, obj: set[object]) -> set[object]:
        """A set that code may read in the place of `obj`, one member after another."""
        own, history = self._outside.own(obj), self.history_of(obj)
        if set.__len__(own) < 2:
            return own
        if id(own) in self._histories.stand_ins:
            return self.replayed(history)
        if history is not None:
            self._guard_order(history, set.__iter__(own))
        return own

    def copy_of(self, obj: set[object]) -> set[object]:
        own, history = self._outside.own(obj), self.replayable(self.history_of(obj))
        copy = set.copy(own)
        self._histories.note(
            copy, history and EMPTY.then(set.update, history), id(own) in self._histories.stand_ins
        )
        return copy

    # The code that makes a set, or changes an outside one, when the graph runs.

    def expression(self, own: set[object], spell: Spell) -> str | None:
        """None for a set that starts empty, and that `changes` can therefore fill."""
        history = needed(self.history_of(own))
        return None if history.steps[0] == EMPTY.steps[0] else self._expression(history, spell)

    def changes(self, own: set[object], name: str, spell: Spell, named: Callable[[str], str]) -> list[str]:
        """The lines that change the set `name`. `named` evaluates an operand before any outside set is changed."""

        def argument(arg: object) -> str:
            if type(arg) is not SetHistory:
                return spell(arg)
            if arg.origin is not None and self._outside.objects[id(arg.origin)].is_rewritten():
                arg = needed(self.replayable(arg.then(set.update)))  # a copy
            return named(self._expression(arg, spell))

        steps = needed(self.history_of(own)).steps[1:]
        return [
            f"{self._constant(method)}({', '.join([name, *map(argument, args)])})" for method, *args in steps
        ]
