"""Corners of Python, and of patching, in which a graph could give other numbers."""

import collections
import itertools
import math
import threading
import time

import numpy as np
import pytest
from language import matches_eager
from trial import table

import oarlock as paddle
from bits import assert_same_bits
from oarlock import nn
from oarlock.jit import CaptureError, CaptureWarning, to_static
from oarlock.jit.capture.python import iteration

may_run_eagerly = pytest.mark.filterwarnings("ignore::oarlock.jit.CaptureWarning")
PROGRAMS, program = table()
SPARSE = {*range(0, 800, 8)}
SPARSE -= {*range(40, 760)}


@program
def orders_of_sets(x):
    grown = set(SPARSE)
    grown |= {3, 64, 128}
    made = [{32, 8, 16, 0, 24, 40, 1}, {*SPARSE, 5}, frozenset(SPARSE), SPARSE.copy(), SPARSE - {8}, grown]
    made += [set(dict.fromkeys([64, 8, 16, 0, 24, 128])), frozenset([64, 8, 16, 0, 24]), grown & SPARSE]
    return [list(members) for members in made]


@program
def parts_of_a_complex_number_that_only_a_run_has(x):
    z = complex(0, float(x[0]))
    return 1 if z.real else 2, abs(z.imag), z.__class__ is complex


@program
def parts_of_a_tensor_that_only_a_run_has(x):
    items = [x * (1 + 2j)]
    if x[0] > 0:
        items.append(x[:1].astype("complex128"))
    return [(item.real(), item.imag()) for item in items]


@program
def lambda_in_the_test_of_a_comprehension(x):
    kept = []
    [k for k in (1, 2) if not kept.append(lambda: k)]  # noqa: B023
    return [x * get() for get in kept]


@program
def annotations_of_a_nested_function(x):
    def shift(by: float, other: paddle.Tensor | None = None) -> int: ...

    return x + shift.__annotations__["return"](2.5)


class Transaction:
    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        self.factor = 1 if traceback is None else 0
        return True


@program
def exit_is_given_a_traceback(x):
    with Transaction() as transaction:
        raise KeyError
    return x * transaction.factor


@program
def numpy_integers_keep_their_type(x):
    count = int(x.sum() > 0) + 100
    return np.uint8(200) + count, count / np.int64(3), np.int32(7) * count


test_program_matches_eager = pytest.mark.filterwarnings("ignore:overflow")(matches_eager(PROGRAMS))


@may_run_eagerly
@pytest.mark.parametrize(
    "function",
    [
        lambda x: math.nan in [math.nan],
        lambda x: (v := x.item()) in [1.0, v],
        lambda x: x.item() in [x.item()],
    ],
)
def test_a_nan_is_found_by_its_identity(function):
    captured = to_static(function)
    for x in map(paddle.to_tensor, (2.0, math.nan)):
        assert captured(x) == function(x)


Summary = collections.namedtuple("Summary", "mean")


def last_mean_is_zero(x):
    items = []
    for _ in range(int(x)):
        items += ["a label", Summary(0)]
    return not items[-1].mean


@pytest.mark.parametrize("function", [last_mean_is_zero, lambda x: np.iinfo(f"int{int(x) * 4}").max == 127])
def test_data_with_the_name_of_a_tensors_method_is_not_taken_for_one(function):
    assert to_static(function)(paddle.to_tensor(2)) is True


def with_ops(state, x):
    while not state["stop"]:
        x, state["turns"] = x.tanh(), state["turns"] + 1
    return x


def without_ops(state, x):
    while not state["stop"]:
        state["turns"] += 1
    return x


def with_a_break(state, x):
    state["turns"] = 1
    while True:
        if state["stop"]:
            break
    return x


def with_nothing(state, x):
    state["turns"] = 1
    while not state["stop"]:
        pass
    return x


def over_a_count(state, x):
    for state["turns"] in itertools.count():
        if state["stop"]:
            return x


def over_a_sentinel(state, x):
    for _ in iter(lambda: state["stop"], True):
        state["turns"] = 1
    return x


@pytest.mark.parametrize(
    "spin, cause",
    [
        *(
            (spin, "nothing inside the function ends")
            for spin in (with_ops, without_ops, with_a_break, with_nothing)
        ),
        *((spin, "waiting for another thread") for spin in (over_a_count, over_a_sentinel)),
    ],
)
def test_a_loop_that_only_another_thread_can_end_runs_eagerly(spin, cause, monkeypatch):
    monkeypatch.setattr(iteration, "MOST_TURNS", 1500)
    state = {"stop": False, "turns": 0}

    def stop():
        while not state["turns"]:
            time.sleep(0.001)
        state["stop"] = True

    threading.Thread(target=stop, daemon=True).start()
    with pytest.warns(CaptureWarning, match=cause):
        to_static(spin)(state, paddle.ones([2]))


def test_a_long_loop_without_ops_is_still_worked_out_during_capture():
    def function(x):
        pending, steps, names = list(range(1200)), iter(range(1200)), {}
        while pending:
            names[pending.pop()] = 1
        while next(steps, None) is not None:
            pass
        count = 0
        while count < 1200:
            count += 1
        return x * names[count - 1] * len(names)

    assert to_static(function, full_graph=True)(paddle.ones([1])).item() == 1200


@may_run_eagerly
def test_a_random_op_on_a_value_whose_type_only_a_run_can_tell_draws_as_in_eager_mode():
    def noise_like_the_first(x):
        mixed = []
        while x.sum() < 5:
            mixed += [x, "label"]
            x = x + 1
        return paddle.randn_like(mixed[0])

    def draws(function):
        paddle.seed(0)
        return [function(paddle.ones([1])).item() for _ in range(3)]

    assert draws(paddle.jit.to_static(noise_like_the_first)) == draws(noise_like_the_first)


def on_an_untyped_value(use):
    def function(x):
        mixed = []
        while x.sum() < 5:
            mixed += [x, "label"]
            x = x + 1
        return use(mixed[0]), paddle.rand([1]), mixed[0]

    return function


@pytest.mark.parametrize(
    "use", [paddle.bernoulli, nn.functional.gumbel_softmax, nn.functional.dropout, lambda x: x.multinomial()]
)
def test_a_function_with_effects_is_not_put_off(use):
    with pytest.raises(CaptureError, match="known only when the graph runs"):
        to_static(on_an_untyped_value(use), full_graph=True)(paddle.ones([1]))


@pytest.mark.parametrize(
    "use",
    [
        lambda x: paddle.rand_like(x),
        lambda x: paddle.clip(x, 0, 1, out=x),
        lambda x: paddle.exp(x, out=x),
    ],
)
def test_an_effect_that_has_no_mark_has_the_call_done_again(use, monkeypatch):
    monkeypatch.delattr(paddle.rand_like, "has_effects")
    function = on_an_untyped_value(use)

    def observe(function):
        paddle.seed(0)
        return function(x := -paddle.ones([1])), x, paddle.rand([1])

    assert_same_bits(observe(to_static(function, full_graph=True)), observe(function))
