"""Random keys read, write and differentiate as in NumPy."""

import numpy as np
import pytest
from leaves import leaf

import oarlock
from bits import assert_same_bits


def _slice(rng, size):
    start, stop = (None if rng.random() < 0.3 else int(rng.integers(-size - 2, size + 3)) for _ in "ab")
    return slice(start, stop, [None, None, 1, 2, -1, -3][rng.integers(6)])


def random_key(rng, shape, arrays):
    """With arrays there are no positions, which NumPy would count as arrays and Paddle does not."""
    key, axis, masked = [], 0, arrays and rng.random() < 0.5
    common = tuple(rng.integers(0 if rng.random() < 0.1 else 1, 4, rng.integers(1, 3)))
    while axis < len(shape) and rng.random() < 0.9:
        size, draw, width = shape[axis], rng.random(), 1
        if draw < 0.1:
            entry, width = None, 0
        elif draw < 0.2 and not any(entry is ... for entry in key):
            entry, width = ..., int(rng.integers(len(shape) - axis + 1))
        elif draw < 0.5 or not size:
            entry = _slice(rng, size)
        elif not arrays:
            entry = int(rng.integers(-size, size))
        elif masked and not any(isinstance(entry, np.ndarray) and entry.dtype == bool for entry in key):
            width = int(rng.integers(1, len(shape) - axis + 1))
            entry = rng.random(shape[axis : axis + width]) < 0.6
        else:
            entry = rng.integers(-size, size, (1,) if masked else common[rng.integers(len(common)) :])
        key.append(entry)
        axis += width
    if any(entry is ... for entry in key):
        key += [slice(None)] * (len(shape) - axis)
    return tuple(key)


def spelled(rng, entry):
    """One of the ways to write an entry of a key."""
    draw = rng.random()
    if isinstance(entry, slice):
        return slice(spelled(rng, entry.start), spelled(rng, entry.stop), entry.step)
    if isinstance(entry, int):
        return entry if draw < 0.6 else np.int32(entry) if draw < 0.8 else oarlock.to_tensor(entry)
    if isinstance(entry, np.ndarray) and draw < 0.7:
        return entry.tolist() if draw < 0.3 and entry.size else oarlock.to_tensor(entry)
    return entry


def random_cases(seed, arrays):
    rng = np.random.default_rng(seed)
    for _ in range(40):
        shape = tuple(map(int, rng.integers(0 if rng.random() < 0.1 else 1, 5, rng.integers(0, 5))))
        key = random_key(rng, shape, arrays)
        yield rng, rng.normal(size=shape), key, tuple(spelled(rng, entry) for entry in key)


def _whole_numbers(rng, shape):
    """Weights whose sums do not depend on the order."""
    return np.asarray(rng.integers(-9, 10, shape), float)


@pytest.mark.parametrize("arrays", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_reading(seed, arrays):
    for rng, array, key, given in random_cases(seed, arrays):
        x = leaf(array)
        picked = x[given]
        assert_same_bits(picked, np.asarray(array[key]), f"{array.shape}{key}")
        weights, expected = _whole_numbers(rng, picked.shape), np.zeros(array.size)
        np.add.at(expected, np.arange(array.size).reshape(array.shape)[key], weights)
        picked.backward(oarlock.to_tensor(weights))
        np.testing.assert_array_equal(x.grad.numpy(), expected.reshape(array.shape), f"{array.shape}{key}")


@pytest.mark.parametrize("arrays", [False, True])
@pytest.mark.parametrize("seed", range(5, 10))
def test_writing(seed, arrays):
    for rng, array, key, given in random_cases(seed, arrays):
        shape = array[key].shape
        shape = [1 if rng.random() < 0.2 else size for size in shape[rng.integers(len(shape) + 1) :]]
        values, weights = rng.normal(size=shape), _whole_numbers(rng, array.shape)
        x, value = leaf(array), leaf(values)
        y = x.clone()
        y[given] = value
        y.backward(oarlock.to_tensor(weights))

        # Each element of the result is one of the inputs, which are numbered here.
        sources = np.arange(array.size).reshape(array.shape)
        sources[key] = np.broadcast_to(array.size + np.arange(values.size).reshape(shape), array[key].shape)
        assert_same_bits(y, np.asarray(np.append(array, values)[sources]), f"{array.shape}{key}")
        expected = np.bincount(sources.ravel(), weights.ravel(), array.size + values.size)
        left = np.zeros(array.shape) if x.grad is None else x.grad.numpy()  # None if all is overwritten
        np.testing.assert_array_equal(np.append(left, value.grad.numpy()), expected, f"{key}")


@pytest.mark.parametrize("tracked", [False, True])
@pytest.mark.parametrize(
    ("target", "source"),
    [np.s_[1:, :-1], np.s_[:-1, 1:], np.s_[::-1, :], np.s_[[1, 2, 3], :3], np.s_[np.arange(4) > 0, :3]],
)
def test_value_may_overlap_the_target(target, source, tracked):
    expected = np.arange(8.0).reshape(4, 2)
    x = oarlock.to_tensor(expected, stop_gradient=not tracked).clone()
    x[target], expected[target] = x[source], expected[source].copy()
    assert_same_bits(x, expected)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "float16", "float64", "complex64"])
def test_values_take_the_dtype_of_the_target(dtype):
    x, expected = oarlock.zeros([6, 2], dtype), np.zeros((6, 2), dtype)
    for key, value in enumerate([2.75, True, np.float32(3), [1, 0], np.array([[0.0, 4.5]])]):
        x[key] = expected[key] = value
    x[[5], [1]], expected[5, 1] = oarlock.to_tensor([7]), 7
    assert_same_bits(x, expected)


def test_lists_may_hold_tensors():
    x, one = oarlock.arange(6).reshape([3, 2]), oarlock.to_tensor(1, "int32")
    assert x[[one, 0]].tolist() == [[2, 3], [0, 1]]
    x[2] = [one, 9]
    assert x[2].tolist() == [1, 9]


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (np.s_[[0], [3]], "index 3 .* size 3"),  # would be in range once flattened
        (np.s_[[1], [-4]], "index -4 .* size 3"),
        (np.s_[:, [0, 3]], "index 3"),
        (np.s_[0, -4], r"index -4 .* axis 1 of the shape \[2, 3\]"),
        (np.s_[[0, 1], [0, 1, 2]], "broadcast"),
        (np.s_[..., 0, ...], "ellipsis"),
        (np.ones(3, bool), "mask"),
        (1.0, "1.0"),
        ("a", "'a'"),
    ],
)
def test_bad_key_raises_and_changes_nothing(key, message):
    x = oarlock.zeros([2, 3])
    with pytest.raises(IndexError, match=message):
        x[key]
    with pytest.raises(IndexError, match=message):
        x[key] = 1
    assert not x.numpy().any()


@pytest.mark.parametrize(
    "function",
    [
        lambda x, index, w: x[None] @ w,
        lambda x, index, w: oarlock.einsum("ij,ik->kj", x, w),
        lambda x, index, w: oarlock.outer(x, w),
        lambda x, index, w: oarlock.gather(w, index[:, None]),
        lambda x, index, w: w[index],
    ],
)
def test_overwriting_a_reshaped_operand_is_noticed(function):
    x, index, w = oarlock.ones([2, 2]), oarlock.to_tensor([1, 0]), leaf(np.ones((2, 2), "float32"))
    result = function(x, index, w)
    x[0], index[0] = 5, 0
    with pytest.raises(RuntimeError, match="overwritten"):
        result.sum().backward()
