"""Moving elements is exact, for every dtype and for empty and strided tensors."""

import numpy as np
import pytest

import oarlock
from bits import assert_same_bits


def _order(a):
    return np.argsort(a.astype(float), -1, kind="stable")


MOVES = {
    "stack": (lambda x: oarlock.stack([x, x.flip(0)], 1), lambda a: np.stack([a, a[::-1]], 1)),
    "split": (lambda x: x.split([1, -1], 2), lambda a: np.split(a, [1], 2)),
    "tile": (lambda x: x.tile([2, 1]), lambda a: np.tile(a, [2, 1])),
    "repeat_interleave": (lambda x: x.repeat_interleave(2, 1), lambda a: a.repeat(2, 1)),
    "roll": (lambda x: x.roll([1, -4], [1, 2]), lambda a: np.roll(a, [1, -4], [1, 2])),
    "triu": (lambda x: x.triu(1), lambda a: np.triu(a, 1)),
    "diagonal": (lambda x: x.diagonal(-1, 2, 0), lambda a: a.diagonal(-1, 2, 0)),
    "far_diagonal": (lambda x: x.diagonal(9, 1, 2), lambda a: a.diagonal(9, 1, 2)),
    "indexing": (lambda x: x[[1, 0], :, [2, -1]], lambda a: a[[1, 0], :, [2, -1]]),
    "masked_select": (lambda x: x.masked_select(x.astype("bool")), lambda a: a[a != 0]),
    "nonzero": (lambda x: x.nonzero(), lambda a: np.argwhere(a != 0)),
    "index_fill": (
        lambda x: x.index_fill(oarlock.to_tensor([0]), 2, 1),
        lambda a: np.concatenate([np.ones_like(a[..., :1]), a[..., 1:]], 2),
    ),
}
ORDERS = {
    "argsort": (lambda x: x.argsort(), _order),
    "sort": (lambda x: x.sort(), lambda a: np.take_along_axis(a, _order(a), -1)),
    "unique": (
        lambda x: x.unique(return_counts=True)[1],
        lambda a: np.unique(a.astype(float), return_counts=True)[1],
    ),
}


@pytest.mark.parametrize("rows", [0, 4])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "bfloat16", "float32", "complex64"])
def test_matches_numpy(dtype, rows, rng):
    x = oarlock.to_tensor(rng.integers(0, 4, (3, rows, 2))).astype(dtype).T
    array = np.array(x)
    for name, (function, reference) in (MOVES if dtype == "complex64" else MOVES | ORDERS).items():
        assert_same_bits(function(x), reference(array), name)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,ij->i", [(2, 3), (1, 3)]),
        ("ij,jk->ik", [(2, 1), (3, 4)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("a...b,b...->...a", [(2, 3, 4), (4, 3)]),
        ("iii->i", [(3, 3, 3)]),
        (",i,", [(), (3,), ()]),
        ("ij,jk", [(2, 0), (0, 3)]),
        ("ab,cd,bc,da->", [(2, 3), (4, 5), (3, 4), (5, 2)]),
    ],
)
def test_einsum(equation, shapes, rng):
    arrays = [rng.integers(-5, 5, shape) for shape in shapes]
    found = oarlock.einsum(equation, *map(oarlock.to_tensor, arrays))
    assert_same_bits(found, np.einsum(equation, *arrays))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: oarlock.einsum("ij->ji", x),
        lambda x: oarlock.einsum("ii->i", x),
        lambda x: x.matrix_power(1),
        lambda x: x.rot90(0),
        lambda x: oarlock.meshgrid(x[0])[0],
        lambda x: oarlock.fft.fftshift(x, []),
        lambda x: x.index_put((oarlock.zeros([0], "int64"),), 1.0),
    ],
)
def test_result_that_changes_nothing_is_still_a_copy(function):
    x = oarlock.ones([2, 2])
    function(x)[...] = 0
    assert x.numpy().all()


def test_operator_takes_arrays_on_either_side():
    x, array = oarlock.to_tensor([[1.0, 2.0], [3.0, 4.0]]), np.array([[0.0, 1.0], [0.5, 0.0]])
    assert_same_bits(x @ array, np.float32([[1, 1], [2, 3]]))
    assert_same_bits(array @ x, np.float32([[3, 4], [0.5, 1]]))


def test_out_receives_the_results():
    out = oarlock.zeros([2]), oarlock.zeros([2], "int64")
    oarlock.topk(oarlock.to_tensor([1.0, 5.0, 3.0]), 2, out=out)
    assert [part.tolist() for part in out] == [[5, 3], [1, 2]]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda x: oarlock.matmul(x[None], x.astype("float64")),
            TypeError,
            r"\[1, 2, 2\] and float64\[2, 2\]",
        ),
        (lambda x: x.astype("int64") @ x, TypeError, "dtypes differ"),
        (lambda x: x.reshape([2.0, 2]), TypeError, "reshape: expected an integer"),
        (lambda x: x.unsqueeze(axis=0, dim=0), ValueError, "give it once"),
        (lambda x: x.view("int32"), NotImplementedError, "view"),
        (lambda x: oarlock.concat([x, [1.0]]), TypeError, "concat takes tensors"),
        (lambda x: oarlock.inverse(x.astype("int64")), TypeError, "inverse takes float32"),
        (lambda x: x.put_along_axis(x.astype("int64"), 1, 0, "sum"), ValueError, "reduce"),
        (lambda x: iter(x.sum()), TypeError, "0-d"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(oarlock.ones([2, 2]))
