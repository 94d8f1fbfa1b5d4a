"""Methods that change what a tensor object is, call the user's code, or tell of its memory and its history."""

import ctypes

import numpy as np
import pytest

import oarlock as paddle

both_modes = pytest.mark.parametrize(
    "wrap", [lambda f: f, lambda f: paddle.jit.to_static(f, full_graph=True)], ids=["eager", "captured"]
)


def leaf():
    return paddle.to_tensor([1.0, 2.0], stop_gradient=False)


@both_modes
def test_a_cast_in_place_leaves_views_and_the_tape_with_the_old_tensor(wrap):
    def function(x):
        y = x * 3
        view, square = y[:1], y * y
        y.cast_("float64").scale_(2)
        return y, view, square

    y, view, square = wrap(function)(x := leaf())
    (y.sum() + square.sum()).backward()
    assert (y.dtype, y.tolist(), view.dtype, view.tolist()) == (paddle.float64, [6, 12], paddle.float32, [3])
    assert x.grad.tolist() == [24, 42]


def test_a_comparison_in_place_of_bools_reaches_their_views():
    x = paddle.to_tensor([True, False])
    x[:1].not_equal_(x[:1])
    assert x.tolist() == [False, False]


def test_a_parameter_keeps_its_dtype():
    with paddle.no_grad(), pytest.raises(ValueError, match="leaf"):
        leaf().cast_("int32")


@pytest.mark.filterwarnings("ignore::oarlock.jit.CaptureWarning")
def test_the_cast_of_an_argument_reaches_the_caller():
    x = paddle.ones([2])
    assert paddle.jit.to_static(lambda x: x.less_(x * 2))(x) is x and x.tolist() == [True, True]


@both_modes
def test_detach_in_place_cuts_the_history_for_good(wrap):
    def function(x):
        y = x * 2
        before = y * y
        y.detach_().stop_gradient = False
        return before + y * y

    wrap(function)(x := leaf()).sum().backward()
    assert x.grad.tolist() == [8, 16]


def test_a_detached_leaf_can_need_a_gradient_again():
    x = leaf().detach_().requires_grad_()
    (x * x).sum().backward()
    assert x.grad.tolist() == [2, 4]


def test_capture_follows_the_function_of_apply():
    scale = [2.0]
    captured = paddle.jit.to_static(lambda x: x.apply_(lambda t: t * scale[0]), full_graph=True)
    x = captured(paddle.ones([1]))
    scale[0] = 5.0
    assert captured(x) is x and x.item() == 10
    with pytest.raises(RuntimeError, match="needs no gradient"):
        leaf().apply(abs)


def test_data_ptr_is_the_address_of_the_first_element():
    x = paddle.arange(6.0).reshape([2, 3]).T + 0
    address = x.data_ptr()
    assert x[1].data_ptr() == address + 8 and x.add_(x).data_ptr() == address
    assert ctypes.c_float.from_address(address + 4 * x.stride(0)).value == x[1, 0].item()


def test_grad_fn_walks_the_tape():
    node = (leaf().sin() * leaf()).grad_fn
    assert node.name() == "MultiplyGradNode" and paddle.ones([1]).grad_fn is None
    assert [step.name() for step in node.next_functions] == ["SinGradNode", "GradNodeAccumulation"]


def test_asarray_shares_memory_only_when_told_to():
    array, x = np.zeros(2), paddle.zeros([2])
    for source in (array, x):
        paddle.asarray(source)[0] = 1
        paddle.asarray(source, copy=False)[1] = 2
        assert source.tolist() == [0, 2]
    for source, dtype in ([1.0], None), (x, "int64"):
        with pytest.raises(ValueError, match="copy=False"):
            paddle.asarray(source, dtype=dtype, copy=False)


@both_modes
def test_autocast_by_pytorchs_arguments(wrap):
    def function(x):
        with paddle.autocast("cpu", paddle.bfloat16):
            return (x @ x).dtype, paddle.get_autocast_dtype()

    assert wrap(function)(paddle.ones([1, 1])) == (paddle.bfloat16, "bfloat16")


def test_an_in_place_form_takes_its_tensors_by_their_names():
    total, ones = paddle.zeros([1, 1]), paddle.ones([1, 1])
    assert (
        paddle.addmm_(x=ones, y=ones, input=total) is paddle.square_(x=total.addmm_(x=ones, y=ones)) is total
    )
    assert total.item() == 4
