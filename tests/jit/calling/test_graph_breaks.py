"""A statement that no graph can hold runs in Python, and the statements round it stay compiled."""

import random

import numpy as np
import pytest

import oarlock as paddle
from bits import assert_same_bits
from oarlock import nn
from oarlock.jit import CaptureError, CaptureWarning, not_to_static, to_static
from oarlock.static import InputSpec

must_not_warn = pytest.mark.filterwarnings("error::oarlock.jit.CaptureWarning")
total = 0


def in_the_middle(x):
    y = x.sin() * 2
    limit = np.median(y.numpy())
    z = y - y.mean()
    return z.clip(max=float(limit)) * y


def jumps_from_pieces(x):
    for turn in range(5):
        x = x * 1.5
        if x.sum() > 9:
            break
        noise = random.random()
        if x.mean() < noise:
            continue
        for _ in range(2):
            if x.max() > 4:
                break
            x = x + turn
        else:
            if x.min() > 2.5:
                return -x
    else:
        x = x.tanh()
    return x * 2


def in_every_kind_of_block(x):
    try:
        with paddle.no_grad():
            scale = x.abs().max()
            match int(np.greater(scale.numpy(), 1)):
                case 0:
                    scale = scale + 1
                case _:
                    raise ValueError(scale * 2)
    except ValueError as error:
        scale = error.args[0]
    else:
        scale = scale * 3
    finally:
        x = x + 1
    return x / scale


def with_scopes(x):
    global total
    count: int = 0
    total += 1

    def bump():
        nonlocal count
        count += 1
        return x * count

    y = bump() + [x * k for k in range(2)][1]
    count += random.randrange(3)
    del x
    x: paddle.Tensor = y * 2
    total -= 1
    return bump() + (z := y * total) + z


def with_imports(x):
    import math
    from operator import neg

    y = x * math.pi
    scale = random.random()
    return neg(y) * math.sqrt(scale)


def numpy_on_every_line(x):
    values = np.cumsum((x * 2).numpy())
    x = x * np.float32(values.max())
    values = np.tanh(values)
    peak = values.max()
    x = x + paddle.to_tensor(values)
    return x * peak


class Lease:
    def __init__(self):
        self.state = {"is_open": 1}

    def __del__(self):
        self.state["is_open"] = 0


def an_object_lives_to_the_end(x):
    if random.random() >= 0:
        x = x * 2
        lease = Lease()
        state = lease.state
    return x * state["is_open"]


class Base(nn.Layer):
    def forward(self, x):
        return x.tanh()


class Derived(Base):
    def forward(self, x):
        __inner = super().forward(x * 2)
        self.__last = __inner.numpy().max()
        return super().forward(__inner) * float(self.__last)


def through_layers(x, net=nn.Sequential(Base(), Derived(), Base())):  # noqa: B008
    return net(x * 3) * net(x + 1).exp() if (x := x - 1) is not None else None


def nested(x):
    y = x * 2
    y = through_layers(y)
    return y + x


@pytest.mark.filterwarnings("ignore::oarlock.jit.CaptureWarning")
@pytest.mark.parametrize(
    "function",
    [
        in_the_middle,
        jumps_from_pieces,
        in_every_kind_of_block,
        with_scopes,
        with_imports,
        numpy_on_every_line,
        an_object_lives_to_the_end,
        nested,
    ],
)
def test_values_and_gradients_are_eager_modes(function):
    def observed(function):
        random.seed(0)
        for seed in range(12):
            x = paddle.to_tensor(np.random.default_rng(seed).normal(seed / 8, 0.5, 3), stop_gradient=False)
            y = function(x)
            (slope,) = paddle.grad(y.square().sum(), x, create_graph=True)
            yield y, slope, paddle.grad(slope.sum(), x), total, random.random()

    captured = to_static(function)
    assert_same_bits(list(observed(captured)), list(observed(function)))
    assert captured.stats.graph_breaks == 12 and captured.stats.native_calls >= 12


def test_changing_numpy_values_do_not_cause_a_capture_each():
    function = to_static(lambda x: in_the_middle(x))
    with pytest.warns(CaptureWarning, match="runs eagerly"):  # it is one statement, but its callee is not
        for _ in range(30):
            function(paddle.randn([5]))
    assert function.stats.captures <= 5 and function.stats.native_calls >= 30


@must_not_warn
def test_a_file_is_written_once_in_each_call_without_a_warning(tmp_path):
    @to_static
    def logged(x):
        y = x * 2
        with open(tmp_path / "log", "a") as file:
            file.write(f"{y.item()} ")
        return y + 1

    assert [logged(paddle.to_tensor(x)).item() for x in (1.0, 2.0, 3.0)] == [3, 5, 7]
    assert (tmp_path / "log").read_text() == "2.0 4.0 6.0 "


def test_another_refusal_warns_once():
    @to_static
    def boxed(x):
        y = x * 2

        class Box:
            value, _ = y, None

        return Box.value + 1

    with pytest.warns(CaptureWarning, match="has a graph break.*class Box") as caught:
        assert [boxed(paddle.to_tensor(x)).item() for x in (1.0, 2.0)] == [3, 5]
    assert len(caught) == 1 and (boxed.stats.native_calls, boxed.stats.eager_calls) == (4, 0)


def test_an_unbound_variable_raises_as_in_eager_mode():
    @to_static
    def unbound(x):
        if random.random() > 2:
            y = x
        return y * 2

    with pytest.raises(UnboundLocalError, match="'y'"):
        unbound(paddle.ones([1]))


@must_not_warn
def test_a_path_without_the_call_has_one_graph():
    @to_static
    def step(x, shows):
        y = x * 2
        if shows:
            np.sort(y.numpy())
        return y + 1

    for shows in (True, False, False):
        step(paddle.ones([1]), shows)
    assert step.stats.graph_breaks == 1


def test_a_piece_of_plain_arithmetic_stays_in_python():
    def count(total):
        for _ in range(50):
            random.random()
            total += 2
        return total

    function = to_static(count)
    assert function(0) == 100 and function.stats.captures == 0


def test_a_piece_that_had_no_tensor_ops_is_captured_when_it_gets_some():
    @to_static
    def step(x, works):
        random.random()
        return x.sin() * 2 if works else None

    step(paddle.ones([1]), False)
    for _ in range(8):
        step(paddle.ones([1]), True)
    assert step.stats.native_calls == 4


def test_full_graph_still_refuses_what_follows_an_allowed_break():
    @to_static(full_graph=True)
    def step(x):
        y = x * float(x.numpy()[[0], ...].mean())
        return y * np.median(y.numpy())

    with pytest.raises(CaptureError, match="np.median"):
        step(paddle.ones([2]))


@must_not_warn
def test_a_whole_step_with_a_marked_function_is_allowed_by_full_graph():
    def train(wrap):
        paddle.seed(0)
        net, squash = nn.Linear(2, 2), not_to_static(lambda x: x.tanh())
        optimizer = paddle.optimizer.Adam(0.1, parameters=net.parameters())

        @wrap
        def step(x):
            hidden = net(x)
            y = squash(hidden)
            loss = y.square().mean()
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            return loss

        return [step(paddle.randn([3, 2])) for _ in range(3)], net.weight

    assert_same_bits(train(to_static(full_graph=True)), train(lambda step: step))


@must_not_warn
def test_saving_traces_a_marked_function(tmp_path):
    class Net(nn.Layer):
        @not_to_static
        def head(self, x):
            return x * 2

        def forward(self, x):
            return self.head(x + 1)

    net, x = to_static(Net()), paddle.ones([3])
    net(x)
    assert "multiply" in str(net.forward.concrete_program)
    for specs in (None, [InputSpec([None])]):
        paddle.jit.save(net, str(tmp_path / "net"), specs)
        assert_same_bits(paddle.jit.load(str(tmp_path / "net"))(x), net(x))


def test_a_recursion_with_a_break_goes_as_deep_as_eager_modes():
    def descend(x, depth):
        if not depth:
            return x
        y = x + 1
        return descend(y * (random.random() > -1), depth - 1)

    assert to_static(descend)(paddle.zeros([]), 400).item() == 400


def test_a_recursion_that_forks_on_a_tensor_ends():
    def area(low, high, depth=40):
        middle = (low + high) / 2
        coarse = (low.exp() + high.exp()) * (high - low) / 2
        fine = (coarse + middle.exp() * (high - low)) / 2
        if depth == 0 or (fine - coarse).abs() < 1e-3:
            return fine
        return area(low, middle, depth - 1) + area(middle, high, depth - 1)

    ends = paddle.zeros([]), paddle.ones([])
    with pytest.warns(CaptureWarning, match="`area` is a recursion that a tensor ends"):
        assert_same_bits(to_static(area)(*ends), area(*ends))


def test_a_function_that_keeps_being_captured_runs_eagerly_with_one_warning():
    function = to_static(lambda x, name: x * len(name))
    with pytest.warns(CaptureWarning, match="(?s)captured 8 times.*`name`") as caught:
        assert [function(paddle.ones([]), "a" * n).item() for n in range(20)] == list(range(20))
    assert len(caught) == 1 and function.stats.eager_calls > 0
    before = function.stats.native_calls
    function(paddle.ones([]), "aa")
    assert function.stats.native_calls == before + 1


def chosen_key(x, z):
    return (x if x.sum() > 0 else z) in {x: 1}


def chosen_view_as_key(x, z):
    first = x[:1]
    return (first if x.sum() > 0 else z[:1]) in {first}


def carried_key(x, z):
    y = x
    while z.sum() < 0:
        y, z = y * 2, z + 1
    return {x: 1}.get(y)


def listed_key(x, z):
    items = [x]
    while z.sum() < 0:
        items.append(z := z + 1)
    return {x: 1}.get(items[-1])


@pytest.mark.filterwarnings("ignore::oarlock.jit.CaptureWarning")
@pytest.mark.parametrize("function", [chosen_key, chosen_view_as_key, carried_key, listed_key])
def test_a_key_that_the_path_decides_is_the_tensor_itself(function):
    for sign in (1, -1):
        arguments = paddle.ones([2]) * sign, paddle.ones([2]) * sign
        assert to_static(function)(*arguments) == function(*arguments)
