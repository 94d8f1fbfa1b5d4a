"""Calls from several threads lose no update, and repeat no random number."""

import logging
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import pytest

import oarlock as paddle
from oarlock import nn
from oarlock.jit.capture.entry import turns
from wrappers import captured


def forty_overlapping_calls(function):
    barrier = threading.Barrier(4, timeout=60)

    def call(_):
        barrier.wait()
        return function()

    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(call, range(40)))


def test_each_thread_draws_numbers_of_its_own():
    weight = paddle.ones([700, 700])

    @captured
    def sample():
        noise = paddle.randn([700, 700])
        return noise[0, :4].clone(), (noise @ weight).sum()

    sample()
    assert len({tuple(noise.tolist()) for noise, _ in forty_overlapping_calls(sample)}) == 40


def test_the_gradients_of_all_threads_are_added_up():
    layer, x = nn.Linear(700, 700), paddle.ones([700, 700])

    @captured
    def step():
        layer(x).sum().backward()

    step()
    step()
    layer.clear_gradients()
    forty_overlapping_calls(step)
    assert layer.bias.grad[0].item() / 700 == 40


def test_a_counter_counts_the_calls_of_all_threads():
    counts, x = {"calls": 0}, paddle.ones([700, 700])

    @captured
    def step():
        counts["calls"] += 1
        return (x @ x).sum()

    step()
    forty_overlapping_calls(step)
    assert counts["calls"] == 41


LOG = logging.Logger("midway")


@pytest.fixture
def midway():
    """Queues functions. Each runs in another thread, to its end, when a graph next logs."""
    pending = []

    def interrupt(record):
        if pending:
            with ThreadPoolExecutor(1) as pool:
                pool.submit(pending.pop()).result(60)

    LOG.addFilter(interrupt)
    yield pending.append
    LOG.removeFilter(interrupt)


class State:
    __slots__ = ("count", "queue", "table", "total", "weight")

    def __init__(self):
        self.count, self.queue, self.table, self.total = 0, deque([0]), {}, paddle.zeros([])
        self.weight = paddle.to_tensor(1.0, stop_gradient=False)

    def bump(self):
        self.count += 1

    def rotate(self):
        self.queue.append(self.queue.pop() + 1)

    def tally(self):
        self.table["key"] = self.table.get("key", 0) + 1

    def add(self):
        self.total.add_(paddle.ones([]))

    def accumulate(self):
        (self.weight * 1).backward()

    def read(self):
        grad = self.weight.grad
        return self.count + self.queue[0] + self.table.get("key", 0) + int(self.total) + int(grad or 0)


UPDATES = [State.bump, State.rotate, State.tally, State.add, State.accumulate]


@pytest.mark.parametrize("update", UPDATES)
def test_an_update_by_eager_code_while_the_graph_runs_is_kept(update, midway):
    state = State()
    step = captured(lambda: (LOG.warning("now"), update(state)))
    for calls in (2, 4):
        midway(lambda: update(state))
        step()
        assert state.read() == calls


@pytest.mark.parametrize("update", [State.bump, State.tally, State.add, State.accumulate])
def test_two_functions_that_share_state_take_turns(update):
    state, x = State(), paddle.ones([400, 400])
    steps = [captured(lambda: (update(state), x @ x)), captured(lambda: (x @ x @ x, update(state)))]
    order = iter(steps * 20)
    forty_overlapping_calls(lambda: next(order)())
    assert state.read() == 40 and [step.stats.eager_calls for step in steps] == [0, 0]


def test_a_call_that_has_waited_finds_the_capture_that_fits_by_then():
    state, x = {"side": "left"}, paddle.ones([400, 400])

    @captured
    def flip():
        state["side"] = "right" if state["side"] == "left" else "left"
        return state["side"], x @ x

    flip(), flip()
    assert [side for side, _ in forty_overlapping_calls(flip)].count("left") == 20
    assert (flip.stats.captures, flip.stats.eager_calls) == (2, 0)


def test_calls_that_share_nothing_do_not_wait_for_each_other(midway):
    first, second = State(), State()
    step = captured(lambda state: (LOG.warning("now"), state.bump()))
    midway(lambda: step(second))
    step(first)
    assert (first.count, second.count, step.stats.eager_calls) == (1, 1, 0)


def test_a_call_that_updates_nothing_takes_no_turn():
    log, ended = [], turns.ended
    captured(lambda x: log.append(x + paddle.rand([2])))(paddle.ones([2]))
    assert turns.ended == ended and len(log) == 1


def test_a_call_from_inside_a_call_does_not_wait_for_it():
    state, log, pending = State(), logging.Logger("again"), [True]
    step = captured(lambda: (log.warning("now"), state.bump()))
    log.addFilter(lambda record: pending and pending.pop() and step() and False)
    step()
    assert state.count == 2


def fixed_draws(x):
    LOG.warning("now")
    return paddle.rand([1]) + x * 0


def draws_in_a_branch(x):
    LOG.warning("now")
    return paddle.rand([1]) if x > 0 else x


@pytest.mark.parametrize("function", [fixed_draws, draws_in_a_branch])
def test_eager_code_that_draws_while_the_graph_runs_gets_other_numbers(function, midway):
    expected, drawn = sorted(paddle.rand([1]).item() for _ in range(3)), []
    paddle.seed(0)
    midway(lambda: drawn.append(paddle.rand([1])))
    drawn.append(captured(function)(paddle.ones([1])))
    drawn.append(paddle.rand([1]))
    assert sorted(map(float, drawn)) == expected


def sample(x):
    return paddle.rand([1], "float64"), (x @ x).sum()


def sample_in_a_branch(x):
    return paddle.rand([1], "float64") if x[0, 0] > 0 else paddle.zeros([1], "float64"), (x @ x).sum()


@pytest.mark.parametrize("form", ["captured", "loaded"])
@pytest.mark.parametrize("function", [sample, sample_in_a_branch])
def test_threads_draw_the_numbers_that_one_would(function, form, tmp_path):
    x, model = paddle.ones([400, 400]), captured(function)
    if form == "loaded":
        paddle.jit.save(function, tmp_path / "model", [x])
        model = paddle.jit.load(tmp_path / "model")
    expected = sorted(paddle.rand([1], "float64").item() for _ in range(40))
    paddle.seed(0)
    assert sorted(noise.item() for noise, _ in forty_overlapping_calls(lambda: model(x))) == expected


def test_threads_that_run_a_static_program_draw_numbers_of_their_own():
    program, x = paddle.static.Program(), paddle.ones([400, 400]).numpy()
    paddle.enable_static()
    try:
        with paddle.static.program_guard(program):
            fetches = list(sample(paddle.static.data("x", [400, 400])))
    finally:
        paddle.disable_static()
    run = lambda: paddle.static.Executor().run(program, {"x": x}, fetches)[0].item()
    run()
    assert len(set(forty_overlapping_calls(run))) == 40


def test_eager_threads_add_up_their_gradients():
    weight = paddle.ones([700, 700]).requires_grad_()
    forty_overlapping_calls(lambda: weight.sum().backward())
    assert weight.grad.min().item() == 40


def test_a_child_does_not_wait_for_the_turn_of_a_thread_that_it_has_lost(run):
    script = """
    import logging, warnings
    warnings.simplefilter("ignore", DeprecationWarning)  # about forking with threads
    log, inside, done, state = logging.Logger("wait"), threading.Event(), threading.Event(), {"calls": 0}
    log.addFilter(lambda record: not inside.is_set() and (inside.set(), done.wait()) and False)

    @oarlock.jit.to_static(full_graph=True)
    def step():
        log.warning("now")
        state["calls"] += 1
        return oarlock.rand([1])

    threading.Thread(target=step).start()
    inside.wait()
    if not os.fork():
        signal.alarm(30)
        step()
        os._exit(state["calls"] != 1)
    print(os.wait()[1])
    done.set()
    """
    assert run(script) == "0"
