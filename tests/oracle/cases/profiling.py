"""The profiler's schedules."""

from paddle import profiler

from oracle import Cases

cases = Cases(grad=0, eager_only="it times its own steps")


def states(**counts):
    scheduler = profiler.make_scheduler(**counts)
    return [scheduler(step).name for step in range(14)]


@cases.case()
def schedules():
    return states(closed=1, ready=1, record=3, repeat=2, skip_first=2), states(closed=0, ready=0, record=1)


def recordings(scheduler):
    """The state at each step, and the steps at which a recording is handed over."""
    ends, seen = [], []
    with profiler.Profiler(scheduler=scheduler, on_trace_ready=lambda p: ends.append(p.step_num)) as chosen:
        for _ in range(6):
            seen.append(chosen.current_state.name)
            chosen.step()
    return seen, ends


for name, scheduler in {
    "all": None,
    "range": (2, 4),
    "from_start": [0, 1],
    "cycles": profiler.make_scheduler(closed=1, ready=0, record=2),
}.items():
    cases.add(name, recordings, scheduler)

cases.add(
    "nothing_recorded", lambda: states(closed=1, ready=1, record=0), raises=AssertionError, match="record=0"
)
cases.add("empty_range", recordings, (3, 3), raises=AssertionError, match="start < end")
