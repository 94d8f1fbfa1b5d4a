"""Random straight-line graphs over awkward shapes, with fixed and with symbolic sizes, against eager mode."""

import math
import random
import sys

import numpy as np

import oarlock as paddle
from oarlock.static import InputSpec


def _axis(x, pick):
    return pick % x.ndim


def _rotated(x, pick):
    return x.transpose([(axis + pick) % x.ndim for axis in range(x.ndim)])


def _sliced(x, pick):
    part = (slice(1, None), slice(None, None, 2), slice(None, None, -1), slice(None, -1), slice(0, 1))[
        pick % 5
    ]
    return x[(slice(None),) * _axis(x, pick // 5) + (part,)]


def _written(x, pick):
    y = x * 2
    _sliced(y, pick).add_(_sliced(x, pick))
    return y


def _gram(x, pick):
    flipped = x.transpose([*range(x.ndim - 2), x.ndim - 1, x.ndim - 2]) if x.ndim > 1 else x
    return (x @ flipped if pick % 2 else flipped @ x).unsqueeze(0) * 0.1


def _mixed(x, pick):
    """A long sum and a tall product, as in a layer and its weight's gradient."""
    return paddle.tanh(x @ (x.T @ x[:, 1:61] * 0.01))


def _weight(x, pick):
    """A square matrix that fits the last axis of `x`, or its transpose."""
    rows = x.flatten(0, -2) if x.ndim > 1 else x.unsqueeze(0)
    weight = paddle.sin(rows.sum(0).unsqueeze(1) * 0.7 + rows.mean(0)) * 0.2
    return weight.T if pick % 2 else weight


def _layers(x, pick):
    """One weight used again and again, with something after each product."""
    weight, state = _weight(x, pick), x
    for turn in range(1 + pick % 3):
        state = [paddle.tanh(state @ weight + x), state @ weight * 0.5 - weight[0], state @ weight][
            turn - pick % 2
        ]
    return state


def _looped(x, pick):
    """The same in a loop of the graph."""
    weight, turns = _weight(x, pick), paddle.to_tensor(pick % 3)
    while turns > 0:
        x, turns = paddle.tanh(x @ weight.T + weight.sum(0)), turns - 1
    return x


def _gated(x, pick):
    """Slices whose gradients lie side by side, with or without gaps."""
    axis, count = _axis(x, pick), 2 + pick % 2
    wide = paddle.concat([x * (part - 1.0) for part in range(count + pick // 30)], axis)
    if pick // 10 % 2:
        parts = [wide[(slice(None),) * axis + (slice(at, None, count + pick // 30),)] for at in range(count)]
    else:
        parts = wide.split(count + pick // 30, axis)[:count]
    return math.prod(paddle.sin(part) + 0.5 for part in parts)


def _convolved(x, pick):
    """Its results lie channels last."""
    image = x.flatten()[:1] + paddle.arange(2 * 9 * 30).reshape([2, 9, 5, 6]).astype(x.dtype).sin()
    filters = paddle.cos(
        image.flatten()[:81].reshape([1, 9, 3, 3]) + image.flatten()[:18].reshape([18, 1, 1, 1])
    )
    y = paddle.nn.functional.conv2d(image, filters * 0.1, padding=1, stride=1 + pick % 2)
    y = paddle.tanh(y - y.mean([[2, 3], [1], [0], [1, 2]][pick // 2 % 4], keepdim=True))
    y = paddle.concat([y[:, :9] * y[:, 9:], y[:, 9:]], pick // 8 % 4)
    return x + (y * y.transpose([0, 1, 3, 2]).reshape(y.shape)).sum()


WITH_WEIGHTS = [_layers, _layers, _looped]
UNARY = [
    _gated,
    _gated,
    _convolved,
    lambda x, pick: _rotated(x, pick) * _rotated(x * x, pick) + 1,
    lambda x, pick: _rotated(paddle.sin(x), pick).flatten(),
    lambda x, pick: paddle.tanh(x),
    lambda x, pick: x * 0.5 + 1,
    lambda x, pick: 1 - x * x,
    lambda x, pick: x.sum(_axis(x, pick), keepdim=True),
    lambda x, pick: x - x.mean(_axis(x, pick), keepdim=True),
    lambda x, pick: x * x.sum(list(range(_axis(x, pick), x.ndim)), keepdim=True),
    lambda x, pick: x.sum(_axis(x, pick)).unsqueeze(0) + x.sum(),
    lambda x, pick: x.unsqueeze(_axis(x, pick)) if x.ndim < 4 else x.flatten(0, 1),
    lambda x, pick: x.flatten(_axis(x, pick)),
    lambda x, pick: paddle.concat([x, paddle.sin(x)], _axis(x, pick)),
    lambda x, pick: paddle.where(x > 0, x, x * 0.1),
    lambda x, pick: x * paddle.arange(x.shape[-1]).astype(x.dtype),
    lambda x, pick: x.astype("float64").exp().astype(x.dtype) / (x.shape[0] + 1),
    _rotated,
    _sliced,
    _written,
]
SHAPES = [
    (3, 5),
    (1, 17),
    (4, 1, 6),
    (33, 2),
    (2, 3, 19),
    (1100, 3),
    (300, 256),
    (2, 9, 70),
    (17, 300),
    (2100, 130),
    (2304, 128),
]


def _apply(steps, x, y):
    values = [x, y, x * y]
    for step, source, pick in steps:
        a = values[source % len(values)]
        if step is None:
            values.append(a * paddle.sin(a) + a)
        else:
            values.append(step(a, pick))
    return values[-3:]


def _leaves(arrays):
    return [paddle.to_tensor(array, stop_gradient=False) for array in arrays]


def _bits(tensors):
    results = [None if t is None else t.numpy() for t in tensors]
    return [r if r is None else (r.shape, np.where(np.isnan(r), np.nan, r).tobytes()) for r in results]


def _step(function, x, y):
    return paddle.grad(sum((out * out).sum() for out in function(x, y)), [x, y], allow_unused=True)


def _observe(function, arrays):
    x, y = _leaves(arrays)
    outputs = function(x, y)
    total = sum((out * out).sum() for out in outputs)
    first = paddle.grad(total, [x, y], create_graph=True, allow_unused=True)
    second = paddle.grad(sum(g.sin().sum() for g in first if g is not None), [x, y], allow_unused=True)
    return _bits([*outputs, *first, *second])


def check(seed):
    rng, chooser = np.random.default_rng(seed), random.Random(seed)
    shape, symbolic = chooser.choice(SHAPES), seed % 2
    options = [*UNARY, None, *[_gram] * (math.prod(shape) < 200)]
    steps = [
        (chooser.choice(options), chooser.choice([-1, -1, -2, 0, 2]), chooser.randrange(60)) for _ in range(5)
    ]
    if len(shape) > 1:
        steps.insert(0, (chooser.choice(WITH_WEIGHTS), 2, chooser.randrange(60)))
    if shape[0] > 2000:
        steps.insert(0, (_mixed, 2, 0))
    other = tuple(chooser.choice([1, size]) for size in shape)[chooser.randrange(2) :]
    specs = [InputSpec([None] * len(dims)) for dims in (shape, other)] if symbolic else None
    function = lambda x, y: _apply(steps, x, y)
    captured = paddle.jit.to_static(function, specs, full_graph=True)
    whole_step = paddle.jit.to_static(lambda x, y: _step(function, x, y), specs, full_graph=True)
    for dims in [(shape, other), (shape, shape[-len(other) :]), ((1, *shape[1:]), other)][: 1 + 2 * symbolic]:
        arrays = [rng.uniform(-1, 1, size).astype("float32") for size in dims]
        assert _observe(captured, arrays) == _observe(function, arrays), f"seed {seed}: {dims}"
        expected = _bits(_step(function, *_leaves(arrays)))
        assert _bits(whole_step(*_leaves(arrays))) == expected, f"seed {seed}: {dims}, as one step"
    assert (whole_step.stats.captures, whole_step.stats.host_ops) == (1, 0), (
        f"seed {seed}: {whole_step.stats}"
    )
    assert (captured.stats.captures, captured.stats.host_ops) == (1, 0), f"seed {seed}: {captured.stats}"


if __name__ == "__main__":
    for seed in range(int(sys.argv[1]), int(sys.argv[2])):
        try:
            check(seed)
        except Exception as error:
            print(f"seed {seed}: {type(error).__name__}: {str(error).splitlines()[0][:150]}", flush=True)
