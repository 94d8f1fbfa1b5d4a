"""What a `Profiler` records, prints and writes."""

import json
import re

import pytest

import oarlock as paddle
from bits import assert_same_bits
from oarlock import profiler
from oarlock.profiler import Profiler, RecordEvent, SortedKeys, SummaryView


@paddle.jit.to_static(full_graph=True)
def product(x):
    return x @ x


@RecordEvent("twice")
def run(x, again=True):
    return run(product(x), False) if again else x


def recorded(**options):
    with Profiler(**{"scheduler": (1, 3), "on_trace_ready": lambda _: None, **options}) as chosen:
        for _ in range(5):
            run(paddle.ones([2, 2]))
            chosen.step()
    return chosen


def test_the_trace_holds_the_chosen_steps_with_their_kernels_inside(tmp_path):
    recorded(on_trace_ready=profiler.export_chrome_tracing(tmp_path / "log", "first"))
    (path,) = (tmp_path / "log").glob("first_time_*.json")
    events = [event for event in json.loads(path.read_text())["traceEvents"] if event["ph"] == "X"]
    step = ["twice", "matmul", "twice"]
    assert [event["name"] for event in events] == ["ProfileStep#1", *step, "ProfileStep#2", *step]
    assert events[1]["ts"] <= events[2]["ts"] <= events[1]["ts"] + events[1]["dur"]
    assert len({event["tid"] for event in events}) == 1


def test_the_summary_counts_calls(capsys):
    chosen = recorded(record_shapes=True)
    chosen.summary()
    text = capsys.readouterr().out
    for row in (r"ProfileStep +2 ", r"matmul  float32\[2, 2\]  test_profiler.py:\d+ +2 ", r"twice +4 "):
        assert re.search(row, text), text
    chosen.summary(SortedKeys.CPUMax, False, True, "us", SummaryView.OperatorView)
    head, row = capsys.readouterr().out.splitlines()
    assert "total us" in head and re.match(r"matmul  float32\[2, 2\]  thread 0 +2 ", row)


def test_the_timer_alone_reports_speeds_and_writes_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with Profiler(timer_only=True) as chosen:
        for (batch,) in paddle.io.DataLoader(paddle.io.TensorDataset([paddle.ones([24])]), batch_size=2):
            chosen.step(len(batch))
        assert re.fullmatch(
            r" reader_cost: \S+ s batch_cost: \S+ s ips: \S+ images/s", chosen.step_info("images")
        )
        assert chosen.step_info() == ""
    assert "ips (samples/s)" in capsys.readouterr().out and not list(tmp_path.iterdir())


def test_an_event_in_captured_code_leaves_the_graph_alone(capsys):
    def step(x):
        with RecordEvent("inner"):
            return x.tanh()

    fast, x = paddle.jit.to_static(step, full_graph=True), paddle.randn([3])
    fast(x)
    with Profiler(on_trace_ready=lambda chosen: chosen.summary(op_detail=False)):
        results = [fast(x) for _ in range(3)]
    assert_same_bits(results[2], step(x))
    assert re.search(r"tanh +3 ", capsys.readouterr().out)
    assert (fast.stats.captures, fast.stats.host_ops) == (1, 0)


def test_an_error_closes_the_recording():
    with pytest.raises(KeyError), Profiler(on_trace_ready=lambda _: None):
        raise KeyError
    with paddle.jit.profile() as profile:
        product(paddle.ones([2, 2]))
    assert profile.kernels


@pytest.mark.parametrize(
    ("call", "error", "match"),
    [
        (lambda: Profiler(profile_memory=True), NotImplementedError, "profile_memory"),
        (lambda: Profiler().step(), RuntimeError, "start"),
        (lambda: Profiler().export("trace.pb", "pb"), NotImplementedError, "'pb'"),
        (lambda: Profiler().summary(SortedKeys.GPUAvg), NotImplementedError, "GPUAvg"),
        (lambda: Profiler().summary(time_unit="h"), ValueError, "time_unit"),
    ],
)
def test_refusals(call, error, match):
    with pytest.raises(error, match=match):
        call()
