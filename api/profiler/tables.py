"""The tables of `Profiler.summary`, made from the events of a trace."""

from __future__ import annotations

import enum
from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean

from oarlock.jit.inspection.profiling import TraceEvent
from oarlock.jit.wording import aligned


class SortedKeys(enum.Enum):
    """The column that orders a table."""

    CPUTotal = 0
    CPUAvg = 1
    CPUMax = 2
    CPUMin = 3
    GPUTotal = 4
    GPUAvg = 5
    GPUMax = 6
    GPUMin = 7


class SummaryView(enum.Enum):
    """The tables of a summary. Only ModelView, OperatorView and UDFView ever have rows."""

    DeviceView = 0
    OverView = 1
    ModelView = 2
    DistributedView = 3
    KernelView = 4
    OperatorView = 5
    MemoryView = 6
    MemoryManipulationView = 7
    UDFView = 8


_TITLES = {
    SummaryView.ModelView: "Model Summary",
    SummaryView.OperatorView: "Operator Summary",
    SummaryView.UDFView: "UserDefined Summary",
}
_VIEW_OF_CATEGORY = {
    **dict.fromkeys("ProfileStep Dataloader Forward Backward Optimization".split(), SummaryView.ModelView),
    **dict.fromkeys("kernel host PythonOp".split(), SummaryView.OperatorView),
    "PythonUserDefined": SummaryView.UDFView,
}
_COLUMNS: dict[SortedKeys, Callable[[list[float]], float]] = {
    SortedKeys.CPUTotal: sum,
    SortedKeys.CPUAvg: fmean,
    SortedKeys.CPUMax: max,
    SortedKeys.CPUMin: min,
}
_MICROSECONDS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}


def _row_name(event: TraceEvent, op_detail: bool, shapes: bool, thread_sep: bool) -> str:
    details = event.get("args", {})
    words = ["ProfileStep" if event["cat"] == "ProfileStep" else event["name"]]
    if shapes and "result" in details:
        words.append(details["result"])
    if op_detail:
        words += [line.split("  ")[0] for line in details.get("lines", [])[:1]]
    if thread_sep:
        words.append(f"thread {event['tid']}")
    return "  ".join(words)


def tables(
    events: Sequence[TraceEvent],
    sorted_by: SortedKeys,
    op_detail: bool,
    thread_sep: bool,
    time_unit: str,
    views: Sequence[SummaryView] | None,
    shapes: bool,
) -> str:
    if time_unit not in _MICROSECONDS:
        raise ValueError(f"summary: time_unit must be one of {list(_MICROSECONDS)}, not {time_unit!r}")
    if sorted_by not in _COLUMNS:
        raise NotImplementedError(f"summary cannot sort by {sorted_by}: only the CPU's time is measured")
    times: dict[SummaryView, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for event in events:
        if view := _VIEW_OF_CATEGORY.get(event.get("cat", "").partition(",")[0]):
            name = _row_name(event, op_detail, shapes, thread_sep)
            times[view][name].append(event["dur"] / _MICROSECONDS[time_unit])
    texts = []
    for view, title in _TITLES.items():
        if times[view] and (views is None or view in views):
            named = sorted(times[view].items(), key=lambda row: -_COLUMNS[sorted_by](row[1]))
            rows = [
                [name, str(len(spent)), *(f"{column(spent):.3f}" for column in _COLUMNS.values())]
                for name, spent in named
            ]
            head = [title, "calls", f"total {time_unit}", "avg", "max", "min"]
            texts.append("\n".join(aligned([head, *rows], right=range(1, 6))))
    return "\n\n".join(texts)
