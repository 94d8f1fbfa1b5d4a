"""The terms of a base's gradient are added in eager mode's order, whichever side of the call has the base."""

import numpy as np
import pytest

import oarlock as paddle
from bits import assert_same_bits
from oarlock.jit import CaptureError
from oarlock.static import InputSpec
from wrappers import captured, eager

SPECS = [InputSpec([6, 6], stop_gradient=False), InputSpec([], "bool")]


def leaf(seed=0):
    return paddle.to_tensor(np.random.default_rng(seed).normal(size=(6, 6)).astype("f"), stop_gradient=False)


def slope(results, x):
    return paddle.grad(sum((y * (y + 0.3)).sin().sum() for y in results), x)[0].numpy()


@pytest.fixture(params=["captured", "loaded"])
def wrap(request, tmp_path):
    def loaded(function, specs=SPECS):
        paddle.jit.save(function, str(tmp_path / "model"), specs)
        return paddle.jit.load(str(tmp_path / "model"))

    return loaded if request.param == "loaded" else lambda function, specs=None: captured(function)


def listed_then_written(x, flag):
    base, kept = x * 1.1, []
    if flag:
        kept.append(base.T)
        base[0] = 2.5
    return [x - base.sum(0), base, *kept]


def written_then_listed(x, flag):
    base = x * 1.1
    view, kept = base.T, []
    base[0] = 2.5
    for _ in range(flag.astype("int64") + 1):
        kept.append(view)
    return [base.cos(), base.sin()] + kept


@pytest.mark.parametrize("function", [listed_then_written, written_then_listed])
def test_a_stale_view_is_returned_in_a_list_of_any_length(function, wrap):
    slopes = lambda run: [slope(run(x := leaf(), paddle.to_tensor(flag)), x) for flag in (True, False)]
    assert_same_bits(slopes(wrap(function)), slopes(function))


def stacks_stale_views(x, uses_base):
    kept, total = [], x.sum()
    for _ in range((x[0, 0] * 0 + 3).astype("int64")):
        base = x * 1.1
        view = base.T
        view[0] = 0.5
        kept.append(view)
        if uses_base:
            total = total + base.sin().sum() + base.cos().sum()
    return [total, paddle.stack(kept)]


def test_stale_views_are_stacked_if_their_bases_have_no_later_use():
    slopes = lambda run: slope(run(x := leaf(), False), x)
    assert_same_bits(slopes(captured(stacks_stale_views)), slopes(stacks_stale_views))
    with pytest.raises(CaptureError, match="unused since its base was written"):
        captured(stacks_stale_views)(leaf(), True)


def gives_a_view(x, flag):
    base = x * 1.1
    return [base.T[1:], base.sum(0), base * 0.7]


def gives_a_view_on_one_path(x, flag):
    base = y = x * 1.1
    if flag:
        y = base.T
    return [y[1:], base.sum(0), base * 0.7]


def gives_two_views(x, flag):
    base = x * 1.1
    one, other = (base.T, base[::-1]) if flag else (base[::-1], base.T)
    return [one, other, base * 0.7, base.sum(0)]


def gives_a_view_off_the_tape(x, flag):
    return [(x.detach() * 1.1).T]


def write(view, x):
    view[0] = x[1] * 0.6


@pytest.mark.parametrize("writer", [eager, captured])
@pytest.mark.parametrize(
    "function", [gives_a_view, gives_a_view_on_one_path, gives_two_views, gives_a_view_off_the_tape]
)
def test_the_caller_writes_through_a_view_whose_base_is_not_returned(function, writer, wrap):
    def outcome(run, write):
        results = run(x := leaf(), paddle.to_tensor(True))
        view = results[0]
        part = view[:4]
        for _ in range(2):
            results += [view * 0.9, view * 1.3, part * 0.4, view * 0.2]
            write(view, x)
        return slope(results, x), view.numpy(), part.numpy()

    assert_same_bits(outcome(wrap(function), writer(write)), outcome(function, write))


def test_such_a_write_follows_an_overwritten_argument():
    def outcome(wrap):
        given = (x := leaf()) * 0.5
        view = wrap(lambda x: (x.exp() + 1).T)(given)
        with paddle.no_grad():
            given.zero_()
        view[0] = 0.5
        return slope([view], x)

    assert_same_bits(outcome(captured), outcome(eager))


def uses_the_base_first(base, view, flag):
    return [base * 0.7, base * 1.9, view * 0.3, base * 1.2]


def uses_the_view_on_one_path(base, view, flag):
    early = [base * 0.7, base * 1.9]
    return [*early, view * 0.3 if flag else base * 1.2]


def passes_the_view_on(base, view, flag):
    chosen = view if flag else base * 1.2
    return [base * 0.7, base * 1.9, chosen * 0.3]


@pytest.mark.parametrize("function", [uses_the_base_first, uses_the_view_on_one_path, passes_the_view_on])
def test_a_stale_view_is_an_argument(function, wrap):
    def outcome(run, flag):
        base = (x := leaf()) * 1.1
        view = base.T
        base[0] = 0.5
        results = run(base, view, paddle.to_tensor(flag))
        return slope([*results, base * 0.6, base * 1.4, view * 0.8], x)

    run = wrap(function, [SPECS[0], *SPECS])
    for flag in (True, False, True):
        assert_same_bits(outcome(run, flag), outcome(function, flag))


def test_a_stale_view_whose_base_is_gone_is_an_argument_like_any_other():
    def stale(x):
        view = (x * 1.1).T
        view[0] = 0.5
        return view

    function = captured(lambda y: y.tanh() if y.sum() > 0 else y.sin())
    for given in (stale, lambda x: x * 2):
        found, expected = (
            slope([run(given(x := leaf()))], x) for run in (function, function.dygraph_function)
        )
        assert_same_bits(found, expected)
    assert (function.stats.captures, function.stats.host_ops) == (1, 0)
