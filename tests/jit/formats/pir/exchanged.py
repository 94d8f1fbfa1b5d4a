"""Small models that pass between Paddle and oarlock, written against `import paddle`.

tools/exchange_models.py exports them with either one, and runs them in the other. `ARCHIVE` has Paddle's exports.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn

from oracle.inputs import array, generator, integers, normal, uniform

ARCHIVE = Path(__file__).with_name("from_paddle.tar.xz")
SUFFIXES = (".json", ".pdiparams", ".npz")


class Example(NamedTuple):
    """`calls` has the inputs of each call. A size that differs between them is left open."""

    make: Callable
    calls: list
    is_seeded: bool = True


EXAMPLES = {}


def flat(item):
    if isinstance(item, dict):
        item = [item[key] for key in sorted(item)]
    return [leaf for part in item for leaf in flat(part)] if isinstance(item, list | tuple) else [item]


def arrays_for(name, example):
    rng = generator(name)
    return [[np.asarray(x.draw(rng)).astype(x.dtype) for x in call] for call in example.calls]


def specs_for(calls, open_axes=0):
    """The first `open_axes` sizes of each input are open, and so is any that differs between the calls."""
    specs = []
    for at, arrays in enumerate(zip(*calls)):
        columns = enumerate(zip(*(x.shape for x in arrays)))
        shape = [None if axis < open_axes or len(set(sizes)) > 1 else sizes[0] for axis, sizes in columns]
        specs.append(paddle.static.InputSpec(shape, arrays[0].dtype, f"x{at}"))
    return specs


def recorded_calls(path):
    """The inputs and the results of each call."""
    with np.load(path) as file:
        turns = sorted({key.split()[1] for key in file})
        chosen = lambda start: [file[key] for key in file if key.startswith(start)]
        return [(chosen(f"in {turn} "), chosen(f"out {turn} ")) for turn in turns]


def assert_close(found, expected):
    assert len(found) == len(expected), f"{len(found)} results, not {len(expected)}"
    for x, y in zip(map(np.asarray, found), expected):
        assert (x.dtype, x.shape) == (y.dtype, y.shape), f"{x.dtype}{x.shape}, not {y.dtype}{y.shape}"
        if y.dtype.kind in "fc":
            bound = 1e-2 if y.dtype == np.float16 else 1e-4
            np.testing.assert_allclose(x, y, bound, bound * np.abs(y[np.isfinite(y)]).max(initial=0) + 1e-30)
        else:
            np.testing.assert_array_equal(x, y)


def example(*calls):
    """Registers a Layer class under its name in lower case."""

    def register(kind):
        EXAMPLES[kind.__name__.lower()] = Example(kind, [flat(call) for call in calls])
        return kind

    return register


def block(inputs, outputs, activation=nn.ReLU, **options):
    conv = nn.Conv2D(inputs, outputs, 3, padding=1, bias_attr=False, **options)
    return nn.Sequential(conv, nn.BatchNorm2D(outputs), activation())


@example(normal(2, 4), normal(5, 4))
class Perceptron(nn.Layer):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 6), nn.GELU(), nn.Dropout(0.5), nn.Linear(6, 3))

    def forward(self, x):
        return F.softmax(self.layers(x))


@example(normal(1, 3, 8, 8), normal(2, 3, 11, 14))
class Classifier(nn.Layer):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(block(3, 4, stride=2), nn.MaxPool2D(3, 2, 1))
        self.depthwise, self.gate = block(4, 4, nn.Hardswish, groups=4), nn.Conv2D(4, 4, 1)
        self.head = nn.Sequential(nn.AdaptiveAvgPool2D(2), nn.Flatten(), nn.Linear(16, 3))

    def forward(self, x):
        x = self.stem(x)
        y = self.depthwise(x)
        return self.head(x + y * F.hardsigmoid(self.gate(F.adaptive_avg_pool2d(y, 1))))


@example(normal(1, 3, 8, 8), normal(2, 3, 12, 16))
class Segmenter(nn.Layer):
    def __init__(self):
        super().__init__()
        self.down, self.deeper = block(3, 4, stride=2), block(4, 4, nn.Silu, stride=2)
        self.up = nn.Conv2DTranspose(8, 3, 2, stride=2)

    def forward(self, x):
        near = self.down(x)
        far = self.deeper(near)
        smooth = F.interpolate(far, paddle.shape(near)[2:], mode="bilinear")
        logits = self.up(paddle.concat([smooth, near + F.interpolate(far, scale_factor=2)], axis=1))
        return logits, logits.argmax(axis=1, dtype="int32"), F.avg_pool2d(logits, 3, 2, 1)


@example(normal(2, 3, 4), normal(3, 6, 4))
class Lstm(nn.Layer):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 3, num_layers=2, direction="bidirect")

    def forward(self, x):
        out, (h, c) = self.lstm(x)
        return out, h, c


@example((normal(2, 3, 4), array([3, 1], "int64")), (normal(3, 5, 4), array([2, 5, 4], "int64")))
class Ragged(nn.Layer):
    def __init__(self):
        super().__init__()
        self.gru, self.elman = nn.GRU(4, 3, direction="bidirect"), nn.SimpleRNN(6, 2, activation="relu")

    def forward(self, x, lengths):
        out, h = self.gru(x, sequence_length=lengths)
        return self.elman(out)[0], h


@example(integers(2, 3, high=10), integers(1, 6, high=10))
class Transformer(nn.Layer):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(10, 8, padding_idx=0), nn.Embedding(8, 8)
        self.model = nn.Transformer(8, 2, 1, 1, 12, activation="gelu")

    def forward(self, ids):
        count = paddle.shape(ids)[1]
        x = self.words(ids) + self.places(paddle.arange(count))
        return self.model(x, x, tgt_mask=paddle.triu(paddle.full([count, count], -1e4), 1))


@example(uniform(2, 3, low=1, high=2), uniform(4, 3, low=-2, high=-1), normal(1, 3))
class Branches(nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)

    def forward(self, x):
        if x.mean() > 0.9:
            y = self.linear(x)
        elif x.shape[0] > 2:
            y = x[1:, :2] * 2
        else:
            y = x.exp()
        return y + 1


@example(uniform(2, 3, low=5, high=9), uniform(4, 3, low=-0.5, high=0.5), uniform(1, 3, low=50, high=90))
class Halving(nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 2)

    def forward(self, x):
        turns = paddle.zeros([], "int64")
        while x.abs().max() > 1:
            if turns % 2 == 0:
                x = x / 2
            else:
                x = x / 3
            turns += 1
        return self.linear(x), turns


@example(normal(2, 3), normal(5, 3))
class Decoder(nn.Layer):
    """A list and a tensor that grow, a `break`, and writes in a loop."""

    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(3, 3)

    def forward(self, x):
        state, steps, grown, sums = x[:1], [], x[:1], paddle.zeros_like(x)
        for at in range(x.shape[0]):
            state, _ = self.cell(x[at].unsqueeze(0), state)
            steps.append(state)
            grown = paddle.concat([grown, state])
            sums[at] = grown.sum(0)
            if at >= 3:
                break
        return paddle.stack(steps), steps[0], grown, sums


@example((normal(5, 4), array([2, 3], "int64")), (normal(7, 4), array([4, 0, 3], "int64")))
class PerImage(nn.Layer):
    """As a detector's last step: sizes that depend on the data, some of them 0."""

    def forward(self, boxes, counts):
        parts, start = [], paddle.zeros([], "int64")
        for at in range(counts.shape[0]):
            parts.append(boxes[start : start + counts[at]] * 2)
            start = start + counts[at]
        joined = paddle.concat(parts)
        kept = paddle.gather(joined, paddle.nonzero(joined[:, 0] > 0).flatten())
        return kept, paddle.topk(joined[:, 1], 2)[1], paddle.masked_select(joined, joined > 100)


@example(normal(2, 3), normal(3, 3))
class Nested(nn.Layer):
    def forward(self, x):
        total = paddle.zeros([3])
        for row in range(x.shape[0]):
            for other in range(row + 1):
                total = total * 0.5 + x[row] * x[other]
        return total


@example(normal(2, 4, 6), normal(3, 4, 8))
class Reshaping(nn.Layer):
    def forward(self, x):
        batch, rows, columns = x.shape
        halves = x.reshape([batch, rows, 2, columns // 2]).transpose([2, 0, 1, 3])
        first, second = paddle.split(x, [1, -1], axis=1)
        y = x.clone()
        y[:, 1:3, ::2] = 0
        y[0] = second.mean()
        spread = first.expand([batch, 2, columns]).tile([1, 1, 2])
        return halves[1], F.pad(y, [1, 2], data_format="NCL").flip(-1), spread, x[:, ::-1, -1].cumsum(1)


@example((normal(3, 4, 2), integers(2, high=3)), (normal(5, 4, 3), integers(3, high=5)))
class Assigning(nn.Layer):
    def forward(self, x, rows):
        y = x * 1
        y[rows] = 7
        y[y < -1] = 0
        y[-1, None, 1:3] = x[0, :2].unsqueeze(0)
        y[:, ::-2, 0] = x[:, :2, 1]
        y[rows[0], 1] = 2.5
        return y, x[rows, 1], x[rows[0] :, None, -2:], x[..., ::-1][1::2]


@example(normal(3, 2), normal(6, 2))
class Stacks(nn.Layer):
    """A list whose items are replaced, removed and read again."""

    def forward(self, x):
        rows = []
        for at in range(x.shape[0]):
            rows.append(x[at])
        for at in range(x.shape[0] - 1):
            rows[at] = rows[at] + rows[at + 1]
        last = rows.pop()
        return paddle.stack(rows, axis=1), last, paddle.concat(rows)


@example(
    (normal(1, 3, 16, 16), uniform(1, 2, low=14, high=16)),
    (normal(2, 3, 16, 24), uniform(2, 2, low=14, high=16)),
)
class Detector(nn.Layer):
    """The two stages of Faster R-CNN."""

    def __init__(self):
        super().__init__()
        self.stem, self.proposer, self.head = (
            nn.Conv2D(3, 4, 4, stride=4),
            nn.Conv2D(4, 5, 1),
            nn.Linear(16, 2),
        )

    def forward(self, image, sizes):
        features = self.stem(image)
        anchors, variances = paddle.vision.ops.prior_box(features, image, [6.0])
        scores, deltas = paddle.split(self.proposer(features), [1, 4], axis=1)
        boxes, _, counts = paddle.vision.ops.generate_proposals(
            scores, deltas, sizes, anchors * 16, variances, 12, 5, return_rois_num=True
        )
        regions = paddle.vision.ops.roi_align(features, boxes, counts, 2, spatial_scale=0.25)
        chances = F.softmax(self.head(regions.flatten(1)))
        found, found_counts, _ = paddle.vision.ops.matrix_nms(
            boxes.unsqueeze(0),
            chances.t().unsqueeze(0),
            0.1,
            0.05,
            8,
            6,
            background_label=-1,
            normalized=False,
        )
        return found, found_counts, counts


@example(uniform(2, 2, low=1, high=2), uniform(5, 2, low=1, high=2))
class Swapping(nn.Layer):
    """Two loops with one test, and variables that change places."""

    def forward(self, x):
        a, b = x[0], x[1]
        for _ in range(x.shape[0]):
            a, b = b, a + b
        c, d = a * 1, b * 1
        for _ in range(x.shape[0]):
            c, d = d * 1, c * 2
        return a, b, c - d


@example(
    (normal(1, 5, 2, 2), uniform(1, 2, low=14, high=16)), (normal(3, 5, 2, 2), uniform(3, 2, low=14, high=16))
)
class Proposing(nn.Layer):
    """A loop sets variables that have no value before it. Paddle declares the wrong dtype for `count`."""

    def forward(self, x, sizes):
        anchors = paddle.to_tensor([[0.0, 0, 8, 8], [4, 0, 12, 8], [0, 4, 8, 12], [4, 4, 12, 12]])
        found = []
        for at in range(x.shape[0]):
            boxes, _, count = paddle.vision.ops.generate_proposals(
                x[at : at + 1, :1], x[at : at + 1, 1:] * 0.1, sizes[at : at + 1], anchors, paddle.ones([4, 4]), 4, 3,
                return_rois_num=True,
            )  # fmt: skip
            found.append(boxes.sum(0))
        return paddle.stack(found), count
