"""`jit.profile`: where the time of captured functions goes.

Native code notes its own launches. Host-level nodes are timed by stand-ins for the two functions that run them,
which are in place only during a profile, so that other calls pay nothing.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from oarlock.eager import Tensor
from oarlock.eager.autograd import engine
from oarlock.eager.core.mode import settings
from oarlock.eager.core.tape import OpNode
from oarlock.eager.serialization.files import PathLike, file_name, replacing
from oarlock.runtime.cpu import timing
from oarlock.runtime.ir import instructions as ins
from oarlock.runtime.ir.graph import Location, Node
from oarlock.runtime.ops.op import Op
from oarlock.runtime.plan.plan import Launch

from ..execution import plan
from ..wording import aligned, counted, cut, place, places, source_line
from .kernels import is_backward, lines_of, nodes_of, routine, shares, title
from .listing import is_constant

_MOST_ROWS = 25  # of each table in the text


class KernelTime(NamedTuple):
    """A kernel, or with `on_host` a node that Python runs."""

    name: str
    seconds: float
    calls: int
    backward: bool
    on_host: bool
    shape: str
    lines: tuple[Location, ...]


class LineTime(NamedTuple):
    """The seconds spent on a line, and on its gradient. `location` is None for work that belongs to no line."""

    location: Location | None
    forward: float
    backward: float


class _Work(NamedTuple):
    """What a span of time was spent on: one row of the table of kernels."""

    nodes: tuple[Node, ...]
    on_host: bool = False
    on_tape: bool = False  # the gradient of a host-level op

    @property
    def backward(self) -> bool:
        return self.on_tape or (bool(self.nodes) and all(map(self.is_backward, self.nodes)))

    def is_backward(self, node: Node) -> bool:
        return self.on_tape or is_backward(node) or node.op is ins.GRAD

    @property
    def name(self) -> str:
        if not self.on_host:
            return title(self.nodes)
        (node,) = self.nodes
        return str(node.attrs["function"].__doc__) if node.op is ins.HOST_CALL else node.op.name


@dataclass(slots=True)
class _Span:
    """In nanoseconds. `own` is its part of the caller's time, without that of the spans inside it."""

    work: _Work
    launch: Launch | None
    thread: int
    start: int
    end: int
    own: float = 0


@contextlib.contextmanager
def _host_timed(spans: list[_Span], dropped: list[int]) -> Iterator[None]:
    run_node, run_gradient = plan.run_node, engine._run_node

    def timed(work: _Work, function: Any, *args: Any) -> None:
        start = time.monotonic_ns()
        try:
            function(*args)
        finally:
            if len(spans) < timing.MOST_EVENTS:
                spans.append(_Span(work, None, threading.get_ident(), start, time.monotonic_ns()))
            else:
                dropped[0] += 1

    def forward(node: Node, env: Any, stats: Any) -> None:
        if is_constant(node):
            return run_node(node, env, stats)
        timed(_Work((node,), True), run_node, node, env, stats)
        if (
            isinstance(node.op, Op)
            and isinstance(made := env[node.result], Tensor)
            and type(made._edge) is OpNode
        ):
            vars(made._edge).setdefault("profiled", node)

    def backward(edge: OpNode, *args: Any) -> None:
        if (node := getattr(edge, "profiled", None)) is None:
            return run_gradient(edge, *args)
        timed(_Work((node,), True, True), run_gradient, edge, *args)

    plan.run_node, engine._run_node = forward, backward  # type: ignore[assignment]
    try:
        yield
    finally:
        plan.run_node, engine._run_node = run_node, run_gradient


def _apportion(spans: Sequence[_Span]) -> Counter[Launch]:
    """Sets each span's own time. Gives how often the parts of bands ran, which is not once for each of their spans.

    A band's parts run on all threads at once, so they share the band's time in proportion to their own.
    """
    bands = {part: span.launch for span in spans if span.launch for part in span.launch.parts}
    open_spans: dict[int, list[_Span]] = defaultdict(list)
    busy, walls, runs = Counter[Any](), Counter[Any](), Counter[Launch]()
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        span.own = duration = span.end - span.start
        if span.launch in bands:
            busy[bands[span.launch]] += duration
            continue
        stack = open_spans[span.thread]
        while stack and stack[-1].end < span.end:
            stack.pop()
        if stack:
            stack[-1].own -= duration
        stack.append(span)
        if span.launch and span.launch.parts:
            walls[span.launch] += duration
            runs.update(span.launch.parts)
    for span in spans:
        if span.launch in bands:
            band = bands[span.launch]
            span.own *= walls[band] / max(busy[band], 1)
        elif busy[span.launch]:
            span.own = 0
    return runs


def _time(seconds: float) -> str:
    return f"{seconds * 1e3:.3f}" if seconds else "-"


class Profile:
    """Filled in when its `with` block ends. `kernels` and `lines` have the slowest first; `str()` gives tables."""

    def __init__(self) -> None:
        self._spans: list[_Span] = []
        self._start = self._dropped = 0
        self._result: tuple[float, list[KernelTime], list[LineTime]] | None = None

    def _finished(self) -> tuple[float, list[KernelTime], list[LineTime]]:
        if self._result is None:
            raise RuntimeError("a profile can be read only after its `with` block has ended")
        return self._result

    @property
    def seconds(self) -> float:
        """That the block took."""
        return self._finished()[0]

    @property
    def kernels(self) -> list[KernelTime]:
        return self._finished()[1]

    @property
    def lines(self) -> list[LineTime]:
        return self._finished()[2]

    def _finish(self, end: int, events: Sequence[timing.KernelEvent]) -> None:
        works = {launch: _Work(nodes_of(launch)) for launch in {event.launch for event in events}}
        self._spans += [_Span(works[event.launch], *event) for event in events]
        runs = _apportion(self._spans)
        seconds: dict[_Work, float] = defaultdict(float)
        counts: dict[_Work, Counter[Any]] = defaultdict(Counter)
        for span in self._spans:
            seconds[span.work] += span.own / 1e9
            counts[span.work][span.launch] += 1
        kernels, lines = [], defaultdict[Any, list[float]](lambda: [0.0, 0.0])
        for work, total in seconds.items():
            calls = max(runs.get(launch, count) for launch, count in counts[work].items())
            results = work.nodes[-1].results[:1] if work.nodes else []
            shape = re.sub(r"[^\[ ,]*s\d+[^,\]]*", "?", "".join(str(value.type) for value in results))
            at = tuple(Location(*line) for line in lines_of(work.nodes))
            kernels.append(KernelTime(work.name, total, calls, work.backward, work.on_host, shape, at))
            for node, share in zip(work.nodes, shares(work.nodes)):
                lines[node.location and Location(*node.location)][work.is_backward(node)] += total * share
            if not work.nodes:
                lines[None][0] += total
        kernels.sort(key=lambda row: -row.seconds)
        by_line = [LineTime(at, *times) for at, times in lines.items() if any(times)]
        self._result = (
            (end - self._start) / 1e9,
            kernels,
            sorted(by_line, key=lambda row: -row.forward - row.backward),
        )

    def __repr__(self) -> str:
        if self._result is None:
            return "<a profile that is being recorded>"
        native, host = (
            sum(row.seconds for row in self.kernels if row.on_host is side) for side in (False, True)
        )
        head = [
            f"{self.seconds * 1e3:.3f} ms in all: {native * 1e3:.3f} in kernels, {host * 1e3:.3f} at host level."
        ]
        if (rest := self.seconds - native - host) >= 0:
            head.append(f"The other {rest * 1e3:.3f} are Python, guards, eager ops, capture and compilation.")
        if self._dropped:
            head.append(f"The profile was full, so it lacks the last {counted(self._dropped, 'event')}.")
        if settings.device is not None:
            head.append("Kernels on a GPU are not timed.")
        if not self.kernels:
            return "\n".join([*head, "No kernel or host-level node of a captured function ran."])
        percent = lambda seconds: f"{100 * seconds / ((native + host) or 1):.1f}"
        kernels = [["ms", "%", "calls", "kernel", "result", "pass", "lines"]] + [
            [
                _time(row.seconds),
                percent(row.seconds),
                f"{row.calls:,}",
                "host: " * row.on_host + row.name,
                row.shape,
            ]
            + ["backward" if row.backward else "forward", places(row.lines)]
            for row in self.kernels
        ]
        lines = [["forward ms", "backward ms", "%", "line", ""]] + [
            [
                _time(forward),
                _time(backward),
                percent(forward + backward),
                place(at),
                cut(source_line(at), 80),
            ]
            for at, forward, backward in self.lines
        ]
        for table, noun in ((lines, "line"), (kernels, "kernel")):
            more = len(table) - 1 - _MOST_ROWS
            head += ["", *aligned(table[: _MOST_ROWS + 1], right=range(3))]
            head += [f"... and {counted(more, f'faster {noun}')}, in `.{noun}s`"] * (more > 0)
        return "\n".join(head)

    def save_trace(self, path: PathLike) -> None:
        """Writes every launch and host-level node in Chrome's trace format, which Perfetto reads too."""
        self._finished()
        name, pid = file_name(path, "Profile.save_trace"), os.getpid()
        threads, described, events = dict[int, int](), dict[Any, dict[str, Any]](), []
        for span in sorted(self._spans, key=lambda span: (span.start, -span.end)):
            if (key := (span.work, span.launch)) not in described:
                described[key] = _described(*key)
            thread = threads.setdefault(span.thread, len(threads))
            times = {"ts": (span.start - self._start) / 1e3, "dur": (span.end - span.start) / 1e3}
            events.append({"ph": "X", "pid": pid, "tid": thread, **times, **described[key]})
        for thread in threads.values():
            events.append(
                {
                    "ph": "M",
                    "pid": pid,
                    "tid": thread,
                    "name": "thread_name",
                    "args": {"name": f"thread {thread}"},
                }
            )
        trace = {"traceEvents": events, "displayTimeUnit": "ns", "otherData": {"format": "oarlock-trace-1"}}
        with replacing(name) as (stream,):
            stream.write(json.dumps(trace).encode())


def _described(work: _Work, launch: Launch | None) -> dict[str, Any]:
    if launch is not None and launch.parts:
        return {"name": f"{counted(len(launch.parts), 'launch')}, tile by tile", "cat": "band"}
    details: dict[str, Any] = {"lines": [f"{place(at)}  {source_line(at)}" for at in lines_of(work.nodes)]}
    details |= {"launch": routine(launch)} if launch else {}
    category = f"{'host' if work.on_host else 'kernel'},{'backward' if work.backward else 'forward'}"
    return {"name": work.name + " (gradient)" * work.backward, "cat": category, "args": details}


@contextlib.contextmanager
def profile() -> Iterator[Profile]:
    """Times the kernels and host-level nodes of every captured function that runs in the block, on any thread.

    Backward passes count too. Call the function once before, so that its capture is not part of the time.
    """
    result, dropped, end = Profile(), [0], 0
    try:
        with timing.recording() as recording, _host_timed(result._spans, dropped):
            result._start = time.monotonic_ns()
            try:
                yield result
            finally:
                end = time.monotonic_ns()
    finally:
        if end:
            result._dropped = recording.dropped + dropped[0]
            result._finish(end, recording.events)
