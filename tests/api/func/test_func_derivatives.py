"""The derivatives of `oarlock.func`, for functions that are pure and for those that need the tape."""

from collections import OrderedDict

import numpy as np
import pytest

import oarlock as paddle
from bits import assert_same_bits
from oarlock import func, jit
from oarlock.jit.calling import sharing
from oarlock.jit.transforms.functional import segments


def tensor(values):
    return paddle.to_tensor(values, "float64")


class Cube(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, grad):
        return grad * 3 * ctx.saved_tensor()[0] ** 2


class Remembers:
    def __call__(self, x):
        self.last = x.detach()
        return x**3


def by_a_list(x):
    powers = [x]
    for _ in range(paddle.to_tensor(2)):
        powers.append(powers[-1] * x)
    return powers[-1]


def by_a_trajectory(x):
    path, y = [x * 0], x
    for _ in range(paddle.to_tensor(2)):
        y = y * x
        path.append(y)
    return paddle.stack(path)[-1]


def by_growing(x):
    powers = x[None]
    for _ in range(paddle.to_tensor(2)):
        powers = paddle.concat([powers, powers[-1:] * x])
    return powers[-1]


def by_the_tape(x):
    return paddle.grad((x**4).sum() / 4, x, create_graph=True)[0]


def with_a_hook(x):
    y = x * 1
    y.register_hook(lambda grad: grad * 1)
    return y**3


CUBES = [Cube.apply, Remembers(), by_a_list, by_a_trajectory, by_growing, by_the_tape, with_a_hook]


@pytest.mark.parametrize("cube", CUBES, ids=lambda f: getattr(f, "__name__", "remembers"))
def test_every_transform_of_a_cube_written_in_many_ways(cube):
    total, a = lambda x: cube(x).sum(), np.array([0.5, -2.0])
    x = tensor(a)
    for found, expected in [
        (func.grad(total)(x), 3 * a**2),
        (func.jvp(cube, (x,), (x,))[1], 3 * a**3),
        (func.jacrev(cube)(x), np.diag(3 * a**2)),
        (func.laplacian(cube)(x), 6 * a),
        (func.jacrev(func.grad(total))(x), np.diag(6 * a)),
        (func.linearize(cube, x)[1](x), 3 * a**3),
    ]:
        np.testing.assert_allclose(found, expected, rtol=1e-12)
        assert found.stop_gradient


def test_what_a_function_does_besides_happens_once_under_grad():
    def loss(x):
        log.append("called")
        return (norm(x) ** 3).sum()

    log, norm, twin, x = [], paddle.nn.BatchNorm1D(2), paddle.nn.BatchNorm1D(2), paddle.randn([5, 2])
    found = func.grad(loss)(x)
    x.stop_gradient = False
    assert_same_bits([found, norm._mean], [paddle.grad((twin(x) ** 3).sum(), x)[0], twin._mean])
    assert log == ["called"]


def test_random_numbers_are_those_of_a_plain_call():
    def f(x):
        while x.sum() < 5:
            x = x * (1 + paddle.rand([2], "float64"))
        return x.sum()

    paddle.seed(1)
    slope, value = func.grad_and_value(f)(tensor([1, 0.5]))
    after = paddle.rand([2])
    paddle.seed(1)
    assert_same_bits([value, after], [f(tensor([1, 0.5])), paddle.rand([2])])
    assert float(slope @ tensor([1, 0.5])) == pytest.approx(float(value))


def test_a_write_to_the_argument_stays_inside():
    x = tensor([1, 2])
    assert func.grad(lambda x: x.scale_(3).sum())(x).tolist() == [3, 3] and x.tolist() == [1, 2]


def test_a_loop_in_segments_changes_no_bit(monkeypatch):
    def gradient():
        def f(x, w):
            for _ in range(paddle.to_tensor(200)):
                x = (x * w).sin() + w
            return x.sum()

        return jit.to_static(func.grad(f, (0, 1)), full_graph=True)

    x, w, whole = paddle.rand([5]), paddle.rand([5]), gradient()
    expected = whole(x, w)
    monkeypatch.setattr(segments, "_LARGE_BYTES", 0)
    sharing.forget()
    split = gradient()
    assert_same_bits(split(x, w), expected)
    assert str(split.concrete_program).count("loop(") > str(whole.concrete_program).count("loop(")


def test_rows_in_chunks_are_the_same():
    f, x = lambda x: (x[:, None] * x).sin(), paddle.rand([3])
    assert_same_bits(func.jacrev(f, chunk_size=4)(x), func.jacrev(f)(x))


def test_a_pullback_can_be_batched():
    _, pull = func.vjp(lambda x: x * x, tensor([1, 2]))
    assert func.vmap(pull)(paddle.eye(2, dtype="float64"))[0].tolist() == [[2, 0], [0, 4]]


def test_the_laplacian_covers_nests_and_keeps_aux():
    f = lambda p, scale, y: (((p["a"] ** 3).sum() + (p["b"] * y) ** 2) * scale, y + 1)
    found, aux = func.laplacian(f, (0, 2), has_aux=True)(
        {"a": tensor([1, 2]), "b": tensor(3)}, 2.0, tensor(5)
    )
    assert (float(found), float(aux)) == (2 * (18 + 50 + 18), 6)


def test_tied_weights_are_replaced_together():
    net = paddle.nn.Sequential(
        paddle.nn.Linear(1, 1, bias_attr=False), paddle.nn.Linear(1, 1, bias_attr=False)
    )
    net[1].weight = net[0].weight
    net[0].weight.set_value(paddle.full([1, 1], 2.0))
    x, given = paddle.ones([1]), {"0.weight": paddle.full([1, 1], 3.0)}
    assert float(func.functional_call(net, given, x)) == 9
    assert float(func.functional_call(net, given, x, tie_weights=False)) == 6
    assert func.grad(lambda p: func.functional_call(net, p, x).sum())(given)["0.weight"].tolist() == [[6]]


@pytest.mark.parametrize("values", [[1, 2], [-1, -2]])
def test_two_branches_may_share_a_test(values):
    def f(x):
        positive = x.sum() > 0
        y = x * x if positive else x.sin()
        return (y * y if positive else x * 3).sum()

    x = paddle.to_tensor(values, "float64", stop_gradient=False)
    np.testing.assert_allclose(func.grad(f)(x.detach()), paddle.grad(f(x), x)[0], rtol=1e-12)


def with_gradient(rule):
    class Identity(paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x):
            return x * 1

        @staticmethod
        def backward(ctx, grad):
            return rule(grad)

    return lambda x: Identity.apply(x) + x


def with_hook(rule):
    def f(x):
        y = x * 1
        y.register_hook(rule)
        return y + x

    return f


def without_grad(grad):
    with paddle.no_grad():
        return grad * 2


def in_numpy(grad):
    return paddle.to_tensor(grad.numpy() - grad.numpy().mean())


@pytest.mark.filterwarnings("ignore:a function under")
@pytest.mark.parametrize("rule", [without_grad, in_numpy])
@pytest.mark.parametrize("make", [with_gradient, with_hook])
def test_forward_mode_refuses_a_gradient_that_leaves_the_tape(make, rule):
    f, x = make(rule), tensor([1, 2])
    for call in (
        lambda: func.jvp(f, (x,), (x,)),
        lambda: func.jacfwd(f)(x),
        lambda: func.linearize(f, x)[1](x),
        lambda: jit.to_static(func.linearize(f, x)[1])(x),
    ):
        with pytest.raises(RuntimeError, match="off the tape"):
            call()
    assert_same_bits(func.vjp(f, x)[1](x)[0], rule(x) + x)


@pytest.mark.parametrize("make", [with_gradient, with_hook])
def test_forward_mode_takes_a_gradient_of_plain_zeros(make):
    x = tensor([1, 2])
    assert func.jvp(make(paddle.zeros_like), (x,), (x,))[1].tolist() == [1, 2]


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_changing_a_result_changes_no_later_product(needs_gradient):
    w, x = paddle.to_tensor(2.0, "float64", stop_gradient=not needs_gradient), tensor([0, 0])
    f = lambda x: (x * w).exp()
    (y, pull), (z, push) = func.vjp(f, x), func.linearize(f, x)
    y.stop_gradient = True
    y[0] = 0.0
    z.scale_(10.0)
    assert pull(x + 1)[0].tolist() == push(x + 1).tolist() == [2, 2]


def polar_factor(a):
    u, _, vh = paddle.linalg.svd(a)
    return u @ vh


def projector(a, columns=slice(3)):
    vectors = paddle.linalg.eigh(a + a.T)[1][:, columns]
    return vectors @ vectors.T


@pytest.mark.parametrize("is_turned", [False, True], ids=["equal", "blurred"])
def test_the_tangents_of_tied_vectors_are_nan_and_the_others_right(is_turned):
    rng = np.random.default_rng(1)
    q = np.linalg.qr(rng.normal(size=(4, 4)))[0] if is_turned else np.eye(4)
    a, t = tensor(q @ np.diag([1, 1, 1, 3]) @ q.T), tensor(rng.normal(size=(4, 4)))
    for f in (polar_factor, projector):
        assert func.jvp(f, (a,), (t,))[1].isnan().all() and func.laplacian(f)(a).isnan().all()
    top = lambda a: projector(a, slice(3, 4))
    expected = (top(a + t * 1e-6) - top(a - t * 1e-6)) / 2e-6
    np.testing.assert_allclose(func.jvp(top, (a,), (t,))[1], expected, atol=1e-7)


def test_the_hessian_of_distinct_vectors_is_right():
    a = tensor(np.random.default_rng(1).normal(size=(4, 4)))
    f = lambda x: (projector(x) * a).sum()
    found = func.hessian(f)(a)
    np.testing.assert_allclose(found, func.jacrev(func.grad(f))(a), atol=1e-10, equal_nan=False)


def test_an_ordered_dict_keeps_its_class():
    given, f = OrderedDict(a=tensor([1])), lambda p: p if isinstance(p, OrderedDict) else None
    assert type(func.grad(lambda p: f(p)["a"].sum())(given)) is type(func.vmap(f)(given)) is OrderedDict


LINEAR = paddle.nn.Linear(2, 2)


@pytest.mark.parametrize("call, words", [
    (lambda x: func.grad(paddle.sum, 1)(x), "argnums has 1"),
    (lambda x: func.grad(paddle.sum, (0, -1))(x), "twice"),
    (lambda x: func.grad(paddle.sum)(x.astype("int64")), "not int64"),
    (lambda x: func.grad(paddle.sum)(1.0), "only Tensors"),
    (lambda x: func.grad(paddle.sum, has_aux=True)(x), "a pair"),
    (lambda x: func.grad(lambda x: (x.sum(), x))(x), "has_aux=True"),
    (lambda x: func.jvp(paddle.sin, x, x), "tuples"),
    (lambda x: func.jvp(paddle.sin, (x,), ([x],)), "nested like"),
    (lambda x: func.jvp(paddle.sin, (x,), (x.astype("float32"),)), "dtypes"),
    (lambda x: func.jvp(paddle.ones_like, (x,), (x,), strict=True), "must depend"),
    (lambda x: func.vjp(paddle.sin, x)[1](x[:1]), "shapes"),
    (lambda x: func.jacrev(paddle.sin)(x * 1j), "real tensors"),
    (lambda x: func.functional_call(LINEAR, {"wait": x}, x), "no parameter or buffer 'wait'"),
    (lambda x: func.functional_call(LINEAR, {"bias": x}, x, strict=True), "weight"),
    (lambda x: func.stack_module_state([LINEAR, paddle.nn.Linear(2, 3)]), "differ"),
])  # fmt: skip
def test_bad_arguments_are_named(call, words):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=words):
        call(tensor([1, 2]))
