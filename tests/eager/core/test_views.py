"""Tensors that share memory, and the gradients of writes through them."""

import numpy as np
import pytest
from leaves import leaf

import oarlock as paddle
from oarlock.testing import assert_parity, check_gradient
from wrappers import captured, eager

VIEWS = {
    "itself": lambda x: x,
    "row": lambda x: x[1],
    "element": lambda x: x[1, 2],
    "reversed_columns": lambda x: x[:, ::-2],
    "transpose": lambda x: x.transpose([1, 0]),
    "reshape": lambda x: x.reshape([2, 6]),
    "new_axis": lambda x: x[None, 1:],
    "chain": lambda x: x.reshape([2, 2, 3]).transpose([2, 0, 1])[1:, 0][None],
    "split_transpose": lambda x: x.T.reshape([2, 2, 3]),
    "merged_slice": lambda x: x.reshape([3, 2, 2])[::2].reshape([2, 4]),
    "diagonal": lambda x: x.diagonal(1),
    "diagonal_of_far_axes": lambda x: x.reshape([2, 3, 2])[:, ::2].diagonal(0, 2, 0),
}
COMPLEX_VIEWS = {
    "real": (paddle.real, np.real),
    "imag": (paddle.imag, np.imag),
    "as_real": (lambda z: paddle.as_real(z)[1:, :, 0], lambda z: z[1:].real),
    "of_a_transpose": (lambda z: paddle.view_as_real(z.T)[0, :, 1], lambda z: z[:, 0].imag),
}
WRITES = {
    "scale": lambda view, w: view.scale_(3),
    "multiply": lambda view, w: view.multiply_(w),
    "by_itself": lambda view, w: view.multiply_(view),
    "assign": lambda view, w: view.__setitem__(..., w * w),
    "fill": lambda view, w: view.fill_(2),
}


@pytest.mark.parametrize("name", VIEWS)
def test_a_view_shares_memory_as_in_numpy(name):
    array = np.arange(12.0).reshape(3, 4)
    x = paddle.to_tensor(array)
    view = VIEWS[name](x)
    view.fill_(-1)
    array.flat[np.ravel(VIEWS[name](array)).astype(int)] = -1
    assert x.tolist() == array.tolist()
    x.fill_(7)
    assert (view.numpy() == 7).all()


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("view", VIEWS)
def test_gradient_of_a_write_through_a_view(rng, view, write, order):
    def function(x, w):
        root = x * w
        sibling, target = root[:, 1:3], VIEWS[view](root)
        WRITES[write](target, w)
        return root * root, sibling * w, target.sin()

    check_gradient(function, [rng.normal(size=(3, 4)), rng.normal(size=())], order)


@pytest.mark.parametrize("name", COMPLEX_VIEWS)
def test_a_part_of_complex_numbers_is_a_view(name):
    ours, numpys = COMPLEX_VIEWS[name]
    array = np.arange(6.0).reshape(3, 2) * (1 + 2j)
    z = paddle.to_tensor(array)
    ours(z).fill_(-1)
    numpys(array)[...] = -1
    assert z.tolist() == array.tolist()


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("name", COMPLEX_VIEWS)
def test_gradient_of_a_write_to_a_part_of_complex_numbers(rng, name, order):
    def function(x, w):
        z = paddle.complex(x * w, x.sin())
        sibling = z.imag()
        COMPLEX_VIEWS[name][0](z).multiply_(w)
        return z.abs(), sibling * w

    arrays = [rng.normal(size=(3, 2)), rng.normal(size=())]
    check_gradient(function, arrays, order)
    assert_parity(function, *map(leaf, arrays))


def test_a_reshape_is_a_view_only_where_numpy_needs_no_copy(rng):
    kinds = set()
    for _ in range(300):
        array = np.zeros(rng.choice([1, 2, 4], 4))
        x, order = paddle.to_tensor(array), rng.permutation(4) if rng.random() < 0.5 else np.arange(4)
        index = tuple(rng.choice([slice(None)] * 4 + [slice(None, None, 2), slice(2), slice(1)], 4))
        ours, numpys = x[index].transpose(order.tolist()), array[index].transpose(order)
        shape = [-1, *numpys.shape[rng.integers(1, 5) :]]
        ours.reshape(shape).fill_(1)
        numpys.reshape(shape)[...] = 1
        assert not x.numpy().any() or x.tolist() == array.tolist()
        kinds.add((bool(x.numpy().any()), numpys.flags.c_contiguous))
    assert kinds >= {(True, True), (True, False), (False, False)}


# Of a 3 by 4 tensor, with the flat positions that each shows.
STRIDED_VIEWS = {
    "unfold": (lambda x: x.unfold(1, 2, 2)[1], [4, 5, 6, 7]),
    "unfold_with_gaps": (lambda x: x.T.unfold(0, 1, 3)[:, 2], [8, 11]),
    "unfold_then_reshape": (lambda x: x.unfold(1, 2, 2).reshape([12])[:2], [0, 1]),
    "as_strided": (lambda x: x.as_strided([2, 2], [-4, 1], 5 * 8), [5, 6, 1, 2]),
    "as_complex": (lambda x: paddle.as_complex(x.reshape([12])[1:5].reshape([2, 2])).imag(), [2, 4]),
}


@pytest.mark.parametrize("wrap", [eager, captured])
@pytest.mark.parametrize("name", STRIDED_VIEWS)
def test_windows_and_complex_pairs_are_views(name, wrap):
    take, positions = STRIDED_VIEWS[name]
    x = paddle.zeros([3, 4], "float64")
    view = wrap(lambda x: take(x).fill_(1))(x)
    assert np.flatnonzero(x.numpy()).tolist() == sorted(positions)
    x.set_value(np.arange(12.0).reshape(3, 4))
    assert view.flatten().tolist() == positions


@pytest.mark.parametrize("name", STRIDED_VIEWS)
def test_gradient_of_a_write_through_windows_and_complex_pairs(rng, name):
    def function(x, w):
        root = x * w
        overlapping = root.unfold(1, 2, 1)
        STRIDED_VIEWS[name][0](root).multiply_(w)
        return root * root, overlapping.sin()

    arrays = [rng.normal(size=(3, 4)), rng.normal(size=())]
    check_gradient(function, arrays, 2)
    assert_parity(function, *map(leaf, arrays))


@pytest.mark.parametrize("wrap", [eager, captured])
@pytest.mark.parametrize("made_inside", [False, True])
@pytest.mark.parametrize("on_tape", [False, True])
def test_overlapping_windows_refuse_a_write(wrap, made_inside, on_tape):
    x = paddle.to_tensor([1.0, 2, 3, 4], stop_gradient=not on_tape) * 1
    first_window = lambda x: x.unfold(0, 2, 1)[0]

    def write(given):
        (first_window(given) if made_inside else given)[1] = 0.0

    with pytest.raises(ValueError, match="overlap"):
        wrap(write)(x if made_inside else first_window(x))
    assert x.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("wrap", [eager, captured])
@pytest.mark.parametrize("in_branch", [False, True])
def test_overlapping_windows_of_a_tensor_that_is_gone_refuse_a_write(wrap, in_branch):
    def windows(x):
        if in_branch and x.sum() > 0:
            return (x * 3).unfold(0, 2, 1)
        return (x * 2).unfold(0, 2, 1)

    with pytest.raises(ValueError, match="overlap"):
        wrap(windows)(paddle.ones([4])).zero_()


@pytest.mark.parametrize("order", [1, 2])
def test_gradient_of_filling_a_constant_buffer_row_by_row(rng, order):
    def function(x):
        buffer = paddle.zeros([4, 2], "float64")
        last = buffer[3]
        for row in range(1, 4):
            buffer[row] = buffer[row - 1].clone().sin() + x * x
        return buffer, last

    check_gradient(function, [rng.normal(size=2)], order)


def test_gradient_of_an_overlapping_copy(rng):
    def function(x):
        y = x * 1
        y[1:] = y[:-1]
        return y * y

    np.testing.assert_array_equal(function(leaf([1.0, 2, 3])), [1, 1, 4])
    check_gradient(function, [rng.normal(size=5)])


@pytest.mark.parametrize("written", [None, "reshaped", "older_view"])
def test_gradient_after_a_change_of_shape_in_place(rng, written):
    def function(x):
        y = x * x
        older, unwritten = y[1:], x * x
        product = unwritten.sin()
        for tensor in (y, unwritten):
            tensor.reshape_([2, 2]).unsqueeze_(0)
        if written:
            (y[0, 1] if written == "reshaped" else older).multiply_(x[0])
        return product, (y * y)[0], older * 2

    check_gradient(function, [rng.normal(size=4)], 2)


def test_a_view_made_under_no_grad_is_a_constant():
    x = leaf([1.0, 2.0])
    with paddle.no_grad():
        view = x[:1]
    view.scale_(3)
    assert view.stop_gradient and x.tolist() == [3, 2] and x.is_leaf


OVERWRITES = {
    "operand": lambda x, y: x.scale_(2),
    "view": lambda x, y: x[:1].scale_(2),
    "detached": lambda x, y: x.detach().scale_(2),
    "result": lambda x, y: y.scale_(2),
    "without_tape": paddle.no_grad(lambda x, y: x.scale_(2)),
}


@pytest.mark.parametrize("name", OVERWRITES)
def test_overwriting_a_kept_value_names_the_op_and_the_line(name):
    x = leaf([1.0, 2.0]) * 1
    y = leaf([3.0, 4.0]) / x
    OVERWRITES[name](x, y)
    with pytest.raises(RuntimeError, match=r"divide .* scale_ .*test_views.py:\d+"):
        y.backward()


def test_overwriting_is_noticed_by_a_gradient_of_second_order():
    x = leaf([1.0])
    (slope,) = paddle.grad(x.sin(), x, create_graph=True)
    x.detach().zero_()
    with pytest.raises(RuntimeError, match="overwritten"):
        slope.backward()


def test_overwriting_a_value_that_no_rule_needs_is_fine():
    x = leaf([1.0])
    middle = x + 1
    out = middle * 3
    middle.zero_()
    out.backward()
    assert x.grad.item() == 3


@pytest.mark.parametrize("name", VIEWS)
def test_a_leaf_cannot_be_written_on_the_tape(name):
    x = leaf(np.ones((3, 4)))
    with pytest.raises(ValueError, match="leaf"):
        VIEWS[name](x).scale_(2)
    assert (x.numpy() == 1).all()


COPIES = {
    "clone": lambda x: x.clone(),
    "assign": paddle.assign,
    "to_tensor": paddle.to_tensor,
    "list": lambda x: paddle.to_tensor([x]),
    "constructor": paddle.Tensor,
    "full": lambda x: paddle.full([], x),
    "expand": lambda x: x.expand([1]),
    "fancy_index": lambda x: x[[0]],
    "to": lambda x: x.to("cpu", copy=True),
}


@pytest.mark.parametrize("name", COPIES)
def test_copies_share_nothing(name):
    x = paddle.ones([1])
    COPIES[name](x).zero_()
    assert x.item() == 1


def test_overwriting_is_noticed_through_a_function_s_own_view():
    x, label = paddle.to_tensor([0.2, 0.7], stop_gradient=False), paddle.ones([2])
    loss = paddle.nn.functional.log_loss(x, label)
    label[0] = 0
    with pytest.raises(RuntimeError, match="overwritten"):
        loss.backward()


def test_overwriting_is_noticed_through_a_view_that_a_rule_has_made():
    x, weight = paddle.to_tensor([[0.2, 0.7]], stop_gradient=False), paddle.ones([2, 2])
    y = x @ weight
    (slope,) = paddle.grad(y, x, grad_outputs=x * 2, create_graph=True)
    weight[0] = 0
    with pytest.raises(RuntimeError, match="overwritten"):
        slope.backward()


def test_a_change_of_shape_in_place_takes_the_gradient_along():
    x = paddle.ones([3]).requires_grad_()
    x.sum().backward()
    with paddle.no_grad():
        x.unsqueeze_(1)
    x.sum().backward()
    assert x.grad.tolist() == [[2]] * 3


def test_a_result_that_is_reshaped_while_off_the_tape_does_not_go_back():
    x = paddle.ones([3]).requires_grad_()
    y = x * x
    y.stop_gradient = True
    y.unsqueeze_(1).stop_gradient = False
    y.sum().backward()
    assert x.grad is None and y.grad.shape == [3, 1]


def writes_through_contiguous(x):
    base = x * 1
    base[:, :2].contiguous().fill_(5)
    return base


CLOSING_GAPS = [
    writes_through_contiguous,
    lambda x: x * x[:, :2].is_contiguous(),
    lambda x: paddle.as_complex(x[:, :2]).real(),
]


@pytest.mark.filterwarnings("ignore::oarlock.jit.CaptureWarning")
@pytest.mark.parametrize("function", CLOSING_GAPS)
def test_a_slice_is_contiguous_at_some_values_of_a_dynamic_size(function):
    static = paddle.jit.to_static(function, input_spec=[paddle.static.InputSpec([None, None])])
    for shape in ([3, 4], [1, 4], [3, 2]):
        x = paddle.rand(shape)
        assert static(x).tolist() == function(x).tolist()
