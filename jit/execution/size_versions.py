"""Runs a graph with dynamic sizes, and compiles a quicker version for each pattern of sizes that takes much time."""

from __future__ import annotations

import math
import operator
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from oarlock.runtime.cpu.executable import CpuExecutable
from oarlock.runtime.ir.verifier import verify

from .. import building
from ..transforms.size_patterns import SizePattern, doubts, pattern_of, size_params, specialized

Run = Callable[[Sequence[object]], list[Any]]

# A pattern gets its version once its calls have taken as long as compiling does, which at most doubles their cost.
SECONDS_A_NODE = 0.002
_MOST_VERSIONS = 8
_MOST_REMEMBERED = 1024  # sets of sizes


@dataclass(slots=True)
class _Version:
    pattern: SizePattern
    seconds_left: float
    run: Run | None = None


def runner(general: CpuExecutable) -> Run:
    """`general.run`, or a function that gives the same bits."""
    places = size_params(general.graph)
    return _Versions(general, places).run if places and doubts(general.graph) else general.run


class _Versions:
    def __init__(self, general: CpuExecutable, places: dict[int, bool]) -> None:
        self.general, self.places, self.key_of = general, places, operator.itemgetter(*places)
        self.price = SECONDS_A_NODE * sum(1 for _ in general.graph.walk())
        self.by_sizes: dict[object, _Version] = {}
        self.by_pattern: dict[SizePattern, _Version] = {}
        self.compiled: dict[SizePattern, Run] = {}

    def run(self, args: Sequence[Any]) -> list[Any]:
        version = self.by_sizes.get(self.key_of(args)) or self._find(args)
        if version.seconds_left <= 0 and not building.is_busy():  # no call waits for another thread's graph
            version.seconds_left = math.inf
            with building.compile_lock():
                version.run = building.with_deep_stack(lambda: self._compile(version.pattern))
        if version.run is not None:
            return version.run(args)
        start = time.perf_counter()
        results = self.general.run(args)
        version.seconds_left -= time.perf_counter() - start
        return results

    def _find(self, args: Sequence[Any]) -> _Version:
        if len(self.by_sizes) >= _MOST_REMEMBERED:
            self.by_sizes.clear()
        if len(self.by_pattern) >= _MOST_REMEMBERED:
            self.by_pattern.clear()
        pattern = pattern_of([args[at] for at in self.places], [*self.places.values()])
        version = self.by_pattern.setdefault(pattern, _Version(pattern, self.price))
        self.by_sizes[self.key_of(args)] = version
        return version

    def _compile(self, pattern: SizePattern) -> Run:
        if pattern not in self.compiled and len(self.compiled) < _MOST_VERSIONS:
            graph = specialized(self.general.graph, pattern)
            if doubts(graph) < doubts(self.general.graph):
                verify(graph)
                self.compiled[pattern] = CpuExecutable(graph).run
        return self.compiled.get(pattern, self.general.run)
