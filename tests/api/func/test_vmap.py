"""`vmap` beyond the acceptance tests: Python's numbers, faults, the ways round the masks, and what it costs."""

import math

import numpy as np
import pytest

import oarlock as paddle
from bits import assert_same_bits
from oarlock import func, jit
from oarlock.jit.calling import captures
from oarlock.runtime.ir import instructions as ins


def tensor(values, dtype="float64"):
    return paddle.to_tensor(values, dtype)


def leaf(values):
    return paddle.to_tensor(values, "float64", stop_gradient=False)


def one_by_one(f, *batches):
    return paddle.stack([f(*row) for row in zip(*batches)])


def graph_of(function, *args):
    captured = jit.to_static(function, full_graph=True)
    captured(*args)
    return captured.concrete_program.main_program


def shrink(x):
    while x.abs().sum() > 1:
        x = x.sin() * 0.9
    return x


def with_floats(x):
    t = float(x)
    return x * (
        math.exp(-t) + math.log1p(abs(t)) + (abs(t) + 1) ** -0.2 + t // 0.3 + t % 0.7 + min(t, 0.5) / 3
    )


def with_integers(x):
    n, steps = int(x * 10) + 40, 0
    while n != 1:
        n, steps = n // 2 if n % 2 == 0 else 3 * n + 1, steps + 1
    return x * steps + (steps >> 1) + round(float(x))


def beyond_int64(x):
    n = int(x) + 5
    for _ in range(int(x) + 6):
        n = n * 1_000_003
    return x * (n % 1000)


def with_a_list(x):
    seen = [x]
    while seen[-1] < 3:
        seen.append(seen[-1] * seen[-1] + 1)
    return paddle.stack(seen).mean()


def with_a_mask(x):
    values = x * tensor([1, -2, 3])
    return values[values > 0].sum()


def with_a_slice(x):
    return (x * tensor([1, 2, 3, 4, 5, 6]))[int(x > 0) : int(x > 1) + 3].sum()


def with_an_inner_gradient(x):
    x.stop_gradient = False
    return paddle.grad(shrink(x * 3) * x, x, create_graph=True)[0]


class Doubled(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        return x * x

    @staticmethod
    def backward(ctx, grad):
        return grad * 2


def with_a_custom_gradient(x):
    return Doubled.apply(x) if x > 0 else x


FUNCTIONS = [
    with_floats,
    with_integers,
    beyond_int64,
    with_a_list,
    with_a_mask,
    with_a_slice,
    with_an_inner_gradient,
    with_a_custom_gradient,
]


@pytest.mark.parametrize("f", FUNCTIONS)
def test_values_and_gradients_are_those_of_a_loop(f):
    xs = leaf([0.3, -1.7, 2.4, 1.1])
    mapped, looped = func.vmap(f)(xs), one_by_one(f, xs)
    assert_same_bits(mapped, looped)
    np.testing.assert_allclose(paddle.grad(mapped, xs)[0], paddle.grad(looped, xs)[0], rtol=1e-12)


def test_an_item_comes_out_of_a_list_as_it_went_in_where_examples_part():
    def f(x, turns):
        seen = [x]
        for _ in range(turns):
            seen.append(x.sin())
            if x[0] > 0:
                x = seen[-1] + x
        return x

    xs, turns = tensor([[1, 2, 3], [-1, 5, 6], [2, 8, 9], [-3, 0, 1]]), tensor(2, "int64")
    assert_same_bits(func.vmap(f, (0, None))(xs, turns), one_by_one(lambda x: f(x, turns), xs))


def test_a_value_from_before_a_branch_leaks_no_nan_at_any_order():
    def f(x):
        root = (w * x).sqrt()
        return root if x > 0 else x * w * w

    w, xs = leaf(4.0), tensor([9.0, -1.0, 0.0])
    (first,) = paddle.grad(func.vmap(f)(xs).sum(), w, create_graph=True)
    assert (float(first), float(paddle.grad(first, w)[0])) == (3 / 4 - 8, -3 / 32 - 2)


@pytest.mark.parametrize("error, f", [
    (ZeroDivisionError, lambda x: x * (1 / float(x - 2))),
    (ValueError, lambda x: x * math.sqrt(1.5 - float(x))),
    (IndexError, lambda x: tensor([1, 2])[int(x)]),
    (IndexError, lambda x: tensor([1, 2])[x.astype("int64")]),
    (ValueError, lambda x: paddle.linalg.inv((x - 2).reshape([1, 1])).sum()),
])  # fmt: skip
def test_an_example_raises_only_if_it_gets_there(error, f):
    guarded, xs = lambda x: x if x > 1 else f(x), tensor([0.0, 2.0, 1.0])
    assert_same_bits(func.vmap(guarded)(xs), one_by_one(guarded, xs))
    with pytest.raises(error):
        func.vmap(lambda x: x if x < 1 else f(x))(xs)


def test_an_error_has_the_message_of_its_example_and_a_handler_outside_sees_it():
    def f(x):
        if x > 1:
            raise OverflowError(f"too large: {float(x)}")
        return x

    def step(xs):
        log.append("before")
        try:
            return func.vmap(f)(xs)
        except OverflowError as error:
            log.append(str(error))
            return xs * 0

    log, captured = [], jit.to_static(step)
    assert captured(tensor([0.5, 1.0])).tolist() == [0.5, 1.0]
    assert captured(tensor([0.5, 7.0])).tolist() == [0, 0]
    assert log == ["before", "before", "too large: 7.0"]


def test_numpy_on_the_values_runs_in_python_with_a_warning():
    f, xs = lambda x: paddle.to_tensor(np.sort(x.numpy())) * x, leaf([[2, 1], [3, 4]])
    with pytest.warns(jit.CaptureWarning, match="runs in Python"):
        found = func.vmap(f)(xs)
    assert found.tolist() == [[2, 2], [9, 16]] and paddle.grad(found, xs)[0].tolist() == [[1, 2], [3, 4]]


def test_each_example_prints(capsys):
    def f(x):
        print(float(x))
        return x

    func.vmap(f)(tensor([1, 2]))
    assert capsys.readouterr().out == "1.0\n2.0\n"


@pytest.mark.parametrize("f", [paddle.sin, shrink, with_a_mask])
def test_any_batch_size_takes_one_graph_and_none_is_a_size(f):
    spec = [paddle.static.InputSpec([None], "float64")]
    captured = jit.to_static(func.vmap(f), input_spec=spec, full_graph=True)
    for size in (3, 1, 20):
        xs = paddle.linspace(-3, 3, size, "float64")
        assert_same_bits(captured(xs), one_by_one(f, xs))
    assert captured(tensor([])).shape == func.vmap(f)(tensor([])).shape == [0]
    assert captured.stats.captures == 1


@pytest.mark.parametrize("part", [
    lambda row: row[1:],
    lambda row: row[::2],
    lambda row: row[1:] - row[:-1],
    lambda row: paddle.concat([row[2:], row]),
    lambda row: (row if row[0] > 0 else row.cos())[1:],
    lambda row: paddle.nn.functional.avg_pool1d(row[None, None], 3, 2)[0, 0],
])  # fmt: skip
def test_a_result_whose_size_follows_from_a_dynamic_one_has_the_bits_of_a_fixed_one(part):
    def f(xs):
        each = lambda row: (part(row) * w).sin()
        return func.vmap(each)(xs), func.jacrev(each)(xs[0]), func.jacfwd(each)(xs[0])

    def run(function):
        found = function(xs)
        return *found, paddle.grad(found[0].sum(), w)[0]

    w, xs = leaf([0.7]), tensor(np.random.default_rng(0).normal(size=(40, 37)))
    spec = [paddle.static.InputSpec([40, None], "float64")]
    assert_same_bits(run(jit.to_static(f, input_spec=spec, full_graph=True)), run(f))


def test_a_detached_result_needs_no_gradient_where_examples_part():
    def f(x):
        y = x * 2 if x > 0 else x.sin()
        return y, y.detach()

    xs = leaf([1, -1])
    y, detached = func.vmap(f)(xs)
    assert detached.stop_gradient and paddle.grad(y * detached, xs)[0][0] == 4


def test_a_list_that_is_stacked_under_no_grad_passes_no_gradient():
    def f(x, turns):
        seen = [x]
        for _ in range(turns):
            seen.append(x * 2)
        with paddle.no_grad():
            history = paddle.stack(seen)
        return (history * x).sum()

    xs = leaf([1, 2])
    assert paddle.grad(func.vmap(f, (0, None))(xs, tensor(2, "int64")), xs)[0].tolist() == [5, 10]


def test_a_singular_matrix_changes_no_bit_of_its_neighbours():
    matrices, slope = tensor(np.random.default_rng(0).normal(size=(3, 6, 6))), func.grad(paddle.linalg.det)
    matrices[1, 0] = 0
    assert_same_bits(func.vmap(slope)(matrices), one_by_one(slope, matrices))


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_a_complex_scan_has_the_bits_of_a_loop(dtype):
    zs = tensor(np.random.default_rng(0).normal(size=(16, 9, 2)) @ [1, 1j], dtype)
    product = lambda z: paddle.cumprod(z, 0)
    for f in (product, func.grad(lambda z: product(z).abs().sum())):
        assert_same_bits(func.vmap(f)(zs), one_by_one(f, zs))


def test_a_shared_matrix_gets_its_gradient_from_one_product_in_a_loop():
    def f(x):
        while x.sum() > 1:
            x = (x @ w).tanh() * 0.5
        return x.sum()

    def step(xs):
        return paddle.grad(func.vmap(f)(xs).sum(), w)[0]

    w, xs = leaf(np.full((40, 40), 0.03)), tensor(np.linspace(0, 0.2, 7)[:, None] * np.ones(40))
    captured = jit.to_static(step, full_graph=True)
    np.testing.assert_allclose(captured(xs), paddle.grad(one_by_one(f, xs).sum(), w)[0], rtol=1e-12)
    with jit.profile() as profile:
        captured(xs)
    shapes = {str(kernel.shape) for kernel in profile.kernels}
    assert "float64[40, 40]" in shapes and not any("7, 40, 40" in shape for shape in shapes)


def test_the_graph_grows_with_neither_the_batch_nor_the_dimension():
    def size(function, *shape):
        return len(list(graph_of(func.vmap(function), paddle.ones(shape)).walk()))

    energy = lambda x: (x * x.flip([0])).tanh().sum()
    for transform in (func.grad, func.hessian, func.laplacian):
        assert size(transform(energy), 3, 4) == size(transform(energy), 50, 30)


def test_straight_code_and_shared_control_flow_leave_no_map_node():
    def f(x, n):
        for _ in range(n):
            x = x.sin()
        return x

    for dim, counts in [(None, 2), (0, [2, 1, 0])]:
        graph = graph_of(func.vmap(f, (0, dim)), paddle.ones([3]), paddle.to_tensor(counts))
        assert any(node.op is ins.MAP for node in graph.walk()) == (dim == 0)


@pytest.mark.filterwarnings("ignore:a function under")
@pytest.mark.parametrize("randomness", ["same", "different"])
def test_random_numbers_depend_on_neither_chunks_nor_capture(randomness):
    def walk(x):
        while x.abs() < 1:
            x = x + paddle.randn([], "float64") * 0.3
        return x

    def in_python(x):
        x.numpy()
        return walk(x)

    def run(mapped):
        paddle.seed(3)
        return [mapped(paddle.zeros([7], "float64")), paddle.rand([2])]

    expected = run(func.vmap(walk, randomness=randomness))
    assert len(set(expected[0].tolist())) == (1 if randomness == "same" else 7)
    assert_same_bits(run(func.vmap(walk, randomness=randomness, chunk_size=3)), expected)
    assert_same_bits(run(jit.to_static(func.vmap(walk, randomness=randomness), full_graph=True)), expected)
    assert_same_bits(run(func.vmap(in_python, randomness=randomness)), expected)


def test_it_names_what_the_function_changes():
    norm, count = paddle.nn.BatchNorm1D(2), 0

    def counts(x):
        nonlocal count
        count += 1
        return x

    for f, words in [(norm, "_mean|_variance"), (counts, "`count`"), (lambda x: x.add_(x), "its argument")]:
        with pytest.raises(RuntimeError, match=f"vmap: the function changes .*({words})"):
            func.vmap(f)(paddle.ones([3, 4, 2]))
    assert count == 0 and norm._mean.tolist() == [0, 0]


@pytest.mark.parametrize("call, words", [
    (lambda x: func.vmap(paddle.sin, in_dims=2)(x), "axis 2"),
    (lambda x: func.vmap(paddle.sin, out_dims=2)(x), "out_dims has the axis 2"),
    (lambda x: func.vmap(paddle.sin, out_dims=None)(x), "differs between"),
    (lambda x: func.vmap(paddle.sin, in_dims=None)(x), "no positional argument"),
    (lambda x: func.vmap(paddle.add)(x, 1.0), "float has no examples"),
    (lambda x: func.vmap(lambda x: 1.0)(x), "only Tensors"),
    (lambda x: func.vmap(paddle.sin, chunk_size=0), "chunk_size"),
    (lambda x: func.vmap(paddle.sin, randomness="some"), "randomness must"),
    (lambda x: func.vmap(x), "takes a function"),
    (lambda x: func.vmap(lambda x: x if x[0] > 0 else x.sum())(x), "one shape and dtype"),
])  # fmt: skip
def test_bad_arguments_are_named(call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call(tensor([[-1, 2], [3, 4]]))


def test_a_function_made_anew_for_each_call_is_captured_at_most_twice(monkeypatch):
    made, capture = [], captures.capture_with
    monkeypatch.setattr(captures, "capture_with", lambda *args: made.append(1) or capture(*args))
    for step in range(6):
        scale, shift = tensor(step), step / 2
        assert func.vmap(lambda x: x * scale + shift)(tensor([1, 2])).tolist() == [1.5 * step, 2.5 * step]  # noqa: B023
    assert len(made) == 2


def test_a_saved_model_holds_it(tmp_path):
    f = lambda xs: (func.vmap(shrink)(xs), func.vmap(func.grad(lambda x: shrink(x).sum()))(xs))
    jit.save(f, str(tmp_path / "f"), input_spec=[paddle.static.InputSpec([None, 2], "float64")])
    xs = tensor([[3, 1], [0.1, 0.2], [-2, 2]])
    assert_same_bits(jit.load(str(tmp_path / "f"))(xs), f(xs))


def test_the_reference_backend_and_explain_take_it():
    def step(xs):
        return paddle.grad(func.vmap(shrink)(xs).sum(), xs)[0]

    xs = leaf([[3, 1], [0.1, 0.2]])
    assert_same_bits(jit.to_static(step, backend="reference")(xs), step(xs))
    assert "map(" in str(jit.explain(jit.to_static(step), xs))
