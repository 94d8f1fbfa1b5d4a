"""An op that fails while the graph runs leaves what eager mode would: output, effects and handlers, each once."""

import functools
import logging
import warnings

import pytest

import oarlock as paddle
from bits import assert_same_bits
from oarlock import nn

LOG = logging.getLogger("failing")


class Talker(nn.Layer):
    def forward(self, x):
        print("layer", float(x.sum()))
        return x + paddle.rand([3])


@paddle.jit.to_static
def announce(turn):
    LOG.warning("turn %d", turn)
    warnings.warn("again", stacklevel=1)


def walk(net, state, x, places):
    state["calls"] += 1
    for turn in range(len(places)):
        functools.partial(print, "turn")(turn)
        announce(turn)
        try:
            x = net(x) * x[places[turn]]
        except state["caught"]:
            print("skipped", turn)
            x = -x
        state["last"] = x
    print("done")
    return x


@pytest.mark.parametrize("backend", [None, "reference"])
@pytest.mark.parametrize("caught", [IndexError, KeyError])
def test_output_before_a_failure_appears_once(caught, backend, capsys, caplog):
    def run(function):
        paddle.seed(0)
        net, state, results = nn.Sequential(Talker()), {"calls": 0, "caught": caught}, []
        caplog.clear()
        with warnings.catch_warnings(record=True, action="always") as warned:
            for places in ([0, 1, 2], [0, 7, 1], [9, 0, 9]):
                try:
                    results.append(function(net, state, paddle.ones([3]), paddle.to_tensor(places)))
                except IndexError:
                    results.append("raised")
        return results, state["calls"], state["last"], capsys.readouterr().out, caplog.messages, len(warned)

    captured = paddle.jit.to_static(walk, backend=backend, full_graph=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(globals(), "announce", announce.dygraph_function)
        expected = run(walk)
    assert_same_bits(run(captured), expected)
    assert captured.stats.eager_calls == 2


def test_a_hook_that_has_not_run_does_not_keep_a_handler_from_running():
    def function(x, at):
        y = x * 2
        y.register_hook(lambda grad: grad * 3)
        try:
            return y[at]
        except IndexError:
            return y.sum()

    x = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
    paddle.jit.to_static(function, full_graph=True)(x, paddle.to_tensor(5)).backward()
    assert x.grad.tolist() == [6, 6]


def test_a_hook_on_an_outside_tensor_is_never_registered_twice():
    def function(x, at, log):
        x.register_hook(lambda grad: grad * 3)
        log.append(at)
        return x[at]

    x = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
    with pytest.raises(IndexError):
        paddle.jit.to_static(function, full_graph=True)(x, paddle.to_tensor(5), [])
    x.sum().backward()
    assert x.grad.tolist() == [3, 3]


@pytest.mark.parametrize("backend", [None, "reference"])
def test_a_failure_after_a_hook_and_a_pylayer_keeps_the_effects_and_runs_each_once(backend):
    def observe(wrap):
        ran, state, x = [], {"steps": 0}, paddle.to_tensor([1.0, 2.0], stop_gradient=False)

        class Triple(paddle.autograd.PyLayer):
            forward = staticmethod(lambda ctx, x: x * 3)
            backward = staticmethod(lambda ctx, grad: ran.append("layer") or grad * 3)

        @wrap
        def step(at):
            hidden = x * x
            hidden.register_hook(lambda grad: ran.append("hook") or grad / 2)
            Triple.apply(hidden).sum().backward()
            state["steps"] += 1
            try:
                return x.grad[at]
            except IndexError:
                return x.grad.sum()

        return [step(paddle.to_tensor(at)) for at in (0, 5, 1)], ran, state, x.grad

    captured = functools.partial(paddle.jit.to_static, backend=backend, full_graph=True)
    assert_same_bits(observe(captured), observe(lambda function: function))


def test_a_call_that_cannot_be_done_again_says_that_its_writes_are_lost():
    def function(x, at, log):
        hidden = x * x
        hidden.register_hook(lambda grad: grad * 2)
        log.append(at)
        return paddle.grad(hidden.sum(), x, create_graph=True)[0][at]

    x = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
    with pytest.raises(RuntimeError, match="IndexError.*writes are dropped"):
        paddle.jit.to_static(function, full_graph=True)(x, paddle.to_tensor(5), [])
