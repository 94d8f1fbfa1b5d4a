"""Classic static scripts. They run on Paddle too: `python scripts.py` there writes `recorded.json`."""

import json
from pathlib import Path

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn, static

RECORDED = Path(__file__).with_name("recorded.json")
SCRIPTS = {}


def script(function=None, *, old=False):
    """`old` marks what Paddle 3.3.1 runs only in its older representation."""
    if function is None:
        return lambda function: script(function, old=old)

    def run():
        guard = paddle.pir_utils.OldIrGuard if old else paddle.pir_utils.IrGuard
        with guard(), static.scope_guard(static.Scope()), paddle.utils.unique_name.guard():
            programs = paddle.base.Program if old else static.Program
            with (paddle.base if old else static).program_guard(programs(), programs()):
                found = function(np.random.default_rng(0), static.Executor(paddle.CPUPlace()))
        return [np.asarray(item).tolist() for item in found]

    SCRIPTS[function.__name__] = run
    return function


def sample(rng, *shape):
    return rng.normal(size=shape).astype("float32")


def start(executor):
    """Runs the startup program, and then sets the trainable parameters by their names, alike on both sides."""
    defaults = static if paddle.framework.use_pir_api() else paddle.base
    executor.run(defaults.default_startup_program())
    main, names = defaults.default_main_program(), []
    for parameter in sorted(main.global_block().all_parameters(), key=lambda p: p.name):
        if not parameter.stop_gradient:
            names.append(f"{parameter.name} {list(parameter.shape)}")
            values = 0.3 * sample(np.random.default_rng(len(names)), *parameter.shape)
            static.global_scope().find_var(parameter.name).get_tensor().set(values, paddle.CPUPlace())
    return main, names


def held(name):
    return np.array(static.global_scope().find_var(name).get_tensor())


@script
def fit_a_line(rng, executor):
    x, y = static.data("x", [None, 13]), static.data("y", [None, 1])
    loss = paddle.mean(F.square_error_cost(static.nn.fc(x, 1), y))
    paddle.optimizer.SGD(learning_rate=0.05).minimize(loss)
    main, names = start(executor)
    batches = [{"x": sample(rng, n, 13), "y": sample(rng, n, 1)} for n in (20, 20, 1, 7)]
    return [names, x.shape, *(executor.run(main, feed, [loss])[0] for feed in batches), held("fc_0.w_0")]


def optimiser_script(name, make, old=False):
    def function(rng, executor):
        x, label = static.data("x", [-1, 5]), static.data("label", [-1, 1], "int64")
        net = nn.Sequential(nn.Linear(5, 4), nn.ReLU(), nn.Linear(4, 3))
        loss = F.cross_entropy(net(x), label)
        schedule = paddle.optimizer.lr.StepDecay(0.1, step_size=1, gamma=0.5)
        make(schedule).minimize(loss)
        main, names = start(executor)
        losses = []
        for _ in range(4):
            losses += executor.run(
                main, {"x": sample(rng, 6, 5), "label": rng.integers(0, 3, (6, 1))}, [loss]
            )
            schedule.step()
        return [names, losses, held(net[0].weight.name)]

    function.__name__ = name
    script(function, old=old)


optimiser_script(
    "adam_global_norm", lambda lr: paddle.optimizer.Adam(lr, grad_clip=nn.ClipGradByGlobalNorm(0.1))
)
optimiser_script(
    "adamw_by_value", lambda lr: paddle.optimizer.AdamW(lr, grad_clip=nn.ClipGradByValue(0.05)), old=True
)
optimiser_script(
    "momentum_decay_by_norm",
    lambda lr: paddle.optimizer.Momentum(lr, weight_decay=0.1, grad_clip=nn.ClipGradByNorm(0.2)),
)
optimiser_script(
    "rmsprop_l1", lambda lr: paddle.optimizer.RMSProp(lr, weight_decay=paddle.regularizer.L1Decay(0.01))
)


@script(old=True)
def conv_net_and_its_test_clone(rng, executor):
    image, label = static.data("image", [None, 1, 8, 8]), static.data("label", [None, 1], "int64")
    hidden = static.nn.batch_norm(static.nn.conv2d(image, 3, 3, padding=1, bias_attr=False), act="relu")
    hidden = F.dropout(F.max_pool2d(hidden, 2), 1e-9)  # drops nothing, so that the two sides agree
    scores = static.nn.fc(hidden, 4, activation="softmax")
    loss = F.cross_entropy(scores, label, use_softmax=False)
    accuracy = static.accuracy(scores, label)
    halved = F.dropout(scores, 0.5, mode="downscale_in_infer")
    test = paddle.base.default_main_program().clone(for_test=True)
    paddle.optimizer.Momentum(0.05).minimize(loss)
    main, names = start(executor)
    feeds = [{"image": sample(rng, 5, 1, 8, 8), "label": rng.integers(0, 4, (5, 1))} for _ in range(3)]
    trained = [executor.run(main, feed, [loss, accuracy]) for feed in feeds]
    tested = executor.run(test, feeds[0], [loss.name, halved])
    return [names, trained, *tested, held("batch_norm_0.w_1"), held("batch_norm_0.w_2")]


@script(old=True)
def layers_as_functions(rng, executor):
    x, ids, rows = (
        static.data("x", [-1, 4, 3, 3]),
        static.data("ids", [-1, 2], "int64"),
        static.data("rows", [-1, 3]),
    )
    outs = [
        static.nn.fc([x, x * x], 2, name="both"),
        static.nn.fc(x, 2, num_flatten_dims=2, activation="tanh"),
        static.nn.embedding(ids, [5, 2], padding_idx=1),
        static.nn.conv2d(x, 2, 2, groups=2, act="sigmoid"),
        static.nn.conv2d_transpose(x, 1, filter_size=2, stride=2),
        static.nn.conv2d_transpose(x, 1, output_size=5),
        static.nn.conv3d(x.unsqueeze(1), 1, 3),
        static.nn.layer_norm(x, begin_norm_axis=2, shift=False),
        static.nn.group_norm(x, 2),
        static.nn.group_norm(x, 2, param_attr="gain", bias_attr="shift"),
        static.nn.instance_norm(x),
        static.nn.instance_norm(x, param_attr="each_gain", bias_attr="each_shift"),
        *(static.nn.prelu(x, mode) for mode in ("all", "channel", "element")),
        static.nn.bilinear_tensor_product(rows, rows * rows, 2),
    ]
    main, names = start(executor)
    feed = {"x": sample(rng, 1, 4, 3, 3), "ids": np.array([[1, 4]]), "rows": sample(rng, 1, 3)}
    return [names, *executor.run(main, feed, outs)]


@script(old=True)
def shared_weights_and_a_counter(rng, executor):
    x, shared = static.data("x", [2, 3]), paddle.ParamAttr(name="shared")
    weight = static.create_parameter([3, 3], "float32", attr=shared)
    loss = paddle.mean(F.relu(F.relu(x @ weight) @ weight))
    steps = static.create_global_var([1], 10, "float32", persistable=True, name="steps")
    paddle.increment(steps, 2.0)
    ((parameter, grad),) = static.append_backward(loss)
    main, names = start(executor)
    fetched = [executor.run(main, {"x": sample(rng, 2, 3)}, [grad])[0] for _ in range(2)]
    return [names, parameter.name, *fetched, held("steps")]


@script
def branch_in_a_loop(rng, executor):
    """Paddle's gradient through a branch in a loop is wrong, so the gradient is of a plain loop."""
    x, count = static.data("x", [3]), static.data("count", [1], "int64")
    x.stop_gradient = False

    def body(i, total):
        return i + 1, static.nn.cond(i % 2 == 0, lambda: paddle.sin(total) * 2, lambda: total * total)

    _, total = static.nn.while_loop(lambda i, _: i < count, body, [paddle.zeros([1], "int64"), x * 1])
    plain = lambda i, value: (i + 1, paddle.sin(value) * 2)
    _, wave = static.nn.while_loop(lambda i, _: i < count, plain, [paddle.zeros([1], "int64"), x * 1])
    (grad,) = static.gradients(wave.sum(), x)
    feeds = [{"x": sample(rng, 3), "count": np.array([n])} for n in (1, 4)]
    return [executor.run(feed=feed, fetch_list=[total, grad]) for feed in feeds]


@script
def cases(rng, executor):
    x, index = static.data("x", [2]), static.data("index", [1], "int32")
    x.stop_gradient = False
    first = static.nn.case([(index < 1, lambda: x * 2), (index < 3, lambda: x * x)], default=lambda: -x)
    last = static.nn.case([(index > 4, lambda: x + 1), (index > 9, lambda: x + 2)])
    listed = static.nn.switch_case(index, [lambda: x.exp(), lambda: x.sin()])
    keyed = static.nn.switch_case(index, {5: lambda: x * 5, 2: lambda: x * 2}, default=lambda: x * 0)
    (grad,) = static.gradients([first, listed], x)
    feeds = [{"x": sample(rng, 2), "index": np.array([n], "int32")} for n in (0, 2, 5)]
    return [executor.run(feed=feed, fetch_list=[first, last, listed, keyed, grad]) for feed in feeds]


@script
def shapes_and_writes(rng, executor):
    x = static.data("x", [None, 2, 3])
    flat = x.reshape([paddle.shape(x)[0], 6])
    copy = x * 1
    row = copy[0]
    row[0] = 5.0
    copy[:, 1] = 7.0
    hidden = x * x
    x.stop_gradient = False
    blocked = x * x
    out = blocked * x
    blocked.stop_gradient = True
    fetch = [flat, paddle.ones_like(x).sum(0), copy, row, hidden, *static.gradients(out, x)]
    return [x.shape, x.mean(0).shape, *executor.run(feed={"x": sample(rng, 2, 2, 3)}, fetch_list=fetch)]


@script
def lstm_over_any_length(rng, executor):
    x = static.data("x", [None, None, 3])
    shapes = {"weight_ih": (8, 3), "weight_hh": (8, 2), "bias_ih": (8,), "bias_hh": (8,)}
    starts = {key: nn.initializer.Assign(sample(rng, *shape)) for key, shape in shapes.items()}
    lstm = nn.LSTM(3, 2, **{f"{key}_attr": paddle.ParamAttr(initializer=starts[key]) for key in shapes})
    outputs, (last, _) = lstm(x)
    loss = outputs.square().mean() + last.mean()
    paddle.optimizer.SGD(0.5).minimize(loss)
    executor.run(static.default_startup_program())
    return [executor.run(feed={"x": sample(rng, 2, n, 3)}, fetch_list=[loss])[0] for n in (3, 5, 3)]


@script
def loader_as_feeds(rng, executor):
    class Pairs(paddle.io.Dataset):
        def __len__(self):
            return 5

        def __getitem__(self, at):
            return np.full(2, at, "float32"), np.array([at % 2])

    x, y = static.data("x", [None, 2]), static.data("y", [None, 1], "int64")
    total = (x * y.astype("float32")).sum()
    loader = paddle.io.DataLoader(Pairs(), [x, y], paddle.CPUPlace(), return_list=False, batch_size=2)
    return [executor.run(feed=feed, fetch_list=[total])[0] for feed in loader()]


if __name__ == "__main__":
    assert paddle.Tensor.__module__.startswith("paddle"), "record with Paddle itself"
    lines = [f"{json.dumps(name)}: {json.dumps(run())}" for name, run in SCRIPTS.items()]
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
