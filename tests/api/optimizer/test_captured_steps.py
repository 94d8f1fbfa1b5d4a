"""A whole training step is one native graph from its first call on, however the rate changes."""

import pytest

import oarlock as paddle
from bits import assert_same_bits
from oarlock import nn
from oarlock.optimizer import lbfgs, lr

OPTIONS = {
    **{kind: {} for kind in "SGD Adam RMSProp Adagrad Adadelta Adamax NAdam RAdam Lamb".split()},
    "ASGD": {"batch_num": 3},
    "Momentum": {"weight_decay": 0.1},
    "AdamW": {"grad_clip": nn.ClipGradByGlobalNorm(0.1)},
}


def train(kind, control, transform):
    paddle.seed(0)
    net, schedule = nn.Linear(3, 3), lr.CosineAnnealingDecay(0.1, 5)
    rate = 0.1 if control == "set_lr" else schedule
    optimizer = getattr(paddle.optimizer, kind)(rate, parameters=net.parameters(), **OPTIONS.get(kind, {}))

    @transform
    def step(x, y):
        nn.functional.cross_entropy(net(x), y).backward()
        optimizer.step()
        optimizer.clear_grad()
        if control == "inside":
            schedule.step()

    for _ in range(4):
        step(paddle.randn([4, 3]), paddle.to_tensor([0, 1, 2, 1]))
        if control != "inside":
            schedule.step()
        if control == "set_lr":
            optimizer.set_lr(schedule())
    return step, (net.state_dict(), list(optimizer.state_dict().values()))


@pytest.mark.parametrize(
    ("kind", "control"),
    [*((kind, "outside") for kind in OPTIONS), ("Adam", "inside"), ("Adam", "set_lr"), ("Rprop", "set_lr")],
)
def test_one_capture_with_eager_s_bits(kind, control):
    step, state = train(kind, control, lambda step: paddle.jit.to_static(step, full_graph=True))
    assert_same_bits(state, train(kind, control, lambda step: step)[1])
    assert (step.stats.captures, step.stats.native_calls, step.stats.host_ops) == (1, 4, 0)


def test_lbfgs_runs_in_python_round_a_captured_closure():
    def fit(transform):
        weight = nn.Parameter(paddle.to_tensor([1.0, -2.0, 0.5]))
        optimizer = paddle.optimizer.LBFGS(0.5, max_iter=2, parameters=[weight])

        def closure():
            optimizer.clear_grad()
            loss = weight.cosh().sum()
            loss.backward()
            return loss

        step = transform(lambda: optimizer.step(closure))
        return [step() for _ in range(3)], weight, step

    *captured, step = fit(paddle.jit.to_static)
    assert_same_bits(captured, list(fit(lambda step: step)[:2]))
    assert step.stats.native_calls == 6


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_long_history_of_lbfgs_gives_the_same_bits_compiled(dtype, monkeypatch):
    def fit():
        weight = nn.Parameter(paddle.ones([60], dtype))
        scales = paddle.linspace(0, 5, 60, dtype).exp()
        optimizer = paddle.optimizer.LBFGS(
            max_iter=40, history_size=24, line_search_fn="strong_wolfe", parameters=[weight]
        )

        def closure():
            optimizer.clear_grad()
            loss = (scales * weight).square().sum()
            loss.backward()
            return loss

        return [optimizer.step(closure) for _ in range(2)], weight

    stats = lbfgs._compiled_two_loops(getattr(paddle, dtype)).stats
    before, compiled = stats.native_calls, fit()
    assert stats.native_calls > before + 30
    monkeypatch.setattr(lbfgs, "_MOST_COMPILED_SIZE", 0)
    assert_same_bits(compiled, fit())
