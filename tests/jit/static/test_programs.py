"""Building, inspecting and running programs, and what bad input says."""

import copy
import threading
import traceback

import numpy as np
import pytest

import oarlock as paddle
from oarlock import nn, static
from oarlock.base import core
from oarlock.static.nn import cond, while_loop

ONES = np.ones((2, 3), "float32")


def names(block):
    return [op.name().removeprefix("pd_op.") for op in block.ops]


def test_modes(executor):
    seen = []
    thread = threading.Thread(target=lambda: seen.append(paddle.in_dynamic_mode()))
    thread.start()
    thread.join()
    assert seen == [True] and not paddle.in_dynamic_mode()
    x = static.data("x", [None, 3])
    paddle.disable_static()
    assert paddle.in_dynamic_mode() and x.shape == [-1, 3] and x.stop_gradient
    assert executor.run(feed={"x": ONES}, fetch_list=x)[0].shape == (2, 3)
    with pytest.raises(AssertionError, match="enable_static"):
        static.data("y", [1])


def test_a_program_compiles_once_for_each_signature_and_again_when_it_changes(executor):
    x = static.data("x", [None, 3])
    y, counts = x * 2, []
    for rows, fetch in [(2, y), (2, y), (1, y), (2, y), (2, x)]:
        executor.run(feed={"x": ONES[:rows]}, fetch_list=[fetch])
        counts.append(executor.stats.captures)
    y[0] = 5
    assert executor.run(feed={"x": ONES}, fetch_list=[y])[0].tolist() == [[5] * 3, [2] * 3]
    assert [*counts, executor.stats.captures] == [1, 1, 2, 2, 3, 4]


def test_many_signatures_share_one_graph(executor):
    total = static.data("x", [None]).sum()
    assert [executor.run(feed={"x": [1.0] * n}, fetch_list=total)[0] for n in range(12)] == list(range(12))
    assert executor.stats.captures == 9


def test_results_and_the_scope_own_their_memory(executor):
    first, second = (static.create_global_var([2], 1, "float32", True) for _ in range(2))
    executor.run(static.default_startup_program())
    executor.run(fetch_list=[first])[0][0] = 7
    static.global_scope().find_var(second.name).get_tensor()._set_float_element(1, 9)
    assert [a.tolist() for a in executor.run(fetch_list=[first, second])] == [[1, 1], [1, 9]]


def test_a_failed_or_pruned_run_changes_nothing(executor):
    steps, index = static.create_global_var([1], 0, "int64", True), static.data("index", [1], "int64")
    paddle.increment(steps)
    picked = paddle.gather(paddle.arange(3), index)
    executor.run(static.default_startup_program())
    with pytest.raises((IndexError, ValueError)) as caught:
        executor.run(feed={"index": [5]}, fetch_list=[picked])
    assert any("picked = paddle.gather(" in frame.line for frame in traceback.extract_tb(caught.tb))
    executor.run(feed={"index": [1]}, fetch_list=[picked], use_prune=True)
    assert np.array(steps.get_value()) == 0
    executor.run()
    assert np.array(steps.get_value()) == 1


def test_state_dict_and_shared_names(executor):
    x = static.data("x", [2, 3])
    a, b = (static.nn.fc(x, 1, weight_attr="w", bias_attr=False) for _ in range(2))
    paddle.optimizer.Momentum(0.5, 0.0).minimize((a + b).sum())
    main = static.default_main_program()
    executor.run(static.default_startup_program())
    assert [list(main.state_dict(mode)) for mode in ("param", "opt")] == [["w"], ["w_velocity_0"]]
    with pytest.raises(ValueError, match=r"'w_velocity_0' must be float32\[3, 1\]"):
        main.set_state_dict({"w": np.full((3, 1), 9, "float32"), "w_velocity_0": ONES})
    assert np.array(main.state_dict()["w"]).max() < 9
    main.set_state_dict({"w": np.ones((3, 1), "float32")})
    assert executor.run(feed={"x": ONES}, fetch_list=["w", "w@GRAD"])[1].tolist() == [[4]] * 3
    assert np.array(main.state_dict()["w"]).tolist() == [[-1]] * 3


def test_a_copied_layer_starts_equal_and_a_seeded_program_repeats(executor):
    layer = nn.Linear(2, 2)
    twin, found = copy.deepcopy(layer), []
    for seed in (3, 3, 4):
        static.default_startup_program().random_seed = seed
        executor.run(static.default_startup_program())
        found.append([np.array(each.weight.get_value()).tolist() for each in (layer, twin)])
    assert twin.weight.name != layer.weight.name and found[0][0] == found[0][1]
    assert found[0] == found[1] != found[2]


def test_operations_of_gradients_and_control_flow(executor):
    x = static.data("x", [None, 3])
    x.stop_gradient = False
    with static.name_scope("inner"):
        y = paddle.nn.functional.softmax(x.transpose([1, 0]), axis=0)
    static.gradients(y, x, y)
    z = cond(y.max() > 0, lambda: y.exp(), lambda: y)
    static.gradients(z, x, z)
    main = static.default_main_program()
    assert names(main.global_block()) == [
        *("data", "transpose", "softmax", "softmax_grad", "transpose_grad"),
        *("full_int_array", "max", "greater_than", "if", "if_grad"),
    ]
    assert [names(block) for block in main.blocks[1:]] == [["exp"], []]
    assert y.get_defining_op().attrs() == {"axis": 0, "op_namescope": "/inner/"}
    assert [op.name() for op in x.all_used_ops()][0] == "pd_op.transpose"
    assert '"pd_op.exp" (%2) {} -> float32[3, -1]' in str(main)


def test_call_vjp_of_a_composite_and_of_a_repeated_operand(executor):
    x, dy = static.data("x", [2, 3]), static.data("dy", [2, 3])
    found = []
    for y in (paddle.divide(x, x), paddle.nn.functional.softsign(x)):
        op = y.get_defining_op()
        operands = [[value] for value in op.operands_source()]
        found += core.call_vjp(op, operands, [[y]], [[dy]], [[False]] * len(operands))
    results = executor.run(feed={"x": ONES * 4, "dy": ONES}, fetch_list=found)
    np.testing.assert_allclose([result[0, 0] for result in results], [0.25, -0.25, 0.04], 1e-6)
    assert core.has_vjp(op) and not core.has_vjp(x.get_defining_op())


def test_a_gradient_that_a_run_does_not_reach_is_zeros(executor):
    x, w = static.data("x", [2, 3]), static.data("w", [2, 3])
    x.stop_gradient = w.stop_gradient = False
    stopped = x * 3
    stopped.stop_gradient = True
    blocked = x * 5
    y = cond(x.sum() > 0, lambda: x * stopped * blocked, lambda: w.sqrt())
    grads = static.gradients(y, [x, w], no_grad_set=[blocked])
    assert [g[0, 0] for g in executor.run(feed={"x": ONES, "w": 0 * ONES}, fetch_list=grads)] == [15, 0]
    with pytest.raises(RuntimeError, match="stop_gradient cannot change"):
        stopped.stop_gradient = False


def test_python_in_a_program(executor, capsys):
    x = static.data("x", [None, 3])
    x.stop_gradient = False
    out = static.default_main_program().current_block().create_var("out", [-1, 3], "float32")
    static.py_func(np.tanh, x, out, lambda y, dy: dy * (1 - y * y), skip_vars_in_backward_input=x)
    shown = static.Print(out, first_n=1, message="seen", summarize=2)
    static.nn.control_flow.Assert(x.min() > 0, [x], summarize=1)
    (grad,) = static.gradients(shown, x)
    for _ in range(2):
        np.testing.assert_allclose(executor.run(feed={"x": ONES}, fetch_list=grad)[0], 1 - np.tanh(ONES) ** 2)
    printed = capsys.readouterr().out
    assert printed.count("message: seen") == 2 and "Variable: out@GRAD" in printed
    with pytest.raises(ValueError, match=r"(?s)Assert is false.*data\[0\]: \[-1.0\]"):
        executor.run(feed={"x": -ONES})


@pytest.mark.parametrize("wrap", [lambda f: f, paddle.jit.to_static(full_graph=True)])
def test_assert_in_dynamic_mode(wrap):
    @wrap
    def checked(x):
        static.nn.control_flow.Assert(x.min() > 0, [x], summarize=1)
        return x * 2

    assert checked(paddle.ones([2])).tolist() == [2, 2]
    with pytest.raises(ValueError, match=r"(?s)Assert is false.*data\[0\]: \[-1.0\]"):
        checked(-paddle.ones([2]))


def test_the_older_division_keeps_integers():
    from oarlock import fluid

    quotient = fluid.layers.elementwise_div(paddle.to_tensor([7, -7]), paddle.to_tensor([2]))
    assert quotient.dtype == paddle.int64 and quotient.tolist() == [3, -3]


def test_a_list_of_one_attribute_serves_every_input_of_fc(executor):
    x = static.data("x", [None, 3])
    y = static.nn.fc([x, x], 1, weight_attr=[nn.initializer.Constant(1.0)])
    executor.run(static.default_startup_program())
    assert executor.run(feed={"x": ONES}, fetch_list=[y])[0].tolist() == [[6], [6]]


def test_one_variance_for_rows_of_a_dynamic_width(executor):
    x = static.data("x", [None, None])
    loss = nn.functional.gaussian_nll_loss(x, x, x.mean(1))
    assert executor.run(feed={"x": ONES}, fetch_list=[loss]) == [0]


def test_the_older_spelling_trains(executor):
    from paddle import fluid

    x, y = fluid.layers.data("x", [3]), fluid.layers.data("y", [1], dtype="int64")
    hidden = fluid.layers.dropout(fluid.layers.fc(x, 8, act="relu", param_attr=fluid.initializer.MSRA()), 0.1)
    loss = fluid.layers.reduce_mean(fluid.layers.cross_entropy(fluid.layers.fc(hidden, 2, act="softmax"), y))
    fluid.optimizer.AdamOptimizer(0.1, regularization=fluid.regularizer.L2Decay(1e-4)).minimize(loss)
    executor.run(fluid.default_startup_program())
    feed = fluid.DataFeeder([x, y], fluid.CPUPlace()).feed([([1, 0, 0], 0), ([0, 1, 0], 1)])
    losses = [executor.run(feed=feed, fetch_list=[loss.name])[0] for _ in range(30)]
    assert losses[-1] < 0.1 * losses[0]


def foreign():
    with static.program_guard(static.Program()):
        return static.data("alien", [1])


def escaped(x):
    kept = []
    cond(x.sum() > 0, lambda: kept.append(x * 2), lambda: None)
    return kept[0]


def eager_layer():
    with paddle.base.dygraph.guard():
        return nn.Linear(3, 1)


def append(x, type="sum", inputs="X", outputs="Out", **attrs):
    return x.block.append_op(type, {inputs: x}, {outputs: "result"}, attrs)


@pytest.mark.parametrize(
    ("act", "error", "match"),
    [
        (lambda run, x: run(fetch_list=x * 2), ValueError, "feed has no 'x'"),
        (
            lambda run, x: run(None, {"x": ONES.T}, x),
            ValueError,
            r"'x' must be float32\[-1, 3\], but is float32\[3, 2\]",
        ),
        (lambda run, x: run(None, {"x": np.ones((2, 3))}, x), ValueError, "'x' must be float32.*float64"),
        (lambda run, x: run(None, [ONES], x), TypeError, "feed must be a dict"),
        (lambda run, x: run(fetch_list=foreign()), ValueError, "alien.*another program"),
        (lambda run, x: run(fetch_list="nowhere"), ValueError, "'nowhere'"),
        (lambda run, x: run(fetch_list=[None]), TypeError, "None"),
        (lambda run, x: run(None, {"x": ONES}, escaped(x)), ValueError, "inside a branch"),
        (
            lambda run, x: run(None, {"x": ONES}, static.nn.fc(x, 1, name="f")),
            RuntimeError,
            "'f.w_0'.*startup",
        ),
        (
            lambda run, x: run(None, {"x": ONES[:1]}, x.squeeze()),
            ValueError,
            "(?s)squeeze.*fixed sizes.*test_programs",
        ),
        (lambda run, x: x + foreign(), ValueError, "(?s)alien.*another program.*test_programs.py"),
        (lambda run, x: escaped(x) + 1, ValueError, "inside a branch"),
        (lambda run, x: bool(x.sum() > 0), TypeError, "static.nn.cond"),
        (lambda run, x: x.numpy(), RuntimeError, "fetch"),
        (lambda run, x: x.unbind(0), TypeError, "fixed size"),
        (lambda run, x: x.sum().backward(), RuntimeError, "minimize"),
        (
            lambda run, x: paddle.optimizer.SGD(0.1, nn.Linear(1, 1).parameters()).step(),
            RuntimeError,
            "minimize",
        ),
        (lambda run, x: eager_layer()(x), RuntimeError, "made in dynamic mode"),
        (lambda run, x: nn.Linear(3, 1, nn.initializer.Assign(x[0])), ValueError, "cannot depend on x"),
        (lambda run, x: [static.nn.fc(x, n, 1, "w") for n in (1, 2)], ValueError, "'w' is"),
        (lambda run, x: static.data("y", [-2]), ValueError, "-2"),
        (lambda run, x: cond(x > 0, lambda: x, lambda: x), ValueError, "one element"),
        (lambda run, x: cond(x.sum() > 0, lambda: x, lambda: x[0]), ValueError, "dtype or rank"),
        (lambda run, x: cond(x.sum() > 0, lambda: (x, x), lambda: x), ValueError, "structure"),
        (lambda run, x: cond(x.sum() > 0, lambda: x), TypeError, "None"),
        (
            lambda run, x: while_loop(lambda a: a.sum() > 0, lambda a: (a, a), [x]),
            ValueError,
            "2 values for 1",
        ),
        (lambda run, x: static.gradients(x, x, x[0]), ValueError, "target_gradients"),
        (lambda run, x: append(x, "no_such_op"), ValueError, "'no_such_op'"),
        (lambda run, x: append(x, inputs="Z"), ValueError, "'sum'"),
        (lambda run, x: append(x, outputs="Z"), ValueError, "'Z'"),
        (lambda run, x: append(x, colour=1), ValueError, "colour"),
    ],
)
def test_bad_input(executor, act, error, match):
    with pytest.raises(error, match=match):
        act(executor.run, static.data("x", [None, 3]))


def test_an_unknown_feed_is_named(executor):
    with pytest.warns(UserWarning, match="'z'"):
        executor.run(feed={"z": ONES})


def test_a_layers_state_is_loaded_once_and_not_at_every_step(executor, tmp_path):
    layer, path = nn.Linear(3, 1, bias_attr=False), str(tmp_path / "layer.pdparams")
    loss = layer(static.data("x", [2, 3])).sum()
    layer.set_state_dict({"weight": np.ones((3, 1), "float32")})
    paddle.optimizer.SGD(0.25).minimize(loss)
    executor.run(static.default_startup_program())
    steps = lambda: [executor.run(feed={"x": ONES}, fetch_list=loss)[0] for _ in range(2)]
    assert steps() == [6, 3]
    paddle.save(layer.state_dict(), path)
    assert steps() == [0, -3]
    layer.set_state_dict(paddle.load(path))
    assert steps() == [0, -3]


def test_a_clones_inputs_are_its_own(executor):
    x = static.data("x", [1])
    twin = static.default_main_program().clone().global_block().var("x")
    twin.stop_gradient = False
    assert x.stop_gradient and static.gradients(twin, twin)[0].block is twin.block
    assert names(x.block) == ["data"]


@pytest.mark.parametrize(
    "dtype, numbers", [("int32", [2**40]), ("uint8", [-1]), ("bool", [2]), ("float32", [1j])]
)
def test_a_python_number_that_the_dtype_cannot_hold_is_not_fed(executor, dtype, numbers):
    x = static.data("x", [1], dtype)
    assert executor.run(feed={"x": [1]}, fetch_list=[x])[0] == 1
    with pytest.raises(ValueError, match=f"the feed 'x' must be {dtype}"):
        executor.run(feed={"x": numbers}, fetch_list=[x])


def test_older_functions_keep_their_own_arguments(executor):
    from paddle import fluid

    layers, x, count = fluid.layers, static.data("x", [2, 2]), static.data("count", [1])
    fetches = [layers.argmax(x), layers.concat(input=[x[0], layers.pow(x[1], factor=2.0)])]
    fetches += [layers.increment(count, 2, False), count]
    found = executor.run(feed={"x": [[1, 5], [3, 2]], "count": [1]}, fetch_list=fetches)
    assert [array.tolist() for array in found] == [[1, 0], [1, 5, 9, 4], [3], [1]]
    weight = static.create_parameter([1], "float32")
    assert fluid.optimizer.SGD(0.1, [weight])._parameter_list[0] is weight


def test_a_branch_knows_its_operation(executor):
    x = static.data("x", [2])
    cond(x.sum() > 0, lambda: x * 2, lambda: x)
    program = static.default_main_program()
    (branch,) = [op for op in program.global_block().ops if op.name() == "pd_op.if"]
    assert [block.parent_op for block in branch.blocks()] == [branch, branch]
    assert program.num_blocks == 3


def test_a_tensor_of_a_scope_gives_its_elements():
    tensor = static.Scope().var("a").get_tensor()
    assert not tensor._is_initialized()
    tensor.set(np.array([1, 2], "float32"), paddle.CPUPlace())
    assert tensor._is_initialized() and tensor._get_float_element(1) == 2


def test_the_switches_for_primitives():
    asked = lambda: (core._is_bwd_prim_enabled(), core._is_fwd_prim_enabled(), core._is_all_prim_enabled())
    seen = [asked()]
    try:
        core._set_prim_all_enabled(True)
        seen.append(asked())
        core._set_prim_forward_enabled(False)
        seen.append(asked())
    finally:
        core._set_prim_all_enabled(False)
    assert seen == [(False, False, False), (True, True, True), (True, False, False)]


def test_the_generator_tells_its_seed():
    assert paddle.seed(5).initial_seed() == paddle.get_rng_state()[0].current_seed() == 5


def test_a_clone_stores_a_persistable_result(executor):
    kept = static.data("x", [2, 3]) * 2
    kept.name, kept.persistable = "kept", True
    executor.run(static.default_main_program().clone(), feed={"x": ONES}, fetch_list=[kept])
    assert np.array(static.global_scope().find_var("kept").get_tensor()).tolist() == [[2] * 3] * 2
