"""What the recorded cases cannot show: checkpoints, half precision, late changes and refusals."""

import copy
import math

import numpy as np
import pytest

import oarlock as paddle
from bits import assert_same_bits
from oarlock import nn, optimizer
from oarlock.optimizer import lr
from oarlock.utils import unique_name

KINDS = "SGD Momentum Adam AdamW RMSProp Adagrad Adadelta Adamax NAdam RAdam ASGD".split()


def build(kind, **options):
    paddle.seed(1)
    with unique_name.guard():
        net = nn.Linear(2, 2)
    schedule = lr.LinearWarmup(lr.StepDecay(0.1, 2, 0.5), 2, 0.01, 0.1)
    return net, getattr(optimizer, kind)(schedule, parameters=net.parameters(), **options)


def run(net, chosen, steps):
    def closure():
        chosen.clear_grad()
        loss = (net(paddle.eye(2, dtype=net.weight.dtype)) - 1).square().sum()
        loss.backward()
        return loss

    for _ in range(steps):
        if isinstance(chosen, optimizer.LBFGS):
            chosen.step(closure)
        else:
            closure()
            chosen.step()
        chosen._learning_rate.step()
    return net.state_dict()


def one(value=1.0, dtype="float32"):
    return nn.Parameter(paddle.full([1], value, dtype))


@pytest.mark.parametrize("kind", [*KINDS, "Lamb", "LBFGS"])
def test_resuming_gives_the_same_bits(kind):
    options = {"max_iter": 2} if kind == "LBFGS" else {}
    net, chosen = build(kind, **options)
    weights, state = copy.deepcopy((run(net, chosen, 3), chosen.state_dict()))
    other, resumed = build(kind, **options)
    other.set_state_dict(weights)
    resumed.set_state_dict({k: v.numpy() if paddle.is_tensor(v) else v for k, v in state.items()})
    assert_same_bits(run(other, resumed, 3), run(net, chosen, 3))


@pytest.mark.parametrize(
    ("spoil", "match"),
    [
        (lambda state: state.pop("linear_0.b_0_moment2_0"), "linear_0.b_0_moment2_0 is not found"),
        (lambda state: state.update({"linear_0.b_0_moment2_0": np.ones(5, "float32")}), r"moment2_0.*\[5\]"),
        (lambda state: state.update({"linear_0.b_0_moment2_0": np.ones(2)}), "moment2_0.*float64"),
        (lambda state: state.update({f"other.{k}": state.pop(k) for k in list(state)[:4]}), "other.linear_0"),
        (lambda state: state.pop("LR_Scheduler"), "LR_Scheduler"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(spoil, match):
    net, chosen = build("Adam")
    state = copy.deepcopy(chosen.state_dict())
    run(net, chosen, 2)
    before = copy.deepcopy(chosen.state_dict())
    spoil(state)
    with pytest.raises(AssertionError, match=match):
        chosen.set_state_dict(state)
    assert_same_bits(chosen.state_dict(), before)


def test_a_parameter_absent_from_the_state_starts_afresh_with_a_warning():
    net, chosen = build("Momentum")
    run(net, chosen, 2)
    state = chosen.state_dict()
    del state["linear_0.b_0_velocity_0"]
    with pytest.warns(UserWarning, match="linear_0.b_0_velocity_0"):
        chosen.set_state_dict(state)
    assert [bool(held.any()) for held in list(chosen.state_dict().values())[:2]] == [True, False]


@pytest.mark.parametrize(("multi_precision", "expected"), [(False, 1.0), (True, 0.998)])
def test_master_weights_gather_steps_too_small_for_a_half(multi_precision, expected):
    weight = one(5.0, "float16")
    chosen = optimizer.Adam(1e-4, parameters=[weight], multi_precision=multi_precision)
    weight.set_value(np.ones(1, "float16"))
    for _ in range(20):
        weight.grad = paddle.ones_like(weight)
        chosen.step()
        chosen.set_state_dict(copy.deepcopy(chosen.state_dict()))
    assert weight.dtype is paddle.float16 and weight.item() == pytest.approx(expected, abs=3e-4)


def test_parameters_can_be_cast_and_unfrozen_after_construction():
    late, early = one(), one()
    late.stop_gradient = True
    chosen = optimizer.Adam(0.25, parameters=[late, early])
    nn.ParameterList([late, early]).to(dtype="float64").requires_grad_()
    (late + early).backward()
    chosen.step()
    assert [late.item(), early.item()] == pytest.approx([0.75, 0.75], 1e-4)


@pytest.mark.filterwarnings("ignore::oarlock.jit.CaptureWarning")
@pytest.mark.parametrize("mode", [lambda function: function, paddle.jit.to_static], ids=["eager", "captured"])
@pytest.mark.parametrize("steps_before", [0, 2])
def test_a_resized_parameter_starts_afresh(mode, steps_before):
    weight, twin = nn.Parameter(paddle.ones([1, 2])), nn.Parameter(paddle.ones([3, 2]))
    chosen, fresh = (optimizer.Adam(0.1, parameters=[parameter]) for parameter in (weight, twin))

    def train(parameter, chosen):
        parameter.square().sum().backward()
        chosen.step()
        chosen.clear_grad()

    step = mode(train)
    for _ in range(steps_before):
        step(weight, chosen)
    weight.data = twin.data
    for _ in range(3):
        step(weight, chosen)
        train(twin, fresh)
    assert_same_bits(weight, twin)


def test_the_state_of_a_resized_parameter_is_saved_and_loaded():
    (net, chosen), (resumed_net, resumed) = build("Adam"), build("Adam")
    net.bias.data = resumed_net.bias.data = paddle.zeros([1])
    key = f"{net.bias.name}_moment1_0"
    assert key not in chosen.state_dict()
    net.bias.sum().backward()
    chosen.step()
    resumed.set_state_dict(chosen.state_dict())
    assert_same_bits(resumed.state_dict()[key], chosen.state_dict()[key])


def test_a_parameter_without_a_gradient_stays():
    used, unused = one(), one()
    chosen = optimizer.AdamW(0.1, parameters=[used, unused], grad_clip=nn.ClipGradByGlobalNorm(1.0))
    used.backward()
    chosen.step()
    chosen.clear_grad()
    assert used.item() < 1 == unused.item() and unused.grad is None and used.grad.item() == 0


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda p: optimizer.Momentum(0.5, parameters=p, rescale_grad=0.25, weight_decay=0.5), 0.625),
        (lambda p: optimizer.AdamW(0.5, parameters=p, weight_decay=0.2, lr_ratio=lambda _: 0.5), 0.7),
        (lambda p: optimizer.Adam(0.5, paddle.to_tensor([0.5]), paddle.to_tensor(0.5), parameters=p), 0.5),
        (lambda p: optimizer.SGD(0.5, p, grad_clip=nn.ClipGradByNorm(0.5)), 0.75),
    ],
)
def test_one_step_by_hand(make, expected):
    weight = one()
    chosen = make([weight])
    weight.backward()
    chosen.step()
    assert weight.item() == pytest.approx(expected)


def test_set_lr_and_minimize_s_filters():
    a, b, c = one(), one(), one()
    chosen = optimizer.SGD(0.1, [a, b, c])
    chosen.set_lr(0.5)
    loss = a + b + c
    loss.backward()
    chosen.minimize(loss, parameters=[a, b], no_grad_set={b})
    assert [p.item() for p in (a, b, c)] == [0.5, 1, 1] and chosen.get_lr() == 0.5


def test_lbfgs_finds_the_minimum_of_the_rosenbrock_function():
    x = paddle.to_tensor([-1.2, 1.0], "float64", stop_gradient=False)
    chosen = optimizer.LBFGS(max_iter=60, line_search_fn="strong_wolfe", parameters=[x])

    def closure():
        chosen.clear_grad()
        loss = 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2
        loss.backward()
        return loss

    chosen.step(closure)
    np.testing.assert_allclose(x.numpy(), 1, 1e-4)


def test_a_cosine_schedule_resumes_in_the_middle():
    assert lr.CosineAnnealingDecay(1.0, 12, last_epoch=3)() == pytest.approx((1 + math.cos(math.pi / 3)) / 2)


@pytest.mark.parametrize(
    ("call", "error", "match"),
    [
        (lambda p: optimizer.SGD(0.1), AttributeError, "parameters"),
        (lambda p: optimizer.SGD(0.1, p), TypeError, "list"),
        (lambda p: optimizer.SGD(0.1, [nn.ReLU()]), TypeError, "ReLU"),
        (lambda p: optimizer.SGD(1, [p]), TypeError, "learning_rate"),
        (lambda p: optimizer.SGD(0.1, [p], grad_clip=1.0), TypeError, "grad_clip"),
        (lambda p: optimizer.SGD(0.1, [{"params": [p]}, {"params": p}]), ValueError, "group"),
        (lambda p: optimizer.SGD(lr.StepDecay(0.1, 1), [p]).set_lr(0.1), RuntimeError, "LRScheduler"),
        (lambda p: optimizer.Adam(beta1=1.0, parameters=[p]), ValueError, "beta1"),
        (lambda p: optimizer.Adam(parameters=[p], lazy_mode=True), NotImplementedError, "lazy_mode"),
        (lambda p: optimizer.Adam(parameters=[one(1, "complex64")]), TypeError, "complex64"),
        (lambda p: optimizer.LBFGS(parameters=[p], weight_decay=0.1), NotImplementedError, "weight_decay"),
        (lambda p: lr.StepDecay(0.1, 1, gamma=1.5), ValueError, "gamma.*1.5"),
        (lambda p: lr.PiecewiseDecay([1, 2], [0.1, 0.2]), ValueError, "values"),
        (lambda p: lr.StepDecay(0.1, 1).set_state_dict({"last_lr": 1}), RuntimeError, "last_epoch"),
    ],
)
def test_misuse_raises(call, error, match):
    with pytest.raises(error, match=match):
        call(one())


@pytest.mark.parametrize("kind", ["SGD", "Adam"])
def test_parameters_in_the_place_of_the_rate_are_told_their_keyword(kind):
    with pytest.raises(AttributeError, match="parameters=model"):
        getattr(optimizer, kind)(nn.Linear(2, 2).parameters())


@pytest.mark.parametrize("in_groups", [False, True])
def test_parameters_added_to_an_optimizer_are_trained(in_groups):
    body, head = nn.Linear(2, 2), nn.Linear(2, 2)
    if in_groups:
        optimizer = paddle.optimizer.SGD(0.1, [{"params": head.parameters()}])
        optimizer._param_groups[0]["params"].extend(body.parameters())
    else:
        optimizer = paddle.optimizer.SGD(0.1, head.parameters())
        optimizer._parameter_list.extend(body.parameters())
    head(body(paddle.ones([2]))).sum().backward()
    expected = body.weight.numpy() - 0.1 * body.weight.grad.numpy()
    optimizer.step()
    np.testing.assert_allclose(body.weight.numpy(), expected, atol=1e-6)


def in_a_list(old):
    return [old]


def in_a_group(old):
    return [{"params": [old]}]


# name: (the first parameters, how `new` joins them)
ADDITIONS = {
    "list": (in_a_list, lambda chosen, old, new: chosen._parameter_list.append(new)),
    "other_name": (in_a_list, lambda chosen, old, new: chosen._param_groups.insert(0, new)),
    "new_list": (in_a_list, lambda chosen, old, new: setattr(chosen, "_parameter_list", [new, old])),
    "group": (in_a_group, lambda chosen, old, new: chosen._param_groups[0]["params"].append(new)),
    "group's_list": (in_a_group, lambda chosen, old, new: chosen._param_groups[0].update(params=(old, new))),
    "new_group": (in_a_group, lambda chosen, old, new: chosen._param_groups.append({"params": [new]})),
    "method": (in_a_list, lambda chosen, old, new: chosen._add_param_group({"params": [new]})),
}


def descend(chosen, *weights):
    sum(weight.cosh().sum() for weight in weights).backward()
    chosen.step()
    chosen.clear_grad()


@pytest.mark.parametrize(
    ("kind", "addition", "captured"),
    [(kind, "list", False) for kind in KINDS]
    + [("Momentum", addition, captured) for addition in ADDITIONS for captured in (False, True)],
)
def test_an_added_parameter_starts_afresh_and_the_others_go_on(kind, addition, captured):
    def alone(steps):
        chosen = make([weight := nn.Parameter(paddle.ones([2]))])
        for _ in range(steps):
            descend(chosen, weight)
        return weight

    make = lambda parameters: getattr(optimizer, kind)(0.1, parameters=parameters, weight_decay=0.1)
    (first, add), (old, new) = ADDITIONS[addition], (nn.Parameter(paddle.ones([2])) for _ in range(2))
    chosen, step = make(first(old)), paddle.jit.to_static(descend, full_graph=True) if captured else descend
    for turn in range(6):
        if turn == 3:
            add(chosen, old, new)
            new.clear_gradient(False)
        step(chosen, old, new)
    assert_same_bits([old, new], [alone(6), alone(3)])


@pytest.mark.parametrize("captured", [False, True])
def test_a_replaced_parameter_is_no_longer_trained(captured):
    old, new = (nn.Parameter(paddle.ones([2])) for _ in range(2))
    chosen = optimizer.SGD(0.1, [old])
    step = paddle.jit.to_static(descend, full_graph=True) if captured else descend
    step(chosen, old, new)
    step(chosen, old, new)
    chosen._parameter_list[0], trained = new, old.clone()
    step(chosen, old, new)
    assert_same_bits(old, trained)
    assert (new < 1).all()


def test_lbfgs_takes_up_an_added_parameter():
    def closure():
        chosen.clear_grad()
        (loss := old.cosh().sum() + new.cosh().sum()).backward()
        return loss

    old, new = (nn.Parameter(paddle.ones([size])) for size in (2, 3))
    chosen = optimizer.LBFGS(parameters=[old])
    chosen.step(closure)
    chosen._parameter_list.append(new)
    chosen.step(closure)
    assert new.abs().max() < 1e-3


def test_centered_rmsprop_survives_a_steady_gradient():
    weight = nn.Parameter(paddle.zeros([50]))
    chosen = optimizer.RMSProp(0.01, 0.6, centered=True, parameters=[weight])
    for _ in range(50):
        weight.grad = paddle.linspace(100, 200, 50)
        chosen.step()
    assert weight.isfinite().all()


def test_a_later_rate_scales_the_steps_of_rprop():
    weight = nn.Parameter(paddle.zeros([]))
    chosen = optimizer.Rprop(0.5, parameters=[weight])
    chosen.set_lr(0.25)
    (3 * weight).backward()
    chosen.step()
    assert weight.item() == -0.25


@pytest.mark.parametrize("kind", ["NAdam", "RAdam", "Lamb", "ASGD", "Rprop"])
def test_parameters_without_axes_or_elements(kind):
    lone, empty = nn.Parameter(paddle.ones([])), nn.Parameter(paddle.ones([0, 2]))
    chosen = getattr(optimizer, kind)(0.1, parameters=[lone, empty])
    (lone + empty.sum()).backward()
    chosen.step()
    assert lone.shape == [] and 0.85 < lone.item() < 0.95


def test_a_model_average_without_steps_changes_nothing():
    weight = nn.Parameter(paddle.ones([2]))
    average = paddle.incubate.ModelAverage(0.1, [weight])
    average.restore()
    with average.apply():
        assert weight.tolist() == [1, 1]
    assert weight.tolist() == [1, 1]


def test_the_rate_of_look_ahead_is_the_inner_one():
    inner = optimizer.SGD(0.1, [one()])
    outer = paddle.incubate.LookAhead(inner)
    outer.set_lr(0.5)
    assert inner.get_lr() == outer.get_lr() == 0.5


def test_look_ahead_steps_and_saves_its_inner_optimizer(tmp_path):
    def prepared():
        with unique_name.guard():
            net, schedule = nn.Linear(1, 1), lr.StepDecay(0.1, 1, 0.9)
        model = paddle.Model(net)
        model.prepare(
            paddle.incubate.LookAhead(optimizer.Adam(schedule, parameters=net.parameters())), nn.MSELoss()
        )
        return model, schedule

    data = paddle.io.TensorDataset([paddle.ones([4, 1])] * 2)
    (first, schedule), (second, resumed) = prepared(), prepared()
    first.fit(data, verbose=0)
    first.save(str(tmp_path / "model"))
    second.load(str(tmp_path / "model"))
    assert schedule.last_epoch == resumed.last_epoch == 4
    for model in (first, second):
        model.fit(data, verbose=0)
    assert_same_bits(second.parameters(), first.parameters())


def halved_but_the_last(pairs):
    return [(parameter, grad / 2) for parameter, grad in pairs[:-1]]


class WithItsOwnRule(nn.ClipGradByValue):
    def _dygraph_clip(self, params_grads):
        return halved_but_the_last(super()._dygraph_clip(params_grads))


class WithItsOwnCall(nn.ClipGradByValue):
    def __call__(self, params_grads):
        return halved_but_the_last(super().__call__(params_grads))


@pytest.mark.parametrize("wrap, unused", [(lambda step: step, 1), (paddle.jit.to_static(full_graph=True), 0)])
@pytest.mark.parametrize("kind", [WithItsOwnRule, WithItsOwnCall])
def test_a_subclass_of_a_clip_is_called(kind, wrap, unused):
    weights = [one() for _ in range(2 + unused)]
    chosen = optimizer.SGD(1.0, weights, grad_clip=kind(0.5))

    @wrap
    def step():
        (weights[0] + weights[1]).sum().backward()
        chosen.step()
        chosen.clear_grad()

    for _ in range(4):
        step()
    assert [weight.item() for weight in weights] == [0, 1] + [1] * unused


@pytest.mark.parametrize("name", ["_append_optimize_op", "_create_param_lr"])
def test_a_subclass_that_overrides_paddle_s_internals_cannot_be_constructed(name):
    kind = type("Layerwise", (optimizer.AdamW,), {name: lambda *args: None})
    with pytest.raises(NotImplementedError, match=f"Layerwise defines {name}"):
        kind(parameters=[one()])


@pytest.mark.parametrize(
    "kind, decay, in_group, expected",  # as Paddle 3.3.1 gives them
    [
        ("SGD", 1.0, None, 0.75),
        ("SGD", 1.0, 0.0, 1),
        ("Momentum", 1.0, None, 1),
        ("Momentum", paddle.regularizer.L1Decay(1.0), None, 0.75),
    ],
)
def test_a_group_whose_weight_decay_is_none(kind, decay, in_group, expected):
    weight = one()
    groups = [{"params": [weight], "weight_decay": in_group}]
    chosen = getattr(optimizer, kind)(0.25, parameters=groups, weight_decay=decay)
    (weight * 0).sum().backward()
    chosen.step()
    assert weight.item() == expected


def test_static_optimizers_of_one_weight_have_their_own_accumulators():
    static, programs = paddle.static, []
    paddle.enable_static()
    try:
        with static.scope_guard(static.Scope()), unique_name.guard():
            executor = static.Executor()
            for slope in 100.0, -1.0:
                main, startup = static.Program(), static.Program()
                with static.program_guard(main, startup):
                    attr = paddle.ParamAttr("w", nn.initializer.Constant(0.0))
                    loss = (paddle.create_parameter([1], "float32", attr=attr) * slope).sum()
                    optimizer.Adam(0.1).minimize(loss)
                executor.run(startup)
                programs.append(main)
            for main in programs:
                executor.run(main)
            assert np.array(static.global_scope().find_var("w").get_tensor()) == pytest.approx(0, abs=1e-5)
    finally:
        paddle.disable_static()


@pytest.mark.parametrize("wrap", [lambda step: step, paddle.jit.to_static(full_graph=True)])
def test_an_own_regularizer_and_a_patched_clip(wrap):
    class Half(paddle.regularizer.WeightDecayRegularizer):
        def __call__(self, param, grad, block):
            return param * 0.5

    weight, clip = nn.Parameter(paddle.ones([1])), nn.ClipGradByGlobalNorm(10.0)
    clip._dygraph_clip = lambda pairs: [(param, grad * 0.25) for param, grad in pairs]
    chosen = optimizer.SGD(1.0, [weight], Half(), clip)

    def step():
        weight.sum().backward()
        chosen.step()

    wrap(step)()
    assert weight.item() == 0.25


@pytest.mark.parametrize("name", ["_apply_optimize", "_create_regularization_of_grad"])
def test_overrides_that_a_step_would_skip_are_refused(name):
    with pytest.raises(NotImplementedError, match=name):
        type("Own", (optimizer.SGD,), {name: lambda *given: None})(1.0, [])


def test_a_schedule_may_have_its_own_start():
    class Own(lr.LRScheduler):
        _start = 0.5

        def get_lr(self):
            return self._start

    assert Own()() == 0.5


@pytest.mark.parametrize("wrap", [lambda step: step, paddle.jit.to_static(full_graph=True)])
@pytest.mark.parametrize(
    "start, in_force", [(None, [0, 0, 0.5, 0]), (0.0, [0, 0.5, 0.5, 0]), (0.25, [0.25, 0.5, 0.5, 0])]
)
def test_the_decay_of_momentum_may_be_assigned(start, in_force, wrap):
    weight = nn.Parameter(paddle.ones([1]))
    chosen = optimizer.Momentum(1.0, 0.0, [weight], weight_decay=start)
    changes = [("coeff", start or 0.0), ("coeff", 0.5), ("method", "l2_decay"), ("method", "")]
    step = wrap(lambda: chosen.step())
    weight.grad = paddle.zeros([1])
    for (name, value), decay in zip(changes, in_force):
        before = weight.item()
        setattr(chosen, f"_regularization_{name}", value)
        step()
        assert weight.item() == before * (1 - decay)
    assert chosen._regularization_coeff == 0.5


def test_decays_of_momentum_that_cannot_be_assigned():
    weight = nn.Parameter(paddle.ones([1]))
    chosen = optimizer.Momentum(parameters=[weight], weight_decay=paddle.regularizer.L1Decay(0.1))
    with pytest.raises(ValueError, match="l1_decay"):
        chosen._regularization_method = "l1_decay"
    with pytest.raises(NotImplementedError, match="L1Decay"):
        chosen._regularization_method = "l2_decay"
    with pytest.warns(UserWarning, match="groups keep"):
        optimizer.Momentum(parameters=[{"params": [weight]}], weight_decay=0.1)._regularization_coeff = 0.2


def test_the_rate_of_lbfgs_may_be_assigned():
    chosen = optimizer.LBFGS(parameters=[nn.Parameter(paddle.ones([1]))])
    chosen.learning_rate *= 0.5
    assert chosen.get_lr() == 0.5
