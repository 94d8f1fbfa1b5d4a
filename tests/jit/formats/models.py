"""Small models of each kind, with their input specs and some calls."""

import contextlib

import numpy as np

import oarlock as paddle
from oarlock import nn
from oarlock.eager.core.dispatch import apply
from oarlock.jit.formats.vocabulary import declared_ops
from oarlock.static import InputSpec
from oarlock.vision.models.resnet import BasicBlock


def tensor(*shape, seed=0, stop_gradient=True):
    values = np.random.default_rng([seed, *shape]).normal(size=shape).astype("float32")
    return paddle.to_tensor(values, stop_gradient=stop_gradient)


def mlp():
    layer = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1D(6), nn.GELU(), nn.Dropout(0.3), nn.Linear(6, 2))
    return layer, [InputSpec([None, 4])], [(tensor(5, 4),), (tensor(2, 4),)]


def resnet():
    shortcut = nn.Sequential(nn.Conv2D(4, 8, 1, stride=2, bias_attr=False), nn.BatchNorm2D(8))
    stem = nn.Conv2D(3, 4, 3, padding=1), nn.BatchNorm2D(4), nn.ReLU(), nn.MaxPool2D(3, 2, 1)
    head = nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.Linear(8, 3)
    layer = nn.Sequential(*stem, BasicBlock(4, 8, 2, shortcut), *head)
    return layer, [InputSpec([None, 3, None, None])], [(tensor(2, 3, 9, 12),), (tensor(1, 3, 16, 7),)]


class Transformer(nn.Layer):
    def __init__(self):
        super().__init__()
        self.tokens, self.block = nn.Embedding(11, 8), nn.TransformerEncoderLayer(8, 2, 16)
        self.register_buffer("positions", tensor(16, 8), persistable=False)

    def forward(self, ids):
        length = ids.shape[1]
        mask = paddle.triu(paddle.full([length, length], float("-inf")), 1)
        hidden = self.block(self.tokens(ids) + self.positions[:length], mask)
        return paddle.matmul(hidden, self.tokens.weight, transpose_y=True)


def transformer():
    calls = [(paddle.to_tensor(ids),) for ids in ([[1, 5, 2], [0, 10, 3]], [[4, 4, 7, 9, 1]])]
    return Transformer(), [InputSpec([None, None], "int64")], calls


class Settling(nn.Layer):
    """Shrinks its state until it is small, and keeps every state on the way."""

    def __init__(self):
        super().__init__()
        self.cell = nn.Linear(3, 3)

    def forward(self, x, limit):
        states = [x]
        while x.abs().max() > limit:
            x = 0.5 * x + 0.05 * paddle.tanh(self.cell(x))
            states.append(x)
            if len(states) > 6:
                return {"last": x * 0, "states": None, "turns": -1}
        return {"last": x, "states": paddle.stack(states), "turns": len(states)}


def loop():
    calls = [(tensor(rows, 3), paddle.to_tensor(limit)) for rows, limit in ((2, 0.3), (4, 9.0), (1, 0.0))]
    return Settling(), [InputSpec([None, 3]), InputSpec([])], calls


class ForceField(nn.Layer):
    def __init__(self):
        super().__init__()
        self.energy = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 1))

    def forward(self, positions):
        positions.stop_gradient = False
        energy = self.energy(positions).sum()
        return energy, -paddle.grad(energy, positions, create_graph=True)[0]


def forces():
    return ForceField(), [InputSpec([None, 3])], [(tensor(4, 3),)]


class Pruning(nn.Layer):
    """Lists that grow and shrink, sizes that depend on the data, writes in place and a `raise` in a loop."""

    def forward(self, x, count):
        rows = [x[0]]
        for at in range(count):
            if at >= x.shape[0]:
                raise IndexError(f"there is no row {at}")
            rows.append(x[at, ::-1] + rows[-1])
        if len(rows) > 2:
            rows.pop()
        marked = x * 2
        with paddle.no_grad():
            marked[0, 1:] = 0
        return rows[len(rows) // 2], marked[marked > 0], len(rows)


def lists():
    calls = [(tensor(3, 4), paddle.to_tensor(count)) for count in (3, 0)]
    return Pruning(), [InputSpec([None, 4]), InputSpec([], "int64")], calls


class Viewing(nn.Layer):
    """Writes through a reshape of an argument, and returns views."""

    def forward(self, x, y):
        x.reshape([-1])[0] = 1
        total = x if x is y else x + y
        return x[-1], total, total.T.detach()


def views():
    return Viewing(), [InputSpec([None, 2])] * 2, [(tensor(3, 2), tensor(3, 2, seed=1))]


MODELS = {make.__name__: make for make in (mlp, resnet, transformer, loop, forces, lists, views)}


def every_op(names):
    """A function without arguments that applies each op to its first sample."""
    calls = {}
    for name in names:
        op = declared_ops()[name]
        for dtype in ("float32", "int64", "complex64"):
            rng, sample = np.random.default_rng(0), op.samples[0]
            operands = [paddle.to_tensor(np.asarray(make(rng, np.dtype(dtype)))) for make in sample.makers]
            with contextlib.suppress(TypeError):
                apply(op, *operands, **sample.attrs)
                calls.setdefault(name, (op, operands, sample.attrs))
    return lambda: {name: apply(op, *operands, **attrs) for name, (op, operands, attrs) in calls.items()}
