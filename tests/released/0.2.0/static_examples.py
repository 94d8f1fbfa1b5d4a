import numpy as np

import oarlock as paddle
from oarlock import static

paddle.enable_static()
x, y = static.data("x", [None, 3]), static.data("y", [None, 1])
prediction = static.nn.fc(x, 1)
loss = paddle.nn.functional.mse_loss(prediction, y)
test = static.default_main_program().clone(for_test=True)
paddle.optimizer.SGD(0.2).minimize(loss)

executor = static.Executor()
executor.run(static.default_startup_program())
rows = np.random.default_rng(0).normal(size=(32, 3)).astype("float32")
for _ in range(100):
    executor.run(feed={"x": rows, "y": rows.sum(1, keepdims=True)}, fetch_list=[loss])
(six,) = executor.run(test, {"x": [[1.0, 2.0, 3.0]]}, [prediction])
assert abs(six - 6) < 1e-3


with static.program_guard(static.Program()):
    base, count = static.data("base", [], "float64"), static.data("count", [], "int64")
    base.stop_gradient = False
    start = [paddle.zeros([], "int64"), paddle.ones([], "float64")]
    _, power = static.nn.while_loop(lambda i, _: i < count, lambda i, p: (i + 1, p * base), start)
    (slope,) = static.gradients(power, base)
    (curvature,) = static.gradients(slope, base)
    assert executor.run(feed={"base": 2.0, "count": 3}, fetch_list=["base@GRAD", curvature]) == [12, 12]


from oarlock.base import core

with static.program_guard(program := static.Program()):
    a, b, dy = (static.data(name, [2]) for name in ("a", "b", "dy"))
    ratio = a / b
    (da,), (db,) = core.call_vjp(ratio.get_defining_op(), [[a], [b]], [[ratio]], [[dy]], [[False], [False]])
assert [op.name() for op in program.global_block().ops[3:]] == ["pd_op.divide", "pd_op.divide_grad"]
print(program)


from oarlock import fluid

block = fluid.Program().global_block()
left, right = block.create_var("left", [2, 3]), block.create_var("right", [2])
op = block.append_op(
    "elementwise_add", {"X": left, "Y": right}, {"Out": block.create_var("out")}, {"axis": 0}
)
(backward,), _ = fluid.core.get_grad_op_desc(op.desc, set(), [])
block.desc.append_op().copy_from(backward)
ones = np.ones((2, 3), "float32")
feed = {"left": ones, "right": [1.0, 2.0], "out@GRAD": ones}
assert executor.run(block.program, feed, ["right@GRAD"])[0].tolist() == [3, 3]
