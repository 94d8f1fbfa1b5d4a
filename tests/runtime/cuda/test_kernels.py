"""Each kind of generated kernel, at sizes with several blocks and ragged edges, against the bits of the CPU.

On a real GPU, these are also the sample that runs under compute-sanitizer.
"""

import numpy as np
import pytest
from test_device_programs import captured, on_each_device

import oarlock as paddle
from bits import assert_same_bits
from oarlock.nn import functional as F
from oarlock.runtime.cuda import replay, writes
from oarlock.runtime.cuda.kernels import contraction, loops
from oarlock.static import InputSpec


def assert_as_on_the_cpu(function, *arrays):
    """In eager mode and captured."""
    on_cpu, on_gpu = on_each_device(lambda: function(*map(paddle.to_tensor, arrays)))
    compiled = captured(function)
    assert_same_bits([on_gpu, compiled(*map(paddle.to_tensor, arrays))], [on_cpu, on_cpu])
    assert compiled.stats.host_ops == 0


def normal(rng, *shape, dtype="float32"):
    return rng.normal(size=shape).astype(getattr(paddle, dtype).numpy)


@pytest.mark.parametrize("tile", contraction._TILES, ids=lambda tile: f"{tile.rows}x{tile.columns}")
def test_a_products_tile_changes_no_bit(tile, either, rng, monkeypatch):
    def product(x, y, turned, bias):
        return (x @ y + bias).tanh(), turned.T[:, :300] @ y[:300], x @ turned

    monkeypatch.setattr(contraction, "_cut", lambda dtype, batch, rows, terms, columns: (tile, terms == 300))
    rows, columns = tile.rows + 3, tile.columns + 5
    shapes = (rows, 531), (531, columns), (531, rows), (columns,)
    assert_as_on_the_cpu(product, *(normal(rng, *shape) for shape in shapes))


@pytest.mark.parametrize("dtype", ["float64", "float16", "int32"])
def test_products_in_other_dtypes_and_in_batches(dtype, either, rng):
    x, y = (normal(rng, 2, 3, *shape, dtype=dtype) for shape in ((17, 270), (19, 270)))
    assert_as_on_the_cpu(lambda x, y: (x @ y.mT * 3, x[..., :5].mT @ y[..., :17, :2]), x, y)


@pytest.mark.parametrize("terms", [5, 24, 700])
def test_products_with_a_vector(terms, either, rng):
    shapes = (2, 41, terms), (2, terms, 1), (2, 41, 1)
    products = lambda x, v, w: ((x @ v).tanh(), v.mT @ x.mT, x.mT @ w)
    assert_as_on_the_cpu(products, *(normal(rng, *shape) for shape in shapes))


def test_open_sizes_take_the_tile_that_suits_each_run(either, rng, monkeypatch):
    calls, tiles, enqueue = [], [], replay.enqueue
    monkeypatch.setattr(
        replay, "enqueue", lambda gpu, call, *rest: (calls.append(call), enqueue(gpu, call, *rest))
    )
    function = lambda x, w: ((x @ w).tanh(), x.T @ x)
    paddle.set_device("gpu")
    compiled = captured(function, input_spec=[InputSpec([None, 20]), InputSpec([20, 260])])
    for rows in (0, 1, 40, 600):
        x, w = (paddle.to_tensor(normal(rng, *shape)) for shape in ((rows, 20), (20, 260)))
        assert_same_bits(compiled(x, w), function(x.cpu(), w.cpu()))
        tiles.append(
            {call.launch.options[1] for call in calls if call.launch.generator is contraction._multiply_tiles}
        )
        calls.clear()
    assert tiles[1] != tiles[3]


def test_a_product_that_underflows_keeps_the_sign_of_its_zero(either):
    x = np.full((2, 21), 1e-30, "float32")
    assert_as_on_the_cpu(lambda x: x @ -x.T, x)


@pytest.mark.parametrize(
    ("shapes", "options"),
    [
        (((3, 5, 11, 9), (18, 5, 3, 3)), {"padding": 1}),
        (((2, 9, 8, 6), (4, 3, 3, 2)), {"stride": 2, "padding": [2, 0], "groups": 2, "data_format": "NHWC"}),
        (((2, 4, 13, 7), (4, 1, 3, 1)), {"stride": 2, "dilation": 2, "groups": 4}),
    ],
)
def test_convolutions_and_their_gradients(shapes, options, either, rng):
    def convolved(x, weight):
        x, weight = x.detach(), weight.detach()
        x.stop_gradient = weight.stop_gradient = False
        out = F.conv2d(x, weight, **options)
        return out.detach(), paddle.grad(out.square().sum(), [x, weight])

    assert_as_on_the_cpu(convolved, *(normal(rng, *shape) for shape in shapes))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "bool"])
def test_transposing_copies(dtype, either, rng):
    x = normal(rng, 2, 37, 3, 70, dtype="float32").round().astype(getattr(paddle, dtype).numpy)
    assert_as_on_the_cpu(lambda x: [x.transpose(p).flatten() for p in ([0, 3, 2, 1], [3, 0, 1, 2])], x)


def test_a_thread_may_do_several_elements(either, rng, monkeypatch):
    monkeypatch.setattr(loops, "_MANY", 1000)
    assert_as_on_the_cpu(lambda x, y: (x * y).exp(), normal(rng, 37, 61), normal(rng, 61))


def test_a_sum_of_several_groups_of_blocks(either, rng):
    x = (rng.normal(size=(2, 135_000)) * 10 ** rng.uniform(-3, 3, (2, 135_000))).astype("float32")
    assert_as_on_the_cpu(lambda x: (x.sum(1), x.max()), x)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_long_scans(dtype, either, rng):
    def scans(x):
        return (
            x.cumsum(1),
            x.flatten().cumsum(),
            x[0, :1025, 0].cumsum(),
            x.cummax(1)[0],
            x[:, :1100].cumprod(1),
            x.astype(dtype.replace("int", "float")).logcumsumexp(1),
        )

    assert_as_on_the_cpu(scans, (rng.normal(size=(2, 2500, 3)) * 1.9).astype(dtype))


@pytest.mark.parametrize("right", [False, True])
def test_searching_sorted_rows(right, either, rng):
    rows, values = np.sort(normal(rng, 3, 40).round(1)), normal(rng, 3, 100).round(1)
    rows[1, -2:] = values[:, 0] = np.nan
    assert_as_on_the_cpu(lambda rows, values: paddle.searchsorted(rows, values, right=right), rows, values)


@pytest.mark.parametrize(("size", "dtype"), [(1, "float64"), (3, "float32"), (8, "float64")])
def test_small_matrices_have_the_bits_of_the_cpu(size, dtype, either, rng):
    def factored(a, b):
        definite, linalg = a @ a.mT + paddle.eye(size, dtype=dtype), paddle.linalg
        systems = linalg.solve(a, b), linalg.inv(a.mT), linalg.triangular_solve(definite, b[::-1])
        spectra = linalg.eigvalsh(definite), linalg.svdvals(b)
        return systems, spectra, linalg.det(a), linalg.slogdet(a), linalg.cholesky(definite), linalg.qr(b)

    a, b = normal(rng, 100, size, size, dtype=dtype), normal(rng, 100, size, 3, dtype=dtype)
    a[:, 0, 0] *= size == 1
    assert_as_on_the_cpu(factored, a, b)
    a[50] = 0
    for function in (captured(paddle.linalg.solve), paddle.linalg.solve):
        with pytest.raises(ValueError, match="a matrix is singular"):
            function(paddle.to_tensor(a), paddle.to_tensor(b))


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_numbers_fuse_and_have_the_bits_of_the_cpu(dtype, either, rng):
    def mixed(z, w, at):
        ratio = (z * (2 - 1j) + z.real()) / w.T.conj()
        added = paddle.index_put(z, (at,), ratio[:5], accumulate=True)
        return ratio.abs(), ratio.sum(0), (z @ w).T.flatten(), z[at], added, paddle.concat([z, w.T])

    z, w = (rng.normal(size=(*shape, 2)).view(complex)[..., 0].astype(dtype) for shape in ((37, 9), (9, 37)))
    assert_as_on_the_cpu(mixed, z, w, np.array([3, -1, 3, 0, 3]))


def test_many_writes_are_one_launch_unless_they_overlap(either, rng):
    paddle.set_device("gpu")
    arrays = [normal(rng, 5000), normal(rng, 3, dtype="float16"), normal(rng, 0), rng.random(9001) < 0.5]
    targets = [paddle.zeros(array.shape, array.dtype) for array in arrays]
    writes.assign_all([(x._data, paddle.to_tensor(array)._data) for x, array in zip(targets, arrays)])
    assert_same_bits(targets, arrays)
    x = paddle.arange(6.0)
    writes.assign_all([(x._data[2:4], x._data[:2]), (x._data[4:], x._data[2:4]), (x._data[1:3], x._data[:2])])
    assert x.tolist() == [0, 0, 1, 1, 0, 1]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_long_reductions_have_the_bits_of_the_cpu(dtype, either, rng):
    values = rng.normal(size=(3, 1031, 19)) * 10 ** rng.uniform(-2, 1, (3, 1031, 19))

    def reductions(x):
        return [x.sum(), x.sum(1), x.sum(-1), x.transpose([0, 2, 1]).sum(-1), (x * x).sum(1), (x * x).max(1)]

    on_cpu, on_gpu = on_each_device(lambda: reductions(paddle.to_tensor(values, dtype)))
    assert_same_bits([on_gpu, captured(reductions)(paddle.to_tensor(values, dtype))], [on_cpu, on_cpu])


def test_writes_to_repeated_indices_go_in_order(either, rng):
    index, rows = rng.integers(-9, 9, 2500), rng.normal(size=(2500, 3)) * 10 ** rng.uniform(-3, 3, (2500, 1))

    def written():
        at, new, table = paddle.to_tensor(index), paddle.to_tensor(rows, "float32"), paddle.ones([11, 3])
        added = paddle.index_put(table, (at,), new, accumulate=True)
        return added, paddle.index_put(table, (at,), new)

    assert_same_bits(*on_each_device(written))


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_the_values_for_an_index_that_is_very_often_repeated_add_up_in_blocks(dtype, either, rng):
    def added(table, at, rows):
        return paddle.index_add(table, at, 1, rows)

    index = rng.permutation(np.repeat([0, 1, 2, 4, 5], [3, 3100, 1024, 1025, 2048]))
    table, rows = ((rng.normal(size=(2, count, 3)) * 100).astype(dtype) for count in (6, len(index)))
    expected = table.copy()
    for slot in np.unique(index):
        first, *later = np.split(own := rows[:, index == slot], range(1024, own.shape[1], 1024), 1)
        sums = [block.cumsum(1)[:, -1:] for block in later]
        expected[:, slot] = np.concatenate([table[:, slot, None], first, *sums], 1).cumsum(1)[:, -1]
    paddle.set_device("gpu")
    operands = [paddle.to_tensor(array) for array in (table, index, rows)]
    specs = [InputSpec(shape, x.dtype) for shape, x in zip(([2, 6, 3], [None], [2, None, 3]), operands)]
    for function in (added, captured(added), captured(added, input_spec=specs)):
        assert_same_bits(function(*operands), expected)


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_a_float64_beside_a_tie_is_rounded_to_a_half_once(half, either):
    ties = 1 + np.arange(1, 40, 2) * paddle.finfo(getattr(paddle, half)).eps / 2
    beside = np.concatenate([ties * (1 + 1e-12), ties * (1e-12 - 1)])
    assert_as_on_the_cpu(lambda x: (x.astype(half), (x * 2**40).astype("int64").astype("bfloat16")), beside)


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_every_half_and_every_tie_between_two_converts_as_on_the_cpu(half, either):
    every = np.arange(1 << 16, dtype=np.uint16).view(getattr(paddle, half).numpy)
    with np.errstate(all="ignore"):
        wide = every.astype(np.float32)
        ties = np.append((wide[:-1].astype(np.float64) + wide[1:]) / 2, [65520, -65520]).astype(np.float32)
        near = np.concatenate([wide, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    convert = lambda: [paddle.to_tensor(every).astype("float32"), paddle.to_tensor(near).astype(half)]
    assert_same_bits(*on_each_device(convert))


def test_subnormal_numbers_survive(either):
    paddle.set_device("gpu")
    tiny = np.float32([1e-40, -3e-45])
    for function in (lambda x: x * 1.0 + x, captured(lambda x: x * 1.0 + x)):
        assert_same_bits(function(paddle.to_tensor(tiny)), tiny + tiny)
