"""`jit.profile`: where the time of captured functions goes.

Native code notes its own launches. Host-level nodes are timed by stand-ins for the two functions that run them,
which are in place only during a profile, so that other calls pay nothing.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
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
from ..execution.interpreter import Environment, op_node_of
from ..execution.stats import Stats
from ..wording import aligned, counted, cut, place, places, source_line
from .kernels import is_backward, lines_of, routine, shares, title, with_pass
from .listing import is_constant

_MOST_ROWS = 25  # of each table in the text

TraceEvent = dict[str, Any]  # in Chrome's trace format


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
    """What an interval of time was spent on: one row of the table of kernels."""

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

    @property
    def shape(self) -> str:
        results = self.nodes[-1].results[:1] if self.nodes else []
        return re.sub(r"[^\[ ,]*s\d+[^,\]]*", "?", "".join(str(value.type) for value in results))


@dataclass(slots=True)
class _Interval:
    """In nanoseconds. `own` is its part of the caller's time, without that of the intervals inside it."""

    work: _Work
    launch: Launch | None
    thread: int
    start: int
    end: int
    own: float = 0


@contextlib.contextmanager
def _host_timed(intervals: list[_Interval], dropped: list[int]) -> Iterator[None]:
    run_node, run_gradient = plan.run_node, engine._run_node

    def timed(work: _Work, function: Callable[..., None], *args: object) -> None:
        start = time.monotonic_ns()
        try:
            function(*args)
        finally:
            if len(intervals) < timing.MOST_EVENTS:
                intervals.append(_Interval(work, None, threading.get_ident(), start, time.monotonic_ns()))
            else:
                dropped[0] += 1

    def forward(node: Node, env: Environment, stats: Stats) -> None:
        if is_constant(node):
            return run_node(node, env, stats)
        timed(_Work((node,), True), run_node, node, env, stats)
        if (
            isinstance(node.op, Op)
            and isinstance(made := env[node.result], Tensor)
            and (edge := op_node_of(made)) is not None
        ):
            vars(edge).setdefault("profiled", node)

    def backward(edge: OpNode, *args: Any) -> None:
        if (node := getattr(edge, "profiled", None)) is None:
            return run_gradient(edge, *args)
        timed(_Work((node,), True, True), run_gradient, edge, *args)

    plan.run_node, engine._run_node = forward, backward  # type: ignore[assignment]
    try:
        yield
    finally:
        plan.run_node, engine._run_node = run_node, run_gradient


def _apportion(intervals: Sequence[_Interval]) -> Counter[Launch | None]:
    """Sets each interval's own time. Gives how often the parts of bands ran, since one run has many intervals.

    A band's parts run on all threads at once, so they share the band's time in proportion to their own.
    """
    bands = {
        part: interval.launch for interval in intervals if interval.launch for part in interval.launch.parts
    }
    open_intervals: dict[int, list[_Interval]] = defaultdict(list)
    busy, walls, runs = Counter[Launch | None](), Counter[Launch | None](), Counter[Launch | None]()
    for interval in sorted(intervals, key=lambda interval: (interval.start, -interval.end)):
        interval.own = duration = interval.end - interval.start
        if interval.launch in bands:
            busy[bands[interval.launch]] += duration
            continue
        stack = open_intervals[interval.thread]
        while stack and stack[-1].end < interval.end:
            stack.pop()
        if stack:
            stack[-1].own -= duration
        stack.append(interval)
        if interval.launch and interval.launch.parts:
            walls[interval.launch] += duration
            runs.update(interval.launch.parts)
    for interval in intervals:
        if interval.launch in bands:
            band = bands[interval.launch]
            interval.own *= walls[band] / max(busy[band], 1)
        elif busy[interval.launch]:
            interval.own = 0
    return runs


def _time(seconds: float) -> str:
    return f"{seconds * 1e3:.3f}" if seconds else "-"


class Profile:
    """Filled in when its `with` block ends. `kernels` and `lines` have the slowest first; `str()` gives tables."""

    def __init__(self) -> None:
        self._intervals: list[_Interval] = []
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
        works = {launch: _Work(tuple(launch.origin)) for launch in {event.launch for event in events}}
        self._intervals += [_Interval(works[event.launch], *event) for event in events]
        runs = _apportion(self._intervals)
        seconds: dict[_Work, float] = defaultdict(float)
        counts: dict[_Work, Counter[Launch | None]] = defaultdict(Counter)
        for interval in self._intervals:
            seconds[interval.work] += interval.own / 1e9
            counts[interval.work][interval.launch] += 1
        kernels, lines = [], defaultdict[Location | None, list[float]](lambda: [0.0, 0.0])
        for work, total in seconds.items():
            calls = max(runs.get(launch, count) for launch, count in counts[work].items())
            at = tuple(Location(*line) for line in lines_of(work.nodes))
            kernels.append(KernelTime(work.name, total, calls, work.backward, work.on_host, work.shape, at))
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
                f"host: {row.name}" if row.on_host else row.name,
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
            if more > 0:
                head.append(f"... and {counted(more, f'faster {noun}')}, in `.{noun}s`")
        return "\n".join(head)

    def save_trace(self, path: PathLike) -> None:
        """Writes every launch and host-level node in Chrome's trace format, which Perfetto reads too."""
        self._finished()
        write_trace(file_name(path, "Profile.save_trace"), self._trace_events())

    def _trace_events(self, spans: Iterable[tuple[str, str, int, int, int]] = ()) -> list[TraceEvent]:
        """`spans` are further events, each with its name, category, thread, start and end."""
        described = functools.cache(_described)
        timed = [(i.start, i.end, i.thread, described(i.work, i.launch)) for i in self._intervals]
        timed += [
            (start, end, thread, {"name": name, "cat": kind}) for name, kind, thread, start, end in spans
        ]
        pid, threads, events = os.getpid(), dict[int, int](), list[TraceEvent]()
        for start, end, thread, description in sorted(timed, key=lambda row: (row[0], -row[1])):
            times = {"ts": (start - self._start) / 1e3, "dur": (end - start) / 1e3}
            events.append(
                {
                    "ph": "X",
                    "pid": pid,
                    "tid": threads.setdefault(thread, len(threads)),
                    **times,
                    **description,
                }
            )
        for tid in threads.values():
            events.append(
                {"ph": "M", "pid": pid, "tid": tid, "name": "thread_name", "args": {"name": f"thread {tid}"}}
            )
        return events


def write_trace(name: str, events: Sequence[TraceEvent]) -> None:
    trace = {"traceEvents": events, "displayTimeUnit": "ns", "otherData": {"format": "oarlock-trace-1"}}
    with replacing(name) as (stream,):
        stream.write(json.dumps(trace).encode())


def _described(work: _Work, launch: Launch | None) -> dict[str, object]:
    if launch is not None and launch.parts:
        return {"name": f"{counted(len(launch.parts), 'launch')}, tile by tile", "cat": "band"}
    details: dict[str, object] = {"lines": [f"{place(at)}  {source_line(at)}" for at in lines_of(work.nodes)]}
    details["result"] = work.shape
    if launch is not None:
        details["launch"] = routine(launch)
    category = f"{'host' if work.on_host else 'kernel'},{'backward' if work.backward else 'forward'}"
    return {"name": with_pass(work.name, work.backward), "cat": category, "args": details}


@contextlib.contextmanager
def profile() -> Iterator[Profile]:
    """A context manager that times the kernels of every captured function that runs in its block, on any thread.

    Backward passes and host-level nodes count too; kernels on a GPU do not. Call the function once before, so that its
    compilation is not part of the time.

    Yields:
        A report, to be read after the block. `str()` gives its tables. `.kernels` and `.lines` list the kernels and
        the source lines, slowest first. `.seconds` is the block's whole time, and `.save_trace(path)` writes a trace
        in Chrome's format.

    Example:
        >>> import oarlock as paddle
        >>> squash = paddle.jit.to_static(lambda x: x.tanh() * x)
        >>> x = squash(paddle.ones([100]))
        >>> with paddle.jit.profile() as profile:
        ...     for _ in range(10):
        ...         x = squash(x)
        >>> [(kernel.name, kernel.calls) for kernel in profile.kernels]
        [('tanh+multiply', 10)]
    """
    result, dropped, end = Profile(), [0], 0
    try:
        with timing.recording() as recording, _host_timed(result._intervals, dropped):
            result._start = time.monotonic_ns()
            try:
                yield result
            finally:
                end = time.monotonic_ns()
    finally:
        if end:
            result._dropped = recording.dropped + dropped[0]
            result._finish(end, recording.events)
