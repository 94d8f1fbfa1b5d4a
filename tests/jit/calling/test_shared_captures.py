"""Wrappers of one function's code share their captures, and each keeps its own stats."""

import functools
import gc
import weakref

import pytest

import oarlock as paddle
from bits import assert_same_bits
from oarlock import nn
from oarlock.jit import CaptureWarning, building, to_static
from oarlock.jit.calling.budget import Budget
from oarlock.static import InputSpec

pytestmark = pytest.mark.filterwarnings("error::oarlock.jit.CaptureWarning")
MODES = {
    "default": dict,
    "full_graph": lambda: {"full_graph": True},
    "input_spec": lambda: {"input_spec": [InputSpec([None])]},
    "reference": lambda: {"backend": "reference", "full_graph": True},
}


def scaled(x, gain):
    return x * gain


def by_cells(step):
    weight, gain = paddle.full([2], float(step)), step / 8
    return lambda x: x * weight + gain


def by_defaults(step):
    return lambda x, gain=step / 8, *, shift=step / 2: x * gain + shift


def by_partial(step):
    return functools.partial(scaled, gain=step / 8)


def by_decorator(step):
    return paddle.no_grad()(by_cells(step))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("make", [by_cells, by_defaults, by_partial, by_decorator])
def test_a_function_that_is_made_in_each_step_is_captured_a_few_times(make, mode):
    captures, x = 0, paddle.to_tensor([1.0, 2.0])
    for step in range(12):
        function = make(step)
        wrapper = to_static(function, **MODES[mode]())
        assert_same_bits(wrapper(x), function(x))
        stats = wrapper.stats
        assert (stats.calls, stats.eager_calls, stats.native_calls) == (1, 0, mode != "reference")
        captures += stats.captures
        del wrapper
    assert captures <= 3


def test_a_cell_that_keeps_changing_is_within_the_budget():
    captures = 0
    with pytest.warns(CaptureWarning, match="keeps changing: `name`") as caught:
        for size in range(30):
            name = "a" * size
            wrapper = to_static(lambda x: x * len(name))  # noqa: B023
            assert wrapper(paddle.ones([])).item() == size
            captures += wrapper.stats.captures
    assert len(caught) == 1 and captures < 15


def test_the_wrappers_of_one_decorator_have_a_budget_each():
    functions = [paddle.sin, paddle.cos, paddle.exp, paddle.abs]
    bodies = [lambda x, f=f: f(x) for f in functions] + [lambda x: x + 1, lambda x: x + 2, lambda x: x + 3]
    wrappers = [to_static(paddle.no_grad()(body)) for body in bodies]
    assert len({id(wrapper._cache.captures) for wrapper in wrappers}) == 4


def test_each_wrapper_has_its_own_stats_graph_and_rollback(tmp_path):
    def make(width):
        weight = paddle.ones([width, 1])
        return to_static(lambda x: x @ weight, full_graph=True)

    first, second, third = make(2), make(3), make(2)
    for wrapper, width in ((first, 2), (second, 3), (third, 2), (first, 2)):
        assert wrapper(paddle.ones([1, width])).item() == width
    counts = [(f.stats.calls, f.stats.captures, f.stats.native_calls) for f in (first, second, third)]
    assert counts == [(2, 1, 2), (1, 1, 1), (1, 0, 1)]
    assert "float32[2, 1]" in str(third.concrete_program)
    paddle.jit.save(third, str(tmp_path / "third"))
    assert paddle.jit.load(str(tmp_path / "third"))(paddle.ones([1, 2])).item() == 2
    third.rollback()
    first(paddle.ones([1, 2]))
    assert first.stats.native_calls == 3


def test_the_lasting_wrappers_of_a_sweep_get_graphs_of_fixed_sizes():
    wrappers = [to_static(lambda x: x * 2) for _ in range(4)]
    for size, wrapper in enumerate(wrappers, 2):
        for _ in range(20):
            wrapper(paddle.ones([size]))
        assert f"float32[{size}]" in str(wrapper.concrete_program)


@pytest.mark.parametrize("make", [lambda: lambda x: x * 2, nn.Tanh], ids=["function", "layer"])
def test_a_wrapper_that_is_made_in_each_step_finds_the_captures_and_keeps_nothing_alive(make):
    target, captures = make(), []
    for _ in range(6):
        wrapper = to_static(target)
        wrapper(paddle.ones([2]))
        captures.append(getattr(wrapper, "forward", wrapper).stats.captures)
        del wrapper
        gc.collect()
    assert captures[2:] == [0] * 4
    alive = weakref.ref(target)
    del target
    gc.collect()
    assert alive() is None


def test_running_a_graph_is_not_charged_to_the_budget():
    budget = Budget()
    with budget.spending():
        sum(range(100_000))
    assert budget.spent == 0
    with budget.spending(), building.compile_lock():
        sum(range(100_000))
    assert budget.spent > 0
