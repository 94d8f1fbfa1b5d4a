"""`Executor`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from oarlock.eager.functions.creation.arguments import PlaceLike, as_place
from oarlock.jit.execution.stats import Stats
from oarlock.jit.options import BuildStrategy
from oarlock.jit.static import running
from oarlock.jit.static.scope import DenseTensor, Scope, global_scope
from oarlock.jit.static.values import Value

from .defaults import default_main_program
from .program import Program


class CompiledProgram:
    """A program for an executor. Every program is compiled when it runs, so this changes nothing."""

    def __init__(self, program_or_graph: Program, build_strategy: BuildStrategy | None = None) -> None:
        if not isinstance(program_or_graph, Program):
            raise TypeError(f"CompiledProgram takes a Program, not a {type(program_or_graph).__name__}")
        if build_strategy is not None and not isinstance(build_strategy, BuildStrategy):
            raise TypeError(f"build_strategy must be a BuildStrategy, not {build_strategy!r}")
        self._program = program_or_graph


def _flattened(targets: object) -> Iterator[Value | str]:
    if isinstance(targets, list | tuple):
        for target in targets:
            yield from _flattened(target)
    elif isinstance(targets, Value | str):
        yield targets
    else:
        raise TypeError(f"fetch_list takes Values and their names, not {targets!r}")


class Executor:
    """Runs programs on `place`. In `stats`, `captures` counts the compilations."""

    def __init__(self, place: PlaceLike = None) -> None:
        self.place, self.stats, self._closed = as_place(place), Stats(), False

    def run(
        self,
        program: Program | CompiledProgram | None = None,
        feed: Mapping[str, object] | Sequence[Mapping[str, object]] | None = None,
        fetch_list: Value | str | Sequence[object] | None = None,
        feed_var_name: str = "feed",
        fetch_var_name: str = "fetch",
        scope: Scope | None = None,
        return_numpy: bool = True,
        use_program_cache: bool = False,
        use_prune: bool = False,
    ) -> list[Any]:
        """Runs the program once, and gives the fetched values as a flat list.

        Its updates of persistable variables all happen, unless `use_prune` asks for the fetches alone.
        Compiled code is always cached, and feeding and fetching need no variables of their own, so
        `use_program_cache`, `feed_var_name` and `fetch_var_name` make no difference.
        """
        if self._closed:
            raise RuntimeError("this Executor has been closed")
        program = default_main_program() if program is None else program
        program = program._program if isinstance(program, CompiledProgram) else program
        if not isinstance(program, Program):
            raise TypeError(f"Executor.run takes a Program, not a {type(program).__name__}")
        if isinstance(feed, list | tuple) and len(feed) == 1:  # a DataLoader gives a feed for each place
            feed = feed[0]
        if feed is not None and not isinstance(feed, Mapping):
            raise TypeError(f"feed must be a dict of arrays by name, not a {type(feed).__name__}")
        if scope is not None and not isinstance(scope, Scope):
            raise TypeError(f"scope must be a Scope, not a {type(scope).__name__}")
        fetches = [] if fetch_list is None else list(_flattened(fetch_list))
        found = running.run(
            program._builder, feed or {}, fetches, scope or global_scope(), self.stats, use_prune, self.place
        )
        return found if return_numpy else [DenseTensor(array) for array in found]

    def close(self) -> None:
        """Refuses further runs."""
        self._closed = True
