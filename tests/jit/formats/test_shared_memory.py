"""What shares memory with what: a loaded model does as its source does, or says why it cannot."""

import pytest
from models import tensor

import oarlock as paddle
from bits import assert_same_bits
from oarlock import jit, nn
from oarlock.static import InputSpec

ROWS = InputSpec([None, 4])


@pytest.fixture(params=["called", "captured", "saved again"])
def reloaded(request, tmp_path):
    def reload(target, specs=(ROWS,)):
        for _ in range(1 + (request.param == "saved again")):
            jit.save(target, tmp_path / "model", specs)
            target, specs = jit.load(tmp_path / "model", backend="reference"), None
        if request.param != "captured":
            return target
        return jit.to_static(lambda *args: target(*args), backend="reference")

    return reload


def observed(function, is_strided, needs_grad=True, is_view=True):
    """The results and a gradient; then what a write to each result reaches."""
    leaf = tensor(4, 4, stop_gradient=not needs_grad)
    x = leaf * 3
    if is_strided and is_view:
        x = x.T
    elif is_strided:
        x = paddle.zeros([4, 4]).T.detach().add_(x)
    results = function(x)
    seen = [[(y.clone(), y is x, y.is_contiguous(), y.stop_gradient) for y in results]]
    if needs_grad:
        seen.append(paddle.grad(sum((y * (y + 0.1)).sum() for y in (*results, x)), leaf))
    for y in results:
        with paddle.no_grad():
            y.add_(paddle.ones([]))
        seen.append([other.clone() for other in (*results, x)])
    return seen


def writes_a_row(x):
    x[1] = 0.5
    return [x, x[1:], x * 2]


def writes_by_a_mask(x):
    x[x > 0] = x.reshape([-1])[0]
    return [x.flatten()]


def reshapes_after_a_write(x):
    flat = x.scale_(2).reshape([-1])
    return [flat[::2], flat[: x.shape[0]], x.reshape([-1])]


def writes_through_a_new_axis(x):
    return [x.unsqueeze(0).scale_(2) + 1]


def views_of_a_written_result(x):
    y = x * 3
    flat = y.reshape([-1]).scale_(0.5)
    return [y, flat, y.detach()[1]]


def views_of_a_hidden_result(x):
    y = x.sin()
    return [y[:, :2], y.T]


def views_after_a_branch(x):
    y = x * 3
    used, written = y[1:].tanh_(), y.T
    if x[0, 1] > x[1, 0]:
        return [y, used, written, used.sin()]
    return [y, used, written, written.scale_(0.3) * 2]


def writes_on_one_path(x):
    row = x[0]
    if x[0, 1] > x[1, 0]:
        x.scale_(0.7)
    return [row, x.T, x]


def copies_for_a_reshape(x):
    return [x.T.contiguous().reshape([-1]) * 2]


WRITE_TO_THE_ARGUMENT = [
    writes_a_row,
    writes_by_a_mask,
    reshapes_after_a_write,
    writes_through_a_new_axis,
    writes_on_one_path,
]


@pytest.mark.parametrize(
    "function",
    [
        *WRITE_TO_THE_ARGUMENT,
        views_of_a_written_result,
        views_of_a_hidden_result,
        views_after_a_branch,
        copies_for_a_reshape,
    ],
)
def test_any_layout_serves_where_the_graph_does_not_depend_on_it(reloaded, function):
    loaded = reloaded(function)
    for layout in ((False, True), (True, False), (True, True, False)):
        assert_same_bits(observed(loaded, *layout), observed(function, *layout))
    if function in WRITE_TO_THE_ARGUMENT:
        with pytest.raises(ValueError, match=r"the input 'x' in place, which is a view.*Pass a clone\(\)"):
            observed(loaded, True)
    else:
        assert_same_bits(observed(loaded, True), observed(function, True))


def test_a_view_that_is_refused_is_not_written_and_is_taken_without_gradients(reloaded):
    def function(x):
        return x.scale_(1.3) * 1.7

    loaded, base = reloaded(function), tensor(4, 4, stop_gradient=False) * 1
    with pytest.raises(ValueError, match="which is a view"):
        loaded(base[1:])
    assert_same_bits(base, tensor(4, 4))
    with paddle.no_grad():
        assert_same_bits(loaded(base[1:]), function(tensor(4, 4)[1:]))
    assert_same_bits(base[1:], tensor(4, 4)[1:] * 1.3)


def writes_through_a_reshape(x):
    x[1:].reshape([-1])[::2].scale_(2)
    return [x * 1]


def reads_a_reshape_after_a_write(x):
    flat = x.flatten()
    x[0] = 1
    return [flat * 1]


def writes_in_a_loop(x):
    flat, total = x.flatten(), paddle.zeros([])
    for _ in range(x.shape[0]):
        total = total + flat.sum()
        x.scale_(0.5)
    return [total]


def writes_what_may_be_a_copy(x):
    return [x.contiguous().scale_(2) * 1]


def returns_what_may_be_a_copy(x):
    return [x.contiguous()]


def asks(x):
    return [x * (2 if x[0].is_contiguous() else 3)]


def asks_after_a_branch(x):
    y = x if x.sum() < 100 else x * 2
    return [y * (2 if y.is_contiguous() else 3)]


@pytest.mark.parametrize(
    "function",
    [
        writes_through_a_reshape,
        reads_a_reshape_after_a_write,
        writes_in_a_loop,
        writes_what_may_be_a_copy,
        returns_what_may_be_a_copy,
        asks,
        asks_after_a_branch,
    ],
)
def test_a_layout_that_the_graph_depends_on_is_checked(reloaded, function):
    loaded, x = reloaded(function), tensor(4, 4).T
    assert_same_bits(observed(loaded, False, False), observed(function, False, False))
    with pytest.raises(ValueError, match=r"the input 'x' is not contiguous.*Pass its contiguous\(\)"):
        loaded(x)
    assert_same_bits(x, tensor(4, 4).T)


def test_a_copy_that_only_a_gradient_can_tell_is_checked_only_for_one(reloaded):
    def function(x):
        y = x.contiguous()
        return [y.sin() * y]

    loaded = reloaded(function)
    assert_same_bits(observed(loaded, True, False), observed(function, True, False))
    with pytest.raises(ValueError, match="its gradient is summed"):
        observed(loaded, True)


def adds(x, y):
    return x.add_(y) * y


def compares(x, y):
    return x if x is y else x + y


def differentiates(x, y):
    x.stop_gradient = False
    return paddle.grad((x * y).sum(), x)[0]


@pytest.mark.filterwarnings("ignore::oarlock.jit.CaptureWarning")
@pytest.mark.parametrize("function", [adds, compares, differentiates])
def test_arguments_that_the_graph_takes_to_be_two_are_checked(reloaded, function):
    loaded, x = reloaded(function, [ROWS, ROWS]), tensor(3, 4)
    assert_same_bits(loaded(x.clone(), x.clone()), function(x.clone(), x.clone()))
    with pytest.raises(ValueError, match=r"the input 'x'.*the input 'y'.*Pass a clone\(\)"):
        loaded(x, x)


def test_one_tensor_can_be_several_arguments(reloaded):
    attention, x = nn.MultiHeadAttention(4, 2).eval(), tensor(2, 3, 4)
    assert_same_bits(reloaded(attention, [x, x, x])(x, x, x), attention(x, x, x))
    x = tensor(3, 4, stop_gradient=False)
    assert_same_bits(reloaded(differentiates, [ROWS, ROWS])(x, x), differentiates(x, x))


def test_a_result_is_as_contiguous_as_in_eager_mode(tmp_path):
    function = lambda x: [x.sin().T, x.cos()[1:], x[:, 1]]
    jit.save(function, tmp_path / "model", [ROWS])
    assert_same_bits(observed(jit.load(tmp_path / "model"), False), observed(function, False))


def test_a_view_of_a_weight_follows_it(tmp_path):
    class Table(nn.Linear):
        def forward(self, x):
            return self.weight[: x.shape[0]]

    jit.save(Table(4, 2), tmp_path / "model", [ROWS])
    loaded = jit.load(tmp_path / "model")
    rows = loaded(tensor(3, 4))
    rows.sum().backward()
    loaded.weight.set_value(paddle.ones([4, 2]))
    assert rows.tolist() == [[1, 1]] * 3 and loaded.weight.grad[:, 0].tolist() == [1, 1, 1, 0]
