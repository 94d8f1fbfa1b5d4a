"""Training in mixed precision: `decorate`, `GradScaler`, and whole steps in graphs."""

import math

import numpy as np
import pytest

import oarlock as paddle
import oarlock.nn.functional as F
from bits import assert_same_bits
from oarlock import amp, nn

pytestmark = pytest.mark.filterwarnings("ignore:GradScaler has no effect")


def eager(function):
    return function


def captured(function):
    return paddle.jit.to_static(function, full_graph=True)


in_both_modes = pytest.mark.parametrize("wrap", [eager, captured])


class Reverser(nn.Layer):
    """A small transformer, for the task of reversing six digits."""

    def __init__(self):
        super().__init__()
        self.digits, self.places = nn.Embedding(10, 32), nn.Embedding(6, 32)
        self.block = nn.TransformerEncoderLayer(32, 2, 64, dropout=0.0, activation="gelu")
        self.head = nn.Linear(32, 10)

    def forward(self, digits):
        return self.head(self.block(self.digits(digits) + self.places(paddle.arange(6))))


def transformer_losses(level, wrap, steps):
    paddle.seed(0)
    net, rng = Reverser(), np.random.default_rng(0)
    optimizer = paddle.optimizer.AdamW(3e-3, parameters=net.parameters())
    if level == "O2":
        amp.decorate(net, optimizer, level, "bfloat16")

    @wrap
    def step(digits, labels):
        with amp.auto_cast(level=level, dtype="bfloat16"):
            logits = net(digits)
        loss = F.cross_entropy(logits.astype("float32"), labels)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss, logits

    losses = []
    for _ in range(steps):
        digits = rng.integers(10, size=(32, 6))
        labels = np.where(
            rng.random(digits.shape) < 0.2, rng.integers(10, size=digits.shape), digits[:, ::-1]
        )
        loss, logits = step(paddle.to_tensor(digits), paddle.to_tensor(labels))
        losses.append(loss.item())
    assert logits.dtype is (paddle.float32 if level == "O0" else paddle.bfloat16)
    if wrap is captured:
        assert (step.stats.native_calls, step.stats.host_ops) == (steps, 0)
    return losses


@pytest.fixture(scope="module")
def float32_loss():
    return np.mean(transformer_losses("O0", eager, 250)[-50:])


@pytest.mark.parametrize("level", ["O1", "O2"])
def test_a_transformer_reaches_the_loss_of_float32(level, float32_loss):
    least = -(0.82 * math.log(0.82) + 0.18 * math.log(0.02))  # a fifth of the labels are noise
    losses = transformer_losses(level, captured, 250)
    assert float32_loss < least + 0.1
    assert np.mean(losses[-50:]) == pytest.approx(float32_loss, rel=0.02)
    assert losses[:5] == transformer_losses(level, eager, 5)


def dtypes_of(net):
    return [layer.parameters()[0].dtype.label for layer in net]


def test_decorate_keeps_batch_norms_and_excluded_layers_in_float32():
    net = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1D(2), nn.LayerNorm(2), nn.Linear(2, 2), nn.PReLU())
    assert amp.decorate(net, dtype="bfloat16") is net and set(dtypes_of(net)) == {"float32"}
    with pytest.warns(UserWarning, match="no effect on a CPU"):
        assert set(dtypes_of(amp.decorate(net, level="O2"))) == {"float32"}
    amp.decorate([net], None, "O2", "bfloat16", save_dtype="float32", excluded_layers=[net[3], nn.PReLU])
    assert dtypes_of(net) == ["bfloat16", "float32", "bfloat16", "float32", "float32"]
    assert {tensor.dtype for tensor in net.state_dict().values()} == {paddle.float32}
    with amp.auto_cast(level="O2", dtype="bfloat16"):
        assert net(paddle.randn([3, 2])).dtype is paddle.float32
    assert net[1]._mean.abs().sum() > 0


@pytest.mark.parametrize(
    "options, error",
    [
        ({"master_grad": True}, NotImplementedError),
        ({"save_dtype": "int32"}, ValueError),
        ({"excluded_layers": ["Linear"]}, TypeError),
        ({"optimizers": "Adam"}, TypeError),
    ],
)
def test_decorate_refuses_before_it_casts(options, error):
    net = nn.Sequential(nn.Linear(2, 2))
    with pytest.raises(error, match=next(iter(options))):
        amp.decorate(net, level="O2", dtype="bfloat16", **options)
    assert dtypes_of(net) == ["float32"]


def one_weight(kind=paddle.optimizer.SGD, rate=2.0**-10):
    net = nn.Linear(1, 1, nn.initializer.Constant(1.0), bias_attr=False)
    return net, kind(rate, parameters=net.parameters())


@pytest.mark.parametrize("kind", [paddle.optimizer.SGD, paddle.optimizer.Adam, paddle.optimizer.Adagrad])
def test_master_weights_gather_updates_too_small_for_a_half_and_are_saved(kind):
    def train(net, optimizer, steps):
        for _ in range(steps):
            net.weight.sum().backward()
            optimizer.step()
            optimizer.clear_grad()
        return net.weight.item()

    decorated = lambda **options: amp.decorate(*one_weight(kind), "O2", "bfloat16", **options)
    assert train(*decorated(master_weight=False), 8) == 1
    net, optimizer = decorated()
    assert train(net, optimizer, 1) == 1
    twin, resumed = decorated()
    twin.weight.name = net.weight.name
    resumed.set_state_dict(optimizer.state_dict())
    assert train(twin, resumed, 7) == train(net, optimizer, 7) < 1
    assert_same_bits(resumed.state_dict(), optimizer.state_dict())


def scaled_step(net, optimizer, scaler, finish):
    def step(x):
        with amp.auto_cast(dtype="bfloat16"):
            loss = net(x).sum()
        scaled = scaler.scale(loss)
        scaled.backward()
        finish(scaler, optimizer, scaled)
        optimizer.clear_grad()
        return scaled / loss

    return step


def by_step(scaler, optimizer, scaled):
    scaler.step(optimizer)
    scaler.update()


def by_unscaling_first(scaler, optimizer, scaled):
    scaler.unscale_(optimizer)
    by_step(scaler, optimizer, scaled)


def by_minimize(scaler, optimizer, scaled):
    scaler.minimize(optimizer, scaled)


@in_both_modes
@pytest.mark.parametrize("finish", [by_step, by_unscaling_first, by_minimize])
def test_a_scaler_skips_overflows_and_adapts(finish, wrap):
    net, optimizer = one_weight(rate=0.125)
    scaler = amp.GradScaler(init_loss_scaling=8.0, incr_every_n_steps=2, decr_every_n_nan_or_inf=2)
    step, seen = wrap(scaled_step(net, optimizer, scaler, finish)), []
    for value in 1, 1, math.inf, 1, math.nan, 3e38, 1:
        step(paddle.full([1, 1], value, "float32"))
        seen.append((net.weight.item() * 8, scaler.state_dict()["scale"].item()))
    assert seen == [(7, 8), (6, 16), (6, 16), (5, 16), (5, 16), (5, 8), (4, 8)]
    if wrap is captured:
        assert step.stats.captures <= 2 and step.stats.host_ops == 0


def test_a_skipped_first_step_leaves_adam_and_its_master_weights_as_they_were():
    def train(wrap, values):
        net, optimizer = amp.decorate(*one_weight(paddle.optimizer.Adam), "O2", "bfloat16")
        step = wrap(scaled_step(net, optimizer, amp.GradScaler(), by_step))
        for value in values:
            step(paddle.full([1, 1], value, "float32"))
        state = optimizer.state_dict()
        return net.weight, *state.pop("master_weights").values(), *state.values()

    for wrap in eager, captured:
        assert_same_bits(train(wrap, [math.inf, 2, math.inf, 3]), train(eager, [2, 3]))


def test_a_scaler_outside_a_captured_forward_pass_follows_its_dtype():
    net, scaler = one_weight()[0], amp.GradScaler
    with pytest.warns(UserWarning, match="no effect on a CPU"):
        forwards = [captured(amp.auto_cast(dtype=dtype)(net.forward)) for dtype in ("bfloat16", "float16")]
    x = paddle.ones([1, 1])
    assert [scaler().scale(forward(x)).item() for forward in forwards * 2] == [65536, 1] * 2


def test_a_scalers_state_is_restored_and_its_calls_are_checked(tmp_path):
    (net, optimizer), scaler = one_weight(), amp.GradScaler(init_loss_scaling=4.0, incr_ratio=3.0)
    scaled_step(net, optimizer, scaler, by_step)(paddle.ones([1, 1]))
    paddle.save(scaler.state_dict(), str(tmp_path / "scaler"))
    resumed = amp.GradScaler()
    resumed.load_state_dict(paddle.load(str(tmp_path / "scaler")))
    assert_same_bits(resumed.state_dict(), scaler.state_dict())
    assert resumed.state_dict()["incr_count"] == 1 and resumed.get_init_loss_scaling() == 4
    with pytest.raises(RuntimeError, match="lacks"):
        resumed.load_state_dict({"scale": 1.0})

    scaler.scale(net.weight.sum()).backward()
    scaler.unscale_(optimizer)
    assert net.weight.grad.item() == 1
    scaler.step(optimizer)
    for again in scaler.unscale_, scaler.step:
        with pytest.raises(RuntimeError, match="already been called"):
            again(optimizer)


def test_each_optimizer_that_minimizes_one_loss_gets_unscaled_gradients():
    nets, scaler = [nn.Linear(1, 1) for _ in range(2)], amp.GradScaler()
    with amp.auto_cast(dtype="bfloat16"):
        loss = scaler.scale((nets[0].bias + nets[1].bias).sum())
    loss.backward()
    for net in nets:
        scaler.minimize(paddle.optimizer.SGD(0.25, parameters=net.parameters()), loss)
    assert [net.bias.item() for net in nets] == [-0.25, -0.25]


@pytest.mark.parametrize("wrap", [lambda step: step, paddle.jit.to_static(full_graph=True)])
def test_look_ahead_and_the_average_follow_the_master_weights(wrap):
    def trained(is_half):
        net = nn.Linear(1, 1)
        ahead = paddle.incubate.LookAhead(paddle.optimizer.SGD(0.125, parameters=net.parameters()), k=2)
        average = paddle.incubate.ModelAverage(1.0, net.parameters())
        if is_half:
            amp.decorate(net, [ahead, average], "O2", "bfloat16")

        @wrap
        def step():
            net.bias.sum().backward()
            ahead.step()
            average.step()
            ahead.clear_grad()
            return net.bias.astype("float32")

        biases = [step().item() for _ in range(4)]
        with average.apply():
            return [*biases, net.bias.item()]

    assert trained(is_half=True) == trained(is_half=False)


def descend(net, optimizer):
    net.weight.sum().backward()
    optimizer.step()
    optimizer.clear_grad()


@in_both_modes
def test_master_weights_follow_other_writes_element_by_element(wrap):
    net = nn.Linear(1, 2, nn.initializer.Constant(1.0), bias_attr=False)
    optimizer = paddle.optimizer.SGD(2.0**-10, net.parameters())
    amp.decorate(net, optimizer, "O2", "bfloat16")
    step = wrap(lambda: descend(net, optimizer))
    step()
    net.weight.set_value(paddle.to_tensor([[0, 1]], "bfloat16"))
    step()
    assert optimizer.state_dict()["master_weights"][net.weight.name].tolist() == [[-(2.0**-10), 1 - 2.0**-9]]


@pytest.mark.parametrize("is_decorated", [True, False])
def test_master_weights_loaded_into_float32_are_kept_for_decorate(is_decorated):
    net, optimizer = amp.decorate(*one_weight(), "O2", "bfloat16")
    descend(net, optimizer)
    twin, resumed = one_weight()
    twin.weight.name = net.weight.name
    resumed.set_state_dict(optimizer.state_dict())
    if is_decorated:
        amp.decorate(twin, resumed, "O2", "bfloat16")
    descend(net, optimizer), descend(twin, resumed)
    assert_same_bits(resumed.state_dict(), optimizer.state_dict() if is_decorated else {})


@pytest.mark.parametrize("loader", ["set_state_dict", "load_state_dict", "Model.load"])
def test_a_layer_loads_what_it_saved_in_another_dtype(loader, tmp_path):
    net = nn.Sequential(amp.decorate(one_weight()[0], None, "O2", "bfloat16", save_dtype="float32"))
    model, state = paddle.Model(net), net.state_dict()
    model.save(tmp_path / "net")
    net[0].weight.set_value(net[0].weight * 7)
    model.load(tmp_path / "net") if loader == "Model.load" else getattr(net, loader)(state)
    assert (net[0].weight.item(), net[0].weight.dtype) == (1, paddle.bfloat16)
    assert_same_bits(net.state_dict(), state)


def test_a_layer_can_opt_out_of_decorate():
    net = nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1))
    net[1]._cast_to_low_precision = False
    assert dtypes_of(amp.decorate(net, None, "O2", "bfloat16")) == ["bfloat16", "float32"]


@in_both_modes
@pytest.mark.parametrize("finish", [by_step, by_minimize])
@pytest.mark.parametrize("second_gradient", ["shared", "fresh"])
def test_each_gradient_is_divided_once_by_the_scale_of_its_loss(second_gradient, finish, wrap):
    net, first = one_weight(rate=0.125)
    second = paddle.optimizer.SGD(0.125, net.parameters() * 2)  # a tied weight, listed twice
    scaler = amp.GradScaler(init_loss_scaling=8.0, incr_every_n_steps=1)

    @wrap
    def step(x):
        with amp.auto_cast(dtype="bfloat16"):
            losses = [scaler.scale(net.weight.sum() * x) for _ in range(2)]
        losses[0].backward()
        finish(scaler, first, losses[0])
        if second_gradient == "fresh":
            first.clear_grad()
            losses[1].backward()
        finish(scaler, second, losses[1])
        second.clear_grad()

    for _ in range(3):
        step(paddle.ones([]))
    assert net.weight.item() == 1 - 9 * 0.125
    if wrap is captured:
        assert (step.stats.captures, step.stats.native_calls, step.stats.host_ops) == (1, 3, 0)
