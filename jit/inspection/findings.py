"""Finds out what a call would do, without making it. The text and the page both say what is found here."""

from __future__ import annotations

import inspect
import itertools
import textwrap
import types
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from oarlock.eager import Tensor
from oarlock.eager.core.tape import current
from oarlock.eager.layers import Layer
from oarlock.runtime.ir.graph import Location, Node, Value
from oarlock.runtime.ir.types import TensorType
from oarlock.runtime.roles import is_library

from .. import building
from ..calling.arguments import Args, Function, Kwargs, parameter_names
from ..calling.cache import Cache
from ..calling.captures import Captures, capture_with, program_of
from ..calling.history import CaptureEvent, CaptureRecord, record_of, title_of
from ..capture.outside.guard_set import GuardSet
from ..capture.outside.guards import Demand, Topic
from ..convert.conversion import converted_text
from ..convert.expressions import Unconvertible
from ..convert.source import NoSource, is_nested
from ..execution.plan import ExecutionPlan
from ..execution.stats import Stats
from ..formats.translated import TranslatedLayer
from ..options import switches
from ..static_function import CapturedCallable, to_static
from ..wording import counted, shown
from .kernels import Kernel
from .listing import ListingLine, ValueNames, graph_listing, is_constant, listing, region_titles, where
from .outline import Hosted, Native, Outliner, OutlineStep, all_steps, visits_to_host


class Past(NamedTuple):
    """The captures of a function. At a `depth` above 0, the one before it with less called it while running eagerly."""

    title: str
    depth: int
    events: list[CaptureEvent]
    forgotten: int


class SourceText(NamedTuple):
    name: str
    location: Location
    written: list[str]
    converted: str


class HostLine(NamedTuple):
    """The host-level nodes that one line has for one reason."""

    location: Location | None
    reason: str
    ops: list[str]


@dataclass
class Findings:
    title: str
    arguments: list[tuple[str, str]]
    verdict: str
    this: CaptureEvent
    stats: Stats
    notes: list[str]
    pasts: list[Past]
    guards: dict[Topic, list[Demand]]
    sources: list[SourceText]
    library: list[str]  # oarlock's own functions that were converted
    names: ValueNames = field(default_factory=lambda: ValueNames({}))
    program: ExecutionPlan | None = None
    steps: list[OutlineStep] = field(default_factory=list)
    before: list[ListingLine] = field(default_factory=list)
    after: list[ListingLine] = field(default_factory=list)

    @property
    def passes(self) -> list[Sequence[OutlineStep]]:
        """The call's own steps, then those of each backward pass."""
        natives = [step for step in all_steps(self.steps) if isinstance(step, Native)]
        return [self.steps, *(native.backward for native in natives if native.backward)]

    @property
    def natives(self) -> list[Native]:
        return [step for steps in self.passes for step in all_steps(steps) if isinstance(step, Native)]

    @property
    def kernels(self) -> list[Kernel]:
        return [kernel for native in self.natives for kernel in native.kernels]

    @property
    def host_lines(self) -> list[HostLine]:
        lines: dict[tuple[Location | None, str], HostLine] = {}
        visits = [step for native in self.natives for step in visits_to_host(native)]
        for step in all_steps([step for steps in (*self.passes, visits) for step in steps]):
            if isinstance(step, Hosted) and not is_constant(step.node):
                key = step.node.location, step.reason
                lines.setdefault(key, HostLine(*key, [])).ops.append(self.names.call(step.node)[0])
        return list(lines.values())

    @property
    def figures(self) -> list[tuple[int, str]]:
        """Of the call itself, without its backward passes."""
        if self.program is None:
            return []
        steps = list(all_steps(self.steps))
        natives = [step for step in steps if isinstance(step, Native)]
        hosted = [step.node for step in steps if isinstance(step, Hosted)]
        count = lambda nodes: sum(not is_constant(node) for node in nodes)
        return [
            (count(self.program.graph.walk()), "captured node"),
            (count(hosted) + sum(count(native.graph.walk()) for native in natives), "optimised node"),
            (sum(len(native.kernels) for native in natives), "kernel"),
            (len(natives), "native stretch"),
            (count(hosted), "host-level node"),
            (sum(map(len, self.guards.values())), "guard"),
        ]


def _as_captured(target: object, notes: list[str]) -> CapturedCallable:
    """`target` under `to_static`. It is not changed, and a plain one has no captures."""
    if isinstance(target, TranslatedLayer) or isinstance(getattr(target, "__self__", None), TranslatedLayer):
        notes.append(
            "This is a loaded model, shown as `to_static` would capture it. Called by itself it runs the same "
            "graph, and checks only its inputs and weights."
        )
    if isinstance(target, Layer):
        if target._forward_pre_hooks or target._forward_post_hooks:
            notes.append("The layer's own hooks run eagerly around `forward`, and are not shown.")
        target = target.forward
    if not callable(target) or isinstance(target, type):
        raise TypeError(f"explain takes a function, a method or a Layer, not {shown(target)}")
    return target if isinstance(target, CapturedCallable) else to_static(target)


def _record_for(
    cache: Cache, function: Function, args: Args, kwargs: Kwargs, notes: list[str]
) -> tuple[CaptureRecord, dict[str, object], bool]:
    """The capture that the call would use, its guard's variables, and whether the function has it already."""
    captures = cache.captures
    for record in (cache.calls | captures.kept).values():
        trial = record.guards.trial(function, args, kwargs)
        if trial.failure is None:
            return record, trial.variables, True
    cause = captures.history.cause(captures.kept.values(), function, args, kwargs)
    hints = captures.hints.with_pinned([])  # a copy, so that the function learns nothing from this
    note = lambda problem: notes.append(f"{problem}.")
    captured = capture_with(captures.options, hints, note, function, args, kwargs)
    event = CaptureEvent(captures.history.count + 1, 0, None, cause)
    record = record_of(event, captured, program_of(captured, captures.options, Stats()))
    trial = record.guards.trial(function, args, kwargs)
    if trial.failure is not None:
        refusal = f"what the function reads changed while it was being captured: {trial.failure}"
        record = CaptureRecord(record.event._replace(refusal=refusal), record.guards, None)
    return record, trial.variables, False


def _verdict(captures: Captures, function: Function, record: CaptureRecord, is_kept: bool) -> str:
    event, error = record.event, record.error
    if event.refusal is not None:
        raises = captures.breaks.is_error(error) if error else captures.options.full_graph
        if error and not raises and captures.breaks.has_pieces(function, error):
            return f"This call would run as several graphs, with a graph break at line {error.break_line}."
        outcome = "raise an error" if raises else "run eagerly"
        return f"This call would {outcome}, because it cannot be captured."
    if is_kept:
        return f"This call would run the graph of capture {event.number}, whose guards hold."
    return f"This call would make capture {event.number}, and run its graph."


def _pasts(cache: Cache, depth: int = 0) -> Iterator[Past]:
    history = cache.captures.history
    if events := list(history.events):
        yield Past(history.title, depth, events, events[0].number - 1)
    for callee in cache.captures.breaks.parts.caches:
        yield from _pasts(callee, depth + 1)


def _source(code: types.CodeType, namespace: dict[str, object]) -> SourceText | None:
    try:
        written, first = inspect.getsourcelines(code)
        location = Location(code.co_filename, first, code.co_name)
        lines = textwrap.dedent("".join(written)).splitlines()
        return SourceText(code.co_qualname, location, lines, converted_text(code, namespace))
    except (OSError, NoSource, Unconvertible):  # the file has gone or changed since the capture
        return None


def _sources(record: CaptureRecord, notes: list[str]) -> tuple[list[SourceText], list[str]]:
    """A function that is defined inside another is shown with that one."""
    sources, library = [], []
    for code, namespace in record.guards.converted.items():
        if is_library(namespace.get("__name__")):
            library.append(code.co_qualname)
        elif not is_nested(code):
            if source := _source(code, namespace):
                sources.append(source)
            else:
                notes.append(f"The source of `{code.co_qualname}` has changed or gone since it was captured.")
    return sources, list(dict.fromkeys(library))


def _step_lines(steps: Sequence[OutlineStep], names: ValueNames, depth: int = 0) -> Iterator[ListingLine]:
    for step in steps:
        if isinstance(step, Native):
            labels = {node: kernel.label for kernel in step.kernels for node in kernel.nodes}
            yield ListingLine(depth, f"{step.title}:", counted(len(step.kernels), "kernel"))
            yield from listing(step.graph, names, labels, depth + 1)
        elif not is_constant(step.node):
            yield ListingLine(depth, names.statement(step.node), f"host {where(step.node)}".strip())
            yield from _region_lines(step.node, step.regions, names, depth + 1)


def _region_lines(
    node: Node, regions: list[list[OutlineStep]], names: ValueNames, depth: int
) -> Iterator[ListingLine]:
    for region, steps, title in zip(node.regions, regions, region_titles(node)):
        yield ListingLine(depth, names.heading(title, region))
        yield from _step_lines(steps, names, depth + 1)
        yield ListingLine(depth + 1, names.results(region))


def _add_graphs(
    findings: Findings, program: ExecutionPlan, guards: GuardSet, scope: dict[str, object]
) -> None:
    graph = program.graph
    given = {value: guards.inputs[value].label for value in graph.params}
    tensors: dict[Value, Tensor] = {
        value: eval(guards.inputs[value].code, scope)
        for value in graph.params
        if type(value.type) is TensorType
    }
    edges = {value: current(edge) for value, x in tensors.items() if (edge := x._current_edge()) is not None}
    findings.program, findings.names = program, ValueNames(given)
    findings.steps = Outliner(findings.names).outline(program, edges)
    findings.before = graph_listing(graph, ValueNames(given), {})
    findings.after = [line for steps in findings.passes for line in _step_lines(steps, findings.names)]


def find(target: object, args: Args, kwargs: Kwargs) -> Findings:
    notes: list[str] = []
    captures = _as_captured(target, notes)
    cache, function, bound = captures._cache, captures._function, captures._bound
    args = (*bound, *args)
    if cache.is_rolled_back or not switches.enabled:
        switch = "rollback()" if cache.is_rolled_back else "enable_to_static(False)"
        notes.append(f"Calls run eagerly since `{switch}`. All else here is what would happen without that.")
    with building.compile_lock():
        record, scope, is_kept = _record_for(cache, function, args, kwargs, notes)
        demands = record.guards.demands()
        names = itertools.chain(parameter_names(function), itertools.repeat(""))
        arguments = [*zip(names, args), *kwargs.items()][len(bound) :]
        findings = Findings(
            title_of(function, args),
            [(name, shown(value).removeprefix("a Tensor of ")) for name, value in arguments],
            _verdict(cache.captures, function, record, is_kept),
            record.event,
            replace(cache.stats),
            notes,
            list(_pasts(cache)),
            {topic: [guard for guard in demands if guard.topic is topic] for topic in Topic},
            *_sources(record, notes),
        )
        if record.program is not None:
            _add_graphs(findings, record.program, record.guards, scope)
        elif not captures._options.full_graph and not cache.captures.breaks.parts.caches:
            notes.append(
                "The functions that it calls are captured one by one. They and its pieces are listed once it has run."
            )
    return findings
