"""Runs a program: its slice for the fetches, compiled for the shapes that are fed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from oarlock.eager import Tensor
from oarlock.eager.core.arrays import array_in, value_in
from oarlock.eager.core.dispatch import wrap
from oarlock.eager.core.mode import eagerly
from oarlock.eager.core.origin import warn_user
from oarlock.eager.core.placement import placed
from oarlock.runtime.devices import Place
from oarlock.runtime.ir import graph as ir
from oarlock.runtime.ir.symbolic import Sym

from ..execution.plan import Level
from ..execution.stats import Stats
from ..function.calling import Caller
from . import slicing
from .builder import ProgramBuilder
from .keys import Variable
from .scope import Scope, as_array
from .values import Value

_MOST_SIGNATURES = 8  # after so many, one graph with open sizes serves all other shapes


def _fetched(builder: ProgramBuilder, target: ir.Value | str) -> ir.Value:
    if isinstance(target, str):
        key = builder.named(target)
        if key is None:
            raise ValueError(f"fetch_list names {target!r}, which is not in this program")
    else:
        key = builder.keys.own(target)
    if builder.log.owners[key].listing is not builder.log.listings[0]:
        raise ValueError(f"{builder.handle(key)!r} is made inside a branch or a loop, and cannot be fetched")
    return builder.keys.latest(key)


class _Run:
    """What a program does for one list of fetches and one set of feeds."""

    def __init__(
        self,
        builder: ProgramBuilder,
        targets: Sequence[ir.Value | str],
        fed: Sequence[str],
        prune: bool,
        place: Place,
    ) -> None:
        self.builder, self.count, self.place = builder, len(targets), place
        written = [
            key
            for key in builder.keys.current
            if key in builder.keys.variables and builder.keys.variables[key].persistable
        ]
        kept = [
            key for key in builder.keys.stored if builder.log.owners[key].listing is builder.log.listings[0]
        ]
        stores = (
            {}
            if prune
            else {builder.keys.name_of(key): builder.keys.latest(key) for key in (*written, *kept)}
        )
        self.stores = list(stores)
        results = [*(_fetched(builder, target) for target in targets), *stores.values()]
        self.slice = slicing.cut(builder, results, fed, effects=not prune, draws=True)
        self.starts = [builder.keys.variables[key] for key in written if not prune]
        self.fed = {
            variable.name: variable for variable in builder.keys.variables.values() if variable.name in fed
        }
        self.fed |= {variable.name: variable for variable in self.slice.variables if variable.name in fed}
        self.open = [
            (at, axis)
            for at, variable in enumerate(self.slice.variables)
            for axis, size in enumerate(variable.value.tensor_type.shape)
            if type(size) is Sym
        ]
        self.fixed_shapes = {
            variable: variable.value.tensor_type.shape
            for variable in self.slice.variables
            if not any(variable.value.sizes())
        }
        self.callers: dict[tuple[int, ...] | None, Caller] = {}
        # A startup program runs once, so compiling it would only cost time. The bits are the same.
        self.level = Level.NATIVE if targets or self.slice.variables else Level.REFERENCE

    def _operand(self, variable: Variable, feeds: Mapping[str, np.ndarray], scope: Scope) -> Tensor:
        name, kind = variable.name, variable.value.tensor_type
        if name in feeds:
            is_checked = self.fed[name] is variable  # another variable may have the same name
            array = feeds[name] if is_checked else as_array(feeds[name], kind, f"the feed {name!r}")
            return placed(wrap(array), self.place)
        held = scope.find_var(name)
        if held is None or held.memory is None:
            if variable.startup is None:
                raise MissingFeed(f"the feed has no {name!r}, which this run needs")
            held = scope.held(name)  # raises
        memory = held.memory
        if (
            memory is not None
            and memory.dtype == kind.dtype.numpy
            and memory.shape == self.fixed_shapes.get(variable)
        ):
            tensor = placed(wrap(memory), self.place)
            held.memory = array_in(tensor)  # and stays there for the next run
            return tensor
        return placed(wrap(as_array(held.array, kind, f"{name!r} in the scope")), self.place)

    def _caller(self, operands: list[Tensor], stats: Stats) -> Caller:
        sizes = tuple([array_in(operands[at]).shape[axis] for at, axis in self.open])
        key = sizes if sizes in self.callers or len(self.callers) < _MOST_SIGNATURES else None
        if key not in self.callers:
            function = self.slice.for_run(None if key is None else [array_in(x).shape for x in operands])
            self.callers[key] = Caller(
                function, stats, self.level, device=self.place, generator=self.builder.numbers.generator
            )
            stats.captures += 1
        return self.callers[key]

    def __call__(self, feed: Mapping[str, object], scope: Scope, stats: Stats) -> list[np.ndarray]:
        feeds = {
            name: as_array(feed[name], variable.value.tensor_type, f"the feed {name!r}")
            for name, variable in self.fed.items()
        }
        operands = [self._operand(variable, feeds, scope) for variable in self.slice.variables]
        results = self._caller(operands, stats).run(operands)
        for name, array in feeds.items():
            if self.fed[name].persistable:
                scope.store(name, array)
        for name, result in zip(self.stores, results[self.count :]):
            scope.store(name, array_in(result))
        while self.starts:
            self.starts.pop().is_started = True
        return [result.numpy() for result in results[: self.count]]


class MissingFeed(KeyError, ValueError):
    """A run needs a variable that was not fed. Paddle raises the one kind or the other, by its version."""

    def __str__(self) -> str:
        return self.args[0]


def run(
    builder: ProgramBuilder,
    feed: Mapping[str, object],
    fetches: Sequence[Value | str],
    scope: Scope,
    stats: Stats,
    prune: bool,
    place: Place,
) -> list[np.ndarray]:
    """Computes the fetches and, unless `prune`, every write and effect. A run that fails changes nothing."""
    for target in fetches:
        if not isinstance(target, str) and not builder.knows(target) and target._variable is None:
            raise ValueError(f"fetch_list holds {target!r}, which belongs to another program")
    targets = [
        t if isinstance(t, str) else value_in(t) if builder.knows(t) else builder.key_of(t) for t in fetches
    ]
    key = (tuple(targets), tuple(feed), prune, place, builder.numbers.generator)
    with eagerly():
        prepared = builder.compiled.get(key)
        if prepared is None:
            prepared = builder.compiled[key] = _Run(builder, targets, list(feed), prune, place)
            for name in feed.keys() - prepared.fed.keys():
                warn_user(f"The feed {name!r} is no variable of this program")
        stats.calls += 1
        return prepared(feed, scope, stats)
