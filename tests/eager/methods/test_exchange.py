"""Tensors and the rest of Python: copies, pickles, NumPy and text."""

import copy
import pickle

import numpy as np
import pytest

import oarlock as paddle
from bits import assert_same_bits
from oarlock.eager.functions import printing


class Tagged(paddle.Tensor):
    pass


COPIERS = {"copy": copy.copy, "deepcopy": copy.deepcopy, "pickle": lambda x: pickle.loads(pickle.dumps(x))}


@pytest.mark.parametrize("how", COPIERS)
def test_a_copy_is_a_leaf_with_its_own_memory(how):
    root = paddle.to_tensor([[1.0, 2], [3, 4]], stop_gradient=False) * 1
    twin = COPIERS[how](root[:, 1])
    assert twin.is_leaf and not twin.stop_gradient and twin.is_contiguous()
    (twin * 2).backward()
    assert twin.grad.tolist() == [2, 2]
    root.zero_()
    assert twin.tolist() == [2, 4]


@pytest.mark.parametrize("how", COPIERS)
@pytest.mark.parametrize("make", [Tagged, paddle.nn.Parameter])
def test_subclasses_and_attributes_survive(how, make):
    x = make(paddle.ones([2], "bfloat16"))
    x.tags, x._private = ["a"], 3
    twin = COPIERS[how](x)
    assert type(twin) is type(x) and (twin.tags, twin._private) == (["a"], 3)
    assert (twin.tags is x.tags) is (how == "copy") and twin.stop_gradient is x.stop_gradient
    assert_same_bits(twin, x)


def test_arrays_are_copied_both_ways():
    array = np.ones(2)
    x = paddle.to_tensor(array)
    array[0] = x.numpy()[1] = np.asarray(x)[1] = 5
    assert x.tolist() == [1, 1]


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6.0).reshape(2, 3).T,
        np.arange(6.0)[::-2],
        np.arange(3, dtype=">f8"),
        np.broadcast_to(1.0, 3),
    ],
)
def test_arrays_of_any_layout(array):
    x = paddle.to_tensor(array)
    x.reshape([-1]).scale_(2)
    np.testing.assert_array_equal(x, array * 2)


def test_an_array_on_the_left_leaves_the_operation_to_the_tensor():
    x = paddle.ones([2], requires_grad=True)
    for left in (np.full(2, 3, "float32"), np.float32(3)):
        assert paddle.grad(left * x, x)[0].tolist() == [3, 3]


def test_a_size_is_an_ordinary_int_too():
    size = paddle.ones([2, 3]).size
    assert paddle.ones([size]).shape == [6] and pickle.loads(pickle.dumps(size)) == 6


def test_data_bypasses_the_tape():
    x = paddle.ones([2], requires_grad=True)
    x.data.fill_(2)
    assert x.tolist() == [2, 2]
    square = x * x
    x.data = paddle.ones([3], "float64")
    assert (x.shape, x.dtype, x.stop_gradient) == ([3], paddle.float64, False)
    with pytest.raises(RuntimeError, match="overwritten in place by data"):
        square.backward()


@pytest.mark.filterwarnings("ignore::oarlock.jit.CaptureWarning")
@pytest.mark.parametrize("mode", [lambda function: function, paddle.jit.to_static], ids=["eager", "captured"])
def test_assigning_data_leaves_the_old_values_to_those_who_share_them(mode):
    weight, average = paddle.to_tensor([1.0, 2], stop_gradient=False), paddle.to_tensor([5.0, 6])

    @mode
    def swap():
        weight.data, average.data = average.data, weight.data

    square, backup, first = weight * weight, weight.data, weight[0]
    swap()
    assert (weight.tolist(), average.tolist(), backup.tolist(), first.item()) == ([5, 6], [1, 2], [1, 2], 1)
    square.backward()
    assert weight.grad.tolist() == [2, 4]
    weight.data = backup
    assert weight.tolist() == [1, 2]


@pytest.mark.parametrize(("written", "expected"), [("base", [6, 0]), ("view", [2, 2])])
def test_assigning_data_parts_a_result_from_its_views_on_the_tape_too(written, expected):
    x = paddle.to_tensor([3.0, 1], stop_gradient=False)
    base = x * 2
    view = base[:1]
    base.data = paddle.full([2], 5.0)
    (base if written == "base" else view).scale_(7)
    (view * 3 if written == "base" else base).sum().backward()
    assert x.grad.tolist() == expected


def test_assigning_data_leaves_the_old_values_to_other_libraries():
    lent, x = np.ones(2, "float32"), paddle.ones([2])
    borrower, exported = paddle.from_dlpack(lent), np.from_dlpack(x)
    borrower.data = x.data = paddle.zeros([2])
    assert lent.tolist() == exported.tolist() == [1, 1] and borrower.tolist() == x.tolist() == [0, 0]


def test_assigning_data_of_another_dtype_keeps_the_gradient():
    x = paddle.ones([2], requires_grad=True)
    (x * 3).sum().backward()
    backup = x.data
    x.data = backup.astype("float64")
    assert x.grad.dtype is paddle.float64
    x.data = backup
    assert_same_bits(x.grad, paddle.full([2], 3.0))


@pytest.mark.parametrize("mode", [lambda function: function, paddle.jit.to_static], ids=["eager", "captured"])
def test_to_a_dtype_by_name_takes_a_snapshot(mode):
    x = paddle.ones([2])
    snapshot, alias = mode(lambda x: (x.to("float32"), x.to(paddle.float32)))(x)
    x.zero_()
    assert snapshot.tolist() == [1, 1] and alias is x


def test_text(monkeypatch):
    monkeypatch.setattr(printing, "_options", dict(printing._options))
    x = paddle.to_tensor([[0.125, 2], [3, 4]])
    head = "Tensor(shape=[2, 2], dtype=float32, place=Place(cpu), stop_gradient=True,\n       "
    assert repr(x) == f"{x}" == head + "[[0.125, 2.   ],\n        [3.   , 4.   ]])"
    assert f"{x[0, 0]} {x[0, 1:]:.2f}" == "0.125 2.00"
    paddle.set_printoptions(precision=1, threshold=3, edgeitems=1, sci_mode=True)
    assert repr(x.flatten()).endswith("[1.2e-01, ..., 4.0e+00])")


BAD = {
    "huge": (lambda: paddle.zeros([2**40, 2**15]), MemoryError, "does not fit"),
    "beyond_addresses": (lambda: paddle.ones([2**40, 2**40]), MemoryError, "does not fit"),
    "huge_range": (lambda: paddle.arange(2**60), MemoryError, "does not fit"),
    "huge_random": (lambda: paddle.rand([2**55]), MemoryError, "does not fit"),
    "endless_range": (lambda: paddle.arange(0, float("inf")), ValueError, "finite"),
    "ragged": (lambda: paddle.to_tensor([[1, 2], 3]), ValueError, "ragged"),
    "ragged_tensors": (lambda: paddle.to_tensor([paddle.ones([1]), paddle.ones([2])]), ValueError, "ragged"),
    "strings": (lambda: paddle.to_tensor(["1"]), ValueError, "numbers"),
    "none": (lambda: paddle.to_tensor([None]), ValueError, "numbers"),
    "long_integer": (lambda: paddle.to_tensor(2**63), OverflowError, "int64"),
    "uint32": (lambda: paddle.to_tensor(np.ones(1, "uint32")), TypeError, "uint32"),
    "dtype": (lambda: paddle.zeros([1], "float33"), TypeError, "float33"),
    "gpu": (lambda: paddle.ones([1]).to("xpu:0"), ValueError, "not supported"),
    "gpu_place": (lambda: paddle.to_tensor(1, place="gpu:x"), ValueError, "not supported"),
    "pinned": (lambda: paddle.ones([1], pin_memory=True), ValueError, "pin_memory"),
    "float_index": (lambda: [1, 2][paddle.ones([])], TypeError, "index"),
    "item_position": (lambda: paddle.ones([2]).item(2), IndexError, "out of range"),
    "item_from_the_end": (lambda: paddle.ones([2]).item(-3), IndexError, "out of range"),
    "format": (lambda: f"{paddle.ones([2]):.1f}", TypeError, "one number"),
    "default_dtype": (lambda: paddle.set_default_dtype("int32"), TypeError, "int32"),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_input(name):
    call, error, message = BAD[name]
    with pytest.raises(error, match=message):
        call()
