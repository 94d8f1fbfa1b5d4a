"""`x.numpy()` and NumPy on open sizes, as parts of the graph."""

import itertools
import operator
import warnings

import numpy as np
import pytest
from language import matches_eager
from trial import snapshot, table

import oarlock as paddle
from bits import assert_same_bits
from oarlock.jit import CaptureError, CaptureWarning, to_static
from oarlock.jit.static_function import captured_afresh
from oarlock.static import InputSpec
from wrappers import captured

pytestmark = pytest.mark.filterwarnings("error::oarlock.jit.CaptureWarning")
READS, read = table()
SIZES, sizes = table()


@read
def conditions(x):
    if x.mean().numpy() > 0.1 and not x[:1].numpy() < 1:
        x = x * 2
    if x.numpy()[0] < x.numpy()[-1] or x.sum().numpy() >= x.reshape([1, 3]).numpy()[0][1]:
        x = x - 1
    while (x.abs().numpy() < 3).all():
        x = x * 2
    return x if (x.numpy() == 4).any() or x[1].numpy() else -x


@read
def loop_bounds(x):
    turns = (x.abs() * 2).astype("int32")
    for at in range(turns.numpy()[0]):
        x = x + at
    for _ in range(turns[1].numpy()):
        x = x.sin()
    for _ in range(int(turns.sum().numpy()) - turns[2:].numpy().item()):
        x = x * 0.5
    return x


@read
def iteration(x):
    total = x.numpy()[0]
    for at, value in enumerate(x.numpy(), 1):
        if value > 2:
            break
        x, total = x + value * at, total + value
    for value in x.masked_select(x > 1).numpy():
        x = value - x
    first, *_, last = x.numpy()[::-1]
    return x * first / last * total


@read
def values_are_those_at_the_read(x):
    y = x * 1
    values = y.numpy()
    y.scale_(2.0)
    return y * values[1] + values + x[0].numpy() * y


@read
def numbers_as_sizes_and_indices(x):
    count, at = (x.abs().sum() + 1).astype("int32").numpy()[()], x.argmax().numpy() + 0
    return paddle.ones([count, 2]).sum() * x[at] + x[: count - 1].sum() + x.numpy()[x.argmin()]


@read
def tensors_of_them(x):
    values = x.numpy()
    whole = x.astype("int32").numpy()
    return (
        x * 2,
        paddle.to_tensor(values[0]),
        paddle.to_tensor(whole[0], "float64"),
        paddle.to_tensor(whole * 2 + 1),
    )


@read
def other_forms(x):
    flat, mean = x.reshape([3, 1]).numpy().flatten(), x.mean().numpy()
    x = x.clip(max=flat[0]) + paddle.full([3], mean) + paddle.ones([x.argmax().numpy(), 3]).sum(0)
    return (
        x * np.isnan(mean)
        + np.round(flat[1])
        + flat.reshape(1, 3)[0, 2]
        + flat[[2, 0]][1] * np.isfinite(flat[1])
    )


@sizes
def products(x):
    rows, flat = np.prod(x.shape[:-1]), x.reshape([np.prod(x.shape)])
    return flat / rows, x.reshape([rows, -1]) * int(np.sum(x.shape)) * np.array(x.shape).max()


@sizes
def arrays_of_sizes(x):
    shape = np.array(x.shape)
    doubled = shape * np.array([2, 1, 1])
    small = paddle.zeros(shape=(shape[:2] + 1) // 2)
    return (
        x.reshape(shape[::-1]),
        paddle.ones(doubled.tolist()),
        small,
        paddle.to_tensor(np.asarray(x.shape, "float32")),
    )


@sizes
def roots_and_roundings(x):
    half, side = int(np.ceil(x.shape[0] / 2)), int(np.sqrt(x.shape[0] * x.shape[1]))
    ends = np.cumsum([x.shape[0], x.shape[1]])
    return (
        x[:half] / np.sqrt(x.shape[1]),
        paddle.ones([side, ends[-1]]),
        x * np.float32(np.maximum(x.shape[0], 2)),
    )


@sizes
def sizes_in_tensors(x):
    shape = paddle.shape(x)
    if shape.numpy()[0] > 2:
        x = x + paddle.ones(shape)
    return x.reshape([shape[1], shape.numpy()[0], -1]), x.reshape([int(np.prod(shape.numpy()))])


test_a_read_matches_eager = matches_eager(READS)


@pytest.mark.parametrize("function", [*READS, *SIZES], ids=lambda function: function.__name__)
def test_it_is_one_native_call_and_can_be_saved(function, tmp_path, rng):
    shapes = [[3]] * 3 if function in READS else [[1, 2, 4], [3, 5, 4], [4, 4, 4]]
    compiled = captured(function, input_spec=[InputSpec([3] if function in READS else [None, None, 4])])
    paddle.jit.save(compiled, str(tmp_path / "model"))
    loaded = paddle.jit.load(str(tmp_path / "model"))
    for shape in shapes:
        x = paddle.to_tensor(rng.normal(0.5, 1.5, shape).astype("float32"))
        assert_same_bits([compiled(x), loaded(x)], [function(x)] * 2)
    stats = compiled.stats
    assert (stats.captures, stats.native_calls, stats.host_ops, stats.graph_breaks) == (1, 3, 0, 0)


def outcome(function, *args):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = repr(snapshot(function(*args)))
        except (ArithmeticError, ValueError, TypeError, IndexError) as error:
            result = repr(error)
    return result, [warning.category for warning in caught if warning.category is not CaptureWarning]


VALUES = {
    "float32": [0.1, -0.0, 3e38, 16777217, np.nan, -np.inf],
    "int32": [0, -7, 2**31 - 1, 16777217],
    "uint8": [0, 200],
    "bool": [False, True],
}


@pytest.mark.parametrize("name", "add sub mul truediv floordiv lt eq".split())
@pytest.mark.parametrize("dtype", VALUES)
def test_scalars_have_numpys_types_roundings_and_warnings(name, dtype):
    apply = getattr(operator, name)
    for other in (0.1, 16777216, -3, np.float32(0.1), np.int64(3), 1e39):
        function = lambda x: (apply(x.numpy()[0], other), apply(other, x[0].numpy()))  # noqa: B023
        compiled = captured_afresh(function, "reference")
        for value in VALUES[dtype]:
            x = paddle.to_tensor(np.array([value], dtype))
            assert outcome(compiled, x) == outcome(function, x), (other, value)
        assert compiled.stats.graph_breaks == 0


@pytest.mark.parametrize(("dtype", "limit"), list(itertools.product(VALUES, (0.1, 16777216, 16777216.0, -1))))
def test_an_array_is_compared_in_numpys_dtype(dtype, limit):
    function = lambda x: [
        (found[at], type(found[at])) for found in [x.numpy() > limit] for at in range(len(x))
    ]
    x = paddle.to_tensor(np.array(VALUES[dtype], dtype))
    assert outcome(captured(function, backend="reference"), x) == outcome(function, x)


def test_a_scalar_is_shown_as_numpy_shows_it():
    function = lambda x: [(str(v), f"{v} {v:.2f} {v!r}") for v in (x.numpy()[0], x.argmax().numpy() + 1)]
    x = paddle.to_tensor([0.1, 0.2])
    assert captured(function)(x) == function(x)


def test_an_index_out_of_range_is_numpys_error():
    function = lambda x, at: x.numpy()[at] * x
    compiled = captured(function)
    for at in map(paddle.to_tensor, (1, 5, -4)):
        assert outcome(compiled, paddle.ones([3]), at) == outcome(function, paddle.ones([3]), at)


def written(x):
    values = x.numpy()
    values[0] = 5
    return x * values[0]


def returned(x):
    return x * 2, x.numpy()


def chosen(x):
    values = x.numpy() if x.sum() > 0 else (-x).numpy()
    return x * values[0]


def summed(x):
    y = x * x.numpy()[0]
    return y * y.numpy().sum()


@pytest.mark.parametrize("function", [written, returned, chosen, summed])
def test_any_other_use_is_left_to_numpy(function):
    x = paddle.to_tensor([1.0, -3.0, 0.5])
    assert outcome(to_static(function), x) == outcome(function, x)
    with pytest.raises(CaptureError, match="needs the tensor's values"):
        captured(function)(x)


def test_a_read_whose_number_no_graph_can_use_is_still_an_allowed_break():
    def function(x, counts):
        y = x * 2
        counts[y.numpy()[0]] = 1
        return y + 1, counts

    compiled = captured(function)
    assert outcome(compiled, paddle.ones([2]), {}) == outcome(function, paddle.ones([2]), {})
    assert compiled.stats.graph_breaks == 1
