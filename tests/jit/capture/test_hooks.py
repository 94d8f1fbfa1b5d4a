"""Hooks and PyLayers in a captured function run as in eager mode, and see what has changed since they were made."""

import numpy as np
import pytest

import oarlock as paddle
from oarlock.testing import assert_parity
from wrappers import captured


def leaf():
    return paddle.to_tensor([1.0, 2.0], stop_gradient=False)


def gradient_of(function):
    x = leaf()
    function(x).sum().backward()
    return x.grad.tolist()


# A hook counts wherever it is registered


def halve(gradient):
    return gradient * 0.5


def hook_after_the_last_use(x):
    hidden = x * 3
    out = hidden * hidden
    hidden.register_hook(halve)
    return out


def hooks_on_collected_activations(x):
    kept = []
    for _ in range(3):
        x = x * 2
        kept.append(x)
    for activation in kept:
        activation.register_hook(halve)
    return x


def hook_after_a_branch(x):
    hidden = x * 3
    out = hidden * hidden if x.sum() > 0 else hidden * 2
    hidden.register_hook(halve)
    return out


@pytest.mark.parametrize(
    "function", [hook_after_the_last_use, hooks_on_collected_activations, hook_after_a_branch]
)
def test_a_late_hook_changes_the_gradient(function):
    assert gradient_of(captured(function)) == gradient_of(function)


def test_a_late_hook_that_only_watches_is_called():
    seen = []

    def watched(x):
        hidden = x * 3
        out = hidden.tanh()
        hidden.register_hook(lambda gradient: seen.append(gradient.shape))
        return out

    gradient_of(captured(watched))
    assert seen == [[2]]


# A hook's closure and a PyLayer's ctx are live, not snapshots


def scale_known_later(x):
    scale = 1.0
    hidden = x * 2
    hidden.register_hook(lambda gradient: gradient * scale)
    loss = hidden.square().sum()
    scale = 1 / loss.detach()
    return loss


def mask_filled_later(x):
    mask = paddle.ones([2])
    hidden = x * 2
    hidden.register_hook(lambda gradient: gradient * mask)
    mask[0] = 0
    return hidden


class ScaleGradient(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x, options):
        ctx.options = options
        return x * 1

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.options["scale"]


def option_set_later(x):
    options = {"scale": 1.0}
    y = ScaleGradient.apply(x, options)
    options["scale"] = 4.0
    return y


@pytest.mark.parametrize("function", [scale_known_later, mask_filled_later, option_set_later])
def test_the_backward_pass_sees_what_changed_afterwards(function):
    assert gradient_of(captured(function)) == gradient_of(function)


def test_a_pylayer_appends_to_the_callers_own_list():
    class Probe(paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x, log):
            ctx.log = log
            return x * 1

        @staticmethod
        def backward(ctx, gradient):
            ctx.log.append(gradient)
            return gradient

    log = []
    gradient_of(captured(lambda x: Probe.apply(x, log)))
    assert len(log) == 1


def the_last_turn_sets_the_scale(x, n):
    scale = 1.0
    for _ in range(n):
        x = x * 2
        x.register_hook(lambda gradient: gradient * scale)  # noqa: B023
        scale += 0.5
    return x


def a_scale_for_each_turn(x, n):
    def damp(y):
        scale = 1.0
        y.register_hook(lambda gradient: gradient * scale)
        scale = y.detach().tanh()

    for _ in range(n):
        x = x * 2
        damp(x)
    return x


def one_count_for_the_hooks_of_all_turns(x, n):
    count = [0]

    def by_count(gradient):
        count[0] += 1
        return gradient * count[0]

    for _ in range(n):
        x = x.sin()
        x.register_hook(by_count)
    return x


def a_default_that_is_written(x, n):
    mask, y = paddle.ones([2]), x * 2
    y.register_hook(lambda gradient, held=mask: gradient * held)
    mask[n % 2] = 0
    return y


def changed_between_two_passes(x, n):
    options = {"scale": 2.0}
    y = ScaleGradient.apply(x, options)
    (first,) = paddle.grad(y, x, retain_graph=True)
    options["scale"] = 3.0
    (second,) = paddle.grad(y, x, retain_graph=True)
    options["scale"] = n * 1.0
    return first, second, y


def several_that_only_watch(x, n):
    made = [x * 2, x.sin(), x.exp()]
    for y, hook in zip(made, (halve, abs, paddle.tanh)):
        y.register_hook(hook)
    return made[::-1]


LIVE = [
    the_last_turn_sets_the_scale,
    a_scale_for_each_turn,
    one_count_for_the_hooks_of_all_turns,
    a_default_that_is_written,
    changed_between_two_passes,
    several_that_only_watch,
]


@pytest.mark.parametrize("function", LIVE)
def test_what_a_callback_holds_is_live(function):
    for n in (0, 3):
        assert_parity(function, np.array([1.0, 2.0], "float32"), np.array(n))


def test_a_hook_from_a_branch_appends_to_the_list_that_is_returned():
    @captured
    def watched(x):
        seen = []
        if x.sum() > 0:
            x.register_hook(seen.append)
        seen.append("forward")
        return x * 2, seen

    y, seen = watched(leaf())
    y.sum().backward()
    assert (seen[0], seen[1].tolist()) == ("forward", [2, 2])


def test_grad_runs_no_hook_that_does_not_lead_to_its_inputs():
    x, w, seen = leaf(), leaf(), []
    by_x, by_w = captured(lambda x, w: (x.sin(), w.sin()))(x, w)
    by_w.register_hook(seen.append)
    paddle.grad(by_x * by_w, x)
    assert seen == []


def test_a_hook_outlives_the_result_that_it_was_put_on():
    x = leaf()
    hidden, y = captured(lambda x: (hidden := x * 3, hidden * hidden))(x)
    hidden.register_hook(halve)
    del hidden
    y.sum().backward()
    assert x.grad.tolist() == [9, 18]


def test_a_write_that_a_hook_from_a_branch_would_miss_is_refused():
    def masked(x):
        mask = paddle.ones([2])
        if x.sum() > 0:
            x.register_hook(lambda gradient, held=mask: gradient * held)
        mask[0] = 0
        return x * 2

    with pytest.raises(paddle.jit.CaptureError, match="a hook or a PyLayer's context in a branch"):
        captured(masked)(leaf())
