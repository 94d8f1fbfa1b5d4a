"""Finds the op at which a captured function first departs from eager mode. It runs only after a mismatch."""

from __future__ import annotations

import linecache
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, NamedTuple

from oarlock.eager.autograd import engine
from oarlock.eager.core import dispatch
from oarlock.eager.core.mode import state
from oarlock.eager.core.origin import user_location
from oarlock.jit.execution import interpreter
from oarlock.jit.execution.plan import ExecutionPlan, Level
from oarlock.jit.execution.stats import Stats
from oarlock.jit.transforms.cloning import Cloner
from oarlock.jit.transforms.dead_code import remove_dead_code
from oarlock.runtime.ir.builder import Builder
from oarlock.runtime.ir.graph import Location, region_of
from oarlock.runtime.ir.types import TensorType
from oarlock.runtime.roles import is_library

from .mismatch import bits

_BOOKKEEPING = ("copy", "detach", "connect", "full", "constant")  # the two modes need not share these


class OpRun(NamedTuple):
    title: str
    location: Location | None
    fingerprint: Any


class OpLog:
    """Notes each op that runs inside a `with` block, and the first graph. A profile function sees them, so that
    dispatch needs no hook."""

    def __init__(self) -> None:
        self.steps: list[OpRun] = []
        self.graph: Any = None
        self.args: Sequence[Any] = ()
        self._lines: dict[Any, Location | None] = {}

    def __enter__(self) -> OpLog:
        self._outer = sys.getprofile()
        sys.setprofile(self._note)
        return self

    def __exit__(self, *_: object) -> None:
        sys.setprofile(self._outer)

    def _note(self, frame: FrameType, event: str, result: Any) -> None:
        if event == "call" and frame.f_code is ExecutionPlan.run.__code__ and self.graph is None:
            self.graph, self.args = frame.f_locals["self"].graph, list(frame.f_locals["args"])
        if event != "return" or frame.f_code is not dispatch.apply.__code__:
            return
        if result is None or state.tracer is not None:
            return
        name = frame.f_locals["op"].name
        title, location = self._origin(frame, f"`{name}`")
        self._lines[result._edge] = location
        if name not in _BOOKKEEPING:
            self.steps.append(
                OpRun(title, location, (name, result._data.shape, hash(bits(result._array(name)).tobytes())))
            )

    def _origin(self, frame: FrameType, title: str) -> tuple[str, Location | None]:
        outer: FrameType | None = frame
        while outer is not None and is_library(outer.f_globals.get("__name__")):
            if outer.f_code is interpreter.run_node.__code__:
                return title, outer.f_locals["node"].location
            if outer.f_code is engine._run_node.__code__:
                node = outer.f_locals["node"]
                return f"the gradient of `{node.op.name}`", self._lines.get(node)
            outer = outer.f_back
        return title, user_location(frame)


def _blame(title: str, location: Location | None) -> str:
    if location is None:
        return f"The first op that differs is {title}."
    line = linecache.getline(location.file, location.line).strip()
    return f"The first op that differs is {title}:\n  {location}:  {line}"


def first_unmatched(eager: OpLog, captured: OpLog) -> str:
    """The first op with a result that the other mode never computes. The two need not run the same ops."""
    for own, other in ((eager, captured), (captured, eager)):
        known = {step.fingerprint for step in other.steps}
        for step in own.steps:
            if step.fingerprint not in known:
                return _blame(step.title, step.location)
    return "Every op gives the same numbers in both modes; what differs is a constant, or what Python does with them."


def first_miscompiled(captured: OpLog, differs: Callable[..., list[bool]]) -> str:
    """The graph is right node by node, so this compiles it as far as each node in turn."""
    nodes = [] if captured.graph is None else captured.graph.nodes
    for node in nodes:
        results = [value for value in node.results if type(value.type) is TensorType]
        if not results or node.op.name in _BOOKKEEPING:
            continue
        whole = region_of(captured.graph.nodes[: captured.graph.nodes.index(node) + 1], results)
        whole.params = captured.graph.params
        graph = remove_dead_code(Cloner(Builder()).graph(whole), for_host=True)
        runs = [ExecutionPlan(graph, Stats(), level).run for level in (Level.NATIVE, Level.REFERENCE)]
        if any(differs(runs, captured.args)):
            return _blame(f"`{node.op.name}`, once it is compiled", node.location)
    return "No single op differs when the graph is compiled as far as that op; only the whole graph does."
