"""Gradients of static programs, and the executor, cloning and scopes that checking them takes."""

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from numpy_reference import assert_close, numeric_jacobian
from paddle import base
from paddle.autograd.backward_utils import ValueDict
from paddle.base import core
from paddle.base.backward import _append_grad_suffix_, _as_list
from paddle.base.framework import in_pir_mode


def variable(name, shape, dtype="float64"):
    value = paddle.static.data(name=name, shape=shape, dtype=dtype)
    value.stop_gradient = False
    value.persistable = True
    return value


# name: (function, input shapes)
OPS = {
    "tanh": (paddle.tanh, [(2, 3)]),
    "sigmoid": (F.sigmoid, [(2, 3)]),
    "sin": (paddle.sin, [(2, 3)]),
    "cos": (paddle.cos, [(2, 3)]),
    "exp": (paddle.exp, [(2, 3)]),
    "log": (paddle.log, [(2, 3)]),
    "pow": (lambda x: paddle.pow(x, 3.5), [(2, 3)]),
    "add": (lambda x, y: paddle.sin(x + y), [(2, 3), (3,)]),
    "multiply": (paddle.multiply, [(2, 3), (2, 3)]),
    "divide": (paddle.divide, [(2, 3), (2, 3)]),
    "matmul": (paddle.matmul, [(2, 3), (3, 4)]),
    "sum": (lambda x: paddle.sin(paddle.sum(x, axis=0)), [(2, 3)]),
    "reshape": (lambda x: paddle.tanh(paddle.reshape(x, [3, 2])), [(2, 3)]),
}
PADDLE_STOPS_AT = {"exp": 1, "log": 2, "divide": 2, "reshape": 2}  # it lacks the next gradient op

each_op = pytest.mark.parametrize(
    "name, orders",
    [pytest.param(name, range(1, PADDLE_STOPS_AT.get(name, 3) + 1), id=name) for name in OPS]
    + [
        pytest.param(name, range(n + 1, 4), id=f"{name}_higher", marks=pytest.mark.beyond_paddle)
        for name, n in PADDLE_STOPS_AT.items()
    ],
)


class Tower:
    """A program that holds an op and its gradients to some order.

    levels[n] holds the gradients of levels[n - 1], weighted by new cotangent inputs, in every
    input that came before those cotangents. An entry is None where nothing flows.
    """

    def __init__(self, rng, place, name, order):
        fn, shapes = OPS[name]
        self.rng, self.feed, self.inputs = rng, {}, []
        self.program, self.executor = paddle.static.Program(), paddle.static.Executor(place)
        with paddle.static.program_guard(self.program, paddle.static.Program()):
            self.levels = [[fn(*[self.new_input(shape) for shape in shapes])]]
            for _ in range(order):
                self.sources = list(self.inputs)
                self.targets = [v for v in self.levels[-1] if v is not None]
                cotangents = [self.new_input(v.shape) for v in self.targets]
                self.levels.append(paddle.static.gradients(self.targets, self.sources, cotangents))

    def new_input(self, shape):
        name = f"in{len(self.inputs)}"
        self.feed[name] = self.rng.uniform(0.4, 1.4, size=tuple(shape))
        self.inputs.append(variable(name, shape))
        return self.inputs[-1]

    def top(self):
        """The values of the last level."""
        grads = self.levels[-1]
        found = self.executor.run(self.program, self.feed, [g for g in grads if g is not None])
        return [None if g is None else found.pop(0) for g in grads]

    def below_top(self, *inputs):
        """The level before it as one vector, at other inputs."""
        outs = self.executor.run(self.program, dict(zip(self.feed, inputs)), self.targets)
        return np.concatenate([out.ravel() for out in outs])


@each_op
def test_each_order_is_the_derivative_of_the_one_below(rng, place, program, name, orders):
    for order in orders:
        tower = Tower(rng, place, name, order)
        arrays = list(tower.feed.values())
        weights = np.concatenate([a.ravel() for a in arrays[len(tower.sources) :]])
        for i, got in enumerate(tower.top()):
            want = (numeric_jacobian(tower.below_top, arrays, i) @ weights).reshape(arrays[i].shape)
            assert_close(np.zeros_like(want) if got is None else got, want, 1e-5)


@each_op
def test_eager_gradients_equal_static_ones(rng, place, name, orders):
    fn, shapes = OPS[name]
    for order in orders:
        paddle.enable_static()
        tower = Tower(rng, place, name, order)
        expected = tower.top()
        paddle.disable_static(place)

        tensors = [paddle.to_tensor(a, stop_gradient=False) for a in tower.feed.values()]
        used, level = len(shapes), [fn(*tensors[: len(shapes)])]
        for n in range(1, order + 1):
            targets = [t for t in level if t is not None]
            sources, cotangents = tensors[:used], tensors[used : used + len(targets)]
            level = paddle.grad(targets, sources, cotangents, create_graph=n < order, allow_unused=True)
            assert [t is None for t in level] == [v is None for v in tower.levels[n]]
            used += len(targets)
        for got, want in zip(level, expected, strict=True):
            if want is not None:
                assert_close(got, want)


def test_one_hot_cotangents_read_out_a_jacobian(rng, place, program):
    a, b = rng.normal(size=(2, 3)), rng.normal(size=(3, 2))
    x, w, dy = variable("x", [2, 3]), variable("w", [3, 2]), variable("dy", [2, 2])
    (dx,) = base.gradients(paddle.tanh(paddle.matmul(x, w)), x, dy)
    executor = paddle.static.Executor(place)
    columns = [
        executor.run(program, {"x": a, "w": b, "dy": unit}, fetch_list=[dx])[0].ravel()
        for unit in np.eye(4).reshape(4, 2, 2)
    ]
    assert_close(np.transpose(columns), numeric_jacobian(lambda a: np.tanh(a @ b), [a], 0))


def test_inputs_that_are_unused_stopped_or_integer_get_none(place, program):
    x, unused = variable("x", [3]), variable("unused", [3])
    stopped = paddle.static.data("stopped", [3], "float64")
    counts = paddle.static.data("counts", [3], "int64")
    assert stopped.stop_gradient
    y = x * stopped * paddle.cast(counts, "float64")
    dx, *others = base.gradients([y], [x, unused, stopped, counts])
    assert [g is None for g in others] == [True] * 3
    feed = {"x": np.ones(3), "unused": np.ones(3), "stopped": np.full(3, 0.5)}
    feed["counts"] = np.array([2, 4, 8], "int64")
    assert_close(paddle.static.Executor(place).run(feed=feed, fetch_list=[dx])[0], [1, 2, 4])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_data_value_describes_itself(program, dtype):
    x = variable("signal", (2, 5), np.dtype(dtype).type)
    assert in_pir_mode() and isinstance(x, paddle.pir.Value)
    assert x.get_defining_op().attrs()["name"] == x.name == "signal"
    assert list(x.shape) == [2, 5] and x.persistable
    assert x.dtype == getattr(paddle, dtype) and x.dtype == getattr(core.DataType, dtype.upper())
    assert x.dtype not in [paddle.int64, core.DataType.INT32]


def test_nested_fetch_lists_come_back_flat(place, program):
    x = variable("x", [2])
    executor = paddle.static.Executor(place)
    assert executor.run(paddle.static.default_startup_program()) == []
    double, square = x * 2, x * x
    fetch_list = [(square, double), [x + 1, square]]
    outs = executor.run(program=program, feed={"x": np.array([3.0, 5.0])}, fetch_list=fetch_list)
    assert all(isinstance(out, np.ndarray) for out in outs)
    assert_close(outs, [[9, 25], [6, 10], [4, 6], [9, 25]])


def test_a_program_can_grow_after_it_has_run(place, program):
    x, feed = variable("x", [2]), {"x": np.array([3.0, 5.0])}
    executor, y = paddle.static.Executor(place), x * x * x
    for expected in ([27, 125], [27, 75], [18, 30]):
        assert_close(executor.run(feed=feed, fetch_list=[y])[0], expected)
        (y,) = base.gradients(y, x)


def test_gradients_added_to_a_clone_leave_the_original_alone(place, program):
    x = variable("x", [2])
    y = paddle.sin(x)
    size = len(program.global_block().ops)
    clone, (originals, copies) = base.libpaddle.pir.clone_program(program)
    twin = ValueDict()
    for original, copy in zip(originals, copies, strict=True):
        twin[original] = copy
    assert y in twin and not twin[y].is_same(y) and twin[y] not in twin
    assert twin[program.global_block().ops[0].result(0)].is_same(twin[x])
    with paddle.static.program_guard(clone):
        grads = base.gradients([twin[y]], [twin[x]])
    assert len(program.global_block().ops) == size < len(clone.global_block().ops)
    a = np.array([0.3, 1.1])
    assert_close(paddle.static.Executor(place).run(clone, {"x": a}, grads)[0], np.cos(a))


def test_program_clone_is_independent(place, program):
    paddle.exp(variable("x", [2]))
    clone = program.clone()
    copied = clone.global_block().ops[-1].result(0)
    with paddle.static.program_guard(clone):
        doubled = copied + copied
    assert [op.name() for op in program.global_block().ops] == ["pd_op.data", "pd_op.exp"]
    a = np.array([0.3, 1.1])
    assert_close(paddle.static.Executor(place).run(clone, {"x": a}, [doubled])[0], 2 * np.exp(a))


# Scopes, and programs whose variables are addressed by name


@pytest.mark.parametrize("dtype, kind", [("float32", "float"), ("float64", "double")])
def test_a_scope_holds_tensors_that_can_be_edited_by_flat_index(place, dtype, kind):
    scope, data = paddle.static.Scope(), np.arange(6, dtype=dtype).reshape(3, 2)
    assert scope.find_var("cell") is None
    scope.var("cell").get_tensor().set(data, place)
    tensor = scope.find_var("cell").get_tensor()
    assert getattr(tensor, f"_get_{kind}_element")(3) == 3.0
    getattr(tensor, f"_set_{kind}_element")(4, -1.5)
    stored = np.array(scope.var("cell").get_tensor())
    assert stored.dtype == dtype
    assert_close(stored, [[0, 1], [2, 3], [-1.5, 5]])
    assert data[2, 0] == 4  # set() made a copy
    assert base.executor.global_scope().find_var("cell") is None


def test_named_gradients_read_their_inputs_from_the_scope(rng, place, old_program):
    x = variable("x", [2, 3])
    y = x * x * x
    assert not in_pir_mode() and isinstance(y, base.framework.Variable)
    assert x.shape == (2, 3) and x.dtype == paddle.float64

    size, clone = len(old_program.global_block().ops), old_program.clone()
    (block,) = clone.blocks
    cotangent_name = _append_grad_suffix_(y.name)
    assert cotangent_name == y.name + "@GRAD"
    assert block.has_var(y.name) and not block.has_var(cotangent_name)
    dy = block.create_var(name=cotangent_name, shape=y.shape, dtype=np.float64, persistable=True)
    grads = base.gradients(block.var(y.name), _as_list(block.var("x")), dy)
    assert [g.name for g in grads] == ["x@GRAD"]
    assert len(old_program.global_block().ops) == size

    scope, executor = base.executor.global_scope(), base.Executor(place)
    a, c = rng.normal(size=(2, 2, 3))
    scope.var("x").get_tensor().set(a, place)
    scope.var(cotangent_name).get_tensor().set(c, place)
    assert_close(executor.run(clone, scope=scope, fetch_list=grads)[0], 3 * a**2 * c)
    scope.find_var("x").get_tensor()._set_double_element(5, 0.25)
    a[1, 2] = 0.25
    assert_close(executor.run(old_program, scope=scope, fetch_list=[y])[0], a**3)


def test_named_gradients_to_third_order(rng, place, old_program):
    x, a = variable("x", [4]), rng.normal(size=4)
    y, weight, scope = (x * x) * (x * x), 1.0, base.executor.global_scope()
    for order in range(3):
        c = rng.normal(size=4)
        dy = old_program.global_block().create_var(
            name=f"weight{order}", shape=y.shape, dtype=np.float64, persistable=True
        )
        scope.var(dy.name).get_tensor().set(c, place)
        (y,), weight = base.gradients([y], [x], [dy]), weight * c
    (actual,) = base.Executor(place).run(old_program, feed={"x": a}, scope=scope, fetch_list=(y,))
    assert_close(actual, 24 * a * weight)
    assert_close(np.array(scope.find_var("x").get_tensor()), a)  # a persistable feed stays behind
